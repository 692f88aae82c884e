"""One episode's stretch of a LeRobot video, of colour or of depth."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import av
import numpy as np

from robotrl.core.specs import Array
from robotrl.datasets.source import unreadable

_DEPTH_LEVELS = 4095


@dataclass(frozen=True)
class DepthScale:
    """How LeRobot spreads depth over 12 bits. In metres, and the defaults are its own."""

    depth_min: float = 0.01
    depth_max: float = 10.0
    shift: float = 3.5
    use_log: bool = True

    @classmethod
    def of(cls, feature: Mapping[str, Any]) -> Self | None:
        """None for a feature that is no depth map."""
        given = {**(feature.get("video_info") or {}), **(feature.get("info") or {})}
        info = {key.removeprefix("video."): value for key, value in given.items() if value is not None}
        known = {key: info[key] for key in cls.__annotations__ if key in info}
        return cls(**known) if info.get("is_depth_map") else None

    def millimetres(self, levels: Array) -> Array:
        share, near, far = levels / _DEPTH_LEVELS, self.depth_min + self.shift, self.depth_max + self.shift
        metres = (near * (far / near) ** share if self.use_log else near + share * (far - near)) - self.shift
        depth: Array = (1000 * metres).round().clip(0, 65535).astype(np.uint16)
        return depth


class Video:
    def __init__(
        self, path: Path, span_s: tuple[float, float | None], rows: int, fps: float, depth: DepthScale | None
    ) -> None:
        """The span's end is None where the file holds this episode alone."""
        self._path, self._start_s, self._fps, self._depth = path, span_s[0], fps, depth
        try:
            self._container = av.open(str(path), format="mp4")
            stream = self._container.streams.video[0]
            self._container.seek(int(max(0.0, span_s[0] - 0.5 / fps) * av.time_base))
        except (av.FFmpegError, IndexError) as error:
            raise unreadable(path, error) from None
        self._frames = self._container.decode(stream)
        # Then each row has its own frame, whatever its timestamp says.
        self._by_row = rows == (stream.frames if span_s[1] is None else round((span_s[1] - span_s[0]) * fps))

    def at(self, row: int, seconds: float) -> Array:
        wanted, tolerance = self._start_s + (row / self._fps if self._by_row else seconds), 0.5 / self._fps
        try:
            frame = next((frame for frame in self._frames if frame.time >= wanted - tolerance), None)
        except av.FFmpegError as error:
            raise unreadable(self._path, error) from None
        if frame is None or frame.time > wanted + tolerance:
            raise unreadable(self._path, f"it has no frame at {wanted:.3f} s")
        if not self._depth:
            return frame.to_ndarray(format="rgb24")
        if frame.format.components[0].bits != 12:
            raise unreadable(self._path, f"its depth is {frame.format.name}, and not 12 bits")
        # The first plane as it is. A conversion would take it for brightness, and rescale it.
        levels = np.frombuffer(bytes(frame.planes[0]), "<u2").reshape(frame.height, -1)[:, : frame.width]
        return self._depth.millimetres(levels)[..., None]

    def close(self) -> None:
        self._container.close()
