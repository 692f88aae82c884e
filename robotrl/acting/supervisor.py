"""Decides when the actor may move: the robot is armed, the operator is there, and steps can be kept."""

import time
from collections.abc import Callable

from robotrl.acting.console_input import NOT_TAKEN_OVER, ConsoleInput
from robotrl.acting.review import Review
from robotrl.acting.sinks import Sink
from robotrl.acting.unattended import Unattended
from robotrl.core.errors import UserError
from robotrl.core.logging import Reminder, log
from robotrl.core.protocols import Env, MotionStopped, Operator, OperatorInput
from robotrl.core.signals import Stop
from robotrl.core.specs import Observation
from robotrl.envs.protocols import reset_free, turns_of
from robotrl.storage.outcome import Outcome
from robotrl.storage.records import End

_POLL_S = 0.02
# A simulator that has waited this long is standing still, and is not just between two steps.
_STANDSTILL_S = 0.25
_DEVICE_LOST = "the input device was lost"
_BOTH_STUCK = "both directions are stuck. Put the scene back to where the task begins"
# How long a block may last with nobody to lift it. A sensor may only be late.
UNATTENDED_PATIENCE_S = 5.0


class ResetInterrupted(MotionStopped):
    """The operator has stopped a reset, which is no fault of the robot's."""


