"""A loop of checkpoints, and how far a car has come along it."""

import math

import numpy as np

from robotrl.core.specs import Array
from robotrl.robots.rovers import RoverState

SPACING_M = 0.5
# The checkpoint to drive at is this many ahead of the nearest.
_AHEAD = 3
# Only these can become the nearest, so that a stretch behind a wall is never taken for this one.
_NEIGHBOURS = np.arange(-2, 4)


def checkpoints_along(positions: Array) -> Array:
    """Evenly spaced around the loop that these positions drive."""
    loop = np.vstack([positions, positions[:1]])
    travelled = np.append(0, np.linalg.norm(np.diff(loop, axis=0), axis=1).cumsum())
    marks = np.linspace(0, travelled[-1], max(8, round(travelled[-1] / SPACING_M)), endpoint=False)
    return np.column_stack([np.interp(marks, travelled, axis) for axis in loop.T])


class Course:
    def __init__(self, checkpoints: Array) -> None:
        self.checkpoints = checkpoints
        # It counts on from lap to lap.
        self.passed = 0

    def locate(self, position_m: Array) -> None:
        """For a car that may be anywhere."""
        self.passed = int(np.linalg.norm(self.checkpoints - position_m, axis=1).argmin())

    def follow(self, position_m: Array) -> None:
        near = self.checkpoints.take(self.passed + _NEIGHBOURS, axis=0, mode="wrap")
        self.passed += int(_NEIGHBOURS[np.linalg.norm(near - position_m, axis=1).argmin()])

    def distance_m(self, position_m: Array) -> float:
        """From the line that was shown."""
        corners = self.checkpoints.take(self.passed + np.arange(-1, 2), axis=0, mode="wrap")
        legs, offsets = np.diff(corners, axis=0), position_m - corners[:-1]
        along = ((offsets * legs).sum(1) / ((legs * legs).sum(1) + 1e-12)).clip(0, 1)
        return float(np.linalg.norm(offsets - along[:, None] * legs, axis=1).min())

    def bearing_rad(self, state: RoverState, ahead: int = _AHEAD) -> float:
        """Of the next checkpoint, from the car's nose. Left is positive."""
        x, y = self.checkpoints[(self.passed + ahead) % len(self.checkpoints)] - state.position_m
        return math.remainder(math.atan2(y, x) - state.heading_rad, math.tau)

    def speed_onward_m_per_s(self, state: RoverState) -> float:
        """The velocity toward the next checkpoint. Plain speed would pay for driving in circles."""
        bearing = self.bearing_rad(state)
        return float(state.velocity_m_per_s @ (math.cos(bearing), math.sin(bearing)))
