"""The actor's own durable queue. A record leaves it only when the learner has stored it."""

import threading
import uuid
from collections.abc import Sequence
from pathlib import Path

import msgspec

from robotrl.data.database import Database, Layout, create_database
from robotrl.data.records import Key, Record, is_step
from robotrl.errors import UserError
from robotrl.files import lock_folder
from robotrl.spec import TaskSpec

FILE_NAME = "spool.sqlite"
LAYOUT = Layout(
    noun="spool",
    application_id=0x52524C53,
    version=1,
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
_SPARE_PAGES = 2048


class Receipt(msgspec.Struct, frozen=True):
    """Which store took this spool's records, and how many records it held then."""

    store: str
    records: int


class Spool:
    def __init__(self, folder: Path, spec: TaskSpec, *, durable: bool) -> None:
        self.folder = folder
        self._claim = lock_folder(folder, "pass another --spool")
        path = folder / FILE_NAME
        if not path.exists():
            create_database(path, LAYOUT, {"id": uuid.uuid4().hex, "spec": spec})
        self._database = Database(path, LAYOUT, writable=True, durable=durable)
        self._counting = threading.Lock()
        self.id: str = self._database.meta("id", str)
        self.receipt: Receipt | None = self._database.meta("receipt", Receipt | None)
        counts = self._database.query("SELECT count(*), coalesce(sum(is_step), 0) FROM records")[0]
        self.pending: int = counts[0]
        self.pending_steps: int = counts[1]
        self.delivered_steps = 0  # since it was opened
        if difference := self._database.meta("spec", TaskSpec).difference(spec):
            if self.pending:
                self.close()
                raise UserError(
                    f"{folder} holds unsent steps of another task: {difference}. Run that task's actor "
                    "to deliver them, and pass another --spool for this one."
                )
            self._database.set_meta("spec", spec)

    def append(self, records: Sequence[Record]) -> None:
        sql = "INSERT INTO records (episode, position, checksum, is_step, payload) VALUES (?, ?, ?, ?, ?)"
        rows = [(r.episode, r.position, r.checksum, is_step(r), r.payload) for r in records]
        with self._counting:
            with self._database.transaction() as connection:
                connection.executemany(sql, rows)
            self.pending += len(rows)
            self.pending_steps += sum(row[3] for row in rows)

    def oldest(self, max_records: int, max_bytes: int) -> list[Record]:
        """At least one record, if there is any."""
        sizes = self._database.query(
            "SELECT seq, length(payload) FROM records ORDER BY seq LIMIT ?", max_records
        )
        last = total = 0
        for seq, size in sizes:
            total += size
            if last and total > max_bytes:
                break
            last = seq
        sql = "SELECT episode, position, payload, checksum FROM records WHERE seq <= ? ORDER BY seq"
        return [Record(*columns) for columns in self._database.query(sql, last)]

    def settle(self, stored: Sequence[Key], rejected: Sequence[Key], receipt: Receipt) -> None:
        """Drop what the learner stored. What it found damaged is set aside, never deleted."""
        where = "FROM records WHERE episode = ? AND position = ?"
        keys = [*stored, *rejected]
        with self._counting:
            with self._database.transaction() as connection:
                found = [row for key in keys for row in connection.execute(f"SELECT is_step {where}", key)]
                keep = f"INSERT INTO rejected SELECT episode, position, checksum, payload {where}"
                connection.executemany(keep, rejected)
                connection.executemany(f"DELETE {where}", keys)
                row = (msgspec.json.encode(receipt).decode(),)
                connection.execute("INSERT OR REPLACE INTO meta VALUES ('receipt', ?)", row)
            self.pending_steps -= sum(step for (step,) in found)
            self.delivered_steps += sum(step for (step,) in found[: len(stored)])
            self.pending -= len(found)
            self.receipt = receipt
        if self._database.query("PRAGMA freelist_count")[0][0] > _SPARE_PAGES:
            with self._database.transaction() as connection:
                # Only a script runs this pragma to its end; a statement frees a single page.
                connection.executescript(f"PRAGMA incremental_vacuum({_SPARE_PAGES})")

    def records_ever(self) -> int:
        rows = self._database.query("SELECT seq FROM sqlite_sequence")
        return int(rows[0][0]) if rows else 0

    def close(self) -> None:
        self._database.close()
        self._claim.close()
