"""A simulated arm task as a ROS 2 robot, on the topics of sim_map.yaml."""

from typing import Any

import numpy as np

from robotrl.core.logging import Reminder, log
from robotrl.core.protocols import MotionStopped
from robotrl.envs.arm_env import ArmEnv
from robotrl.robots.protocols import ArmState, Gripper
from robotrl_controllers.poses import Pose
from robotrl_hardware.ros2.actions import GripperAction, PoseAction
from robotrl_hardware.ros2.commands import build_message, image_message
from robotrl_hardware.ros2.decoding import Channel
from robotrl_hardware.ros2.messages import new_message, stamp_now
from robotrl_hardware.ros2.node import Inbox, Node, Publisher
from robotrl_hardware.ros2.sources import Source
from robotrl_hardware.ros2.topic_map import TopicMap

PERIOD_S = 0.01
_PERIODS_PER_PICTURE = 7
_FRAME = "base"


class SimNode:
    """State and pictures are best effort, as most real drivers publish them."""

    def __init__(self, node: Node, env: ArmEnv, topics: TopicMap, seed: int) -> None:
        self._node, self._env, self._topics, self._seed = node, env, topics, seed
        self._robot = env.robot
        self._periods = 0
        self._complaint = Reminder(patience_s=0)
        pose, gripper = topics.action(PoseAction), topics.action(GripperAction)
        assert pose and gripper and topics.reset and topics.success
        self._half_open = (gripper.open + gripper.closed) / 2
        self._target_source = Source(topic=pose.topic, type=pose.type)
        self._targets = Inbox(node, pose.topic, pose.type, depth=1, reliable=True)
        self._grips = Inbox(node, gripper.topic, gripper.type, depth=1, reliable=True)
        self._restart()
        sources = {name: source for name, source in topics.observations.items() if name != "gripper"}
        self._state = {name: Publisher(node, s.topic, s.type, reliable=False) for name, s in sources.items()}
        self._pictures = {
            name: Publisher(node, f"/sim/{name}/image_raw", "Image", reliable=False)
            for name in self._robot.cameras
        }
        self._success = Publisher(node, topics.success.topic, "Bool")
        self._service = node.open("offer", topics.reset.service, topics.reset.type)

    def step(self) -> None:
        self._obey()
        self._robot.advance(PERIOD_S)
        if self._node.take(self._service):
            self._node.send("answer", self._service, answer=self._reset())
        state = self._robot.arm.read()
        if state.fault:
            log.info(f"Restarting the scene: {state.fault}.")
            self._restart()
            return
        self._publish_state(state)
        if self._periods % _PERIODS_PER_PICTURE == 0:
            self._publish_pictures()
        self._periods += 1

    def _obey(self) -> None:
        for message in self._targets.take():
            channel = Channel(self._target_source)
            channel.feed(message, 0.0)
            problem = channel.problem or (channel.frame != _FRAME and f"is not in the frame {_FRAME!r}")
            self._complaint.update(
                f"Ignoring a target: {channel.source.topic} {problem}." if problem else None
            )
            if not problem:
                self._target = Pose(channel.fields["position"], channel.fields["orientation"])
                self._robot.arm.command(self._target, Gripper.STAY)
        for message in self._grips.take():
            self._robot.arm.command(
                self._target, Gripper.OPEN if message.data > self._half_open else Gripper.CLOSE
            )

    def _reset(self) -> tuple[bool, str]:
        try:
            self._restart()
        except MotionStopped as stop:
            return False, str(stop)
        return True, ""

    def _restart(self) -> None:
        self._env.reset(self._seed)
        self._seed += 1
        self._target = self._robot.arm.read().pose
        self._targets.take()
        self._grips.take()

    def _publish_state(self, state: ArmState) -> None:
        sources, stamp = self._topics.observations, stamp_now()
        scene, success = self._env.task.observe(self._robot, state.pose)
        joints = (*sources["joints"].joints, *sources["gripper"].joints)
        values: dict[str, Any] = {
            "tool_pose": state.pose.vector(),
            "tool_twist": state.twist,
            "tool_wrench": state.wrench,
            "joints": [*state.joints, *[state.gripper_width_m / 2] * 2],
            "scene": np.concatenate([[], *scene.values()], axis=None),
        }
        for name, publisher in self._state.items():
            message = build_message(sources[name].type, values[name], stamp, _FRAME, joints)
            if name == "joints":
                # The simulated arm does not report its fingers' speed.
                message.velocity = np.append(state.joint_velocities, [np.nan, np.nan])
            publisher.publish(message)
        self._success.publish(new_message("Bool", data=bool(success)))

    def _publish_pictures(self) -> None:
        for name, publisher in self._pictures.items():
            publisher.publish(image_message(self._robot.cameras[name].read().image, name))
