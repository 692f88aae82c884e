"""The Franka Hand. Each of its calls blocks, a read too, so threads make them."""

import threading

import franky

from robotrl.arms.contracts import Gripper
from robotrl_hardware.franka.failures import connecting, lost_connection

_SPEED_M_PER_S = 0.1


class Hand:
    def __init__(self, host: str, force_n: float) -> None:
        self._name = f"the Franka Hand at {host}"
        with connecting(self._name, "Check its cable and its set-up in Desk, or set robot.hand=false."):
            self._gripper = franky.Gripper(host)
            self._state = self._gripper.state
        self._force_n = force_n
        self.fault: str | None = None
        self._lost: Exception | None = None
        self._change = threading.Condition()
        self._wanted = self._started = Gripper.STAY
        self._closing = False
        self._threads = [threading.Thread(target=work, daemon=True) for work in (self._watch, self._move)]
        for thread in self._threads:
            thread.start()

    def width_m(self) -> float:
        if self._lost:
            raise lost_connection(self._name, self._lost)
        return self._state.width

    def command(self, gripper: Gripper) -> None:
        """The newest command waits for the fingers. A repeat does nothing, as it would loosen the grip."""
        if gripper != Gripper.STAY:
            with self._change:
                self._wanted = gripper
                self._change.notify()

    def hold(self) -> None:
        with self._change:
            self._wanted = self._started

    def recover(self) -> None:
        with self._change:
            if self.fault:
                self._wanted = self._started = Gripper.STAY
            self.fault = None

    def close(self) -> None:
        with self._change:
            self._closing = True
            self._change.notify()
        for thread in self._threads:
            thread.join(timeout=3.0)

    def _watch(self) -> None:
        try:
            while not self._closing:
                self._state = self._gripper.state
        except franky.Exception as error:
            self._lost = error

    def _move(self) -> None:
        while True:
            with self._change:
                self._change.wait_for(lambda: self._closing or self._wanted != self._started)
                if self._closing:
                    return
                self._started = command = self._wanted
            stroke_m = self._state.max_width
            try:
                if command == Gripper.OPEN:
                    self._gripper.move(stroke_m, _SPEED_M_PER_S)
                else:
                    # The hand keeps squeezing only after a grasp within tolerance, so accept any width.
                    self._gripper.grasp(0.0, _SPEED_M_PER_S, self._force_n, stroke_m, stroke_m)
            except franky.CommandException as error:
                self.fault = f"the Franka Hand refused to {command.name.lower()} ({error}). Home it in Desk"
            except franky.Exception as error:
                self._lost = error
