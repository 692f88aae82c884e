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
        self._lead_s = 0.0

    def restart(self) -> None:
        """The robot has paused. Its next command starts a new schedule."""
        self._tick = self._commanded_at = None

    def note_command(self) -> None:
        """Call just before a command leaves. One that is ready early waits here for its tick."""
        if (tick := self._tick) is not None and 0 < (early_s := tick - self._clock()) <= self._lead_s:
            self._sleep(early_s)
        self._commanded_at = self._clock()

    def wait(self, period_s: float, lead_s: float = 0.0) -> float:
        """Sleep until `lead_s` before the next tick. Returns how late this period's command was."""
        self._lead_s = lead_s
        tick, commanded_at = self._tick, self._commanded_at  # once, as a signal handler may `restart`
        commanded_at = self._clock() if commanded_at is None else commanded_at
        tick = commanded_at if tick is None else tick
        late_s = max(0.0, commanded_at - tick)
        # Missed ticks are dropped: catching up would be a burst of commands.
        self._tick = due = tick + period_s * (1 + math.floor(late_s / period_s))
        self._commanded_at = None
        self._sleep(max(0.0, due - lead_s - self._clock()))
        return late_s
