"""A run that is left alone: its limits, and the command that calls a person."""

import math
import subprocess
import sys
import time

from robotrl.config.schema import AloneSettings
from robotrl.core.logging import count, log
from robotrl.core.signals import Stop
from robotrl.storage.run_stats import RunStats

# How long a command that ends waits for a call to get through.
_CALL_S = 30.0
# A learner may be restarting or pretraining, so only a longer wait for it needs a person.
LEARNER_PATIENCE_S = 120.0


class Unattended:
    def __init__(self, settings: AloneSettings, stats: RunStats, *, real: bool) -> None:
        """A real robot's minutes are the wall's, and a simulator's are robot minutes."""
        self._settings, self._stats, self._real, self._began = settings, stats, real, time.monotonic()
        self.stops = 0
        self._command = settings.command()
        self._calls: list[subprocess.Popen[bytes]] = []
        self._called_for: str | None = None
        self._held_up_at: float | None = None
        self.reached: str | None = None

    def at_limit(self) -> bool:
        settings, minutes = self._settings, self._stats.robot_minutes
        if not self.reached and settings.minutes is not None:
            minutes = (time.monotonic() - self._began) / 60 if self._real or minutes is None else minutes
            if minutes >= settings.minutes:
                self.reached = f"the run has reached its limit of alone.minutes={settings.minutes:g}"
        if not self.reached and settings.stops is not None and self.stops >= settings.stops:
            self.reached = f"the run has reached its limit of {count(settings.stops, 'stop')}"
        return self.reached is not None

    def note_hold_up(self, why: str | None) -> None:
        """Why steps cannot be kept just now, if so."""
        self._held_up_at = self._held_up_at or time.monotonic() if why else None
        if self._held_up_at and time.monotonic() - self._held_up_at > LEARNER_PATIENCE_S:
            self._held_up_at = math.inf
            self.need_person(f"the robot has been standing still: {why}")
            self.need_person(None)

    def need_person(self, why: str | None) -> None:
        """Calls once for each cause, until None says that the robot moves again. The robot must be held."""
        if why and why != self._called_for and self._command:
            try:
                # Its output must stay out of `--json`'s.
                self._calls.append(
                    subprocess.Popen([*self._command, why], stdin=subprocess.DEVNULL, stdout=2)
                )
            except OSError as error:
                log.warning(f"warning: alone.call did not start: {error}")
        self._called_for = why
        for call in [call for call in self._calls if call.poll() is not None]:
            self._calls.remove(call)
            if call.returncode:
                log.warning(f"warning: alone.call ended with status {call.returncode}. Nobody may know.")

    def close(self) -> None:
        error = sys.exception()
        if isinstance(error, Exception):
            self.need_person(self._called_for or f"the run has failed: {error}")
        elif self.reached:
            Stop().set()  # A robot then closes as after Ctrl-C: it holds, and does not park.
            log.info(f"{self.reached}, and the robot holds")
            self.need_person(self.reached)
        deadline = time.monotonic() + _CALL_S
        for call in self._calls:
            try:
                call.wait(max(0.0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                log.warning(
                    f"warning: alone.call is still running after {_CALL_S:g} s, as process {call.pid}"
                )
        self.need_person(None)
