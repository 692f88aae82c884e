"""A ROS 2 wheeled robot behind the guard, for `task=race`."""

import math
from dataclasses import replace

import numpy as np

from robotrl.core.errors import UserError
from robotrl.core.specs import Array, Observation
from robotrl.robots.rovers import RoverRequirements, RoverState
from robotrl_hardware.ros2.actions import TwistAction
from robotrl_hardware.ros2.settings import SIMULATOR_TOPICS, Ros2Settings
from robotrl_hardware.ros2.sources import FIELDS
from robotrl_hardware.ros2.topics_task import TopicsSettings

_EXAMPLE = "`robotrl ros2-sim task=race --write-map FILE` writes an example."


class Ros2Rover:
    def __init__(self, robot: Ros2Settings, needs: RoverRequirements) -> None:
        topics = robot.topic_map()
        twist, odometry = topics.action(TwistAction), topics.observations.get("odometry")
        if not twist or len(topics.actions) > 1 or twist.axes != ("x", "rz"):
            raise UserError(f"{robot.map} needs one action, a twist with max.x and max.rz. {_EXAMPLE}")
        if not odometry or odometry.chosen_fields != tuple(FIELDS["Odometry"]):
            raise UserError(f"{robot.map} needs an Odometry named odometry, with no `fields`. {_EXAMPLE}")
        if needs.pixels and "front" not in topics.images:
            raise UserError(f"{robot.map} needs an image named front. Add one, or set task.pixels=false.")
        if topics.reset or topics.gives_rewards:
            raise UserError(
                f"a race needs no reset, reward, success or failure. Take those out of {robot.map}."
            )
        self.top_speed_m_per_s, self.top_turn_rad_per_s = twist.max["x"], twist.max["rz"]
        self.on_known_circuit = twist.topic.startswith(SIMULATOR_TOPICS)
        # The race ends its own episodes.
        self._env = TopicsSettings(needs.rate_hz, 2**62, needs.pixels).build(robot)
        self.interlock = self._env.interlock

    @property
    def speed(self) -> float:
        return self.interlock.speed

    def read(self) -> RoverState:
        return replace(_state(self._env.preview()), fault=self.interlock.read().fault)

    def drive(self, throttle: float, steering: float, *, resetting: bool = False) -> RoverState:
        if resetting:
            self.interlock.check_reset()
        # As on a car, steering sets the curve, and turns nothing at rest.
        result = self._env.step(np.array([throttle, throttle * steering]))
        return replace(_state(result.observation), fault=result.fault, late_s=result.late_s)

    def start_episode(self) -> None:
        self.interlock.start_episode()

    def put_back(self) -> None:
        pass

    def render(self) -> Array:
        return self._env.render()

    def close(self) -> None:
        self._env.close()


def _state(observation: Observation) -> RoverState:
    position, forward, left, linear, angular = observation["odometry"].astype(float).reshape(5, 3)
    return RoverState(
        position[:2],
        heading_rad=math.atan2(forward[1], forward[0]),
        tilt_rad=math.acos(np.clip(np.cross(forward, left)[2], -1, 1)),
        velocity_m_per_s=linear[:2],
        yaw_rate_rad_per_s=float(angular[2]),
        picture=observation.get("front"),
    )
