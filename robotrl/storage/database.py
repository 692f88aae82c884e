"""The SQLite handling that the store and the spool share."""

import os
import sqlite3
import threading
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from robotrl.core.errors import DiskFull, NewerFormat, UserError
from robotrl.core.filesystem import is_networked, require_locks

# Each meta value has a twin under this prefix: its checksum, its length, and a second copy.
TWIN = "twin/"
_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class StorageError(UserError):
    pass


class Damaged(StorageError):
    def __init__(self, path: Path, what: object) -> None:
        super().__init__(
            f"{path} is damaged: {what}. Restore a copy, or save what is intact with "
            f"`robotrl data repair {path.parent} --out NEW`."
        )


class DatabaseFull(StorageError, DiskFull):
    pass


class NewerDatabase(StorageError, NewerFormat):
    pass


@dataclass(frozen=True)
class Layout:
    noun: str
    application_id: int
    version: int
    page_size: int
    schema: str


def create_database(path: Path, layout: Layout, meta: dict[str, Any]) -> None:
    """Built under another name first, so a kill never leaves half a database."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        for stale in (partial, *(Path(f"{p}-{end}") for p in (partial, path) for end in ("wal", "shm"))):
            stale.unlink(missing_ok=True)
        with closing(sqlite3.connect(partial)) as connection:
            connection.executescript(
                f"""PRAGMA page_size = {layout.page_size};
                {layout.schema};
                CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
                PRAGMA application_id = {layout.application_id};
                PRAGMA user_version = {layout.version};"""
            )
            with connection:
                for key, value in meta.items():
                    write_meta(connection, key, value)
        partial.replace(path)
    except (OSError, sqlite3.Error) as error:
        raise StorageError(f"cannot create {path}: {error}. Check the path and free space.") from None


def write_meta(connection: sqlite3.Connection, key: str, value: Any) -> None:
    text = msgspec.json.encode(value)
    rows = [(key, text.decode()), (TWIN + key, _twin(text).decode())]
    connection.executemany("INSERT OR REPLACE INTO meta VALUES (?, ?)", rows)


def twin_value(twin: bytes) -> bytes | None:
    """None if the twin is itself damaged."""
    return twin[16:] if twin == _twin(twin[16:]) else None


def _twin(text: bytes) -> bytes:
    return b"%08x%08x%b" % (zlib.crc32(text), len(text), text)


class Database:
    """One connection that any thread may use."""

    def __init__(self, path: Path, layout: Layout, *, writable: bool, durable: bool = True) -> None:
        self.path = path
        self._layout = layout
        self._writable = writable
        self._lock = threading.RLock()
        # A closed database has no log, and on read-only media SQLite could not make one.
        frozen = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
        mode = "mode=rw" if writable else "immutable=1" if frozen else "mode=ro"
        if writable:
            require_locks(path)
        with self._guarded():
            self._inode = path.stat().st_ino
            self._connection = sqlite3.connect(
                f"{path.resolve().as_uri()}?{mode}", uri=True, timeout=30, check_same_thread=False
            )
        try:
            self._check_format()
            if writable:
                # A write-ahead log is found through shared memory, which two hosts do not have.
                self.query(f"PRAGMA journal_mode = {'TRUNCATE' if is_networked(path) else 'WAL'}")
                self.query(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                self.query(f"PRAGMA fullfsync = {durable}")  # on macOS, fsync stops at the drive cache
                self.query("PRAGMA secure_delete = OFF")
                self.query(f"PRAGMA journal_size_limit = {64 << 20}")
        except UserError:
            self._connection.close()
            raise

    def query(self, sql: str, *parameters: Any) -> list[Any]:
        with self._guarded():
            return self._connection.execute(sql, parameters).fetchall()

    def in_pages(self, select: str, size: int, after: int = 0) -> Iterator[Any]:
        """The rows of a SELECT that starts with `seq`, a few at a time, so a writer's log can recycle."""
        while True:
            page = self.query(f"{select} WHERE seq > ? ORDER BY seq LIMIT ?", after, size)
            yield from page
            if len(page) < size:
                return
            # SQLite returns a zeroed row with a seq of 0, from which this would start again for ever.
            if page[-1][0] <= after:
                raise Damaged(self.path, f"the records after {after} are out of order")
            after = page[-1][0]

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._guarded():
            with self._connection:
                yield self._connection
            # SQLite goes on committing to a deleted file without complaint.
            if not self._in_place():
                raise StorageError(f"{self.path} was deleted or replaced while in use. Restore it.")

    def meta(self, key: str, kind: Any) -> Any:
        found = dict(
            self.query("SELECT key, CAST(value AS BLOB) FROM meta WHERE key IN (?, ?)", key, TWIN + key)
        )
        text = found.get(key) or b"null"
        if twin_value(found.get(TWIN + key) or b"") not in (None, text):
            raise Damaged(self.path, f"its {key} does not match its checksum")
        try:
            return msgspec.json.decode(text, type=kind)
        except (msgspec.DecodeError, UnicodeError, UserError, RecursionError) as error:
            raise Damaged(self.path, f"its {key} does not decode ({error})") from None

    def set_meta(self, key: str, value: Any) -> None:
        with self.transaction() as connection:
            write_meta(connection, key, value)

    def structure_faults(self) -> list[str]:
        return [text for (text,) in self.query("PRAGMA integrity_check(20)") if text != "ok"]

    def copy_to(self, path: Path) -> None:
        """One moment of it, also while another process writes."""
        with self._guarded(), closing(sqlite3.connect(path)) as copy:
            self._connection.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")

    def sync(self) -> None:
        self.query("PRAGMA wal_checkpoint(FULL)")

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def _disk_is_full(self) -> bool:
        return self.path.exists() and os.statvfs(self.path).f_bavail * 4096 < 1 << 20

    def _in_place(self) -> bool:
        try:
            return self.path.stat().st_ino == self._inode
        except FileNotFoundError:
            return False

    def _check_format(self) -> None:
        layout = self._layout
        if self.query("PRAGMA application_id")[0][0] != layout.application_id:
            raise Damaged(self.path, f"it is not a robotrl {layout.noun}")
        version = self.query("PRAGMA user_version")[0][0]
        if version > layout.version:
            raise NewerDatabase(
                f"{self.path} has {layout.noun} format {version}, but this robotrl reads up to "
                f"{layout.version}. Upgrade robotrl."
            )

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (sqlite3.Error, OSError, UnicodeError) as error:
                # Only the errors that SQLite itself raises have a code.
                code = vars(error).get("sqlite_errorcode", 0) & 0xFF
                if code == sqlite3.SQLITE_FULL or (code == sqlite3.SQLITE_IOERR and self._disk_is_full()):
                    raise DatabaseFull(f"the disk of {self.path} is full. Free some space.") from None
                if code in _DAMAGE_CODES or isinstance(error, UnicodeError):
                    raise Damaged(self.path, error) from None
                cure = "Check free space and permissions" if self._writable else "Restore a copy"
                raise StorageError(f"cannot use {self.path}: {error}. {cure}.") from None
