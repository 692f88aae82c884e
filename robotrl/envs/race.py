"""`task=race`: a car practises laps with no reset, and frees itself when it is stuck.

FastRLAP: Stachowicz et al. 2023, arXiv 2304.09831.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from robotrl.config.settings import Positive, PositiveCount
from robotrl.core.actions import ActionSpec, Continuous
from robotrl.core.errors import UserError
from robotrl.core.protocols import Interlock, MotionStopped, StepResult
from robotrl.core.specs import RESET_FREE, Array, Observation, ObservationSpec, TaskSpec
from robotrl.envs.arm_env import MANUAL_RESET_S
from robotrl.envs.course import SPACING_M, Course, checkpoints_along
from robotrl.robots.protocols import NOT_FOLLOWING, RobotSettings, is_protective_stop
from robotrl.robots.rovers import Rover, RoverRequirements, RoverSettings, RoverState

FAILURE_COST = 10.0  # steps at top speed
TIPPED_RAD = 0.8
# A car that is asked to move and does not is stuck after this long. A guard would stop it after a second.
BLOCKED_S, STILL_M_PER_S = 0.5, 0.02
# A first lap is closed where it crosses its start line this near its start, after it has been twice as far.
CLOSING_M = 0.75
# A recovery backs up and pulls forward in turns, until the car points at its next checkpoint.
RECOVERY_M_PER_S, RECOVERY_MOVE_M, RECOVERY_MOVE_S, RECOVERY_MOVES, ALIGNED_RAD = 0.5, 0.4, 10.0, 12, 0.4


@dataclass(frozen=True)
class RaceSettings:
    """Drive laps as fast as possible. A success is a whole lap."""

    # The simulator's circuit.
    circuit: Literal["kidney", "hairpin"] = "kidney"
    # The loop to drive, as [x, y] in metres. Empty takes it from the first whole lap in `demos`.
    checkpoints: tuple[tuple[float, float], ...] = ()
    # Decisions a second.
    rate_hz: Positive = 10.0
    # The longest lap, in steps.
    episode_steps: PositiveCount = 1200
    # The policy sees the forward camera. Without it, it sees its pose.
    pixels: bool = True
    # A change of velocity above this, in m/s², is a crash.
    crash_m_per_s2: Positive = 10.0
    # The car is stuck after this many seconds without a new checkpoint, or longer while the guard slows it.
    stuck_s: Positive = 3.0
    # A step this far from the line that was shown, in metres, costs as much as top speed earns.
    margin_m: Positive = 0.4
    # Further than this from its course, in metres, the car stops and needs a person.
    off_course_m: Positive = 1.5

    def __post_init__(self) -> None:
        if 0 < len(self.checkpoints) < 8:
            raise UserError("task.checkpoints needs at least 8 points, about 0.5 m apart. Or leave it out.")

    @property
    def needs_showing(self) -> str | None:
        return None if self.checkpoints else "one slow lap"

    def shown(self, observations: Mapping[str, Array]) -> dict[str, Any]:
        return {"checkpoints": checkpoints_along(observations["position"].astype(float)).round(3).tolist()}

    def build(self, robot: RobotSettings) -> "RaceEnv":
        if not isinstance(robot, RoverSettings):
            raise UserError("task=race needs a wheeled robot. Use --robot sim, or --robot ros2 with a map.")
        return RaceEnv(self, robot.open_rover(RoverRequirements(self.rate_hz, self.pixels, self.circuit)))


class RaceEnv:
    """An episode is one lap, from wherever the last one ended. With no checkpoints, it is any closed loop."""

    def __init__(self, settings: RaceSettings, rover: Rover) -> None:
        self.settings, self.rover, self.reset_seconds = settings, rover, 0.0
        self._course = Course(np.array(settings.checkpoints)) if settings.checkpoints else None
        self.stuck: str | None = None
        self._needs_recovery = False
        self._state = self._start = rover.read()
        self._steps = self._blocked_steps = self._advanced_at = self._first = self._furthest = 0
        self._went_away = False
        self._carried = True
        self.spec = self._describe()

    @property
    def interlock(self) -> Interlock | None:
        return self.rover.interlock

    def reset(self, seed: int) -> Observation:
        self.reset_seconds = 0.0
        if self.stuck:
            self.rover.put_back()
            self.stuck, self._needs_recovery, self.reset_seconds = None, False, MANUAL_RESET_S
            self._carried = True
        before, self._state = self._state, self.rover.read()
        if self._state.fault:
            raise MotionStopped(self._state.fault)
        if course := self._course:
            moved_m = np.linalg.norm(self._state.position_m - before.position_m)
            if self._carried or moved_m > SPACING_M:
                course.locate(self._state.position_m)
            self._carried = False
            self._require_fit_to_drive()
            if self._needs_recovery:
                self._recover(course)
            self._first = self._furthest = course.passed
        self._steps = self._blocked_steps = self._advanced_at = 0
        self._start, self._went_away = self._state, False
        self.rover.start_episode()
        return self._observation()

    def step(self, action: Array) -> StepResult:
        settings, course, before = self.settings, self._course, self._state
        state = self._drive(*action.tolist())
        self._steps += 1
        change = np.linalg.norm(_on_the_ground(state) - _on_the_ground(before)) * settings.rate_hz
        stopped = is_protective_stop(state.fault)
        crashed = bool(change > settings.crash_m_per_s2 or self._unfit() or stopped)
        if course:
            if course.passed > self._furthest:
                self._furthest, self._advanced_at = course.passed, self._steps
            idle_s = (self._steps - self._advanced_at) / settings.rate_hz
            stuck = self._is_blocked or idle_s * self.rover.speed > settings.stuck_s
            speed, lapped = (
                course.speed_onward_m_per_s(state),
                course.passed - self._first >= len(course.checkpoints),
            )
        else:
            stuck, speed, lapped = False, float(state.velocity_m_per_s[0]), self._closes_loop(before)
        # That line is known to be clear. Without this cost, a quick car learns to graze the walls.
        astray = min(1.0, course.distance_m(state.position_m) / settings.margin_m) ** 2 if course else 0.0
        self._needs_recovery = crashed or stuck
        # Where a lap began is not observed, so its end only truncates.
        over = lapped or stuck or bool(state.fault) or self._steps >= settings.episode_steps
        return StepResult(
            self._observation(),
            reward=-FAILURE_COST if crashed or stuck else speed / self.rover.top_speed_m_per_s - astray,
            terminated=crashed,
            truncated=over and not crashed,
            success=lapped and not (crashed or state.fault),
            fault=state.fault,
            late_s=state.late_s,
            protective_stop=stopped,
            executed=(action * (self.rover.speed, 1)).astype(np.float32) if self.rover.speed < 1 else None,
            discard=bool(state.fault and state.fault.startswith(NOT_FOLLOWING)),
            signals={"crash": 1.0} if crashed else {"stuck": 1.0} if stuck else {},
        )

    def preview(self) -> Observation:
        return self._observation(self.rover.read())

    def render(self) -> Array:
        return self.rover.render()

    def close(self) -> None:
        self.rover.close()

    @property
    def _is_blocked(self) -> bool:
        return self._blocked_steps >= BLOCKED_S * self.settings.rate_hz

    def _drive(self, throttle: float, steering: float, *, resetting: bool = False) -> RoverState:
        state = self._state = self.rover.drive(throttle, steering, resetting=resetting)
        asked = abs(throttle) * self.rover.speed * self.rover.top_speed_m_per_s
        blocked = asked > 2 * STILL_M_PER_S and np.linalg.norm(state.velocity_m_per_s) < STILL_M_PER_S
        self._blocked_steps = self._blocked_steps + 1 if blocked else 0
        if self._course:
            self._course.follow(state.position_m)
        return state

    def _recover(self, course: Course) -> None:
        """It is no part of any episode, so nothing is learned across it."""
        rate_hz, throttle = self.settings.rate_hz, min(1, RECOVERY_M_PER_S / self.rover.top_speed_m_per_s)
        for move in range(RECOVERY_MOVES):
            direction, origin, self._blocked_steps = 1 if move % 2 else -1, self._state.position_m, 0
            for _ in range(round(RECOVERY_MOVE_S * rate_hz)):
                steering = direction * max(-1, min(1, 3 * course.bearing_rad(self._state)))
                state = self._drive(direction * throttle, steering, resetting=True)
                self.reset_seconds += 1 / rate_hz
                if state.fault:
                    raise MotionStopped(state.fault)
                self._require_fit_to_drive()
                freed = np.linalg.norm(state.position_m - origin) >= RECOVERY_MOVE_M
                if freed or self._is_blocked:
                    break
            if freed and abs(course.bearing_rad(self._state)) < ALIGNED_RAD:
                self._drive(0, 0, resetting=True)
                self.reset_seconds += 1 / rate_hz
                self._needs_recovery = False
                return
        self._give_up("the car could not free itself")

    def _unfit(self) -> str | None:
        if self._state.tilt_rad > TIPPED_RAD:
            return "the car has tipped over"
        if self._course and self._course.distance_m(self._state.position_m) > self.settings.off_course_m:
            return "the car is off its course"
        return None

    def _require_fit_to_drive(self) -> None:
        if why := self._unfit():
            self._give_up(why)

    def _give_up(self, why: str) -> None:
        self.stuck = f"{why}. Put it back on the course, facing the way of the lap"
        raise MotionStopped(why)

    def _closes_loop(self, before: RoverState) -> bool:
        start, forward = self._start.position_m, _forward(self._start)
        was, now = before.position_m - start, self._state.position_m - start
        self._went_away |= bool(np.linalg.norm(now) > 2 * CLOSING_M)
        return bool(
            self._went_away and was @ forward < 0 <= now @ forward and np.linalg.norm(now) < CLOSING_M
        )

    def _observation(self, state: RoverState | None = None) -> Observation:
        state = state or self._state
        values = {
            "velocity": [*state.velocity_m_per_s, state.yaw_rate_rad_per_s],
            "position": state.position_m,
            "heading": _forward(state),
        }
        observation = {key: np.array(value, np.float32) for key, value in values.items()}
        return observation if state.picture is None else observation | {"front": state.picture}

    def _describe(self) -> TaskSpec:
        picture, rover = self._state.picture, self.rover
        pose: Literal["logged", "policy"] = "logged" if self.settings.pixels else "policy"
        observations = [ObservationSpec("velocity", (3,))]
        observations += [ObservationSpec(key, (2,), role=pose) for key in ("position", "heading")]
        observations += [] if picture is None else [ObservationSpec("front", picture.shape, "uint8")]
        return TaskSpec.of(
            "race",
            observations,
            ActionSpec((Continuous("x"), Continuous("rz"))),
            rate_hz=self.settings.rate_hz,
            horizon=self.settings.episode_steps,
            details={
                RESET_FREE: True,
                "circuit": self.settings.circuit,
                "top speed and turn": [rover.top_speed_m_per_s, rover.top_turn_rad_per_s],
            },
        )


def _forward(state: RoverState) -> Array:
    return np.array([math.cos(state.heading_rad), math.sin(state.heading_rad)])


def _on_the_ground(state: RoverState) -> Array:
    """Its velocity in the fixed frame."""
    (x, y), (forward, left) = _forward(state), state.velocity_m_per_s
    return np.array([forward * x - left * y, forward * y + left * x])
