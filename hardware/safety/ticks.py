"""An absolute schedule, so that the control period does not stretch with the work done in it."""

import math
import time
from collections.abc import Callable


class Ticks:
    def __init__(
        self, clock: Callable[[], float] = time.monotonic, sleep: Callable[[float], None] = time.sleep
    ) -> None:
        self._clock = clock
        self._sleep = sleep
        self._tick: float | None = None
        self._commanded_at: float | None = None

    def restart(self) -> None:
        """The robot has paused. Its next command starts a new schedule."""
        self._tick = self._commanded_at = None

    def note_command(self) -> None:
        self._commanded_at = self._clock()

    def wait(self, period_s: float) -> float:
        """Sleep until the next tick. Returns how long after its tick this period's command was given."""
        tick, commanded_at = self._tick, self._commanded_at  # once, as a signal handler may `restart`
        commanded_at = self._clock() if commanded_at is None else commanded_at
        tick = commanded_at if tick is None else tick
        late_s = max(0.0, commanded_at - tick)
        # Missed ticks are dropped: catching up would be a burst of commands.
        self._tick = due = tick + period_s * (1 + math.floor(late_s / period_s))
        self._commanded_at = None
        self._sleep(max(0.0, due - self._clock()))
        return late_s
