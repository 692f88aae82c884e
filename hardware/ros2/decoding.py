"""From ROS messages to arrays. Any object with a message's attributes will do, such as one from a bag."""

import math
import unicodedata
from operator import attrgetter
from typing import Any

import numpy as np

from robotrl.core.errors import choices_hint
from robotrl.core.specs import Array
from robotrl_controllers.poses import to_rotation_matrix
from robotrl_hardware.ros2.sources import FIELDS, Source

# Observations are float32, in which anything larger is infinite.
_LARGEST = float(np.finfo(np.float32).max)
# Drivers that do not measure these send NaN.
_OPTIONAL = ("velocity", "effort")


class BadMessage(Exception):
    """The message continues a topic's name: "sent a value that is not finite"."""


class Channel:
    """The newest values of one source. A bad message sets `problem`, and leaves them as they were."""

    def __init__(self, source: Source) -> None:
        self.source = source
        # Empty until all are known. An orientation is (w, x, y, z).
        self.fields: dict[str, Array] = {}
        # When the oldest of them arrived, on the clock given to `feed`.
        self.at = -math.inf
        self.frame = ""
        self.problem: str | None = None
        self._joints = _Joints(source)

    def feed(self, message: Any, at: float) -> None:
        try:
            if self.source.type == "JointState":
                fields, at = self._joints.merge(message, at)
            else:
                fields = {
                    name: decode_field(self.source, name, message) for name in self.source.chosen_fields
                }
            for name, value in fields.items():
                if not (np.abs(value) <= _LARGEST).all():
                    others = ", ".join(field for field in fields if field != name)
                    cure = f". If it has none, give its entry `fields: [{others}]`" * (
                        name in _OPTIONAL and bool(others)
                    )
                    raise BadMessage(f"sent a value that is not finite in its {name}{cure}")
                if self.fields and len(value) != len(self.fields[name]):
                    raise BadMessage(f"changed from {len(self.fields[name])} values to {len(value)}")
            # Joints have no frame, and each of their publishers writes what it likes there.
            frame = message.header.frame_id if self.source.stamped and not self.source.joints else ""
            if self.fields and frame != self.frame:
                raise BadMessage(f"changed its frame_id from {self.frame!r} to {frame!r}")
        except BadMessage as bad:
            self.problem = str(bad)
            return
        self.fields, self.at, self.frame, self.problem = fields, at, frame, None

    def vector(self) -> Array:
        """What a policy sees. An orientation is its x and y axes: a quaternion would jump with its sign."""
        parts = [
            to_rotation_matrix(value).T[:2].ravel() if name == "orientation" else value
            for name, value in self.fields.items()
        ]
        return np.concatenate(parts).astype(np.float32)


def decode_field(source: Source, name: str, message: Any) -> Array:
    if name == "data":
        return _data(source, message)
    place = FIELDS[source.type][name]
    if source.type == "Imu" and getattr(message, f"{place}_covariance")[0] == -1:
        raise BadMessage(f"has no estimate of {name}. Leave that out of the entry's fields")
    value = attrgetter(place)(message)
    if name != "orientation":
        return np.array([value.x, value.y, value.z]) * (-1.0 if source.exerted_by == "robot" else 1.0)
    length = math.hypot(value.w, value.x, value.y, value.z)
    if not abs(length - 1) < 0.02:
        raise BadMessage(f"sent an orientation of length {length:.3g}, which is not a unit quaternion")
    return np.array([value.w, value.x, value.y, value.z]) / length


def _data(source: Source, message: Any) -> Array:
    padding = message.layout.data_offset if source.type.endswith("MultiArray") else 0
    data = np.array(message.data, np.float64, ndmin=1)[padding:]
    if not data.size:
        raise BadMessage("sent an empty array")
    return data


class _Joints:
    """Several nodes may share a JointState topic, each with some of the joints."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._values = np.zeros((len(source.chosen_fields), len(source.joints)))
        self._arrivals = np.full(len(source.joints), -math.inf)
        self._seen: set[str] = set()

    def merge(self, message: Any, at: float) -> tuple[dict[str, Array], float]:
        joints, fields = self._source.joints, self._source.chosen_fields
        places = {unicodedata.normalize("NFC", name): place for place, name in enumerate(message.name)}
        self._seen |= places.keys()
        ours = [index for index, name in enumerate(joints) if name in places]
        if ours:
            for row, field in enumerate(fields):
                values = getattr(message, field)
                if len(values) != len(message.name):
                    raise BadMessage(
                        f"has {len(values)} values of {field} for {len(message.name)} joints. "
                        "Name only what it publishes in the entry's fields"
                    )
                self._values[row, ours] = [values[places[joints[index]]] for index in ours]
            self._arrivals[ours] = at
        for name in joints:
            if name not in self._seen:
                raise BadMessage(f"has no joint named {name!r}. {choices_hint(name, self._seen).rstrip('.')}")
        if math.isinf(oldest := float(self._arrivals.min())):
            raise BadMessage(f"has sent no usable values for {joints[self._arrivals.argmin()]!r}")
        return dict(zip(fields, self._values.copy(), strict=True)), oldest
