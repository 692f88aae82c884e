"""Messages of any size over a stream socket, from a sender that must never wait."""

import socket
import struct
from collections.abc import Iterator

_LENGTH = struct.Struct("<I")


def framed(payload: bytes) -> bytes:
    return _LENGTH.pack(len(payload)) + payload


class FrameSender:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._unsent = bytearray()
        connection.setblocking(False)

    def send(self, payload: bytes) -> None:
        self._unsent += framed(payload)
        self.flush()

    def flush(self) -> bool:
        """Whether everything has gone out. It has not while the reader is stopped, or dead."""
        try:
            while self._unsent:
                del self._unsent[: self._connection.send(self._unsent)]
        except (BlockingIOError, ConnectionError):
            return False
        return True

    def finish(self, timeout_s: float) -> None:
        self._connection.settimeout(timeout_s)
        try:
            self._connection.sendall(self._unsent)
        except OSError:
            self._unsent.clear()


class FrameReader:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._received = bytearray()
        # Whether the sender is gone.
        self.ended = False

    def frames(self, *, wait: bool) -> Iterator[bytes]:
        """Each message until the sender is gone or, without `wait`, until no more has arrived whole."""
        received = self._received
        while not self.ended:
            if len(received) >= _LENGTH.size:
                end = _LENGTH.size + _LENGTH.unpack_from(received)[0]
                if len(received) >= end:
                    payload = bytes(received[_LENGTH.size : end])
                    del received[:end]
                    yield payload
                    continue
            try:
                more = self._connection.recv(1 << 16, 0 if wait else socket.MSG_DONTWAIT)
            except BlockingIOError:
                return
            except ConnectionError:
                more = b""
            received += more
            self.ended = not more
