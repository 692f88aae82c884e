"""Serves emulated arms on pseudo-terminals, in real time."""

import contextlib
import os
import select
import threading
import time
import tty
from collections.abc import Mapping
from pathlib import Path

from robotrl.core.errors import UserError
from robotrl_hardware.so101.emulator import STEP_S, EmulatedArm

# After a longer pause of this process, the arms go on from where they were.
_LONGEST_ADVANCE_S = 0.1


def _is_terminal(path: Path) -> bool:
    """Linux has /dev/pts/3, and macOS /dev/ttys003."""
    return path.parent.name == "pts" or path.name.startswith("ttys")


class EmulatedPorts:
    """Each arm's port is a link named after it, which outlasts unplugging as a udev link does.

    Hold `lock` to touch an arm from another thread.
    """

    def __init__(self, arms: Mapping[str, EmulatedArm], folder: Path) -> None:
        self.arms, self.paths = arms, {name: folder / name for name in arms}
        self.lock = threading.RLock()
        # The emulator's end, and the client's. Keeping that open too lets clients come and go.
        self._ends: dict[str, tuple[int, int]] = {}
        self._closing = threading.Event()
        for path in self.paths.values():
            if os.path.lexists(path) and not (path.is_symlink() and _is_terminal(path.readlink())):
                raise UserError(f"{path} exists, and is no emulated port. Choose another folder.")
        for name in arms:
            self.plug(name)
        self._thread = threading.Thread(target=self._serve, name="emulated servos", daemon=True)
        self._thread.start()

    def plug(self, name: str) -> None:
        with self.lock:
            self.unplug(name)
            ours, theirs = self._ends[name] = os.openpty()
            tty.setraw(theirs)
            os.set_blocking(ours, False)
            self.paths[name].symlink_to(os.ttyname(theirs))

    def unplug(self, name: str) -> None:
        """The USB cable. The servos keep their power."""
        with self.lock:
            self.paths[name].unlink(missing_ok=True)
            for end in self._ends.pop(name, ()):
                os.close(end)

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        for name in self.arms:
            self.unplug(name)

    def _serve(self) -> None:
        before = time.monotonic()
        while not self._closing.is_set():
            with contextlib.suppress(OSError):  # One has just been unplugged.
                select.select([ours for ours, _ in list(self._ends.values())], [], [], STEP_S)
            with self.lock:
                now = time.monotonic()
                for name, arm in self.arms.items():
                    arm.advance(min(now - before, _LONGEST_ADVANCE_S))
                    if name in self._ends:
                        with contextlib.suppress(BlockingIOError):
                            ours = self._ends[name][0]
                            os.write(ours, arm.answer(os.read(ours, 4096)))
                before = now
