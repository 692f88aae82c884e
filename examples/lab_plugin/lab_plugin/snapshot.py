"""The camera `snapshot`: a picture file that another program keeps replacing."""

import threading
import time
from dataclasses import dataclass
from pathlib import Path

import cv2

from robotrl import Frame, UserError


class SnapshotCamera:
    def __init__(self, name: str, settings: "SnapshotSettings") -> None:
        self._name, self._settings = name, settings
        if not self._load():
            raise UserError(f"camera {name} finds no picture at {settings.path}. Start what writes it.")
        # `read` is called in every control step, so the slow work has its own thread.
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def read(self) -> Frame:
        image, written_at = self._newest
        age_s = time.time() - written_at
        stale = age_s > self._settings.max_age_s
        return Frame(image, age_s, f"camera {self._name} has no new picture" if stale else None)

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _follow(self) -> None:
        while not self._closed.wait(0.02):
            self._load()

    def _load(self) -> bool:
        try:
            written_at = Path(self._settings.path).stat().st_mtime
        except OSError:
            return False
        picture = cv2.imread(self._settings.path, cv2.IMREAD_COLOR)
        if picture is None:
            return False
        small = cv2.resize(picture, (self._settings.size,) * 2, interpolation=cv2.INTER_AREA)
        self._newest = cv2.cvtColor(small, cv2.COLOR_BGR2RGB), written_at
        return True


@dataclass(frozen=True)
class SnapshotSettings:
    path: str
    size: int = 64
    max_age_s: float = 0.5

    def open(self, name: str) -> SnapshotCamera:
        return SnapshotCamera(name, self)
