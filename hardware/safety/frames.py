"""Messages of any size over a stream socket, from a sender that must never wait."""

import socket
import struct
from collections.abc import Iterator

_LENGTH = struct.Struct("<I")


class FrameSender:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._unsent = bytearray()

    def send(self, payload: bytes) -> None:
        self._unsent += _LENGTH.pack(len(payload)) + payload
        self.flush()

    def flush(self) -> bool:
        """Whether everything has gone out. It has not while the reader is stopped, or dead."""
        try:
            while self._unsent:
                del self._unsent[: self._connection.send(self._unsent, socket.MSG_DONTWAIT)]
        except (BlockingIOError, ConnectionError):
            return False
        return True

    def finish(self, timeout_s: float) -> None:
        self._connection.settimeout(timeout_s)
        try:
            self._connection.sendall(self._unsent)
        except OSError:
            self._unsent.clear()


def read_frames(connection: socket.socket) -> Iterator[bytes]:
    """Blocks for each message, and ends when the sender is gone."""
    with connection.makefile("rb") as stream:
        while len(header := stream.read(_LENGTH.size)) == _LENGTH.size:
            (length,) = _LENGTH.unpack(header)
            if len(payload := stream.read(length)) < length:
                return
            yield payload
