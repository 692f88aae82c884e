"""Publishes an action's commands."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from robotrl.core.errors import UserError
from robotrl.core.specs import Array
from robotrl_hardware.ros2.actions import Action, JointsAction, TwistAction
from robotrl_hardware.ros2.messages import new_message, stamp_now
from robotrl_hardware.ros2.node import Node, Publisher
from robotrl_hardware.ros2.sources import FIELDS


def image_message(image: Array, frame: str) -> Any:
    height, width, _ = image.shape
    message = new_message("Image", height=height, width=width, step=3 * width, encoding="rgb8")
    message.header.stamp, message.header.frame_id, message.data = stamp_now(), frame, image.ravel()
    return message


def build_message(
    type_name: str, values: ArrayLike, stamp: Any = None, frame: str = "", joints: Sequence[str] = ()
) -> Any:
    """A pose is its position, then (w, x, y, z). A twist or wrench is its linear part, then its angular.

    With no `stamp`, the header's is zero.
    """
    message, numbers = new_message(type_name), np.array(values, np.float64, ndmin=1)
    match type_name:
        case "PoseStamped" | "TwistStamped" | "WrenchStamped" | "Twist":
            paths = ("linear", "angular") if type_name == "Twist" else FIELDS[type_name].values()
            for part, given in zip(attrgetter(*paths)(message), (numbers[:3], numbers[3:]), strict=True):
                for axis, number in zip("wxyz"[-len(given) :], given, strict=True):
                    setattr(part, axis, number)
        case "JointState":
            message.name, message.position = list(joints), numbers
        case "JointTrajectory":
            # The point is due at once. joint_trajectory_controller starts each message from the measured
            # position, so a point in the future would be replaced long before it was reached.
            point = new_message("JointTrajectoryPoint", positions=numbers)
            message.joint_names, message.points = list(joints), [point]
            return message  # Its stamp stays zero, which means "start now" whatever the robot's clock says.
        case "Float32" | "Float64":
            (message.data,) = numbers
        case _:
            message.data = numbers.astype(message.data.dtype)
    if type_name.endswith("Stamped") or type_name == "JointState":
        message.header.frame_id = frame
        if stamp is not None:
            message.header.stamp = stamp
    return message


class Outlet:
    def __init__(self, node: Node, action: Action, newest: Mapping[str, Any]) -> None:
        """`newest` is kept up to date with each observation's last message."""
        self._node, self._action, self._newest = node, action, newest
        self._topic, self._type = action.topic, action.type
        self._joints = tuple(action.range) if isinstance(action, JointsAction) else ()
        self._publisher = Publisher(node, action.topic, action.type)

    def send(self, values: ArrayLike, frame: str = "") -> None:
        if not np.isfinite(values).all():
            raise UserError(f"a command for {self._topic} was not finite, and was not sent. Check the map.")
        self._publisher.publish(build_message(self._type, values, self._stamp(), frame, self._joints))

    def trouble(self) -> str | None:
        if self._node.has_rival(self._topic):
            return f"another robotrl process commands {self._topic}. Stop it, or wait if it was just killed"
        heard = self._publisher.heard and self._node.subscribers(self._topic, self._type)
        return None if heard else f"nothing listens on {self._topic}"

    def not_ready(self) -> str | None:
        subscribers = self._node.subscribers(self._topic, self._type)
        if subscribers and self._publisher.heard:
            return None
        if subscribers:
            return f"the subscriber of {self._topic} does not match. Give it volatile QoS with no deadline"
        return f"nothing listens on {self._topic}. {self._node.hint(self._topic)}"

    def _stamp(self) -> Any:
        if not isinstance(action := self._action, TwistAction):
            return stamp_now()
        # Never this computer's time. A controller brakes when the stamp is old by the robot's own clock.
        return self._newest[action.stamp_from].header.stamp if action.stamp_from else None
