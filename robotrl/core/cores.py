"""How many processor cores this process has, and whether others leave it a second one."""

import os
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

_INTERVAL_S = 0.5
# Two threads wait for each other many times in an update, so both cores must be all but free.
_FREE_CORES = 1.85


@cache
def usable_cores() -> int:
    cores = len(_cores())
    with suppress(OSError, ValueError):  # a container's quota, if it has one
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return max(1, min(cores, quota // period))
    return cores


class SecondCore:
    def __init__(self) -> None:
        self._possible, self._free, self._last = False, False, (0.0, 0.0)
        with suppress(OSError):  # only Linux says how idle its cores are
            self._last, self._possible = self._times(), usable_cores() > 1

    def is_free(self) -> bool:
        """Whether other processes have lately left two cores to this one."""
        if self._possible and time.monotonic() > self._last[0] + _INTERVAL_S:
            (then, before), self._last = self._last, self._times()
            self._free = self._last[1] - before >= _FREE_CORES * (self._last[0] - then)
        return self._free

    def _times(self) -> tuple[float, float]:
        """The clock, and the seconds for which its cores have been idle or its own."""
        names = {f"cpu{core}" for core in _cores()}
        rows = map(str.split, Path("/proc/stat").read_text().splitlines())
        idle = sum(int(row[4]) + int(row[5]) for row in rows if row[0] in names)
        return time.monotonic(), idle / os.sysconf("SC_CLK_TCK") + time.process_time()


def _cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
