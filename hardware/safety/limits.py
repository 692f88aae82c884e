"""Keeps an arm's target inside the workspace, and under the step, speed and force limits."""

import math
from dataclasses import dataclass

from robotrl.config.settings import Positive
from robotrl.errors import UserError
from robotrl_controllers.limits import SafetyBox, limit_step
from robotrl_controllers.poses import Pose

# A held arm rests a little outside a face that it was sent to, and that is no reason to crawl.
_OUTSIDE_M, _OUTSIDE_RAD = 0.01, 0.05
_HOMING_RAD_PER_M = 5.0


@dataclass(frozen=True)
class ArmLimits:
    """Every limit bounds a norm."""

    # From the measured pose to a command.
    step_m: Positive = 0.05
    step_rad: Positive = 0.25
    # Of the target.
    speed_m_per_s: Positive = 0.25
    speed_rad_per_s: Positive = 1.0
    homing_speed_m_per_s: Positive = 0.08
    # Of the spring between the target and the tool.
    force_n: Positive = 30.0
    torque_nm: Positive = 10.0
    # A measured wrench above these is a reflex.
    stop_force_n: Positive = 45.0
    stop_torque_nm: Positive = 15.0

    def __post_init__(self) -> None:
        for name in ("force_n", "torque_nm"):
            spring, stop = getattr(self, name), getattr(self, f"stop_{name}")
            if spring > stop:
                raise UserError(
                    f"robot.limits.{name} ({spring:g}) is above robot.limits.stop_{name} ({stop:g}), so "
                    "every firm push would end in a reflex. Lower the first or raise the second."
                )


@dataclass(frozen=True)
class Spring:
    """How an impedance controller pulls the tool to its target."""

    n_per_m: float
    nm_per_rad: float
    smoothing_s: float = 0.0


class TargetLimiter:
    """Turns commands into a target that moves continuously.

    A target inside the box stays inside, and one outside comes in at homing speed. Only the force limit
    ranks higher: if the arm is dragged away, its target follows on a leash.
    """

    def __init__(self, limits: ArmLimits, box: SafetyBox, spring: Spring | None, measured: Pose) -> None:
        self._limits = limits
        self._box = box
        self._smoothing_s = spring.smoothing_s if spring else 0.0
        self._leash = limits.step_m, limits.step_rad
        if spring:
            self._leash = (
                min(limits.step_m, limits.force_n / spring.n_per_m),
                min(limits.step_rad, limits.torque_nm / spring.nm_per_rad),
            )
        homing_m_per_s = min(limits.homing_speed_m_per_s, limits.speed_m_per_s)
        self._homing_speeds = homing_m_per_s, min(_HOMING_RAD_PER_M * homing_m_per_s, limits.speed_rad_per_s)
        self.hold(measured)

    def hold(self, measured: Pose) -> None:
        self._goal = self.target = measured
        self._speeds = self._homing_speeds
        self._smooth = False

    def aim(self, command: Pose, measured: Pose, speed: float) -> None:
        limits = self._limits
        near = limit_step(measured, command, limits.step_m, limits.step_rad)
        # A slow episode shortens the step too, or a policy under the speed limit would not slow down.
        self._goal = self._box.clip(measured.interpolate(near, speed))
        self._speeds = speed * limits.speed_m_per_s, speed * limits.speed_rad_per_s
        if not self._box.contains(measured, _OUTSIDE_M, _OUTSIDE_RAD):
            slowest = map(min, self._speeds, self._homing_speeds)
            self._speeds = next(slowest), next(slowest)
        self._smooth = self._smoothing_s > 0

    def aim_home(self, home: Pose) -> None:
        self._goal = self._box.clip(home)
        self._speeds = self._homing_speeds
        self._smooth = False

    def advance(self, measured: Pose, seconds: float) -> Pose:
        goal = self._goal
        if self._smooth:
            goal = self.target.interpolate(goal, -math.expm1(-seconds / self._smoothing_s))
        moved = limit_step(self.target, goal, self._speeds[0] * seconds, self._speeds[1] * seconds)
        # The shorter arc between two allowed orientations can leave a range of more than a quarter turn.
        if self._box.contains(self.target) and not self._box.contains(moved):
            moved = self._box.clip(moved)
        self.target = limit_step(measured, moved, *self._leash)
        return self.target
