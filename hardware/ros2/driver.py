"""A ROS 2 robot as the guard sees it: as one arm, or action by action."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from robotrl.core.specs import Array
from robotrl.robots.driver import Reading, Values
from robotrl.robots.limited import LimitedArm
from robotrl.robots.limits import overload
from robotrl.robots.settings import ArmLimits
from robotrl_controllers.limits import SafetyBox
from robotrl_hardware.ros2.actions import (
    Action,
    ArrayAction,
    GripperAction,
    JointsAction,
    PoseAction,
    TwistAction,
)
from robotrl_hardware.ros2.actuators import Actuator, GripperActuator, JointsActuator, RateActuator
from robotrl_hardware.ros2.arm import Ros2Arm
from robotrl_hardware.ros2.commands import Outlet
from robotrl_hardware.ros2.following import JointReader, MotionDetector
from robotrl_hardware.ros2.node import Node, wait_until_ready
from robotrl_hardware.ros2.reset import ResetCall
from robotrl_hardware.ros2.rewards import REWARD, Outcomes
from robotrl_hardware.ros2.sensors import Sensors
from robotrl_hardware.ros2.sources import Source
from robotrl_hardware.ros2.topic_map import ACTION, ARM_TYPES, OBSERVATION, TopicMap

_GRAPH_PERIOD_S = 0.25


class Ros2Driver(ABC):
    """What arm tasks and `task=topics` share: sensors, rewards, the reset and the node.

    While the reset service runs, the robot is in its hands: nothing is published, and topics may pause.
    After a failed reset that lasts until it is armed again, since the old target may be far away by then.
    """

    def __init__(self, node: Node, topics: TopicMap, sources: Mapping[str, Source], stale_s: float) -> None:
        self._node = node
        self._sensors = Sensors(
            node, {**sources, REWARD: topics.reward.source()} if topics.reward else sources, stale_s
        )
        self._outlets: list[Outlet] = []
        self._parts: list[Actuator | LimitedArm] = []
        self._outcomes = Outcomes(node, topics)
        self._reset = ResetCall(node, topics.reset, self._sensors) if topics.reset else None
        self._handed_over = False
        self._graph_trouble: str | None = None
        self._graph_checked_at = -math.inf

    def connect(self, timeout_s: float) -> None:
        wait_until_ready(self._not_ready, timeout_s)

    def sense(self) -> Reading:
        sensors, reset = self._sensors, self._reset
        self._node.poll()
        sensors.poll()
        failure = None
        if reset and reset.running:
            failure = reset.poll()
            if not reset.running and not failure:
                self.recover()
        reading = self._read()
        values = {**reading.values, **self._outcomes.poll(), **(reset.values() if reset else {})}
        if REWARD in sensors.channels:
            values[REWARD] = sensors.channels[REWARD].fields["data"]
        if self._resetting:
            return Reading(values, sensors.polled_at)
        return Reading(values, reading.captured_at, failure or reading.fault or self._check_graph())

    def act(self, command: Values, speed: float) -> None:
        if self._reset and "reset" in command:
            self._reset.start(int(command["reset"]))
            if self._reset.running:
                self._handed_over = True
                for part in self._parts:
                    part.let_go()
        elif not self._handed_over:
            self._command(command, speed)

    def advance(self, seconds: float) -> None:
        for part in () if self._handed_over else self._parts:
            part.advance(seconds)

    def hold(self) -> None:
        for part in () if self._handed_over else self._parts:
            part.hold()

    def recover(self) -> None:
        self._graph_checked_at = -math.inf
        if not self._resetting:
            self._handed_over = False
            for part in self._parts:
                part.recover()

    def start_episode(self) -> None:
        for part in self._parts:
            part.start_episode()

    def close(self) -> None:
        self._node.close()

    @abstractmethod
    def _read(self) -> Reading: ...

    @abstractmethod
    def _command(self, command: Values, speed: float) -> None: ...

    def _outlet(self, action: Action) -> Outlet:
        self._outlets.append(Outlet(self._node, action, self._sensors.newest))
        return self._outlets[-1]

    @property
    def _resetting(self) -> bool:
        return bool(self._reset and self._reset.running)

    def _not_ready(self) -> Iterator[str | None]:
        self._node.poll()
        self._sensors.poll()
        self._outcomes.poll()
        yield from self._sensors.not_ready()
        yield from self._outcomes.absences()
        yield from (outlet.not_ready() for outlet in self._outlets)
        yield self._reset.not_ready() if self._reset else None

    def _check_graph(self) -> str | None:
        if self._sensors.polled_at > self._graph_checked_at + _GRAPH_PERIOD_S:
            self._graph_checked_at = self._sensors.polled_at
            troubles = [*(outlet.trouble() for outlet in self._outlets), *self._outcomes.absences()]
            self._graph_trouble = next(filter(None, troubles), None)
        return self._graph_trouble


class ArmTaskDriver(Ros2Driver):
    """Uses only the entries that an arm has."""

    def __init__(
        self, node: Node, topics: TopicMap, limits: ArmLimits, stale_s: float, box: SafetyBox
    ) -> None:
        sources = {name: source for name, source in topics.observations.items() if name in ARM_TYPES}
        super().__init__(node, topics, sources, stale_s)
        pose, gripper = topics.action(PoseAction), topics.action(GripperAction)
        fingers = GripperActuator(self._outlet(gripper).send, gripper) if gripper else None
        self._arm = Ros2Arm(self._sensors, self._outlet(pose) if pose else None, fingers)
        self._limited = LimitedArm(self._arm, limits, box, pose.spring() if pose else None)
        self._parts.append(self._limited)

    def connect(self, timeout_s: float) -> None:
        super().connect(timeout_s)
        self._arm.check_frames()

    def _read(self) -> Reading:
        return self._limited.sense()

    def _command(self, command: Values, speed: float) -> None:
        self._limited.act(command, speed)


class TopicsDriver(Ros2Driver):
    def __init__(
        self, node: Node, topics: TopicMap, limits: ArmLimits, stale_s: float, box: SafetyBox | None
    ) -> None:
        super().__init__(node, topics, topics.observations, stale_s)
        self._topics, self._limits = topics, limits
        self._joints: list[JointReader] = []
        self._actuators = {
            ACTION + name: self._actuator(action)
            for name, action in topics.actions.items()
            if not isinstance(action, PoseAction)
        }
        self._parts += self._actuators.values()
        self._arm: LimitedArm | None = None
        if box and (pose := topics.action(PoseAction)):
            self._arm = LimitedArm(
                Ros2Arm(self._sensors, self._outlet(pose), None), limits, box, pose.spring()
            )
            self._parts.append(self._arm)

    def _read(self) -> Reading:
        sensors = self._sensors
        arm = self._arm.sense() if self._arm else Reading({}, sensors.polled_at)
        values = {OBSERVATION + name: sensors.channels[name].vector() for name in self._topics.observations}
        values |= {"state_count": np.array(next(iter(sensors.counts.values()), 0)), "wrench": self._wrench()}
        faults = [
            *(joints.jump() for joints in self._joints),
            arm.fault or sensors.fault() or self._overload(),
            *(actuator.fault() for actuator in self._actuators.values()),
        ]
        # Each topic has its own age limit, which the sensors enforce.
        return Reading({**arm.values, **values}, sensors.polled_at, next(filter(None, faults), None))

    def _command(self, command: Values, speed: float) -> None:
        if self._arm:
            self._arm.act(command, speed)
        for key, actuator in self._actuators.items():
            actuator.step(np.clip(command[key], -1.0, 1.0, dtype=np.float64), speed)

    def _actuator(self, action: GripperAction | JointsAction | TwistAction | ArrayAction) -> Actuator:
        outlet = self._outlet(action)
        if isinstance(action, GripperAction):
            return GripperActuator(outlet.send, action)
        if isinstance(action, JointsAction):
            self._joints.append(joints := JointReader(self._sensors, self._topics, action))
            return JointsActuator(outlet.send, action, joints.positions, lambda: bool(self._overload()))
        moved = MotionDetector(
            {key: self._sensors.channels[key] for key in self._topics.showing_motion}
        ).moved
        if isinstance(action, TwistAction):
            send = partial(outlet.send, frame=action.frame)
            return RateActuator(send, action, partial(action.values, limits=self._limits), moved)
        return RateActuator(outlet.send, action, action.values, moved)

    def _wrench(self) -> Array:
        channel = self._sensors.channels.get("tool_wrench")
        return np.concatenate([channel.fields["force"], channel.fields["torque"]]) if channel else np.zeros(6)

    def _overload(self) -> str | None:
        return overload(self._wrench(), self._limits, homing=False)
