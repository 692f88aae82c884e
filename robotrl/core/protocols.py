"""What the actor needs from a task and from an operator. Arms and cameras are in `robotrl.robots`."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import numpy as np

from robotrl.core.errors import UserError
from robotrl.core.specs import Array, Observation, TaskSpec

# The actor sets this signal to 1 on a step that ended in a protective stop.
PROTECTIVE_STOP = "protective_stop"
MAX_SIGNALS, MAX_SIGNAL_NAME = 256, 128


@dataclass(frozen=True)
class StepResult:
    observation: Observation
    reward: float
    # The task itself ended, or a protective stop did. A time limit, another fault or a crash truncates.
    terminated: bool = False
    truncated: bool = False
    # None for a task that has no notion of success.
    success: bool | None = None
    # Why the robot stopped, in words for the operator. Ends the episode.
    fault: str | None = None
    # Environment steps that this decision took: fewer than the action repeat at an episode's end.
    steps: int = 1
    # Real robots only: how long after its tick this step's command was given.
    late_s: float = 0.0
    success_probability: float | None = None  # where a classifier judges
    # The fault is the policy's doing, such as too much force. The episode terminates as a failure.
    protective_stop: bool = False
    # The action that was really executed, flat and in the env's units, where it is not the one given.
    executed: Array | None = None
    # The env has an operator of its own, who took over on this step.
    intervened: bool = False
    # The robot did not follow its commands, or the env's own operator threw the episode away.
    discard: bool = False
    # Named numbers beside the reward, which are stored with the step, such as `PEAK_FORCE`.
    signals: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Tasks compute with NumPy, whose scalars the stored formats do not take."""
        for name, kind in _PLAIN_TYPES.items():
            if (value := getattr(self, name)) is not None and type(value) is not kind:
                object.__setattr__(self, name, kind(np.asarray(value).item()))


_PLAIN_TYPES = {
    **dict.fromkeys(("terminated", "truncated", "success", "protective_stop", "intervened"), bool),
    **dict.fromkeys(("reward", "late_s", "success_probability"), float),
    "fault": str,
    "steps": int,
}


class MotionStopped(Exception):
    """A real robot faulted during a reset. The actor shows why and waits at the interlock."""


class Interlock(Protocol):
    """Stands between an actor and a real robot, which moves only while nothing blocks it."""

    def blocked(self) -> str | None:
        """Why motion is not allowed now (not yet armed, a reflex, a stale sensor), or None.

        Polled between episodes. Raises UserError when the robot is gone for good.
        """

    def enable(self) -> None:
        """The operator's consent: arm the robot, and clear a fault. Moves nothing by itself."""

    def hold(self) -> None:
        """Stay at the present pose, keeping the grip, until the next command. Never raises."""

    def watch_resets(self, check: Callable[[], None]) -> None:
        """`check` is called often while a reset moves the robot. If it raises, the robot holds."""


class Env(Protocol):
    spec: TaskSpec
    # What the last reset took on a real robot, or would have taken on one.
    reset_seconds: float

    @property
    def interlock(self) -> Interlock | None:
        """None in simulation. A real robot has one, keeps its own pace, and is never made to wait."""

    def reset(self, seed: int) -> Observation:
        """Start an episode. In simulation, the seed alone decides the start."""

    def step(self, action: Array) -> StepResult:
        """Take one decision. `action` is flat, finite, in bounds and in the env's own units."""

    def render(self) -> Array:
        """An RGB picture for people, (height, width, 3) uint8."""

    def close(self) -> None: ...


class BaseSupply(Protocol):
    """Where an actor gets the action of a base policy, which its own policy observes."""

    def next_action(self, *, taken_over: bool) -> Array | None:
        """Asked before each step. None while a real robot holds for it. A failure is MotionStopped."""


@dataclass(frozen=True)
class BatchResult:
    """A `StepResult` with one row, or item, for each env. Those of an env that was not stepped are unused."""

    observation: Observation
    rewards: Sequence[float]
    terminated: Sequence[bool]
    truncated: Sequence[bool]
    success: Sequence[bool | None]
    faults: Sequence[str | None]
    steps: Sequence[int]
    # These two only ever come from a batch of one.
    late_s: float = 0.0
    success_probability: float | None = None
    # By env, for those that have any.
    protective_stops: Collection[int] = ()
    executed: Mapping[int, Array] = field(default_factory=dict)
    intervened: Collection[int] = ()
    discards: Collection[int] = ()
    signals: Mapping[int, Mapping[str, float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """As for a `StepResult`, a task may give NumPy's arrays and scalars."""
        for name, kind in {"rewards": float, "terminated": bool, "truncated": bool, "steps": int}.items():
            object.__setattr__(self, name, list(map(kind, getattr(self, name))))
        object.__setattr__(self, "success", [None if flag is None else bool(flag) for flag in self.success])
        object.__setattr__(self, "signals", {env: _storable(own) for env, own in self.signals.items()})


def _storable(signals: Mapping[str, float]) -> dict[str, float]:
    """A signal that is not finite counts as missing."""
    if len(signals) >= MAX_SIGNALS or any(len(name) > MAX_SIGNAL_NAME for name in signals):
        raise UserError(
            f"a step must have fewer than {MAX_SIGNALS} signals, named by at most {MAX_SIGNAL_NAME} "
            "characters. Put arrays in a logged observation."
        )
    numbers = {name: float(np.asarray(value).item()) for name, value in signals.items()}
    return {name: number for name, number in numbers.items() if math.isfinite(number)}


class VectorEnv(Protocol):
    """Envs of one task that step together. An env's episode depends only on its own seed and actions."""

    spec: TaskSpec
    size: int

    def reset(self, index: int, seed: int) -> Observation:
        """Start an episode in one env, and give that env's observation alone."""

    def step(self, actions: Array, active: Array) -> BatchResult:
        """`actions` has a row for each env. Those where `active` is False stay as they are."""


@dataclass(frozen=True)
class OperatorInput:
    """A button is latched: a tap between two polls is reported once, by the second."""

    # In [-1, 1], one value per action entry. None leaves the policy in control.
    action: Array | None = None
    success: bool = False
    failure: bool = False
    discard: bool = False
    stop: bool = False
    # Arms a real robot or clears its fault; confirms a pose while calibrating.
    enable: bool = False
    # The device is unplugged or silent, in words for the operator. Motion stops while this is set.
    fault: str | None = None


class Operator(Protocol):
    """A person's device or a script."""

    # "human" or "scripted"; stored with every episode.
    kind: str

    def reset(self, seed: int) -> None:
        """An episode starts."""

    def poll(self, observation: Observation) -> OperatorInput:
        """Never blocks. Between episodes a person's device is polled with an empty observation."""

    def close(self) -> None: ...


@runtime_checkable
class HasHelp(Protocol):
    """An operator that explains its controls. The text is shown once, at the start."""

    help_text: str


class OperatorSettings(Protocol):
    """A dataclass listed under the entry point group `robotrl.teleops`."""

    def build(self, env: Env, *, demonstrating: bool) -> Operator:
        """While `demonstrating` there is no policy, and no action from the operator means "keep still"."""
