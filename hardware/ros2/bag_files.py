"""A bag's messages, on the clock that its robot ran by. A recorder that was killed leaves no metadata."""

import os
import re
import shutil
import struct
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rosbags.rosbag2 import Reader

from robotrl.core.errors import UserError, choices_hint
from robotrl.core.logging import log
from robotrl.datasets.source import Unreadable, leave_out, unreadable
from robotrl_hardware.ros2.messages import typestore
from robotrl_hardware.ros2.names import FULL_TYPE

NANOSECONDS = 10**9
_SUFFIXES = (".mcap", ".db3")
# Stamps whose speed is this far from the recorder's clock are a simulator's.
_SPEED_TOLERANCE = 0.05
_CLOCK = "/clock"
# An MCAP file is its magic, and then records, each an opcode and a length before its content.
_MAGIC, _RECORD, _FOOTER, _DATA_END = b"\x89MCAP0\r\n", struct.Struct("<BQ"), 0x02, 0x0F
# A topic, when it was recorded in nanoseconds, and the message.
Message = tuple[str, int, Any]


def bags_in(path: Path) -> list[Path]:
    """It is one bag, or a folder of them."""
    if _is_bag(path):
        return [path]
    return _numbered([inner for inner in path.iterdir() if inner.is_dir() and _is_bag(inner)]) or [path]


class Bag:
    def __init__(self, path: Path, stamped: str | None, *, partial: bool) -> None:
        """`stamped` is a topic whose headers tell the robot's time, if the bag has no /clock."""
        self.path, self._stamped, self._partial = path, stamped, partial
        self._left_out: set[Path] = set()
        self._copies: TemporaryDirectory[str] | None = None

    def messages(self, types: Mapping[str, str], required: Mapping[str, str]) -> Iterator[Message]:
        """Those of these topics, each with the short name of its type."""
        if self.is_lost:
            return
        for topic, kind in types.items():
            if topic in required and topic not in self._topics:
                raise UserError(f"{self.path} has no topic {topic}. {choices_hint(topic, self._topics)}")
            if self._topics.get(topic, FULL_TYPE[kind]) != FULL_TYPE[kind]:
                raise UserError(
                    f"in {self.path}, {topic} is a {self._topics[topic]}, not a {kind}. Fix the map."
                )
        clock, now, stamp = self._simulated_clock, None, 0
        for topic, at, message in self._read({*types, *filter(None, [clock])}):
            if topic == clock and (newest := _stamp(message)):
                # A simulator that is reset turns its clock back.
                now, stamp = newest if now is None else now + max(0, newest - stamp), newest
            if topic in types and (at or not self._skips_zero) and not (clock and now is None):
                yield topic, now or at, message

    @property
    def is_lost(self) -> bool:
        """Nothing of it can be read, and the user has let that pass."""
        return self._partial and not self._topics

    @cached_property
    def _simulated_clock(self) -> str | None:
        topic = _CLOCK if _CLOCK in self._topics else self._stamped
        recorded = passed = 0
        before = None
        for _, at, message in self._read({topic}) if topic else ():
            stamp = _stamp(message)
            # A jump is a clock that was set, and no time that passed.
            if before and 0 <= stamp - before[1] <= max(NANOSECONDS, 100 * (at - before[0])):
                recorded, passed = recorded + at - before[0], passed + stamp - before[1]
            before = (at, stamp) if at and stamp else None
        if not passed or abs(passed - recorded) <= _SPEED_TOLERANCE * recorded + NANOSECONDS / 10:
            return None
        speed = passed / max(recorded, 1)
        log.info(f"in {self.path}, {topic} runs at {speed:.2g} times the recorder's speed. Steps follow it.")
        return topic

    @cached_property
    def _skips_zero(self) -> bool:
        """With simulated time, a recorder gives the time 0 to all that comes before the first /clock."""
        for early, (_, at, _) in enumerate(self._read(set(self._topics), decode=False)):
            if at:
                if skips := early > 0 and at > NANOSECONDS / 2:
                    log.info(f"in {self.path}, {early} messages from before its clock began are left out")
                return skips
        return False

    @cached_property
    def _parts(self) -> list[Path]:
        """The bag itself, or its files where its metadata is no use."""
        try:
            with Reader(self.path):
                return [self.path]
        except Exception:  # The files then say what is wrong with them.
            files = _files(self.path) or [self.path]
        return [self._finished(file) if self._partial and file.suffix == ".mcap" else file for file in files]

    def _finished(self, file: Path) -> Path:
        """The file, or where it lacks its end, a copy of its whole records with one."""
        with file.open("rb") as source:
            end, size = len(_MAGIC), file.stat().st_size
            source.seek(max(0, size - end))
            if source.read() == _MAGIC:
                return file
            while end + _RECORD.size <= size:
                source.seek(end)
                opcode, length = _RECORD.unpack(source.read(_RECORD.size))
                if opcode in (0, _DATA_END) or end + _RECORD.size + length > size:
                    break
                end += _RECORD.size + length
        log.warning(f"warning: {file} was cut short. Its last {size - end:,} bytes hold no whole messages.")
        self._copies = self._copies or TemporaryDirectory()
        copy = Path(shutil.copyfile(file, Path(self._copies.name) / file.name))
        os.truncate(copy, end)
        with copy.open("ab") as target:
            target.write(
                _RECORD.pack(_DATA_END, 4) + bytes(4) + _RECORD.pack(_FOOTER, 20) + bytes(20) + _MAGIC
            )
        return copy

    @cached_property
    def _topics(self) -> dict[str, str]:
        topics: dict[str, str] = {}
        for part in self._parts:
            try:
                with Reader(part) as bag:
                    topics |= {connection.topic: connection.msgtype for connection in bag.connections}
            except Exception as error:
                self._fail(part, unreadable(part, error))
        return topics

    def _read(self, topics: set[str], *, decode: bool = True) -> Iterator[Message]:
        for part in self._parts:
            stated, read = Counter[str](), Counter[str]()
            try:
                with Reader(part) as bag:
                    connections = [c for c in bag.connections if c.topic in topics]
                    for connection in connections:
                        stated[connection.topic] += connection.msgcount
                    for connection, at, raw in bag.messages(connections) if connections else ():
                        read[connection.topic] += 1
                        yield (
                            connection.topic,
                            at,
                            decode and typestore().deserialize_cdr(raw, connection.msgtype),
                        )
            except Exception as error:  # rosbags passes on whatever its storage and its decoders raise.
                self._fail(part, unreadable(part, error))
            # rosbags can give fewer than there are, and no error.
            for topic in (topic for topic in stated if stated[topic] != read[topic]):
                self._fail(
                    part, unreadable(part, f"{topic} has {read[topic]:,} of its {stated[topic]:,} messages")
                )

    def _fail(self, part: Path, error: UserError) -> None:
        if not (self._partial and isinstance(error, Unreadable)):
            raise error from None
        if part not in self._left_out:
            self._left_out.add(part)
            leave_out(f"the rest of {part}", error)


def _stamp(message: Any) -> int:
    time = message.clock if message.__msgtype__.endswith("/Clock") else message.header.stamp
    return int(time.sec * NANOSECONDS + time.nanosec)


def _is_bag(path: Path) -> bool:
    return not path.is_dir() or (path / "metadata.yaml").exists() or bool(_files(path))


def _files(folder: Path) -> list[Path]:
    return _numbered([path for path in folder.glob("*") if path.suffix in _SUFFIXES])


def _numbered(paths: list[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name))
