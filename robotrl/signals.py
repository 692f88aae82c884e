"""Ctrl-C and SIGTERM ask for a clean stop. A second one interrupts whatever is running."""

import math
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

# Names the process that started this one as its worker.
PARENT_VARIABLE = "ROBOTRL_PARENT"
_POLL_S = 0.02
# Wrappers such as `timeout` and `make` pass on a signal that the terminal has already sent.
_ECHO_S = 0.5


class Stop:
    """Like threading.Event, but with no lock on which a signal handler could deadlock."""

    def __init__(self) -> None:
        self._set = False
        self._at_once = False
        self._signalled_at = -math.inf

    def set(self) -> None:
        self._set = True

    def is_set(self) -> bool:
        return self._set

    def wait(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self._set and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, _POLL_S))
        return self._set

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """Inside, the first signal already raises KeyboardInterrupt: for long calls such as homing."""
        self._at_once = True
        try:
            yield
        finally:
            self._at_once = False

    def _handle(self, *_: object) -> None:
        now = time.monotonic()
        if now - self._signalled_at < _ECHO_S:
            return
        interrupt = self._set or self._at_once
        self._set, self._signalled_at = True, now
        if interrupt:
            raise KeyboardInterrupt


@contextmanager
def stop_on_signals() -> Iterator[Stop]:
    stop = Stop()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, stop._handle) for number in numbers}
    done = threading.Event()
    if (parent := os.environ.get(PARENT_VARIABLE, "")).isdigit():
        threading.Thread(target=_follow, args=(int(parent), stop, done), daemon=True).start()
    try:
        yield stop
    finally:
        done.set()
        for number, handler in before.items():
            signal.signal(number, handler)


def _follow(parent: int, stop: Stop, done: threading.Event) -> None:
    """A worker whose parent was killed must not go on holding its run or its spool."""
    while not done.wait(0.5):
        if os.getppid() != parent:
            return stop.set()
