"""Keys typed in the terminal: the episode buttons for every device, and the keyboard's motion keys."""

import os
import re
import select
import sys
import termios
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from robotrl_hardware.devices.inputs import AXES, Button, Inputs
from robotrl_hardware.devices.reader import Lost

# A terminal reports no key release, so a press lasts this long. Auto-repeat renews it.
PRESS_S = 0.12
# Arrow and function keys start with Esc too. Alone for this long, it was the key itself.
ESCAPE_WAIT_S = 0.1
WAIT_MS = 10

_ESCAPE = "\x1b"
_BUTTON_KEYS = {
    "c": Button.CLOSE,
    "v": Button.OPEN,
    " ": Button.HOLD,
    "p": Button.HAND_BACK,
    "y": Button.SUCCESS,
    "n": Button.FAILURE,
    "\b": Button.DISCARD,
    "\x7f": Button.DISCARD,
    _ESCAPE: Button.STOP,
    "e": Button.ENABLE,
}
_KEY_NAMES = {" ": "Space", "\x7f": "Backspace", _ESCAPE: "Esc"}
_UNFINISHED_SEQUENCE = re.compile(r"\x1b(\[\[?[0-?]{0,32}|O)?\Z")
# The first form is a function key on the Linux console.
_KEY = re.compile(r"\x1b\[\[.|\x1b\[[0-?]*[ -/]*[@-~]|\x1bO.|.", re.DOTALL)
_LOCAL_MODES, _CONTROL_CHARACTERS = 3, 6  # indices into termios attributes


def terminal_problem() -> str | None:
    """Why keys cannot be read from standard input, or None."""
    if sys.stdin is None or sys.stdin.closed or not sys.stdin.isatty():
        return "needs a terminal, and standard input is not one. Run in a terminal (over SSH, `ssh -t`)."
    return _background_problem(sys.stdin.fileno())


def _background_problem(descriptor: int) -> str | None:
    # The kernel suspends a background job that touches its terminal, and the control loop with it.
    with suppress(OSError):  # Job control applies only to the controlling terminal.
        if os.tcgetpgrp(descriptor) != os.getpgrp():
            return "cannot be read by a background job. Run in the foreground (`fg`)."
    return None


class Terminal:
    label = "the keyboard"

    def __init__(self, inputs: Inputs, axis_keys: Mapping[str, tuple[str, str]] | None = None) -> None:
        """`axis_keys` gives each axis its positive and its negative key."""
        axis_keys = axis_keys or {}
        self.axis_hints: Mapping[str, str] = {
            axis: f"keys {plus} / {minus}" for axis, (plus, minus) in axis_keys.items()
        }
        self.button_hints: Mapping[Button, str] = {
            button: f"key {_KEY_NAMES.get(key, key)}" for key, button in _BUTTON_KEYS.items()
        }
        self._inputs = inputs
        self._motion = {
            key: (axis, direction)
            for axis, keys in axis_keys.items()
            for key, direction in zip(keys, (1.0, -1.0), strict=True)
        }
        self._descriptor: int | None = None
        self._user_modes: list[Any] | None = None
        self._unfinished = ""
        self._typed_at = 0.0
        self._directions = np.zeros(len(AXES))
        self._pressed_at = np.zeros(len(AXES))

    def connect(self) -> None:
        if self._descriptor is None:
            if problem := terminal_problem():
                raise Lost(problem)
            self._descriptor = sys.stdin.fileno()

    def receive(self) -> str | None:
        assert self._descriptor is not None
        if problem := _background_problem(self._descriptor):
            raise Lost(problem)
        try:
            self._take_keys_singly(self._descriptor)
            typed = self._read(self._descriptor)
        except (OSError, termios.error):
            raise Lost("is gone: its terminal has closed. Start again in a new terminal.") from None
        now = time.monotonic()
        for key in self._split(typed, now):
            self._press(key.lower(), now)
        if self._motion:
            self._inputs.deflect(np.where(now - self._pressed_at < PRESS_S, self._directions, 0.0))
        return None

    def disconnect(self) -> None:
        if self._motion:
            self._inputs.let_go()
        if self._descriptor is None or self._user_modes is None or _background_problem(self._descriptor):
            return
        # Unread keys would otherwise land on the shell's command line.
        termios.tcflush(self._descriptor, termios.TCIFLUSH)
        termios.tcsetattr(self._descriptor, termios.TCSANOW, self._user_modes)

    def _take_keys_singly(self, descriptor: int) -> None:
        """Checked on every turn, because a shell puts its own modes back at Ctrl-Z. Ctrl-C still works."""
        modes = termios.tcgetattr(descriptor)
        if self._user_modes is None:
            self._user_modes = termios.tcgetattr(descriptor)
        elif not modes[_LOCAL_MODES] & termios.ICANON:
            return
        modes[_LOCAL_MODES] &= ~(termios.ICANON | termios.ECHO)
        modes[_CONTROL_CHARACTERS][termios.VMIN] = modes[_CONTROL_CHARACTERS][termios.VTIME] = 0
        termios.tcsetattr(descriptor, termios.TCSANOW, modes)
        # What was typed before now was not meant for the robot.
        termios.tcflush(descriptor, termios.TCIFLUSH)

    def _read(self, descriptor: int) -> str:
        # Not poll, which on macOS does not take a terminal.
        waiting = select.select([descriptor], [], [], WAIT_MS / 1000)[0]
        return os.read(descriptor, 4096).decode("latin-1") if waiting else ""

    def _split(self, typed: str, now: float) -> list[str]:
        if typed:
            self._typed_at = now
            text = self._unfinished + typed
            tail = _UNFINISHED_SEQUENCE.search(text)
            self._unfinished = tail.group() if tail else ""
            return _KEY.findall(text.removesuffix(self._unfinished))
        if self._unfinished and now - self._typed_at > ESCAPE_WAIT_S:
            key, self._unfinished = self._unfinished, ""
            return [key]
        return []

    def _press(self, key: str, now: float) -> None:
        if key in _BUTTON_KEYS:
            self._inputs.tap(_BUTTON_KEYS[key])
        elif key in self._motion:
            axis, direction = self._motion[key]
            self._directions[AXES.index(axis)] = direction
            self._pressed_at[AXES.index(axis)] = now
            self._inputs.nudge(axis, direction)
