"""The episode store: every demonstration, intervention and online step, exactly once."""

import sqlite3
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Any, Self

import msgspec

from robotrl.core.errors import UserError, choices_hint
from robotrl.core.specs import TaskSpec
from robotrl.storage.database import Damaged, Database, Layout, create_database
from robotrl.storage.flusher import open_for_robot
from robotrl.storage.records import DamagedRecord, Event, Key, Label, Record, Step, is_label, unseal
from robotrl.storage.write_log import log_fault

FILE_NAME = "episodes.sqlite"
LAYOUT = Layout(
    noun="episode store",
    application_id=0x52524C45,
    version=1,
    page_size=32768,
    schema="""
    CREATE TABLE records (
        seq INTEGER PRIMARY KEY,
        episode BLOB NOT NULL,
        position INTEGER NOT NULL,
        checksum INTEGER NOT NULL,
        payload BLOB NOT NULL,
        UNIQUE (episode, position)
    );
    CREATE TABLE labels (
        layer TEXT NOT NULL,
        episode BLOB NOT NULL,
        position INTEGER NOT NULL,
        reward REAL,
        terminated INTEGER NOT NULL,
        PRIMARY KEY (layer, episode, position)
    ) WITHOUT ROWID""",
)
OPERATOR_LAYER = "operator"
# A random id. When it changes, actors send again what they still have.
COPY_NOTE = "copy"
LOST_ID = "lost id"  # in its place, where a repair had to give the store a new id
_PAGE_ROWS, _PAGE_BYTES = 1024, 2 << 20
_ROWS_A_STATEMENT = 200
# No step has these positions, so in the operator's layer they hold what is said of the whole episode.
_VERDICT, _DISCARDED = 0, -1


class Row(msgspec.Struct, frozen=True, gc=False):
    seq: int  # order of arrival, from 1
    episode: bytes
    position: int
    event: Event | DamagedRecord


