"""The actor's own durable queue. A record leaves it only some time after the learner has stored it."""

import itertools
import shutil
import sqlite3
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from robotrl.core.errors import UserError
from robotrl.core.files import lock_folder
from robotrl.core.logging import log
from robotrl.core.specs import TaskSpec
from robotrl.storage.database import Damaged, Database, Layout, create_database, write_meta
from robotrl.storage.flusher import open_for_robot
from robotrl.storage.records import DamagedRecord, Key, Record, in_batches, is_step, unseal
from robotrl.storage.salvage import salvage
from robotrl.storage.write_log import log_fault

FILE_NAME = "spool.sqlite"
LAYOUT = Layout(
    noun="spool",
    application_id=0x52524C53,
    version=1,
    page_size=4096,
    schema="""
    PRAGMA auto_vacuum = INCREMENTAL;
    CREATE TABLE records (
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        episode BLOB NOT NULL,
        position INTEGER NOT NULL,
        checksum INTEGER NOT NULL,
        is_step INTEGER NOT NULL,
        payload BLOB NOT NULL,
        UNIQUE (episode, position)
    );
    CREATE TABLE rejected (episode BLOB, position INTEGER, checksum INTEGER, payload BLOB)""",
)
_INSERT = "INSERT INTO records (episode, position, checksum, is_step, payload) VALUES (?, ?, ?, ?, ?)"
# So much of what was delivered is kept, to be sent again if the learner's disk loses it.
KEPT_BYTES, KEPT_BYTES_ON_A_FULL_DISK = 64 << 20, 4 << 20
_SPARE_PAGES = 2048
_VACUUMED_PAGES = 256
# Deleting needs room too, so a spool that took the disk's last byte could never empty.
_DISK_RESERVE_BYTES = 64 << 20


class Receipt(msgspec.Struct, frozen=True):
    """Which store took this spool's records, and how many records it held then."""

    store: str
    records: int
    copy: str | None = None  # changes when a store is repaired or backed up
    # The records up to these seqs have been delivered, and deleted.
    settled: int = 0
    forgotten: int = 0


