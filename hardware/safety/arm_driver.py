"""Any arm as a guarded driver: its commands pass through the limits, and its wrench is watched."""

from typing import Protocol

import numpy as np

from robotrl.arms.contracts import ArmState, Gripper
from robotrl_controllers.limits import SafetyBox
from robotrl_controllers.poses import Pose
from robotrl_hardware.safety.driver import REFLEX, Reading, Values
from robotrl_hardware.safety.limits import ArmLimits, Spring, TargetLimiter

_STATE_KEYS = ("position", "quaternion", "twist", "wrench", "joints", "joint_velocities", "gripper_width_m")


class RealArm(Protocol):
    """An `Arm`, but for `home`: the guard homes it through `command`, with the watchdog awake.

    Only `read` and `close` are called until the robot is armed, which calls `recover`. An optional
    `extras() -> Mapping[str, Array]` sends more to the actor, such as camera frames or a reward.
    """

    def read(self) -> ArmState: ...

    def command(self, target: Pose, gripper: Gripper) -> None: ...

    def hold(self) -> None: ...

    def recover(self) -> None: ...

    def close(self) -> None: ...


def command_values(target: Pose, gripper: Gripper, *, homing: bool = False) -> Values:
    return {
        "position": np.asarray(target.position, np.float64),
        "quaternion": np.asarray(target.quaternion, np.float64),
        "gripper": np.array(int(gripper)),
        "homing": np.array(homing),
    }


def state_of(reading: Reading) -> ArmState:
    position, quaternion, twist, wrench, joints, velocities, width = (
        reading.values[key].copy() for key in _STATE_KEYS
    )
    pose = Pose(position, quaternion)
    return ArmState(pose, twist, wrench, joints, velocities, float(width), reading.captured_at, reading.fault)


class ArmDriver:
    def __init__(self, arm: RealArm, limits: ArmLimits, box: SafetyBox, spring: Spring | None) -> None:
        self._arm = arm
        self._limits = limits
        self._measured = Pose.of((0, 0, 0))
        self._limiter = TargetLimiter(limits, box, spring, self._measured)
        self._gripper = Gripper.STAY
        self._steerable = False
        self._holding = True
        self._homing = False
        self._bad_command: str | None = None

    def sense(self) -> Reading:
        state = self._arm.read()
        fields = (
            *(state.pose.position, state.pose.quaternion, state.twist, state.wrench),
            *(state.joints, state.joint_velocities, state.gripper_width_m),
        )
        values = {key: np.array(field, np.float64) for key, field in zip(_STATE_KEYS, fields, strict=True)}
        fault = state.fault
        if np.isfinite(np.concatenate(list(values.values()), axis=None)).all():
            self._measured = Pose(values["position"], values["quaternion"])
        else:
            fault = fault or "the arm reported a value that is not finite"
        self._steerable = fault is None
        extras = self._arm.extras() if hasattr(self._arm, "extras") else {}
        values = {key: np.asarray(value) for key, value in extras.items()} | values
        return Reading(values, state.captured_at, fault or self._bad_command or self._overload(values))

    def act(self, command: Values, speed: float) -> None:
        if not abs(np.linalg.norm(command["quaternion"]) - 1) < 1e-3:
            self._bad_command = "a command's quaternion was not of unit length"
            return
        # Bounded first, since arithmetic on a huge but finite position would overflow.
        target = Pose.of(np.clip(command["position"], -1e6, 1e6), command["quaternion"])
        self._holding, self._homing = False, bool(command["homing"])
        if self._homing:
            self._limiter.aim_home(target)
        else:
            self._limiter.aim(target, self._measured, speed)
        self._gripper = Gripper(int(command["gripper"])) or self._gripper

    def advance(self, seconds: float) -> None:
        if not self._steerable:
            return
        before = self._limiter.target
        target = self._limiter.advance(self._measured, seconds)
        # A held arm hears nothing more, unless a push has stretched its spring to the force limit.
        if not self._holding or np.abs(before.step_to(target)).max() > 1e-9:
            self._arm.command(target, self._gripper)
            self._gripper = Gripper.STAY

    def hold(self) -> None:
        self._arm.hold()
        self._latch()

    def recover(self) -> None:
        self._arm.recover()
        self._bad_command = None
        self.sense()
        self._latch()

    def close(self) -> None:
        self._arm.close()

    def _latch(self) -> None:
        self._limiter.hold(self._measured)
        self._gripper, self._holding, self._homing = Gripper.STAY, True, False

    def _overload(self, values: Values) -> str | None:
        # Homing expects free space, so it stops at the lower limit.
        prefix = "" if self._homing else "stop_"
        force, torque = np.linalg.norm(values["wrench"].reshape(2, 3), axis=1)
        for felt, name, unit in ((force, f"{prefix}force_n", "N"), (torque, f"{prefix}torque_nm", "N m")):
            if felt > (limit := getattr(self._limits, name)):
                during = " while homing" if self._homing else ""
                return f"{REFLEX}the tool felt {felt:.1f} {unit}{during}, above robot.limits.{name}={limit:g}"
        return None