class EpisodeStore:
    def __init__(
        self, folder: str | Path, *, writable: bool = False, durable: bool = True, robot: bool = False
    ) -> None:
        """Open a store. Without `durable` a commit survives a kill, but perhaps not a power cut.

        The commits of a `robot`, which cannot wait for the disk, are flushed soon after them.
        """
        self.folder = Path(folder).expanduser()
        if not self.exists(self.folder):
            missing = "" if self.folder.exists() else " does not exist, so it"
            raise UserError(
                f"{folder}{missing} holds no episodes. Name a run, or the --out of `robotrl record`."
            )
        path = self.folder / FILE_NAME
        self._database = (
            open_for_robot(path, LAYOUT)
            if robot
            else Database(path, LAYOUT, writable=writable, durable=durable)
        )
        try:
            self.id: str = self._database.meta("id", str)
            self.spec: TaskSpec = self._database.meta("spec", TaskSpec)
            # The `task` and `robot` settings, from which the env can be built again.
            self.origin: dict[str, Any] = self._database.meta("origin", dict[str, Any])
        except UserError:
            self.close()
            raise
        size = sum(entry.size for entry in self.spec.observations)
        self._page_rows = max(4, min(_PAGE_ROWS, _PAGE_BYTES // size))

    @staticmethod
    def exists(folder: Path) -> bool:
        return (folder / FILE_NAME).is_file()

    @classmethod
    def for_writing(
        cls,
        folder: Path,
        spec: TaskSpec,
        origin: dict[str, Any],
        *,
        durable: bool = True,
        robot: bool = False,
        store_id: str | None = None,
    ) -> Self:
        """Open or create. The caller holds the folder's lock."""
        if not cls.exists(folder):
            meta = {"id": store_id or uuid.uuid4().hex, "spec": spec, "origin": origin}
            create_database(folder / FILE_NAME, LAYOUT, meta)
        store = cls(folder, writable=True, durable=durable, robot=robot)
        try:
            store.require(spec, "Use another folder, or the settings that it was made with.")
        except UserError:
            store.close()
            raise
        return store

    def require(self, spec: TaskSpec, cure: str) -> None:
        if difference := self.spec.difference(spec):
            raise UserError(f"{self.folder} holds another task than this one: {difference}. {cure}")

    def append(self, records: Sequence[Record]) -> list[bool]:
        """Commit together. Says for each record whether it was new."""
        fresh: list[bool] = []
        with self._database.transaction() as connection:
            for first in range(0, len(records), _ROWS_A_STATEMENT):
                fresh += _insert(connection, records[first : first + _ROWS_A_STATEMENT])
            for record in filter(is_label, compress(records, fresh)):
                label = unseal(record)
                assert isinstance(label, Label)
                _write_label(connection, label)
            return fresh

    def note(self, key: str, kind: Any) -> Any:
        """What a command has kept beside its episodes, or None."""
        return self._database.meta(key, kind | None)

    def keep_note(self, key: str, value: Any) -> None:
        self._database.set_meta(key, value)

    def record_count(self) -> int:
        return int(self._database.query("SELECT coalesce(max(seq), 0) FROM records")[0][0])

    def rows(self, after: int = 0) -> Iterator[Row]:
        """Records in order of arrival."""
        return map(_row, self._database.in_pages(_SELECT, self._page_rows, after))

    def episode_ids(self) -> list[bytes]:
        """In the order in which their first steps arrived."""
        order = "coalesce(min(CASE WHEN position > 0 THEN seq END), min(seq))"
        return [
            row[0] for row in self._database.query(f"SELECT episode FROM records GROUP BY 1 ORDER BY {order}")
        ]

    def orphans(self) -> list[Key]:
        """The records that follow a gap in their episode."""
        return self._database.query(
            """SELECT episode, position FROM (
                SELECT episode, position,
                    lag(position, 1, -1) OVER (PARTITION BY episode ORDER BY position) AS before
                FROM records
            ) WHERE position != before + 1"""
        )

    def episode_rows(self, episode: bytes, layer: str | None = OPERATOR_LAYER) -> list[Row]:
        """An episode in order. A `layer`'s labels replace the env's reward and termination where set."""
        labels = self.layer(layer, episode) if layer else {}
        return [relabelled(row, labels) for row in self.stream_episode(episode)]

    def stream_episode(self, episode: bytes, first: int = 0, last: int = 2**62) -> Iterator[Row]:
        """The records at these positions, as they were stored. Only a few are in memory at a time."""
        sql = f"{_SELECT} WHERE episode = ? AND position BETWEEN ? AND ? ORDER BY position LIMIT ?"
        while page := self._database.query(sql, episode, first, last, self._page_rows):
            yield from map(_row, page)
            if len(page) < self._page_rows:
                return
            if page[-1][2] < first:
                raise Damaged(self._database.path, f"episode {episode.hex()} is out of order")
            first = page[-1][2] + 1

    def row(self, episode: bytes, position: int) -> Row | None:
        """As it was stored, with no label applied."""
        found = self._database.query(f"{_SELECT} WHERE episode = ? AND position = ?", episode, position)
        return _row(found[0]) if found else None

    def verdict(self, episode: bytes) -> bool | None:
        """The operator's latest verdict on whether it succeeded, if there is any."""
        return self._flag(episode, _VERDICT)

    def discarded(self, episode: bytes) -> bool | None:
        """True if the operator last discarded it, False if they last restored it, and else None."""
        return self._flag(episode, _DISCARDED)

    def _flag(self, episode: bytes, position: int) -> bool | None:
        sql = "SELECT terminated FROM labels WHERE layer = ? AND episode = ? AND position = ?"
        return next(
            (bool(flag) for (flag,) in self._database.query(sql, OPERATOR_LAYER, episode, position)), None
        )

    def label(
        self, layer: str, episode: bytes, position: int, reward: float | None, terminated: bool
    ) -> None:
        """Revise a step's reward and termination in a named layer. The step itself never changes."""
        self.label_all([(layer, episode, position, reward, terminated)])

    def layers(self) -> list[str]:
        return [name for (name,) in self._database.query("SELECT DISTINCT layer FROM labels")]

    def layer(self, name: str, episode: bytes) -> dict[int, tuple[float | None, bool]]:
        """Rewards and terminations by position."""
        sql = "SELECT position, reward, terminated FROM labels WHERE layer = ? AND episode = ?"
        return {row[0]: (row[1], bool(row[2])) for row in self._database.query(sql, name, episode)}

    def require_layer(self, name: str) -> None:
        if name not in (known := self.layers()):
            hint = choices_hint(name, known) if known else "Make one with `robotrl reward label`."
            raise UserError(f"{self.folder} has no layer of rewards named {name!r}. {hint}")

    def label_all(self, rows: Iterable[tuple[str, bytes, int, float | None, bool]]) -> None:
        """`label` for each, all or none."""
        with self._database.transaction() as connection:
            connection.executemany(_LABEL, rows)

    def structure_faults(self) -> list[str]:
        logged = log_fault(self._database.path, LAYOUT.page_size)
        return [logged] if logged else self._database.structure_faults()

    def require_sound(self) -> None:
        """Before writing: a damaged index could take a new step for an old one, and a write ends a log."""
        if faults := self.structure_faults():
            raise Damaged(self._database.path, " ".join(faults[0].split()))

    def copy_to(self, folder: Path) -> None:
        self._database.copy_to(folder / FILE_NAME)

    def sync(self) -> None:
        """Put every commit so far on the disk."""
        self._database.sync()

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


_SELECT = "SELECT seq, episode, position, payload, checksum FROM records"
_LABEL = "INSERT OR REPLACE INTO labels VALUES (?, ?, ?, ?, ?)"


def relabelled(row: Row, labels: Mapping[int, tuple[float | None, bool]]) -> Row:
    if not isinstance(row.event, Step) or row.position not in labels:
        return row
    reward, terminated = labels[row.position]
    step = msgspec.structs.replace(row.event, reward=reward, terminated=terminated)
    return Row(row.seq, row.episode, row.position, step)


def _write_label(connection: sqlite3.Connection, label: Label) -> None:
    if label.discarded is not None:
        connection.execute(_LABEL, (OPERATOR_LAYER, label.episode, _DISCARDED, None, label.discarded))
    if label.as_stored:
        sql = "DELETE FROM labels WHERE layer = ? AND episode = ? AND position > 0"
        connection.execute(sql, (OPERATOR_LAYER, label.episode))
    if label.success is not None:
        for position in (_VERDICT, *label.positions):
            connection.execute(
                _LABEL, (OPERATOR_LAYER, label.episode, position, float(label.success), label.success)
            )


def _insert(connection: sqlite3.Connection, records: Sequence[Record]) -> list[bool]:
    """In one statement, since each hands the interpreter to the training thread and waits to get it back."""
    marks = ",".join(["(?, ?, ?, ?)"] * len(records))
    values = [value for r in records for value in (r.episode, r.position, r.checksum, r.payload)]
    sql = f"INSERT OR IGNORE INTO records (episode, position, checksum, payload) VALUES {marks}"
    added = connection.execute(sql, values).rowcount
    if added in (0, len(records)):
        return [bool(added)] * len(records)
    newest = connection.execute("SELECT episode, position FROM records ORDER BY seq DESC LIMIT ?", (added,))
    unclaimed = dict.fromkeys(newest, True)
    return [unclaimed.pop((record.episode, record.position), False) for record in records]


def _row(columns: tuple[int, bytes, int, bytes, int]) -> Row:
    seq, episode, position, payload, checksum = columns
    try:
        return Row(seq, episode, position, unseal(Record(episode, position, payload, checksum)))
    except DamagedRecord as damage:
        return Row(seq, episode, position, damage)
