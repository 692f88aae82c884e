"""Says how a task's observations are read, where robotrl had to tell them apart by their shapes."""

from robotrl.core.logging import log
from robotrl.core.specs import TaskSpec


def log_readings(spec: TaskSpec) -> None:
    if spec.name.startswith(("gym/", "imported")):
        entries = [entry for entry in spec.observations if entry.role != "logged"]
        lines = "".join(f"\n  {entry.key}: {entry.reading}" for entry in entries)
        setting = " (task.read.KEY changes that)" if spec.name.startswith("gym/") else ""
        log.info(f"observations are read as follows{setting}:{lines}")
