"""The two ways to drive a map: as an `Arm`, or entry by entry. Both run in the guard process."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from robotrl.spec import Array
from robotrl_controllers.limits import SafetyBox
from robotrl_hardware.ros2 import actuators
from robotrl_hardware.ros2.actions import Action, GripperAction, JointsAction, PoseAction, TwistAction
from robotrl_hardware.ros2.arm import GripperOutlet, Ros2Arm
from robotrl_hardware.ros2.commands import Outlet
from robotrl_hardware.ros2.node import Node
from robotrl_hardware.ros2.referee import REWARD
from robotrl_hardware.ros2.sensors import Sensors
from robotrl_hardware.ros2.sources import Source
from robotrl_hardware.ros2.topic_map import ARM_TYPES, TopicMap
from robotrl_hardware.safety.arm_driver import ArmDriver
from robotrl_hardware.safety.driver import REFLEX, Reading, Values
from robotrl_hardware.safety.limits import ArmLimits, Spring

# Keys of a reading and of a command, before the name of a map's entry.
OBSERVATION, ACTION = "observations.", "actions."


@dataclass(frozen=True)
class TopicsSetup:
    """What `task=topics` tells the guard."""

    workspace: dict[str, Any] | None
    step_m: float
    step_rad: float


class ArmBody(ArmDriver):
    """Uses only the entries that an arm has."""

    def __init__(
        self, node: Node, topics: TopicMap, limits: ArmLimits, stale_s: float, box: SafetyBox
    ) -> None:
        sources = {name: source for name, source in topics.observations.items() if name in ARM_TYPES}
        self.sensors = Sensors(node, _with_reward(sources, topics), stale_s)
        pose, gripper = topics.action(PoseAction), topics.action(GripperAction)
        target = _outlet(node, pose) if pose else None
        self.outlets = [target] if target else []
        fingers = None
        if gripper:
            self.outlets.append(_outlet(node, gripper))
            fingers = GripperOutlet(self.outlets[-1], gripper)
        self._ros_arm = Ros2Arm(self.sensors, target, fingers)
        super().__init__(self._ros_arm, limits, box, _spring(pose))

    def check(self) -> None:
        self._ros_arm.check_frames()


class TopicsBody:
    def __init__(
        self, node: Node, topics: TopicMap, limits: ArmLimits, stale_s: float, setup: TopicsSetup
    ) -> None:
        self._topics, self._limits, self._setup = topics, limits, setup
        self.sensors = Sensors(node, _with_reward(topics.observations, topics), stale_s)
        self.outlets = [_outlet(node, action) for action in topics.actions.values()]
        self._arm: ArmDriver | None = None
        self._actuators = {
            ACTION + name: self._actuator(action, outlet)
            for (name, action), outlet in zip(topics.actions.items(), self.outlets, strict=True)
        }

    def check(self) -> None:
        """Observations stay in the frames that they come in, so any will do."""

    def sense(self) -> Reading:
        channels = self.sensors.channels
        values = {OBSERVATION + name: channels[name].vector() for name in self._topics.observations}
        values["state_count"] = np.array(next(iter(self.sensors.counts.values()), 0))
        fault = self._arm.sense().fault if self._arm else self.sensors.fault() or self._overload()
        # Each topic has its own age limit, which `fault` enforces.
        return Reading(values, self.sensors.polled_at, fault)

    def act(self, command: Values, speed: float) -> None:
        for key, actuator in self._actuators.items():
            actuator.act(np.clip(command[key], -1.0, 1.0, dtype=np.float64), speed)

    def advance(self, seconds: float) -> None:
        for actuator in self._actuators.values():
            actuator.advance(seconds)

    def hold(self) -> None:
        for actuator in self._actuators.values():
            actuator.hold()

    def recover(self) -> None:
        for actuator in self._actuators.values():
            actuator.recover()

    def _actuator(self, action: Action, outlet: Outlet) -> actuators.Actuator:
        if isinstance(action, PoseAction):
            assert self._setup.workspace is not None
            box, arm = SafetyBox.of(**self._setup.workspace), Ros2Arm(self.sensors, outlet, None)
            self._arm = ArmDriver(arm, self._limits, box, _spring(action))
            return actuators.PoseActuator(self._arm, arm.pose, box, self._setup.step_m, self._setup.step_rad)
        if isinstance(action, GripperAction):
            return actuators.GripperActuator(GripperOutlet(outlet, action))
        if isinstance(action, JointsAction):
            places = [self._topics.measuring(joint) for joint in action.range]
            return actuators.JointsActuator(outlet.send, action, partial(self._positions, places))
        assert action.robot_timeout_s is not None
        if isinstance(action, TwistAction):
            send, twist = partial(outlet.send, frame=action.frame), actuators.twist_values
            values = partial(twist, action, self._limits)
            return actuators.RateActuator(send, values, len(action.axes), action.robot_timeout_s)
        values = partial(actuators.array_values, action)
        return actuators.RateActuator(outlet.send, values, len(action.low), action.robot_timeout_s)

    def _positions(self, places: list[tuple[str, int]]) -> Array | None:
        if any(self.sensors.trouble(name) for name, _ in places):
            return None
        return np.array([self.sensors.channels[name].fields["position"][place] for name, place in places])

    def _overload(self) -> str | None:
        if (wrench := self.sensors.channels.get("tool_wrench")) is None:
            return None
        for field, name, unit in (("force", "stop_force_n", "N"), ("torque", "stop_torque_nm", "N m")):
            felt, limit = np.linalg.norm(wrench.fields[field]), getattr(self._limits, name)
            if felt > limit:
                return f"{REFLEX}the tool felt {felt:.1f} {unit}, above robot.limits.{name}={limit:g}"
        return None


Body = ArmBody | TopicsBody


def _with_reward(sources: Mapping[str, Source], topics: TopicMap) -> Mapping[str, Source]:
    return {**sources, REWARD: topics.reward.source()} if topics.reward else sources


def _outlet(node: Node, action: Action) -> Outlet:
    return Outlet(node, action.topic, action.type, tuple(getattr(action, "range", ())))


def _spring(action: PoseAction | None) -> Spring | None:
    if action and action.stiffness_n_per_m and action.rotation_stiffness_nm_per_rad:
        return Spring(action.stiffness_n_per_m, action.rotation_stiffness_nm_per_rad)
    return None
