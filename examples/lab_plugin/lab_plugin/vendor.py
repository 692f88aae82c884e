"""Takes the place of a maker's library, so that the example runs with no hardware. Use your own."""

import time

import numpy as np

LAG_S = 0.03


class GantryController:
    """Three position-controlled axes, in millimetres, and a clamp."""

    def __init__(self) -> None:
        self._position = self._setpoint = np.array([500.0, 0.0, 200.0])
        self._time = time.monotonic()
        self.powered = self.clamped = False

    def status(self) -> tuple[np.ndarray, np.ndarray, float]:
        """Position, velocity, and when they were measured."""
        before, self._time = self._time, time.monotonic()
        remaining = (self._setpoint - self._position) * np.exp((before - self._time) / LAG_S)
        self._position = self._setpoint - remaining
        return self._position, remaining / LAG_S, self._time

    def move_to(self, position_mm: np.ndarray) -> None:
        if not self.powered:
            raise RuntimeError("the drives are off")
        self._setpoint = position_mm
