"""The host's end of the conversation with a board. See docs/reference/formats.md.

The host asks and the board answers, so the board needs no clock, and whatever is lost is asked for again.
"""

import secrets
import struct
import time
import zlib
from contextlib import suppress
from typing import NamedTuple

from robotrl.boards.description import Description
from robotrl.boards.line import PIECE_BYTES, Frame, Line
from robotrl.core.errors import CheckFailed

_WINDOW = 32  # pieces that one frame's map of bits covers
_WORDS, _WRAP = struct.Struct("<8I"), 1 << 32
# A poll is repeated after this long, beside the time that the frames before it take.
_PATIENCE_S = 0.01


class _Status(NamedTuple):
    session_high: int
    poll: int
    tail: int  # the first piece that is not acknowledged
    sent: int
    busy: int  # 1 while an episode runs, plus 2 while pieces are still to be sent
    weights: int  # the checksum of those that act
    checked: int  # chunks of the arriving weights
    arrived: int  # a bit for each chunk from there


class Board:
    def __init__(self, line: Line) -> None:
        self._line, self._described = line, dict[int, bytes]()
        self.description: Description | None = None
        self._session: tuple[int, int] | None = None
        self._status: _Status | None = None
        self._naming = Frame(b"N", secrets.randbits(32) | 1, secrets.token_bytes(4))
        self._pieces: dict[int, bytes] = {}
        # Records before the first of these are acknowledged, and those before the second are handed on.
        self._stored = self._taken = 0
        self._weights, self._checksum = b"", 0
        # The newest poll, and the first since the last chunks or the last change in the steps allowed.
        self._poll = self._chunks_until = self._allowed_since = secrets.randbits(30)
        self._allowed = 0
        self.heard_at = time.monotonic()
        self.transfers = 0

    @property
    def session(self) -> bytes:
        """Names one life of the board, from a reset to the next."""
        assert self._session
        return struct.pack("<2I", *self._session)

    @property
    def has_weights(self) -> bool:
        """Whether weights from this host act on it."""
        return self.transfers > 0

    @property
    def wants_weights(self) -> bool:
        return bool(self._session and self._status and self._checksum in (0, self._status.weights))

    @property
    def waiting_steps(self) -> int:
        """Records that it has sent, and that have not all arrived."""
        assert self.description
        return (
            max((self._status.sent if self._status else 0) - self._taken, 0) // self.description.record_pieces
        )

    @property
    def at_rest(self) -> bool:
        """It has heard that it may take no step, and all its steps are acknowledged."""
        status = self._status
        heard = status and not self._allowed and status.poll >= self._allowed_since
        # A simulated one waits in mid-episode.
        busy = 2 if self.description and self.description.simulated else 3
        return bool(status and heard and not status.busy & busy and status.tail == status.sent)

    def introduce(self) -> bool:
        """One try at its description. Nothing moves before `exchange` allows it."""
        count = Description.pieces(self._described[0]) if self._described else 1
        if missing := [index for index in range(count) if index not in self._described]:
            self._line.send([Frame(b"D", missing[0])])
            deadline = time.monotonic() + 5 * _PATIENCE_S + 2 * self._line.seconds_a_frame
            while missing[0] not in self._described and time.monotonic() < deadline:
                answers = (frame for frame in self._line.receive() if frame[:2] == (b"T", missing[0]))
                self._described |= {frame.number: frame.piece for frame in answers}
            return False
        self.description = Description.read(b"".join(self._described[index] for index in range(count)))
        return True

    def offer(self, weights: bytes) -> None:
        """Those that act go on until all of these have arrived."""
        if weights != self._weights:
            self._weights, self._checksum = weights, zlib.crc32(weights)
            self._chunks_until = self._poll + 1

    def acknowledge(self) -> None:
        """All that `exchange` has given is on the disk."""
        self._stored = self._taken

    def halt(self) -> None:
        """One try at stopping it at once. If that is lost, it stops when its steps allowed run out."""
        with suppress(CheckFailed):
            self.exchange(0)

    def exchange(self, allowed: int) -> list[bytes]:
        """One poll, which allows it that many more steps. Gives the records that are now whole."""
        if allowed != self._allowed:
            self._allowed, self._allowed_since = allowed, self._poll + 1
        chunks, missing = self._missing_chunks(), self._missing_pieces()
        self._poll += 1
        self._chunks_until = self._poll if chunks else self._chunks_until
        session, chunks = (self._session, chunks) if self._session else ((0, 0), [self._naming])
        first = missing[0] if missing else 0
        bits = sum(1 << index - first for index in missing)
        words = session[1], self._poll % _WRAP, self._stored, first, bits, allowed, self._checksum
        self._line.send(
            [*chunks, Frame(b"P", session[0], _WORDS.pack(*words, len(self._weights) // PIECE_BYTES))]
        )
        deadline = (
            time.monotonic() + _PATIENCE_S + (len(chunks) + len(missing) + 3) * self._line.seconds_a_frame
        )
        while time.monotonic() < deadline and not (self._status and self._status.poll == self._poll):
            for frame in self._line.receive():
                self._take(frame)
        return self._whole_records()

    def _take(self, frame: Frame) -> None:
        if frame.kind == b"R" and self._session and frame.number >= self._taken:
            self._pieces[frame.number] = frame.piece
        if frame.kind != b"S":
            return
        status = _Status(*_WORDS.unpack(frame.piece))
        # An answer to another host's poll may still have been on its way.
        if not 0 <= self._poll - status.poll < 1 << 20:
            return
        session = frame.number, status.session_high
        if self._session and session != self._session:
            raise CheckFailed(
                "the board has restarted, and has lost any steps that it had not yet sent. "
                "Run the same command again once the robot is ready."
            )
        if frame.number and not self._session:
            self._session, self._stored, self._taken = session, status.tail, status.tail
        newly = self._status is None or self._status.weights != status.weights or not self.transfers
        self.transfers += bool(self._weights) and status.weights == self._checksum and newly
        self._status, self.heard_at = status, time.monotonic()

    def _missing_pieces(self) -> list[int]:
        first = self._taken
        while first in self._pieces:
            first += 1
        stop = min(first + _WINDOW, self._status.sent if self._status and self._session else 0)
        return [index for index in range(first, stop) if index not in self._pieces]

    def _missing_chunks(self) -> list[Frame]:
        """Only by a status from after the last ones were sent, or a slow line would fill with repeats."""
        status = self._status
        if not status or self.wants_weights or status.poll < self._chunks_until:
            return []
        indices = range(status.checked, min(status.checked + _WINDOW, len(self._weights) // PIECE_BYTES))
        return [
            Frame(
                b"W", self._checksum & 0xFFFF0000 | index, self._weights[PIECE_BYTES * index :][:PIECE_BYTES]
            )
            for index in indices
            if not status.arrived >> index - status.checked & 1
        ]

    def _whole_records(self) -> list[bytes]:
        assert self.description
        records, count = [], self.description.record_pieces
        while all(self._taken + index in self._pieces for index in range(count)):
            records.append(b"".join(self._pieces.pop(self._taken + index) for index in range(count)))
            self._taken += count
        return records