class Spool:
    id: str
    receipt: Receipt | None
    _kept_bytes: int
    # Records, and the steps among them, that wait for the learner.
    pending: int
    pending_steps: int
    _pending_bytes: int

    def __init__(
        self, folder: Path, spec: TaskSpec, *, durable: bool, limit_gb: float = float("inf")
    ) -> None:
        self.folder, self._limit_gb = folder, limit_gb
        self._claim = lock_folder(folder, "pass another --spool")
        try:
            self._open(spec, durable)
        except BaseException:
            self._claim.close()
            raise
        self._counting = threading.Lock()
        self.delivered_steps = 0  # since it was opened
        if difference := self._database.meta("spec", TaskSpec).difference(spec):
            if self.pending:
                self.close()
                raise UserError(
                    f"{folder} holds unsent steps of another task: {difference}. Run that task's actor "
                    "to deliver them, and pass another --spool for this one."
                )
            if self.receipt:
                self.bind(self.receipt, "drop")
            self._database.set_meta("spec", spec)

    def full(self) -> str | None:
        """Why no more steps should be taken. Those in flight still fit."""
        if self._pending_bytes >= self._limit_gb * 1e9:
            return f"the spool is full, at spool_gb={self._limit_gb:g}"
        if self._pending_bytes > 1 << 20 and self._disk_is_low:
            return f"the disk of {self.folder} is nearly full"
        return None

    def append(self, records: Sequence[Record]) -> None:
        rows = _rows(records)
        with self._counting:
            with self._database.transaction() as connection:
                connection.executemany(_INSERT, rows)
            self.pending += len(rows)
            self.pending_steps += sum(row[3] for row in rows)
            self._pending_bytes += sum(len(record.payload) for record in records)
        self.look_at_disk()

    def holds(self, key: Key) -> bool:
        return bool(self._database.query("SELECT 1 FROM records WHERE episode = ? AND position = ?", *key))

    def look_at_disk(self) -> None:
        """`full` only reads the result, since a control loop calls that and must not wait for a disk."""
        disk = shutil.disk_usage(self.folder)
        self._disk_is_low = disk.free < min(_DISK_RESERVE_BYTES, disk.total // 10)

    def oldest(self, max_records: int, max_bytes: int) -> list[Record]:
        """At least one record, if there is any."""
        if not self.pending:
            return []
        sql = "SELECT seq, length(payload) FROM records WHERE seq > ? ORDER BY seq LIMIT ?"
        sizes = self._database.query(sql, self._settled, max_records)
        last = total = 0
        for seq, size in sizes:
            total += size
            if last and total > max_bytes:
                break
            last = seq
        sql = (
            "SELECT episode, position, payload, checksum FROM records WHERE seq > ? AND seq <= ? ORDER BY seq"
        )
        return [Record(*columns) for columns in self._database.query(sql, self._settled, last)]

    def bind(self, receipt: Receipt, kept: Literal["stay", "send", "drop"]) -> None:
        """To a store. `kept` says what becomes of the records that have been delivered."""
        with self._counting:
            forgotten = self.receipt.forgotten if self.receipt else 0
            settled = forgotten if kept == "send" else self._settled
            receipt = replace(receipt, settled=settled, forgotten=settled if kept == "drop" else forgotten)
            with self._database.transaction() as connection:
                connection.execute("DELETE FROM records WHERE seq <= ?", (receipt.forgotten,))
                write_meta(connection, "receipt", receipt)
            self.receipt = receipt
            if kept != "stay":
                self._count()

    def settle(self, stored: Sequence[Key], rejected: Sequence[Key], records: int) -> None:
        """The learner has answered for the oldest records. What it found damaged is set aside for good."""
        assert self.receipt is not None
        where = "FROM records WHERE episode = ? AND position = ?"
        with self._counting:
            with self._database.transaction() as connection:
                sql = "SELECT is_step, length(payload), seq FROM records WHERE seq > ? ORDER BY seq LIMIT ?"
                found = connection.execute(sql, (self._settled, len(stored) + len(rejected))).fetchall()
                keep = f"INSERT INTO rejected SELECT episode, position, checksum, payload {where}"
                connection.executemany(keep, rejected)
                steps, size = (sum(row[column] for row in found) for column in (0, 1))
                receipt = replace(self.receipt, records=records, settled=found[-1][2])
                forgotten, kept_bytes = self._forget_oldest(connection, receipt, self._kept_bytes + size)
                write_meta(connection, "receipt", receipt := replace(receipt, forgotten=forgotten))
            self.pending_steps -= steps
            self.delivered_steps += steps
            self._pending_bytes -= size
            self.pending -= len(found)
            self.receipt, self._kept_bytes = receipt, kept_bytes
        # A little at a time, so that a robot's writer gets its turn. It moves what is still there, so it
        # waits until that is little.
        if (
            self._pending_bytes < 1 << 20
            and self._database.query("PRAGMA freelist_count")[0][0] > _SPARE_PAGES
        ):
            with self._database.transaction() as connection:
                # Only a script runs this pragma to its end; a statement frees a single page.
                connection.executescript(f"PRAGMA incremental_vacuum({_VACUUMED_PAGES})")

    def records_ever(self) -> int:
        rows = self._database.query("SELECT seq FROM sqlite_sequence")
        return int(rows[0][0]) if rows else 0

    def close(self) -> None:
        self._database.close()
        self._claim.close()

    @property
    def _settled(self) -> int:
        return self.receipt.settled if self.receipt else 0

    def _forget_oldest(
        self, connection: sqlite3.Connection, receipt: Receipt, kept_bytes: int
    ) -> tuple[int, int]:
        """Returns the last seq that is gone, and the bytes that are still kept."""
        forgotten, room = receipt.forgotten, KEPT_BYTES_ON_A_FULL_DISK if self._disk_is_low else KEPT_BYTES
        if kept_bytes > room:
            sql = "SELECT seq, length(payload) FROM records WHERE seq <= ? ORDER BY seq"
            with closing(connection.execute(sql, (receipt.settled,))) as oldest:
                while kept_bytes > room and (row := oldest.fetchone()):
                    forgotten, kept_bytes = row[0], kept_bytes - row[1]
            connection.execute("DELETE FROM records WHERE seq <= ?", (forgotten,))
        return forgotten, kept_bytes

    def _count(self) -> None:
        sql = "SELECT count(*), total(is_step), total(length(payload)) FROM records WHERE seq"
        waiting, kept = (self._database.query(f"{sql} {side} ?", self._settled)[0] for side in (">", "<="))
        self.pending, self.pending_steps, self._pending_bytes = map(int, waiting)
        self._kept_bytes = int(kept[2])

    def _open(self, spec: TaskSpec, durable: bool) -> None:
        path = self.folder / FILE_NAME
        _finish_replacing(self.folder)
        if not path.exists():
            create_database(path, LAYOUT, {"id": uuid.uuid4().hex, "spec": spec})
        elif fault := next(spool_faults(self.folder), None):
            _replace_damaged(self.folder, spec, fault)
        self._database = (
            open_for_robot(path, LAYOUT) if durable else Database(path, LAYOUT, writable=True, durable=False)
        )
        self.id = self._database.meta("id", str)
        self.receipt = self._database.meta("receipt", Receipt | None)
        self._count()
        self.look_at_disk()


def peek(folder: Path) -> tuple[TaskSpec, bool]:
    """A spool's task, and whether any of its records wait. Neither claims nor changes it."""
    with closing(Database(folder / FILE_NAME, LAYOUT, writable=False)) as database:
        receipt = database.meta("receipt", Receipt | None)
        waiting = database.query(
            "SELECT 1 FROM records WHERE seq > ? LIMIT 1", receipt.settled if receipt else 0
        )
        return database.meta("spec", TaskSpec), bool(waiting)


def spool_faults(folder: Path) -> Iterator[str]:
    path = folder / FILE_NAME
    if fault := log_fault(path, LAYOUT.page_size):
        yield fault
    try:
        with closing(Database(path, LAYOUT, writable=False)) as database:
            for key, kind in {"id": str, "spec": TaskSpec, "receipt": Receipt | None}.items():
                database.meta(key, kind)
            yield from database.structure_faults()
            # A bit of the schema's text can flip too, and only using a column shows that.
            database.query("SELECT episode, position, checksum, payload FROM rejected LIMIT 1")
            select = "SELECT seq, is_step, episode, position, payload, checksum FROM records"
            for seq, _, *columns in database.in_pages(select, 64):
                try:
                    unseal(Record(*columns))
                except DamagedRecord as damage:
                    yield f"record {seq} is damaged: {damage}"
    except Damaged as damage:
        yield str(damage).partition(". Restore a copy")[0]


def copy_intact(damaged: Path, new: Path, spec: TaskSpec | None = None) -> int:
    """Makes the spool file `new` from the intact records of `damaged`, and returns its steps."""
    with salvage(damaged, LAYOUT) as found:
        # The newest spec that the file has held, if it says which.
        held = []
        for (text,) in found.query("SELECT CAST(value AS BLOB) FROM meta WHERE key = 'spec'"):
            with suppress(ValueError, TypeError, UserError):
                held.append(msgspec.json.decode(text, type=TaskSpec))
        specs = found.meta("spec", TaskSpec)
        specs.sort(key=lambda one: (one not in held, one != spec))
        if not (specs or spec):
            raise UserError(f"{damaged} has lost its task. Start its actor, which repairs it.")
        # With a new id, its episodes do not repeat the seeds of the old one's.
        meta = {"id": uuid.uuid4().hex, "spec": specs[0] if specs else spec}
        receipt = max(found.meta("receipt", Receipt), key=lambda r: (r.settled, r.records), default=None)
        create_database(new, LAYOUT, meta)
        with closing(Database(new, LAYOUT, writable=True)) as database:
            for batch in in_batches(found.records(after=receipt.forgotten if receipt else 0)):
                with database.transaction() as connection:
                    connection.executemany(_INSERT, _rows(batch))
            # All of it is sent again, and the store takes each record once.
            if receipt:
                database.set_meta("receipt", replace(receipt, settled=0, forgotten=0))
            return int(database.query("SELECT total(is_step) FROM records")[0][0])


def _replace_damaged(folder: Path, spec: TaskSpec, fault: str) -> None:
    """A kill at any point leaves either the damaged spool in place, or its whole replacement."""
    path, new = folder / FILE_NAME, folder / "repaired.sqlite"
    steps = copy_intact(path, new, spec)
    aside = next(p for number in itertools.count(1) if not (p := folder / f"damaged-{number}").exists())
    aside.mkdir()
    for file in folder.glob(f"{FILE_NAME}*"):
        shutil.copyfile(file, aside / file.name)
    new.replace(path.with_suffix(".next"))
    _finish_replacing(folder)
    log.warning(
        f"warning: the spool was damaged ({fault}). {steps} intact steps go on, and it is kept in {aside}."
    )


def _finish_replacing(folder: Path) -> None:
    path = folder / FILE_NAME
    if path.with_suffix(".next").exists():
        # The old log must never be played onto the new file.
        for end in ("wal", "shm"):
            Path(f"{path}-{end}").unlink(missing_ok=True)
        path.with_suffix(".next").replace(path)


def _rows(records: Sequence[Record]) -> list[tuple[bytes, int, int, bool, bytes]]:
    return [(r.episode, r.position, r.checksum, is_step(r), r.payload) for r in records]
