"""The settings that a run keeps in its config.yaml."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from robotrl.config.settings import parse_value
from robotrl.config.yaml_files import read_yaml

FILE_NAME = "config.yaml"
# The folders that a run reads, and then the files.
INPUTS = ("demos", "init", "classifier", "preferences")
PATHS = (*INPUTS, "reward_model", "base", "robot.mjcf", "agent.encoder_weights")


def is_run(folder: str | Path) -> bool:
    path = Path(folder).expanduser()
    marks = ("versions.json", "checkpoint.safetensors")
    return (path / FILE_NAME).is_file() and any((path / mark).is_file() for mark in marks)


def run_of(config_file: str | Path | None) -> Path | None:
    """The run whose own config.yaml this is."""
    path = Path(config_file or "").expanduser()
    return path.parent if path.name == FILE_NAME and is_run(path.parent) else None


def run_holding(policy: str | Path) -> Path | None:
    """The run itself, given it, its `best` or the policy folder of either."""
    folder = Path(policy).expanduser().resolve()
    for inner in ("policy", "best"):
        if folder.name == inner and not is_run(folder):
            folder = folder.parent
    return folder if is_run(folder) else None


def read_stored(run: str | Path) -> dict[str, Any]:
    """Without `run`, and with each path leading to where its folder is today."""
    folder = Path(run).expanduser().resolve()
    values = read_yaml(folder / FILE_NAME)
    was_at = parse_value(str | None, values.pop("run", None), "run")
    for group in ("agent", "task", "robot"):
        if group in values and not isinstance(values[group], dict):
            values[group] = {"name": values[group]}
    for section, name, path in paths_in(values):
        section[name] = _followed(path, was_at, folder)
    return values


def paths_in(values: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str, str]]:
    """Each path that is set, after the mapping that holds it and its key there."""
    for key in PATHS:
        group, _, name = key.rpartition(".")
        section = values.get(group) if group else values
        if isinstance(section, dict) and (path := parse_value(str | None, section.get(name), key)):
            yield section, name, path


def with_absolute_paths(values: Mapping[str, Any]) -> dict[str, Any]:
    """A path that does not exist here belongs to another host, or is a model's name."""
    copy = {key: dict(value) if isinstance(value, Mapping) else value for key, value in values.items()}
    for section, name, path in paths_in(copy):
        if (whole := Path(path).expanduser()).exists():
            section[name] = str(whole.resolve())
    if "/" in (python := str(copy.get("base_python"))):
        # Not resolved, since a venv's Python is a link to one that lacks its packages.
        copy["base_python"] = str(Path(python).expanduser().absolute())
    return copy


def _followed(path: str, run_was_at: str | None, run: Path) -> str:
    """What lay inside the run has moved with it. What lay outside may have, if it is gone from its place."""
    if run_was_at is None:
        return path
    whole = Path(path).expanduser()
    relative = os.path.relpath(whole, Path(run_was_at).expanduser())
    moved = os.path.normpath(run / relative)
    stayed = relative.startswith(os.pardir) and whole.is_absolute() and whole.exists()
    return moved if not stayed and Path(moved).exists() else path
