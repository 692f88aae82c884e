"""Small ROS 2 bags of a robot with the joints a and b."""

from pathlib import Path

import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer

from robotrl_hardware.ros2.messages import encode, new_message, typestore

ROVER_MAP = """observations:
  joints: {topic: /joint_states, type: JointState, joints: [a, b]}
actions:
  drive: {kind: twist, topic: /cmd_vel, type: Twist, max: {x: 1.0}, robot_timeout_s: 0.5}
"""


def time_of(seconds, kind="Time"):
    return typestore().types[f"builtin_interfaces/msg/{kind}"](*divmod(round(seconds * 1e9), 10**9))


class Recording:
    def __init__(self, path):
        Path(path).parent.mkdir(exist_ok=True)
        self._writer, self._messages = Writer(path, version=8, storage_plugin=StoragePlugin.MCAP), []

    def joints(self, at, positions, velocity=0.0, stamp=None):
        values = {"position": np.array(positions, float), "velocity": np.full(2, velocity)}
        message = new_message("JointState", name=["a", "b"], **values)
        message.header.stamp = time_of(at if stamp is None else stamp)
        self._messages.append((at, "/joint_states", message))

    def twist(self, at, x):
        message = new_message("Twist")
        message.linear.x = x
        self._messages.append((at, "/cmd_vel", message))

    def trajectory(self, at, positions):
        points = [
            new_message(
                "JointTrajectoryPoint", positions=np.array([q]), time_from_start=time_of(t, "Duration")
            )
            for t, q in positions.items()
        ]
        self._messages.append((at, "/arm", new_message("JointTrajectory", joint_names=["a"], points=points)))

    def clock(self, at, simulated):
        self._messages.append(
            (at, "/clock", typestore().types["rosgraph_msgs/msg/Clock"](time_of(simulated)))
        )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        with self._writer as writer:
            kinds = {topic: message.__msgtype__ for _, topic, message in self._messages}
            links = {t: writer.add_connection(t, kind, typestore=typestore()) for t, kind in kinds.items()}
            for at, topic, message in sorted(self._messages, key=lambda item: item[0]):
                writer.write(links[topic], round(at * 1e9), encode(message))


def rover_bag(path, ticks=100, velocity=0.0):
    with Recording(path) as bag:
        for tick in range(ticks):
            bag.joints(100 + tick / 50, [tick / 100, 5], velocity)
            bag.twist(100.001 + tick / 50, 0.5)
    return Path(path)
