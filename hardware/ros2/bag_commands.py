"""From a recorded command back to the action that would have sent it."""

import unicodedata
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.interpolate import CubicHermiteSpline, make_interp_spline

from robotrl.core.specs import Array
from robotrl_controllers.poses import Pose
from robotrl_hardware.devices.inputs import AXES
from robotrl_hardware.ros2.actions import Action, GripperAction, JointsAction, PoseAction, TwistAction
from robotrl_hardware.ros2.decoding import BadMessage, decode_field
from robotrl_hardware.ros2.sources import Source
from robotrl_hardware.ros2.topic_map import TopicMap
from robotrl_hardware.ros2.topics_task import TopicsSettings

# Each observation's fields, as a `Channel` holds them.
Measured = Mapping[str, Mapping[str, Array]]
# Joints' targets at a time.
Plan = Callable[[float], Array]
# A stamp further than this from its message's arrival is on another clock.
_LONGEST_WAIT_S = 60.0
_POSE = Source(topic="/command", type="PoseStamped")


class Command:
    """The newest message on one action's topic."""

    def __init__(self, action: Action, size: int, topics: TopicMap, settings: TopicsSettings) -> None:
        self._action, self._size, self._topics, self._settings = action, size, topics, settings
        self._message: Any = None
        # For joints: their targets over time, and the last step's.
        self._plan: Plan | None = None
        self._earlier: Array | None = None
        self._problem: BadMessage | None = None
        self._at = self._grip = 0.0

    def feed(self, message: Any, at: float, measured: Measured) -> None:
        self._message, self._at = message, at
        if isinstance(action := self._action, JointsAction):
            start = self._plan(at) if self._plan and self._earlier is not None else self._joints(measured)
            try:
                self._plan, self._problem = _plan(action, message, at, start), None
            except BadMessage as bad:
                self._problem = bad

    def begin_step(self, now: float, *, continues: bool) -> None:
        """Between episodes anything may have moved the robot, so an earlier target says nothing."""
        self._earlier = self._plan(now) if continues and self._plan else None

    def _joints(self, measured: Measured) -> Array | None:
        assert isinstance(self._action, JointsAction)
        places = list(map(self._topics.measuring, self._action.range))
        known = all(measured[name] for name, _ in places)
        return np.array([measured[name]["position"][index] for name, index in places]) if known else None

    def unit(self, measured: Measured, since: float) -> Array:
        """For the step that began at `since`, with the robot as `measured` then. It may pass [-1, 1]."""
        action, message = self._action, self._message
        if message is None:
            return np.zeros(self._size)
        if isinstance(action, PoseAction):
            tool, steps = measured["tool_pose"], [self._settings.step_m, self._settings.step_rad]
            target = Pose(*(decode_field(_POSE, name, message) for name in ("position", "orientation")))
            step = Pose(tool["position"], tool["orientation"]).step_to(target)
            return (step / np.repeat(steps, 3))[: self._size]
        if isinstance(action, GripperAction):
            value = _numbers(message.data, 1)[0]
            grip = 1.0 if abs(value - action.open) < abs(value - action.closed) else -1.0
            changed, self._grip = grip != self._grip, grip
            return np.array([grip * changed])
        if isinstance(action, JointsAction):
            if self._problem or not self._plan:
                raise self._problem or BadMessage("commands nothing")
            # An action moves the target from where it was, so a joint's lag or sag is no part of it.
            start = self._joints(measured) if self._earlier is None else self._earlier
            return (self._plan(since + 1 / self._settings.rate_hz) - start) / action.step
        if since - self._at > (action.robot_timeout_s or 0):
            return np.zeros(self._size)
        if isinstance(action, TwistAction):
            twist = message if action.type == "Twist" else message.twist
            speeds = [speed for part in (twist.linear, twist.angular) for speed in (part.x, part.y, part.z)]
            return np.array([speeds[AXES.index(axis)] / action.max[axis] for axis in action.axes])
        away = _numbers(message.data, self._size) - action.at_rest
        room = np.abs(np.where(away > 0, action.high, action.low) - np.array(action.at_rest))
        return away / np.maximum(room, 1e-12)


def _plan(action: JointsAction, message: Any, at: float, start: Array | None) -> Plan:
    """A trajectory is followed as joint_trajectory_controller does. Any other command is due at once."""
    if action.type != "JointTrajectory":
        is_array = action.type == "Float64MultiArray"
        goal = (
            _numbers(message.data, len(action.range))
            if is_array
            else _named(action, message.name, message.position)
        )
        return lambda _: goal
    points, names = message.points, message.joint_names
    if not len(points) and start is not None:  # it cancels the last one
        return lambda _: start
    stamp = _seconds(message.header.stamp)
    begin = stamp if stamp and abs(stamp - at) < _LONGEST_WAIT_S else at
    times = [begin - at + _seconds(point.time_from_start) for point in points]
    goals = [_named(action, names, point.positions) for point in points] or [_named(action, names, [])]
    smooth = all(len(point.velocities) for point in points)
    speeds = [_named(action, names, point.velocities) for point in points] if smooth else []
    if times[0] > 0 and start is not None:
        times, goals, speeds = [0.0, *times], [start, *goals], [0 * start, *speeds]
    if len(times) == 1:
        return lambda _: goals[0]
    if min(np.diff(times)) <= 0 or not np.isfinite([goals]).all():
        raise BadMessage("has a trajectory whose times do not rise, or whose positions are not finite")
    path = (
        CubicHermiteSpline(times, goals, np.nan_to_num(speeds))
        if smooth
        else make_interp_spline(times, goals, k=1)
    )
    return lambda now: path(np.clip(now - at, times[0], times[-1]))


def _named(action: JointsAction, names: Any, values: Any) -> Array:
    given = dict(zip((unicodedata.normalize("NFC", name) for name in names), values, strict=False))
    if missing := [joint for joint in action.range if joint not in given]:
        raise BadMessage(f"commands no position for the joint {missing[0]!r}")
    return np.array([given[joint] for joint in action.range])


def _seconds(time: Any) -> float:
    return float(time.sec + time.nanosec / 1e9)


def _numbers(data: Any, size: int) -> Array:
    values = np.array(data, np.float64, ndmin=1)
    if len(values) < size:
        raise BadMessage(f"sent {len(values)} values, where the map has {size}")
    return values[:size]
