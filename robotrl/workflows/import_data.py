"""`data import`, into the task that its words name."""

from functools import partial
from pathlib import Path
from typing import Any

from robotrl.config.compose import compose, preset
from robotrl.core import registry
from robotrl.core.errors import UserError
from robotrl.datasets.importing import import_source
from robotrl.datasets.so101_units import Units
from robotrl.datasets.source import Request, Task

_SO101 = "robot=so101"


def import_data(
    source: str,
    words: list[str],
    kind: str | None,
    map_file: str | None,
    out: str,
    like: str | None,
    units: Units,
    config_file: str | None,
    salvage: bool = False,
) -> dict[str, Any]:
    if config_file and _SO101 not in words:
        raise UserError("an import takes --config only with --robot so101. Give task=NAME with its settings.")
    request = Request(Path(source).expanduser(), map_file, words, salvage)
    return import_source(request, kind, out, like, partial(_named_task, config_file), units)


def _named_task(config_file: str | None, words: list[str]) -> Task:
    if _SO101 in words:
        config = compose(words, config_file, base=preset("experiment", "so101_joints"))
        task: Task = registry.load("adapter", "so101_data").task_of(config)
        return task
    from robotrl.workflows.env_bundle import open_envs

    config = compose(words)
    if config.given - {"task"} or not any(word.startswith("task=") for word in words):
        raise UserError("an import takes task=NAME with its settings, or for a real robot --like RECORDING.")
    with open_envs(config) as bundle:
        return Task(bundle.env.spec, bundle.origin)
