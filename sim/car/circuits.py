"""The circuits, and the script that drives a slow lap of them. Both are frozen, so that results compare."""

import math

import numpy as np
from scipy.interpolate import CubicSpline

from robotrl.core.errors import UserError
from robotrl.core.protocols import OperatorInput
from robotrl.core.specs import Array, Observation
from robotrl.envs.course import Course, checkpoints_along
from robotrl.envs.race import RaceEnv
from robotrl.robots.rovers import RoverState

WIDTH_M = 1.2
SLOW_M_PER_S = 1.0
# Points of each centre line, in metres. A lap starts at the first, along x.
_POINTS = {
    "kidney": [
        (0, 0), (2, 0), (3.8, 0.6), (4.4, 2.4), (3.4, 4), (1.6, 3.8), (0, 2.8), (-1.6, 3.6), (-3.4, 3.8),
        (-4.3, 2.2), (-3.6, 0.5), (-2, 0),
    ],
    "hairpin": [
        (0, 0), (2.5, 0), (4.5, -0.1), (5.5, -1.1), (4.5, -2.1), (2.5, -2.2), (1.4, -3.2), (1.6, -4.8),
        (0.4, -6), (-1.4, -5.6), (-2, -3.8), (-3.2, -2.2), (-3.2, -0.7), (-1.8, 0),
    ],
}  # fmt: skip


def centre_line(circuit: str, count: int) -> tuple[Array, Array]:
    """That many points, and the unit vector to the left at each."""
    points = np.array([*_POINTS[circuit], _POINTS[circuit][0]], float)
    travelled = np.append(0, np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum())
    line = CubicSpline(travelled, points, bc_type="periodic")
    marks = np.linspace(0, travelled[-1], count, endpoint=False)
    left = line(marks, 1)[:, ::-1] * (-1, 1)
    return line(marks), left / np.linalg.norm(left, axis=1, keepdims=True)


class SlowLapOperator:
    """Pure pursuit of the centre line, at a walking pace."""

    kind = "scripted"

    def __init__(self, env: RaceEnv, demonstrating: bool) -> None:
        if not env.rover.on_known_circuit:
            raise UserError(
                "the scripted operator knows only the simulator's circuits. Drive the lap yourself, with "
                "--teleop gamepad or keyboard."
            )
        if not demonstrating:
            raise UserError("the scripted operator only records a lap, and never takes over. Leave it out.")
        self._course = Course(checkpoints_along(centre_line(env.settings.circuit, 400)[0]))
        self._throttle = min(1.0, SLOW_M_PER_S / env.rover.top_speed_m_per_s)
        self._tightest_per_m = env.rover.top_turn_rad_per_s / env.rover.top_speed_m_per_s

    def reset(self, seed: int) -> None:
        pass

    def poll(self, observation: Observation) -> OperatorInput:
        if not observation:
            return OperatorInput()
        position, (x, y) = observation["position"], observation["heading"]
        self._course.locate(position)
        bearing = self._course.bearing_rad(RoverState(position, math.atan2(y, x), 0, np.zeros(2), 0), ahead=2)
        steering = np.clip(2 * math.sin(bearing) / self._tightest_per_m, -1, 1)
        return OperatorInput(action=np.array([self._throttle, steering], np.float32))

    def close(self) -> None:
        pass
