"""The actor's end of a guard process. It is also the robot's `Interlock`."""

import contextlib
import itertools
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any

import msgspec

from robotrl.config.settings import to_values
from robotrl.core.errors import UserError
from robotrl.core.logging import log
from robotrl.core.signals import cut_short
from robotrl.robots.driver import Reading, Values
from robotrl.robots.settings import GuardedSettings
from robotrl.robots.watchdog import DISARMED
from robotrl_hardware.safety import messages
from robotrl_hardware.safety.frames import FrameReader, framed
from robotrl_hardware.safety.ticks import Ticks

_OPEN_TIMEOUT_S = 120.0
_RECOVER_TIMEOUT_S = 30.0
_CLOSE_TIMEOUT_S = 10.0
# For a guard that has answered, and whose driver may be parking its arm.
_PARKING_TIMEOUT_S = 60.0
_CATCH_UP_S = 0.5
# The robot is observed this long before each tick, so a command leaves on time however the policy varies.
_LEAD_S = 0.002


@dataclass(frozen=True)
class _Latest:
    report: messages.Report
    values: Values


class GuardClient:
    """Starts a guard for `settings`, whose `driver(setup)` runs there. Commands are due each `period_s`.

    `local_fault` reports sensors that live in this process, such as cameras. `hold` and `stop` never block,
    and may be called from a signal handler. `command` waits for its tick, at most `_LEAD_S`.

    A fault that is found at this end is latched here too, since a stalled guard may never hear of it.
    """

    def __init__(
        self,
        settings: GuardedSettings,
        setup: Mapping[str, Any],
        period_s: float,
        *,
        read_only: bool = False,
        local_fault: Callable[[], str | None] = lambda: None,
    ) -> None:
        order = messages.Open(_registry_name(settings), to_values(settings), dict(setup), period_s, read_only)
        opening = msgspec.msgpack.encode(order)
        self._silent_s = settings.watchdog.silent_s
        self._settings, self._read_only = settings, read_only
        self.local_fault = local_fault
        # Called again and again while a reset moves the robot. It raises to end the reset.
        self.check_reset: Callable[[], None] = lambda: None
        self._episodes, self._opened_at = 0, time.monotonic()
        self._ticks = Ticks()
        self._numbers = itertools.count(1)
        self._latest: _Latest | None = None
        self._waited_on: _Latest | None = None
        self._latched: str | None = None
        self._gone: str | None = None
        self._peak_force_n, self._peak_lock = 0.0, threading.Lock()
        self._requests, their_requests = socket.socketpair()
        self._reports, their_reports = socket.socketpair()
        with their_requests, their_reports:
            ends = their_requests.fileno(), their_reports.fileno()
            # In its own session, the terminal's Ctrl-C and Ctrl-Z reach only the actor.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "robotrl_hardware.safety.process", *map(str, ends)],
                pass_fds=ends,
                start_new_session=True,
                stdin=subprocess.DEVNULL,
                stdout=2,  # A driver's chatter must stay out of `--json` output.
            )
        self._reader = threading.Thread(target=self._receive, name="guard reports", daemon=True)
        self._reader.start()
        try:
            self._requests.sendall(framed(opening))
            self._requests.setblocking(False)
            if not self._wait(lambda: self._latest is not None, _OPEN_TIMEOUT_S):
                raise UserError(
                    self._gone or f"the robot did not open in {_OPEN_TIMEOUT_S:g} s. Check its connection."
                )
        except BaseException:
            self.close()
            raise

    @property
    def speed(self) -> float:
        """The share of full speed that the guard allows in this episode."""
        return self._settings.speed_in(self._episodes)

    def watch_resets(self, check: Callable[[], None]) -> None:
        self.check_reset = check

    def read(self) -> Reading:
        """The newest reading. Its `fault` is anything that forbids motion now."""
        silence = None
        if self._is_silent():
            silence = f"the robot's guard process has not answered for {self._silent_s:g} s"
            self.stop(silence)
        latest = self._latest
        assert latest is not None
        fault = self._gone or latest.report.blocked or self._latched or silence
        return Reading(latest.values, latest.report.captured_at, fault)

    def command(self, command: Values) -> None:
        if fault := self.local_fault():
            self.stop(fault)
        if self._latched:
            self._ticks.note_command()
            return
        values = messages.pack(command)
        # Noted before sending, which hands this core to the guard.
        self._ticks.note_command()
        self._send(messages.Command(values, time.monotonic()))

    def advance(self, seconds: float) -> float:
        """Sleep until just before the next tick. Returns how late the period's command was."""
        return self._ticks.wait(seconds, min(_LEAD_S, seconds / 4))

    def take_peak_force_n(self) -> float:
        """The largest force that the guard has read since the last call."""
        with self._peak_lock:
            peak_n, self._peak_force_n = self._peak_force_n, 0.0
        return peak_n

    def start_episode(self) -> None:
        """Counts towards `slow_episodes`. The next command starts a new schedule."""
        self._episodes += 1
        self._send(messages.StartEpisode())
        self._ticks.restart()

    def stop(self, reason: str) -> None:
        """Hold, and block motion until `enable`."""
        if self._latched is None and not self._read_only:
            self._latched = reason
            self._send(messages.Stop(reason))

    def blocked(self) -> str | None:
        if local_fault := self.local_fault():
            self.stop(local_fault)
        if not self._latched and self._latest is not None and self._latest.report.may_auto_recover:
            log.info(f"recovering automatically (robot.auto_recoveries) from: {self.read().fault}")
            self._send_and_wait(messages.AutoRecover())
        if self._gone:
            raise UserError(self._gone)
        return local_fault or self.read().fault

    def enable(self) -> None:
        if (fault := self.read().fault) not in (None, DISARMED) and not self._gone:
            log.info(f"arming the robot, to clear: {fault}")
        # Consent is for now. It must not wait in the queue of a stalled guard, to be used at any later time.
        if not self._is_silent() and self._send_and_wait(messages.Enable()):
            self._latched = None

    def hold(self) -> None:
        self._send(messages.Hold())
        self._ticks.restart()

    def close(self) -> None:
        """The guard holds, closes the driver and ends, as it does after the actor's death."""
        if not cut_short(self._opened_at):
            self._send(messages.Finish())
        self._requests.close()
        self._reader.join(_CLOSE_TIMEOUT_S)
        try:
            self.process.wait(_PARKING_TIMEOUT_S if self._gone else 0.0)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self._reader.join(_CLOSE_TIMEOUT_S)
        self._reports.close()

    def _send(self, request: messages.Request) -> None:
        request.number = next(self._numbers)
        frame = framed(msgspec.msgpack.encode(request))
        # A guard that takes no requests is stopped or dead, and `read` says so.
        with contextlib.suppress(BlockingIOError, ConnectionError):
            # One call keeps a request whole, even if a signal handler sends another meanwhile. If only a
            # part fits, nothing after it could be read, so the guard is told to hold and end.
            if self._requests.fileno() >= 0 and self._requests.send(frame) < len(frame):
                self._requests.shutdown(socket.SHUT_WR)

    def _send_and_wait(self, request: messages.Request) -> bool:
        self._send(request)
        self._ticks.restart()
        return self._wait(
            lambda: self._latest is not None and self._latest.report.handled >= request.number,
            _RECOVER_TIMEOUT_S,
        )

    def _wait(self, done: Callable[[], bool], timeout_s: float) -> bool:
        deadline = time.monotonic() + timeout_s
        while not done() and self._gone is None and time.monotonic() < deadline:
            time.sleep(0.002)
        return done()

    def _is_silent(self) -> bool:
        def fresh() -> bool:
            return (
                self._latest is not None and time.monotonic() - self._latest.report.sent_at < self._silent_s
            )

        if not fresh() and self._waited_on is not self._latest:
            # It may be this process that was stopped, with the guard's reports waiting in the socket.
            self._wait(fresh, _CATCH_UP_S)
            self._waited_on = self._latest
        return not fresh()

    def _receive(self) -> None:
        decoder = msgspec.msgpack.Decoder(messages.Report | messages.Gone)
        values: dict[str, Any] = {}
        for payload in FrameReader(self._reports).frames(wait=True):
            message = decoder.decode(payload)
            if isinstance(message, messages.Gone):
                self._gone = message.reason
                return
            values = values | messages.unpack(message.values)
            with self._peak_lock:
                self._peak_force_n = max(self._peak_force_n, message.peak_force_n)
            self._latest = _Latest(message, values)
        self._gone = "the robot's guard process died. Check the robot, then start again."


def _registry_name(settings: GuardedSettings) -> str:
    for point in entry_points(group="robotrl.robots"):
        if point.module in sys.modules and point.load() is type(settings):
            return point.name
    raise UserError(
        f"{type(settings).__name__} is not installed, so the guard process cannot build it. "
        'List it under [project.entry-points."robotrl.robots"] and install its package.'
    )
