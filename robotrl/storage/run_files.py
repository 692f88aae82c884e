"""Copies what a run has beside its episodes, and for a backup also what it reads from elsewhere."""

import shutil
from pathlib import Path
from typing import Any

from robotrl.config import stored
from robotrl.config.yaml_files import write_yaml
from robotrl.core.logging import log
from robotrl.storage import answers
from robotrl.storage.answers import IN_A_RUN
from robotrl.storage.store import EpisodeStore

# The checkpoint comes first and the store last, so that a checkpoint is never ahead of its store.
_RUN_FILES = (
    "checkpoint*.safetensors",
    "policy",
    "best",
    IN_A_RUN,
    "config.yaml",
    "history.json",
    "versions.json",
    "metrics.jsonl",
)
_INPUTS = "inputs"


def earlier_steps(init: str | Path) -> Path | None:
    """The store of the run that `init` names. That of a best checkpoint is one folder up."""
    folder = Path(init).expanduser()
    folder = folder.resolve().parent if (folder / "score.json").exists() else folder
    return folder if EpisodeStore.exists(folder) else None


def copy_run_files(source: Path, new: Path, patterns: tuple[str, ...] = _RUN_FILES) -> None:
    for path in (path for pattern in patterns for path in sorted(source.glob(pattern))):
        if path.is_dir():
            shutil.copytree(path, new / path.name, ignore=shutil.ignore_patterns(".*"))
        else:
            shutil.copyfile(path, new / path.name)


def copy_inputs(run: Path, new: Path, final: Path) -> dict[str, Any]:
    """Into `new`, which will be renamed to `final`. Returns what the backup lacks, for its result."""
    values, missing = stored.read_stored(run), []
    needs: dict[str, Any] = {}
    for section, name, path in stored.paths_in(values):
        source, target = Path(path).expanduser(), new / _INPUTS / name
        if name not in (*stored.INPUTS, "mjcf", "base"):
            continue
        if name == "base":
            # It may be a server, a module or many gigabytes.
            log.warning(f"warning: the backup needs base={path}. Keep that too.")
            needs.setdefault("needs", []).append(path)
            continue
        if not source.exists():
            log.warning(
                f"warning: {name}={path} is gone, so the backup lacks it and cannot resume until it is named"
            )
            missing.append(path)
            continue
        if name == "mjcf":
            # Only MuJoCo knows which other models, meshes and textures a scene reads.
            log.warning(
                f"warning: the backup needs robot.mjcf={path}. Keep it, with the files that it reads."
            )
            needs.setdefault("needs", []).append(path)
            continue
        target.mkdir(parents=True)
        _copy_input(name, source, target)
        section[name] = str(final / _INPUTS / name)
    _use_own_encoder(values, new, final)
    write_yaml(new / stored.FILE_NAME, {"run": str(final), **values})
    return needs | ({"ok": False, "missing": missing} if missing else {})


def _copy_input(name: str, source: Path, target: Path) -> None:
    """Only files of the kinds that belong there, whatever folder a stored setting names."""
    if name == "classifier":
        if source.is_file():
            shutil.copyfile(source, target / "classifier.safetensors")
        copy_run_files(source if source.is_dir() else source.parent, target, ("frozen-*.safetensors",))
        copy_run_files(source, target, ("classifier.safetensors",))
        return
    if name == "preferences":
        answers.AnswerLog(target).add(*answers.read_answers(source), *answers.read_answers(source / IN_A_RUN))
        return
    if name == "init":
        copy_run_files(source, target, ("*.safetensors", "policy", "policy.json"))
    if episodes := earlier_steps(source):
        with EpisodeStore(episodes) as store:
            store.copy_to(target)


def _use_own_encoder(values: dict[str, Any], new: Path, final: Path) -> None:
    """The policy folder holds the pretrained encoder, so the backup needs no download."""
    frozen = list((new / "policy").glob("frozen-*.safetensors"))
    if len(frozen) == 1 and "encoder_weights" in values.get("agent", {}):
        values["agent"]["encoder_weights"] = str(final / "policy" / frozen[0].name)
