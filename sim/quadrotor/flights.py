"""Where a vehicle flew, and how far that was from its reference."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from robotrl_sim.quadrotor.dynamics import RATE_HZ

# The recovery from the start, or the figure eight's ramp, is left out of the error.
SETTLING_S = 2.0
KEPT_FLIGHTS = 10


@dataclass
class Flight:
    """A point for the start, and one for each step."""

    positions: list[Sequence[float]] = field(default_factory=list)
    references: list[Sequence[float]] = field(default_factory=list)
    lasted: bool = False

    @property
    def errors_m(self) -> list[float]:
        return list(map(math.dist, self.positions, self.references))


class FlightLog:
    """Keeps the first finished flights, and the error of all that lasted."""

    def __init__(self) -> None:
        self.current = Flight()
        self.flights: list[Flight] = []
        self._squares = 0.0
        self._count = 0

    @property
    def position_rmse_m(self) -> float | None:
        return math.sqrt(self._squares / self._count) if self._count else None

    def take_off(self, position: Sequence[float], reference: Sequence[float]) -> None:
        self.current = Flight([position], [reference])

    def add(self, position: Sequence[float], reference: Sequence[float]) -> None:
        self.current.positions.append(position)
        self.current.references.append(reference)

    def land(self, lasted: bool) -> None:
        self.current.lasted = lasted
        if len(self.flights) < KEPT_FLIGHTS:
            self.flights.append(self.current)
        if lasted:
            settled = self.current.errors_m[round(SETTLING_S * RATE_HZ) :]
            self._squares += sum(error**2 for error in settled)
            self._count += len(settled)
