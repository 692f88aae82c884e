"""Decides whether one more iteration of a search fits before a deadline."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from statistics import median

_MARGIN = 1.2
_REMEMBERED = 15


class Deadline:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.clock = clock
        self._durations: deque[float] = deque(maxlen=_REMEMBERED)

    @property
    def iteration_s(self) -> float:
        """A median, so that one stall does not stop the searches that follow it."""
        return _MARGIN * median(self._durations) if self._durations else 0.0

    def forget(self) -> None:
        self._durations.clear()

    def iterations(self, count: int, due: float | None) -> Iterator[int]:
        """Up to `count`, while the next is expected to end before `due` on the clock."""
        for index in range(count):
            started = self.clock()
            if due is not None and started + self.iteration_s >= due:
                return
            yield index
            self._durations.append(self.clock() - started)
