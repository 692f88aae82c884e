"""An arm that runs in a real guard process, takes its troubles from a file, and logs what it is told."""

import json
import os
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from robotrl.core.errors import UserError
from robotrl.robots.protocols import ArmState, Gripper
from robotrl_controllers.poses import Pose
from robotrl_hardware.safety.robot import GuardedRobotSettings

START = Pose.of((0.5, 0.0, 0.3), (0, 1, 0, 0))


class ToyArm:
    """It is always at its target, unless `troubles` says otherwise."""

    def __init__(self, pose=START):
        self.pose = pose
        self.width_m = 0.08
        self.troubles = {}
        self.calls = []
        self.now = time.monotonic
        self._fault = None

    def read(self):
        troubles = self.troubles
        if "error" in troubles:
            raise UserError(troubles["error"])
        self._fault = self._fault or troubles.get("fault")
        wrench, age_s = np.array(troubles.get("wrench", [0.0] * 6), float), troubles.get("age_s", 0.0)
        joints = np.zeros(7)
        return ArmState(
            self.pose, np.zeros(6), wrench, joints, joints, self.width_m, self.now() - age_s, self._fault
        )

    def command(self, target, gripper):
        self.log("command", *target.position.tolist())
        if "stuck" not in self.troubles:
            sag_m = self.troubles.get("sag_m")
            self.pose = target.moved_by([0, 0, -sag_m, 0, 0, 0]) if sag_m else target
        self.width_m = {Gripper.CLOSE: 0.0, Gripper.OPEN: 0.08}.get(gripper, self.width_m)

    def hold(self):
        self.log("hold")

    def recover(self):
        self.log("recover")
        self._fault = None

    def close(self):
        self.log("close")

    def log(self, *call):
        self.calls.append(call)


class FileArm(ToyArm):
    def __init__(self, folder):
        super().__init__()
        self._folder = folder
        self._log = (folder / "calls").open("a", buffering=1)
        self._frame = np.zeros((480, 640, 3), np.uint8)

    def read(self):
        while "block" in (troubles := json.loads((self._folder / "troubles").read_text())):
            time.sleep(0.01)
        self.troubles = troubles
        return super().read()

    def extras(self):
        if (shade := self.troubles.get("shade", 0)) != self._frame[0, 0, 0]:
            self._frame = np.full_like(self._frame, shade)
        return {"frame": self._frame, "reward": self.troubles.get("reward", 0.0)}

    def log(self, *call):
        print(json.dumps(call), file=self._log)


@dataclass(frozen=True, kw_only=True)
class ToySettings(GuardedRobotSettings):
    folder: str

    def connect(self):
        print("a driver's chatter")
        return FileArm(Path(self.folder))


class Toy:
    """The test's side of a `FileArm`."""

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        # A command's words for this arm, with the patience of a loaded test machine.
        watchdog = ("robot.watchdog.stale_s=5", "robot.watchdog.silent_s=20")
        self.robot = ("--robot", "toy", f"robot.folder={folder}", *watchdog, "writer_queue_s=20")
        info = folder / "toy_arm-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Name: toy-arm\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[robotrl.robots]\ntoy = support.toy_arm:ToySettings\n")
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(folder), str(Path(__file__).parents[1])]))
        self.set()

    def set(self, **troubles):
        (self.folder / "new").write_text(json.dumps(troubles))
        (self.folder / "new").replace(self.folder / "troubles")

    def calls(self):
        lines = (self.folder / "calls").read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines]

    def names(self):
        return [call[0] for call in self.calls()]
