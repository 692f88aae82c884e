"""`--teleop pedals`: foot pedals on a serial port, which send one letter for each press."""

import os
import tty
from dataclasses import dataclass

from robotrl import OperatorInput, UserError


class Pedals:
    kind = "human"

    def __init__(self, port: str) -> None:
        self._port = port
        try:
            self._file = os.open(port, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        except OSError as error:
            raise UserError(
                f"cannot open the pedals at {port}: {error.strerror}. Check teleop.port."
            ) from None
        tty.setraw(self._file)

    def reset(self, seed: int) -> None:
        pass

    def poll(self, observation: object) -> OperatorInput:
        # Presses wait in the port's buffer, so none is lost between two polls.
        try:
            letters = os.read(self._file, 1024)
        except BlockingIOError:
            return OperatorInput()
        except OSError:
            letters = b""
        if not letters:
            return OperatorInput(fault=f"the pedals at {self._port} are unplugged")
        return OperatorInput(enable=b"e" in letters, success=b"s" in letters, stop=b"q" in letters)

    def close(self) -> None:
        os.close(self._file)


@dataclass(frozen=True)
class PedalsSettings:
    port: str = "/dev/ttyACM0"

    def build(self, env: object, *, demonstrating: bool) -> Pedals:
        if demonstrating:
            raise UserError("pedals cannot steer, so they cannot demonstrate. Use another teleop.")
        return Pedals(self.port)
