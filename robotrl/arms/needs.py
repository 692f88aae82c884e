"""What a task asks of a robot."""

from dataclasses import dataclass, field
from typing import Any

from robotrl.config.settings import Positive


@dataclass(frozen=True)
class Workspace:
    """Where the tool may be sent, in the base frame."""

    low_m: tuple[float, float, float]
    high_m: tuple[float, float, float]
    # The tool may turn at most `max_rotation_rad` away from this (w, x, y, z) orientation.
    quaternion: tuple[float, float, float, float]
    max_rotation_rad: Positive


@dataclass(frozen=True)
class Needs:
    task: str
    rate_hz: float
    workspace: Workspace
    # False while `workspace` is the task's built-in one, which only a simulator accepts.
    calibrated: bool
    # Camera name to its settings: {"name": DRIVER, ...} for a real camera, see `robotrl.cameras`.
    cameras: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Objects whose true pose the task reads or sets. Only a simulator has them.
    objects: tuple[str, ...] = ()
