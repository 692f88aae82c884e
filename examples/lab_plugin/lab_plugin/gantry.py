"""`--robot gantry`. robotrl adds the guard process, arming, limits, homing and the watchdog."""

from dataclasses import dataclass

import numpy as np

from lab_plugin.vendor import GantryController
from robotrl import ArmState, Gripper, GuardedRobotSettings, Pose

POINTING_DOWN = (0, 1, 0, 0)


class Gantry:
    def __init__(self, controller: GantryController, stroke_m: float) -> None:
        self._controller = controller
        self._stroke_m = stroke_m

    def read(self) -> ArmState:
        position_mm, velocity_mm, measured_at = self._controller.status()
        return ArmState(
            pose=Pose.of(position_mm / 1000, POINTING_DOWN),
            twist=np.concatenate([velocity_mm / 1000, np.zeros(3)]),
            wrench=np.zeros(6),  # With no force sensor, the guard cannot limit force.
            joints=position_mm / 1000,
            joint_velocities=velocity_mm / 1000,
            gripper_width_m=0.0 if self._controller.clamped else self._stroke_m,
            captured_at=measured_at,
        )

    def command(self, target: Pose, gripper: Gripper) -> None:
        self._controller.move_to(target.position * 1000)
        if gripper != Gripper.STAY:
            self._controller.clamped = gripper == Gripper.CLOSE

    def hold(self) -> None:
        self._controller.move_to(self._controller.status()[0])

    def recover(self) -> None:
        self._controller.powered = True
        self.hold()

    def close(self) -> None:
        self._controller.powered = False


@dataclass(frozen=True, kw_only=True)
class GantrySettings(GuardedRobotSettings):
    stroke_m: float = 0.08

    def connect(self) -> Gantry:
        return Gantry(GantryController(), self.stroke_m)
