"""Frames on a serial line, as SLIP: a kind, a number, 32 bytes, and their CRC-32."""

import struct
import time
import zlib
from collections.abc import Iterable
from typing import NamedTuple

import serial

from robotrl.boards.settings import SerialSettings
from robotrl.core.errors import CheckFailed, UserError

PIECE_BYTES, FRAME_BYTES = 32, 43
_BODY = struct.Struct("<cI32s")
_END, _ESCAPE = b"\xc0", b"\xdb"
_IDLE_S, _WRITE_TIMEOUT_S = 0.001, 5.0


class Frame(NamedTuple):
    kind: bytes
    number: int
    piece: bytes = b""

    def encoded(self) -> bytes:
        body = _BODY.pack(*self)
        whole = body + zlib.crc32(body).to_bytes(4, "little")
        return _END + whole.replace(_ESCAPE, b"\xdb\xdd").replace(_END, b"\xdb\xdc") + _END


class Line:
    def __init__(self, settings: SerialSettings) -> None:
        if settings.port is None:
            raise UserError(
                "robot.port is not set. Give the board's serial port, as in robot.port=/dev/ttyACM0."
            )
        self.name, self.seconds_a_frame = settings.port, 10 * FRAME_BYTES / settings.baud
        try:
            self._port = serial.serial_for_url(
                settings.port, settings.baud, timeout=0, write_timeout=_WRITE_TIMEOUT_S, exclusive=True
            )
        except (OSError, ValueError) as error:
            cause = error.__context__ if isinstance(error.__context__, OSError) else None
            raise UserError(
                f"cannot open {settings.port}: {cause.strerror if cause else error}. "
                "Check the cable and robot.port."
            ) from None
        self._unfinished = b""
        self.damaged = 0  # frames

    def send(self, frames: Iterable[Frame]) -> None:
        try:
            self._port.write(b"".join(frame.encoded() for frame in frames))
        except OSError as error:
            raise self._lost(error) from None

    def receive(self) -> list[Frame]:
        """The sound frames that have arrived. It waits a moment if nothing has."""
        try:
            arrived = self._port.read(1 << 16)
        except OSError as error:
            raise self._lost(error) from None
        if not arrived:
            time.sleep(_IDLE_S)
        *whole, rest = (self._unfinished + arrived).split(_END)
        self._unfinished = rest[-2 * FRAME_BYTES :]
        bodies = [x.replace(b"\xdb\xdc", _END).replace(b"\xdb\xdd", _ESCAPE) for x in whole if x]
        sound = [x for x in bodies if x[_BODY.size :] == zlib.crc32(x[: _BODY.size]).to_bytes(4, "little")]
        self.damaged += len(bodies) - len(sound)
        return [Frame(*_BODY.unpack_from(body)) for body in sound]

    def close(self) -> None:
        self._port.close()

    def _lost(self, error: OSError) -> CheckFailed:
        return CheckFailed(f"lost {self.name}: {error}. Check the cable, and run the same command again.")
