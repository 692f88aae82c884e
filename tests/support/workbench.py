"""For `doctor` and `calibrate`: an arm that a test guides by hand, a camera, and a command on a terminal."""

import contextlib
import json
import os
import pty
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from robotrl.core import registry
from robotrl_controllers.poses import Pose
from robotrl_hardware.safety.robot import GuardedRobotSettings
from support.toy_arm import FileArm, Toy

ROBOTRL = Path(sys.executable).with_name("robotrl")
PATIENT = ["robot.watchdog.late_s=5", "robot.watchdog.silent_s=30", "robot.watchdog.stale_s=30"]
PATIENCE_S = 120
DOWN = (0.0, 1.0, 0.0, 0.0)


class GuidedArm(FileArm):
    def read(self):
        state = super().read()
        if "pose" in self.troubles:
            state = replace(state, pose=Pose.of(*self.troubles["pose"]))
        if rate_hz := self.troubles.get("rate_hz"):
            state = replace(state, captured_at=int(state.captured_at * rate_hz) / rate_hz)
        return state


@dataclass(frozen=True, kw_only=True)
class GuidedSettings(GuardedRobotSettings):
    folder: str

    def connect(self):
        return GuidedArm(Path(self.folder))


@pytest.fixture(name="arm")
def arm_fixture(tmp_path, monkeypatch):
    """A `Toy` whose troubles may also hold `pose` and `rate_hz`. `words` choose it on a command line."""
    (folder := tmp_path / "arm").mkdir()
    arm = Toy(folder, monkeypatch)
    points = "[robotrl.robots]\nguided = support.workbench:GuidedSettings\n"
    (folder / "toy_arm-1.dist-info" / "entry_points.txt").write_text(points)
    arm.words = ["--robot", "guided", f"robot.folder={folder}", *PATIENT, "writer_queue_s=20"]
    monkeypatch.chdir(tmp_path)
    registry._installed.cache_clear()
    yield arm
    registry._installed.cache_clear()


def video_camera(path, rate_hz=60, **settings):
    """The settings of a camera that sees one lossless picture of noise, 48 by 64, and that picture."""
    picture = np.random.default_rng(0).integers(0, 200, (48, 64, 3), np.uint8)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"FFV1"), rate_hz, (64, 48))
    for _ in range(2 * rate_hz):
        writer.write(picture[..., ::-1].copy())
    writer.release()
    return {"name": "opencv", "source": str(path), "loop": True, "max_age_s": 60, **settings}, picture


class OnTerminal:
    """A command whose standard input and error are a pseudo-terminal."""

    def __init__(self, command, **options):
        self._keys, theirs = pty.openpty()
        self.process = subprocess.Popen(
            list(map(str, command)),
            stdin=theirs,
            stdout=subprocess.PIPE,
            stderr=theirs,
            start_new_session=True,
            **options,
        )
        os.close(theirs)
        self.screen, self._seen = "", 0
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def type(self, keys):
        os.write(self._keys, keys.encode())

    def expect(self, words, typing=""):
        """Waits for `words` past what was last expected, and types `typing` over and over meanwhile."""
        deadline = time.monotonic() + PATIENCE_S
        while True:
            running = self._reader.is_alive()
            if (at := self.screen.find(words, self._seen)) >= 0:
                self._seen = at + len(words)
                return
            assert running and time.monotonic() < deadline, f"no {words!r} in:\n{self.screen[-3000:]}"
            for key in typing:
                self.type(key)
                time.sleep(0.04)
            time.sleep(0.01)

    def press(self, key, words):
        self.type(key)
        self.expect(words)

    def finish(self):
        """The exit status, and what `--json` printed."""
        printed = self.process.communicate(timeout=PATIENCE_S)[0]
        self._reader.join(PATIENCE_S)
        assert "Traceback" not in self.screen, self.screen
        return self.process.returncode, json.loads(printed)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.communicate()
        self._reader.join(PATIENCE_S)
        os.close(self._keys)

    def _read(self):
        with contextlib.suppress(OSError):
            while data := os.read(self._keys, 65536):
                self.screen += data.decode(errors="replace")
