"""What a task's settings supply, and the optional parts of the settings and of their env.

A class has an optional part by having its member, and need not inherit anything. Ask with `isinstance`,
and ask an env through `unwrapped(env)`.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from robotrl.core.protocols import Env, VectorEnv
from robotrl.core.specs import Array, Observation
from robotrl.envs.gaps import Gaps
from robotrl.envs.turns import Turns
from robotrl.envs.wrappers import EnvWrapper, unwrapped
from robotrl.robots.protocols import RobotSettings


class TaskSettings(Protocol):
    """A dataclass listed under the entry point group `robotrl.tasks`."""

    def build(self, robot: RobotSettings) -> Env: ...


@runtime_checkable
class BuildsBatch(Protocol):
    """The settings of a simulator that steps many envs faster together."""

    def build_batch(self, size: int) -> VectorEnv: ...


@runtime_checkable
class HasTeam(Protocol):
    """An env of several like robots that share a policy. Each is a row of a batch, with its own episode."""

    def teams(self, rows: int) -> VectorEnv:
        """Whole teams, with at least that many rows. A team starts together."""


@runtime_checkable
class HasGaps(Protocol):
    """The settings of a simulator that takes `task.gaps`."""

    @property
    def gaps(self) -> Gaps: ...


@runtime_checkable
class Measured(Protocol):
    def measures(self) -> dict[str, float | None]:
        """More figures for `eval`, over the episodes so far, such as a tracking error."""


@runtime_checkable
class Plottable(Protocol):
    def plot(self, path: Path) -> None:
        """Draws the episodes so far, for `eval --plot`."""


@runtime_checkable
class Previewed(Protocol):
    def preview(self) -> Observation:
        """Some of an observation's entries, as a real robot's sensors show them between episodes."""


@runtime_checkable
class PreparesRendering(Protocol):
    def prepare_rendering(self) -> None:
        """Called before the first reset, if a video will be made."""


@runtime_checkable
class GoesOn(Protocol):
    """An env that can go on after its own success, so that a classifier may judge instead."""

    ends_on_success: bool


@runtime_checkable
class TakesTurns(Protocol):
    """An env that can do its task and undo it in turns, with no resets."""

    turns: Turns | None


@runtime_checkable
class GetsStuck(Protocol):
    """An env, or a wrapper, whose episodes each start where the last one ended."""

    # Why a person must put the scene back, and how. The next reset takes that as done.
    stuck: str | None


@runtime_checkable
class IsShown(Protocol):
    """The settings of a task that takes some of them from a demonstration."""

    @property
    def needs_showing(self) -> str | None:
        """What it has still to be shown."""

    def shown(self, observations: Mapping[str, Array]) -> dict[str, Any]:
        """The settings that follow from one successful episode."""


def reset_free(env: Env) -> GetsStuck | None:
    if isinstance(env, GetsStuck):
        return env
    return reset_free(env.env) if isinstance(env, EnvWrapper) else None


def turns_of(env: Env) -> Turns | None:
    return inner.turns if isinstance(inner := unwrapped(env), TakesTurns) else None
