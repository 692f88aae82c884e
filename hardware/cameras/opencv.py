"""Video devices, files and network streams, through OpenCV."""

import os
import re
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import cv2

from robotrl.config.settings import Count, Positive
from robotrl.core.errors import UserError
from robotrl.core.specs import Array
from robotrl_hardware.cameras.framing import Size
from robotrl_hardware.cameras.settings import CameraSettings
from robotrl_hardware.cameras.threaded import PictureSource, ThreadedCamera
from robotrl_hardware.devices.reader import Lost

OPEN_TIMEOUT_MS = 5000
READ_TIMEOUT_MS = 2000
FALLBACK_RATE_HZ = 30.0
# Left to choose, OpenCV tries FFmpeg after V4L2, and FFmpeg gives a missing camera's number to another one.
_DEVICE_BACKEND = cv2.CAP_V4L2 if sys.platform == "linux" else cv2.CAP_ANY

# OpenCV reads these once, at its first video. Without them each attempt to reconnect prints an error,
# and a hung device blocks for 10 s.
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
os.environ.setdefault("OPENCV_VIDEOIO_V4L_SELECT_TIMEOUT", str(OPEN_TIMEOUT_MS // 1000))


@dataclass(frozen=True, kw_only=True)
class OpenCvSettings(CameraSettings):
    """A webcam, a video file or a network stream."""

    # A device's number or path, a video file, or a stream's URL.
    source: Count | str = 0
    # The [height, width] in pixels to ask of a device. None keeps the device's own.
    resolution: Size | None = None
    # The frames a second to ask of a device. None keeps the device's own.
    rate_hz: Positive | None = None
    # Ask a device for MJPEG, where it has that. Two uncompressed webcams do not fit on one USB bus.
    mjpeg: bool = True
    # Start a file again at its end.
    loop: bool = False

    def open(self, name: str) -> ThreadedCamera:
        source = self._picture_source()
        if self.loop and source.live:
            raise UserError(f"camera {name} is not a file, so it cannot loop. Remove its loop setting.")
        if (self.resolution or self.rate_hz) and not isinstance(source, _Device):
            raise UserError(
                f"camera {name} is a file or stream, which has its own resolution and rate_hz. "
                "Remove those settings; size sets what the policy sees."
            )
        if "OPENCV_LOG_LEVEL" not in os.environ:
            cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
        return ThreadedCamera(name, source, self)

    def _picture_source(self) -> "_Video":
        source = str(self.source)
        if "://" in source:
            return _Stream(source)
        if source.isdecimal():
            return _Device(int(source), self)
        path = Path(source).expanduser().absolute()
        is_device = path.is_relative_to("/dev") and not path.is_file()
        return _Device(str(path), self) if is_device else _File(path, self.loop)


class _Video(PictureSource):
    def __init__(self, failure: str) -> None:
        self._video = cv2.VideoCapture()
        self._failure = failure

    def grab(self) -> Array:
        received, picture = self._video.read()
        if not received:
            raise Lost(self._failure)
        return cv2.cvtColor(picture, cv2.COLOR_BGR2RGB)

    def disconnect(self) -> None:
        self._video.release()

    def _open(self, source: int | str, backend: int, *parameters: int) -> None:
        if not self._video.open(source, backend, parameters):
            raise Lost(self._failure)


class _Device(_Video):
    def __init__(self, source: int | str, settings: OpenCvSettings) -> None:
        super().__init__(
            f"cannot capture from device {source}. Plug it in, close programs that use it, and check that "
            "you may open it (on Linux, `sudo usermod -aG video $USER` and log in again)."
        )
        self._source, self._resolution, self._rate_hz = source, settings.resolution, settings.rate_hz
        self._mjpeg = settings.mjpeg

    def connect(self) -> None:
        self._open(self._source, _DEVICE_BACKEND)
        # First, since the format decides which sizes and rates there are.
        if self._mjpeg:
            self._video.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
        if self._resolution:
            self._video.set(cv2.CAP_PROP_FRAME_WIDTH, self._resolution[1])
            self._video.set(cv2.CAP_PROP_FRAME_HEIGHT, self._resolution[0])
        if self._rate_hz:
            self._video.set(cv2.CAP_PROP_FPS, self._rate_hz)

    def grab(self) -> Array:
        picture = super().grab()
        # A device silently picks its nearest mode, and a crop would then show something else.
        if self._resolution and picture.shape[:2] != self._resolution:
            raise Lost(
                f"gives the resolution {list(picture.shape[:2])}, not {list(self._resolution)}. "
                "Set [height,width] to one of its modes (on Linux, see `v4l2-ctl --list-formats-ext`)."
            )
        return picture


class _Stream(_Video):
    def __init__(self, url: str) -> None:
        # Faults are stored and shown, and a camera's URL often holds its password.
        shown = re.sub(r"(?<=://).*@", "", url).partition("?")[0]
        super().__init__(f"gets no video from {shown}. Check the address, the camera and the network.")
        self._url = url

    def connect(self) -> None:
        timeouts = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, OPEN_TIMEOUT_MS]
        timeouts += [cv2.CAP_PROP_READ_TIMEOUT_MSEC, READ_TIMEOUT_MS]
        # Each further decoding thread holds one frame back.
        self._open(self._url, cv2.CAP_FFMPEG, *timeouts, cv2.CAP_PROP_N_THREADS, 1)


class _File(_Video):
    live = False

    def __init__(self, path: Path, loop: bool) -> None:
        super().__init__(f"cannot decode {path}. Check that it is a video and that it plays.")
        self._path, self._loop = path, loop
        self._due_at: float | None = None
        self._position_s = 0.0

    def connect(self) -> None:
        if self._due_at is not None and not self._loop:
            raise Lost(f"has ended: {self._path} has no more frames. Set loop=true to repeat it.")
        if not self._path.is_file():
            raise Lost(f"has no file {self._path}. Set its source to a device, a video file or a URL.")
        self._open(str(self._path), cv2.CAP_FFMPEG)

    def grab(self) -> Array:
        try:
            picture = super().grab()
        except Lost:
            self.connect()  # At the end of the file, this starts it again or says that it has ended.
            picture = super().grab()
        self._wait_until_due()
        return picture

    def _wait_until_due(self) -> None:
        position_s = self._video.get(cv2.CAP_PROP_POS_MSEC) / 1000
        gap_s, self._position_s = position_s - self._position_s, position_s
        if gap_s <= 0:  # The file starts again, or has no timestamps.
            rate_hz = self._video.get(cv2.CAP_PROP_FPS)
            gap_s = 1 / (rate_hz if rate_hz > 0 else FALLBACK_RATE_HZ)
        now = time.monotonic()
        self._due_at = now if self._due_at is None else max(self._due_at + gap_s, now)
        time.sleep(self._due_at - now)
