"""Reinforcement learning on real robots. docs/api.md lists all that is public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from robotrl.data.episodes import Episode as Episode
    from robotrl.data.episodes import open_episodes as open_episodes
    from robotrl.datasets.writer import EpisodeWriter as EpisodeWriter
    from robotrl.errors import UserError as UserError
    from robotrl.learning.training import train as train
    from robotrl.policies.loaded import load_policy as load_policy

# Imported on first use, so that `robotrl --help` and the guard process never load torch.
_HOMES = {
    "ArmState": "robotrl.arms.contracts",
    "Episode": "robotrl.data.episodes",
    "EpisodeWriter": "robotrl.datasets.writer",
    "Frame": "robotrl.arms.contracts",
    "Gripper": "robotrl.arms.contracts",
    "OperatorInput": "robotrl.contracts",
    "Pose": "robotrl_controllers.poses",
    "UserError": "robotrl.errors",
    "load_policy": "robotrl.policies.loaded",
    "open_episodes": "robotrl.data.episodes",
    "train": "robotrl.learning.training",
}
# The core reaches the drivers only through entry points.
_FROM_DRIVERS = {"GuardedRobotSettings": "guarded_robot", "Spring": "spring"}
__all__ = sorted([*_HOMES, *_FROM_DRIVERS])


def __getattr__(name: str) -> Any:
    if name in _FROM_DRIVERS:
        return import_module("robotrl.registry").load("adapter", _FROM_DRIVERS[name])
    if name not in _HOMES:
        raise AttributeError(f"module 'robotrl' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
