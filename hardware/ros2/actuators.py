"""The limits and the stop of each kind of action in `task=topics`. They run in the guard process."""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from robotrl.arms.contracts import Gripper
from robotrl.spec import GRIPPER_THRESHOLD, Array
from robotrl_controllers.limits import SafetyBox
from robotrl_controllers.poses import Pose
from robotrl_hardware.ros2.actions import AXES, ArrayAction, JointsAction, TwistAction
from robotrl_hardware.ros2.arm import GripperOutlet
from robotrl_hardware.safety.arm_driver import ArmDriver, command_values
from robotrl_hardware.safety.limits import ArmLimits

Send = Callable[[Array], None]

_LONGEST_REPEAT_S = 0.05


class Actuator(Protocol):
    """A `Driver` for one action. `act` gets that action's entries, each in [-1, 1]."""

    def act(self, unit: Array, speed: float, /) -> None: ...

    def advance(self, seconds: float) -> None: ...

    def hold(self) -> None: ...

    def recover(self) -> None: ...


def twist_values(action: TwistAction, limits: ArmLimits, unit: Array) -> Array:
    twist = np.zeros(6)
    for axis, share in zip(action.axes, unit, strict=True):
        twist[AXES.index(axis)] = share * action.max[axis]
    for part, limit in ((twist[:3], limits.speed_m_per_s), (twist[3:], limits.speed_rad_per_s)):
        part *= limit / max(math.hypot(*part), limit)
    return twist


def array_values(action: ArrayAction, unit: Array) -> Array:
    rest = np.array(action.at_rest)
    values = rest + np.abs(unit) * (np.where(unit > 0, action.high, action.low) - rest)
    return np.clip(values, action.low, action.high)


class RateActuator:
    """Repeats its command well inside the robot's timeout. After a stop it is silent, so others may drive."""

    def __init__(
        self, send: Send, values: Callable[[Array], Array], size: int, robot_timeout_s: float
    ) -> None:
        self._send, self._values = send, values
        self._rest = values(np.zeros(size))
        self._repeat_s = min(robot_timeout_s / 4, _LONGEST_REPEAT_S)
        self._command: Array | None = None
        self._waited_s = 0.0

    def act(self, unit: Array, speed: float) -> None:
        self._command = self._rest + speed * (self._values(unit) - self._rest)
        self._waited_s = 0.0
        self._send(self._command)

    def advance(self, seconds: float) -> None:
        self._waited_s += seconds
        if self._command is not None and self._waited_s >= self._repeat_s:
            self._waited_s = 0.0
            self._send(self._command)

    def hold(self) -> None:
        self._command = None
        self._send(self._rest)

    def recover(self) -> None:
        self.hold()


class JointsActuator:
    """`measure` gives None while the positions are stale. A joint outside its range comes in gradually."""

    def __init__(self, send: Send, action: JointsAction, measure: Callable[[], Array | None]) -> None:
        self._send, self._action, self._measure = send, action, measure
        self._low, self._high = np.array(list(action.range.values())).T
        self._target: Array | None = None
        self._goal: Array | None = None
        self._speed_per_s = 0.0

    def act(self, unit: Array, speed: float) -> None:
        if (measured := self._measure()) is not None:
            # From the measured position, not the last target, so the target cannot wind up in contact.
            self._goal = np.clip(measured + speed * self._action.step * unit, self._low, self._high)
            self._speed_per_s = speed * self._action.speed_per_s
            self._target = measured if self._target is None else self._target

    def advance(self, seconds: float) -> None:
        if self._goal is None or self._target is None or (measured := self._measure()) is None:
            return
        reach, step = self._speed_per_s * seconds, self._action.step
        goal = np.clip(self._goal, measured - step, measured + step)
        inside = (self._low <= self._target) & (self._target <= self._high)
        goal = np.where(inside, np.clip(goal, self._low, self._high), goal)
        self._target = self._target + np.clip(goal - self._target, -reach, reach)
        self._send(self._target)

    def hold(self) -> None:
        self._goal = self._target = None
        # With stale positions, the last target is the better place to stop.
        if (measured := self._measure()) is not None:
            self._send(measured)

    def recover(self) -> None:
        self.hold()


class PoseActuator:
    """Steps as an arm task's do, under the same limits. With no rotation it keeps the box's orientation."""

    def __init__(
        self, arm: ArmDriver, measure: Callable[[], Pose], box: SafetyBox, step_m: float, step_rad: float
    ) -> None:
        self._arm, self._measure, self._box = arm, measure, box
        self._steps = np.repeat([step_m, step_rad], 3)

    def act(self, unit: Array, speed: float) -> None:
        step, measured = unit * self._steps[: len(unit)], self._measure()
        turns = len(unit) == 6
        target = measured.moved_by(step) if turns else Pose(measured.position + step, self._box.quaternion)
        self._arm.act(command_values(target, Gripper.STAY), speed)

    def advance(self, seconds: float) -> None:
        self._arm.advance(seconds)

    def hold(self) -> None:
        self._arm.hold()

    def recover(self) -> None:
        self._arm.recover()


class GripperActuator:
    def __init__(self, gripper: GripperOutlet) -> None:
        self._gripper = gripper

    def act(self, unit: Array, speed: float) -> None:
        if abs(unit[0]) > GRIPPER_THRESHOLD:
            self._gripper.command(Gripper.OPEN if unit[0] > 0 else Gripper.CLOSE)

    def advance(self, seconds: float) -> None:
        """The gripper's own controller moves the fingers."""

    def hold(self) -> None:
        """Keeps the grip."""

    def recover(self) -> None:
        self._gripper.forget()
