"""Image topics as cameras. Like other cameras they are read in the actor's process, so decoding a picture
never delays the guard."""

import time
from collections.abc import Mapping
from typing import Any

from robotrl.config.settings import parse_settings, to_values
from robotrl.core.errors import UserError, choices_hint
from robotrl.core.specs import Array
from robotrl.robots.protocols import Camera
from robotrl_hardware.cameras import open_camera
from robotrl_hardware.cameras.threaded import PictureSource, ThreadedCamera
from robotrl_hardware.devices.reader import START_TIMEOUT_S, Lost
from robotrl_hardware.ros2.decoding import BadMessage
from robotrl_hardware.ros2.images import decode_image
from robotrl_hardware.ros2.node import Inbox, Node
from robotrl_hardware.ros2.sources import ImageSource

_POLL_S = 0.004
_SILENCE_S = 2.0


class TopicPictures(PictureSource):
    """It needs no reconnecting, since ROS finds a publisher again by itself."""

    def __init__(self, source: ImageSource, connect_s: float, python: str | None) -> None:
        self._source, self._node = source, Node("camera", python)
        # A picture is many packets, and best effort drops all of it when one is lost.
        self._inbox = Inbox(self._node, source.topic, source.type, reliable=None, depth=1)
        self._patience_s = min(connect_s, START_TIMEOUT_S - 1)

    def grab(self) -> Array:
        deadline, self._patience_s = time.monotonic() + self._patience_s, _SILENCE_S
        try:
            while not (messages := self._inbox.take()):
                if time.monotonic() > deadline:
                    raise Lost(f"has no picture: {self._inbox.silence()}.")
                time.sleep(_POLL_S)
            return decode_image(messages[-1], self._source.type)
        except BadMessage as bad:
            raise Lost(f"cannot be used: {self._source.topic} {bad}.") from None
        except UserError as error:
            raise Lost(f"cannot be used: {error}") from None

    def close(self) -> None:
        self._node.close()


def open_task_camera(
    images: Mapping[str, ImageSource],
    connect_s: float,
    python: str | None,
    name: str,
    values: Mapping[str, Any],
) -> Camera:
    """A camera that names a driver is opened as on any robot. Any other is the map's image of its name."""
    if "name" in values:
        return open_camera(name, values)
    if name not in images:
        raise UserError(
            f"the task has a camera named {name!r}, but the map has no image of that name. Add one, "
            f"or set task.cameras. {choices_hint(name, images)}"
        )
    source = parse_settings(ImageSource, {**to_values(images[name]), **values}, f"task.cameras.{name}")
    return ThreadedCamera(name, TopicPictures(source, connect_s, python), source)
