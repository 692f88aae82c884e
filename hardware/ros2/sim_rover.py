"""The simulated car as a ROS 2 rover, on the topics of sim_rover_map.yaml."""

import math
import time

import numpy as np

from robotrl.robots.rovers import SimulatedRover
from robotrl_hardware.ros2.actions import TwistAction
from robotrl_hardware.ros2.commands import build_message, image_message
from robotrl_hardware.ros2.messages import new_message, stamp_now
from robotrl_hardware.ros2.node import Inbox, Node, Publisher
from robotrl_hardware.ros2.topic_map import TopicMap

PERIOD_S = 0.02
_PERIODS_PER_PICTURE = 2


class SimRoverNode:
    def __init__(self, node: Node, car: SimulatedRover, topics: TopicMap) -> None:
        twist = topics.action(TwistAction)
        assert twist and twist.robot_timeout_s
        self._car, self._timeout_s, self._periods = car, twist.robot_timeout_s, 0
        self._command, self._heard_at = (0.0, 0.0), -math.inf
        self._twists = Inbox(node, twist.topic, twist.type, depth=1, reliable=True)
        self._odometry = Publisher(node, topics.observations["odometry"].topic, "Odometry", reliable=False)
        self._pictures = Publisher(node, topics.images["front"].topic, "Image", reliable=False)

    def step(self) -> None:
        car = self._car
        for twist in self._twists.take():
            throttle, turn = twist.linear.x / car.top_speed_m_per_s, twist.angular.z / car.top_turn_rad_per_s
            command = np.nan_to_num([throttle, turn / throttle if throttle else 0.0]).clip(-1, 1)
            self._command, self._heard_at = (command[0], command[1]), time.monotonic()
        if time.monotonic() - self._heard_at > self._timeout_s:
            self._command = 0.0, 0.0
        car.advance(*self._command, PERIOD_S)
        state, message = car.read(picture=self._periods % _PERIODS_PER_PICTURE == 0), new_message("Odometry")
        message.header.stamp, message.header.frame_id, message.child_frame_id = (
            stamp_now(),
            "map",
            "base_link",
        )
        message.pose.pose = build_message("PoseStamped", [*state.position_m, 0, *car.quaternion]).pose
        message.twist.twist = build_message(
            "Twist", [*state.velocity_m_per_s, 0, 0, 0, state.yaw_rate_rad_per_s]
        )
        self._odometry.publish(message)
        if state.picture is not None:
            self._pictures.publish(image_message(state.picture, "front"))
        self._periods += 1