class MotionSupervisor:
    def __init__(
        self,
        env: Env,
        operator: Operator | None,
        sink: Sink,
        review: Review,
        stop: Stop,
        console_input: ConsoleInput | None,
        enable_motion: bool,
        unattended: Unattended,
    ) -> None:
        interlock = self._interlock = env.interlock
        self._person = operator if operator and operator.kind == "human" else None
        self.attended = bool(self._person or console_input)
        if interlock and not (enable_motion or self.attended):
            raise UserError(
                "a real robot starts disarmed, and nothing here can arm it. Add --teleop keyboard "
                "(or another device, or --console) and press its enable button, or pass --enable-motion "
                "in a script."
            )
        self.stop, self.real = stop, interlock is not None
        self._operator, self._sink, self._turns = operator, sink, turns_of(env)
        self._reset_free, self.unattended = reset_free(env), unattended
        self._paused: Outcome | None = None  # the last episode, if a pause ended it
        # The flag arms the robot once. It never clears a fault.
        self._may_arm = enable_motion
        self.console_input, self._review = console_input, review
        # Why the operator must press enable before the next episode.
        self._needs_consent: str | None = None
        self._reminder = Reminder()
        self._stepped_at = 0.0
        if interlock:
            interlock.watch_resets(self._check_reset)

    def closed_for_good(self) -> bool:
        return self.stop.is_set() or self._sink.finished() or self.unattended.at_limit()

    def open_for_episode(self) -> bool:
        """Waits, and says what for. False if the actor should stop instead."""
        unattended_s = blocked_s = 0.0
        while not self.closed_for_good():
            given = self.poll()
            waiting = given.fault or self._obstacle()
            if waiting == NOT_TAKEN_OVER and not self._interlock:
                # A simulator is reset first, so that the operator sees the start before taking over.
                waiting = self._sink.blocked()
            if self._interlock and given.fault:
                # A device that comes back must not set the arm moving in someone's hands.
                self._needs_consent = _DEVICE_LOST
            if self._interlock and not waiting and (given.enable or self._may_arm):
                self._may_arm, self._needs_consent = False, None
                self._interlock.enable()
            blocked = self._interlock.blocked() if self._interlock else None
            blocked = blocked or self._needs_consent
            if not waiting and not blocked:
                self._show(None)
                self.unattended.need_person(None)
                if self.console_input and self._interlock:
                    self.console_input.waiting = "the robot is moving to its start"
                return not self.stop.is_set()
            if cause := given.fault or (None if waiting else blocked):
                blocked_s += _POLL_S
                if blocked_s > UNATTENDED_PATIENCE_S:
                    self.unattended.need_person(f"the robot stopped: {cause}")
            if blocked and not waiting and not self.attended:
                unattended_s += _POLL_S
                if unattended_s > UNATTENDED_PATIENCE_S:
                    raise UserError(f"the robot stopped: {blocked}. Check it, then start this command again.")
            cure = " Press enable when it is safe to move." if self.attended else ""
            self._show(waiting or f"motion is off: {str(blocked).rstrip('.')}.{cure}")
            self._idle()
        return False

    def open_for_step(self) -> str | None:
        """A simulator waits for the sink. A real robot cannot wait in mid-episode, so it is told why not."""
        began = time.monotonic()
        while (obstacle := self._obstacle()) and not self._interlock and not self.closed_for_good():
            self._show(obstacle)
            if time.monotonic() - began < _STANDSTILL_S:
                self._review.attend(OperatorInput())
            elif self._review.attend(self._read(None)):
                break
            self.stop.wait(_POLL_S / 4)
        self._show(None)
        return obstacle

    def wait_until(self, done: Callable[[], bool], text: str) -> None:
        """Attends to the operator's buttons between episodes, until `done` or a stop."""
        self._show(text)
        while not self.stop.is_set() and not done():
            self.poll()
            self._idle()
        self._show(None)

    def confirm(self, outcome: Outcome, question: str) -> None:
        """Waits for the operator's verdict on an episode, which a stop leaves unlabelled."""
        if not self.attended:
            return self._review.ask_in_terminal(outcome, question, self.stop)
        self._review.asked_about = outcome
        self.wait_until(
            lambda: outcome.labelled or outcome.discarded, f"{question} Press success or failure."
        )
        self._review.asked_about = None

    def begin_episode(self, seed: int) -> bool:
        """After its reset. False if a stop came meanwhile."""
        if self._operator:
            self._operator.reset(seed)
        return not (self._operator or self.console_input) or self.forget_stale_buttons()

    def poll(self, observation: Observation | None = None) -> OperatorInput:
        """The operator's input for the next step. Between episodes only a person is asked."""
        given = self._read(observation)
        self._review.attend(given)
        return given

    def hold(self) -> None:
        if self._interlock:
            self._interlock.hold()

    @property
    def stuck(self) -> str | None:
        """Why a task with no resets needs a person to put the scene back."""
        if self._turns and self._turns.stuck:
            return _BOTH_STUCK
        return self._reset_free.stuck if self._reset_free else None

    def note_if_stuck(self) -> None:
        if not (why := self.stuck):
            return
        self.unattended.stops += 1
        if self.real:
            self._needs_consent = why
        else:
            log.info(f"{why.partition('.')[0]}, so the simulator resets the scene, as a person would have to")

    def note_end(self, end: End, outcome: Outcome | None) -> None:
        if end.reason in ("terminated", "time_limit", "protective_stop", "fault"):
            self._pass_turn(bool(end.success))
        self.unattended.stops += end.reason in ("protective_stop", "fault") and not self.stuck
        self._paused = outcome if end.reason == "paused" else None

    def pass_late_turn(self) -> bool:
        """A paused episode keeps its turn, unless the operator has judged it since."""
        paused, self._paused = self._paused, None
        if not (self._turns and paused and paused.finished):
            return False
        self._pass_turn(bool(paused.success))
        return True

    def pace_for_person(self, period_s: float) -> None:
        """A simulator runs in real time while a person steers it."""
        steered = self._person or (self.console_input and self.console_input.steering_page)
        if steered and not self.real:
            self.stop.wait(self._stepped_at + period_s - time.monotonic())
            self._stepped_at = time.monotonic()

    def forget_stale_buttons(self) -> bool:
        """A press during a reset must not end the next episode or clear a fault. False after a stop."""
        self.poll()
        return not self.stop.is_set()

    def note_device_lost(self) -> None:
        self._needs_consent = _DEVICE_LOST if self.real else None

    def _pass_turn(self, success: bool) -> None:
        if self._turns:
            self._turns.finish(success)
        self.note_if_stuck()

    def _check_reset(self) -> None:
        """Called while a real robot resets. What it raises holds the robot."""
        given = self.poll()
        if self.stop.is_set():
            raise KeyboardInterrupt
        if given.fault:
            self.note_device_lost()
        if why := given.fault or (self.console_input.blocked() if self.console_input else None):
            raise ResetInterrupted(why)

    def _idle(self) -> None:
        if self.console_input:
            self.console_input.refresh_preview()
        self.stop.wait(_POLL_S)

    def _obstacle(self) -> str | None:
        self.unattended.note_hold_up(unkept := self._sink.blocked())
        return (self.console_input.blocked() if self.console_input else None) or unkept

    def _show(self, text: str | None) -> None:
        self._reminder.update(text)
        if self.console_input:
            self.console_input.waiting = text

    def _read(self, observation: Observation | None) -> OperatorInput:
        operator = self._person if observation is None else self._operator
        given = operator.poll(observation or {}) if operator else OperatorInput()
        given = self.console_input.merged(given) if self.console_input else given
        if given.stop:
            self.stop.set()
        return given
