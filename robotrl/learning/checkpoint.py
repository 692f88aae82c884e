"""The checkpoint: all that the next update depends on, apart from the stored episodes."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from torch import Tensor

from robotrl.agents.protocols import Agent
from robotrl.config.schema import Options
from robotrl.core.errors import NewerFormat, UserError
from robotrl.core.files import write_atomically
from robotrl.core.logging import log
from robotrl.learning.jsrl import JsrlCurriculum
from robotrl.policies.tensor_files import pack_tensors, read_tensors

FORMAT = 2
# Settings that name what a run reads.
_SOURCES = ("init", "demos", "demos_reward", "classifier")
_PRETRAINING = "agent.pretrain_updates"
_CURE = "Restore a copy, or move it away to train anew on the stored episodes."


class Progress(msgspec.Struct):
    seed: int
    agent: dict[str, Any]
    demos: str | None = None
    updates: int = 0
    pretrain_updates: int = 0
    # The part of an update that the steps so far have earned.
    credit: float = 0.0
    # For each store's id, the last record that the agent has observed.
    observed: dict[str, int] = {}
    # As JSON text, since its integers have 128 bits.
    sampler_state: str = ""
    rlif: bool = False
    reward: str = "task"
    classifier: str | None = None
    demos_reward: str | None = None
    online: bool = True
    # With `init`: that run, and what it was used for.
    init: str | None = None
    finetune: str | None = None
    # Its policy is one that `bc` cloned, and its critics are new.
    from_clone: bool = False
    # Its model comes from a run with reward=explore, and all that concerns the task is new.
    from_play: bool = False
    handover: JsrlCurriculum = msgspec.field(default_factory=JsrlCurriculum)
    rollbacks: int = 0
    wall_s: float = 0.0

    @classmethod
    def starting(cls, options: Options, agent: dict[str, Any]) -> "Progress":
        sources = {name: getattr(options, name) for name in _SOURCES}
        method = options.finetune.method if options.init else None
        kinds = {name: getattr(options, name) for name in ("rlif", "reward", "online")}
        return cls(options.seed, agent, finetune=method, **kinds, **sources)

    @property
    def online_updates(self) -> int:
        """Pretraining comes before the first of these, and never after it."""
        return self.updates - self.pretrain_updates


def pack_checkpoint(tensors: Mapping[str, Tensor], progress: Progress) -> bytes:
    return pack_tensors(tensors, msgspec.to_builtins(progress), FORMAT)


def write_checkpoint(path: Path, content: bytes) -> None:
    """The one that it replaces stays beside it, in case the disk damages this one."""
    previous, linked = _previous(path), path.with_name(".previous.partial")
    # Not every file system has hard links, and a first checkpoint has no predecessor.
    with suppress(OSError):
        linked.unlink(missing_ok=True)
        linked.hardlink_to(path)
        linked.replace(previous)
    write_atomically(path, content)


def resume(path: Path, agent: Agent, now: Progress, fixed: tuple[str, ...]) -> Progress:
    """Loads `agent`, and returns the saved progress with the settings of `now`.

    A damaged checkpoint is set aside, and its predecessor takes its place.
    """
    (tensors, saved), damage = _read_or_fall_back(path)
    if damage:
        aside = path.with_suffix(".damaged")
        write_atomically(aside, path.read_bytes())
        write_atomically(path, _previous(path).read_bytes())
        log.warning(f"warning: damaged {path} is now {aside.name}. Training goes on from the one before.")
    _require_resumable(path.parent, saved, now, fixed)
    try:
        agent.load_state_dict(tensors)
    except RuntimeError:
        raise UserError(f"{path} does not fit this agent. Use the config.yaml beside it.") from None
    return msgspec.structs.replace(saved, **{key: getattr(now, key) for key in ("agent", *_SOURCES)})


def check_checkpoint(path: Path) -> None:
    """As `read_checkpoint`, but its message says when a resume mends the damage."""
    if damage := _read_or_fall_back(path)[1]:
        raise UserError(str(damage).replace(_CURE, "Resume the run: it goes on from the one before."))


def _read_or_fall_back(path: Path) -> tuple[tuple[dict[str, Tensor], Progress], UserError | None]:
    """The checkpoint, or else its predecessor and the damage. With neither sound, it raises that."""
    try:
        return read_checkpoint(path), None
    except NewerFormat:
        raise
    except UserError as damage:
        try:
            return read_checkpoint(_previous(path)), damage
        except UserError:
            raise damage from None


def _previous(path: Path) -> Path:
    return path.with_suffix(".previous.safetensors")


def read_checkpoint(path: Path) -> tuple[dict[str, Tensor], Progress]:
    tensors, note = read_tensors(path, "checkpoint", FORMAT, _CURE)
    try:
        return tensors, msgspec.convert(note, Progress)
    except msgspec.ValidationError as error:
        raise UserError(f"the checkpoint {path} is damaged: {error}. {_CURE}") from None


def _require_resumable(run: Path, before: Progress, now: Progress, fixed: tuple[str, ...]) -> None:
    """Refuses a change that could not take effect."""
    if now.online and not before.online:
        raise UserError(
            f"{run} was trained offline. Go on with online=false, or fine-tune it in another folder with "
            f"init={run}."
        )
    if before.reward != now.reward:
        raise UserError(
            f"{run} was trained with reward={before.reward}. Keep that, or go on in another folder with "
            f"init={run}."
        )
    if before.init and not now.init:
        raise UserError(f"{run} was started with init={before.init}. Leave init as it was.")
    old, new = _settings(before), _settings(now)
    # In the order of `fixed`, so that a preset is named before the settings that it changes.
    keys = ["seed", "online", "agent.name", *(f"agent.{name}" for name in fixed), "rlif", "finetune.method"]
    if before.online_updates and new.get(_PRETRAINING, 0) > old.get(_PRETRAINING, 0):
        keys.append(_PRETRAINING)
    for key in keys:
        if key in old and key in new and old[key] != new[key]:
            was = f"{key.removesuffix('.name')}={str(old[key]).replace(' ', '')}"
            raise UserError(
                f"{run} was trained with {was}, which cannot change to {new[key]} on resume. "
                f"Set {was}, or start another run with run=DIR."
            )


def _settings(progress: Progress) -> dict[str, Any]:
    own = {"seed": progress.seed, "online": progress.online, "rlif": progress.rlif}
    agent = {f"agent.{key}": value for key, value in progress.agent.items()}
    return {**own, "finetune.method": progress.finetune, **agent}
