"""The SQLite handling that the store and the spool share."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from robotrl.errors import UserError


class StorageError(UserError):
    pass


@dataclass(frozen=True)
class Layout:
    noun: str
    application_id: int
    version: int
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
                f"""{layout.schema};
                CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
                PRAGMA application_id = {layout.application_id};
                PRAGMA user_version = {layout.version};"""
            )
            with connection:
                rows = [(key, msgspec.json.encode(value).decode()) for key, value in meta.items()]
                connection.executemany("INSERT INTO meta VALUES (?, ?)", rows)
        partial.replace(path)
    except (OSError, sqlite3.Error) as error:
        raise StorageError(f"cannot create {path}: {error}. Check the path and free space.") from None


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
        with self._guarded():
            self._inode = path.stat().st_ino
            self._connection = sqlite3.connect(
                f"{path.resolve().as_uri()}?{mode}", uri=True, timeout=30, check_same_thread=False
            )
        try:
            self._check_format()
            if writable:
                self.query("PRAGMA journal_mode = WAL")
                self.query(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                self.query("PRAGMA secure_delete = OFF")
                self.query(f"PRAGMA journal_size_limit = {64 << 20}")
        except UserError:
            self._connection.close()
            raise

    def query(self, sql: str, *parameters: Any) -> list[Any]:
        with self._guarded():
            return self._connection.execute(sql, parameters).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._guarded():
            with self._connection:
                yield self._connection
            # SQLite goes on committing to a deleted file without complaint.
            if not self._in_place():
                raise StorageError(f"{self.path} was deleted or replaced while in use. Restore it.")

    def meta(self, key: str, kind: Any) -> Any:
        rows = self.query("SELECT value FROM meta WHERE key = ?", key)
        try:
            return msgspec.json.decode(rows[0][0] if rows else "null", type=kind)
        except (msgspec.DecodeError, UnicodeError, TypeError) as error:
            raise StorageError(f"{self.path} has a damaged {key} ({error}). Restore a copy.") from None

    def set_meta(self, key: str, value: Any) -> None:
        with self.transaction() as connection:
            row = (key, msgspec.json.encode(value).decode())
            connection.execute("INSERT OR REPLACE INTO meta VALUES (?, ?)", row)

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def _in_place(self) -> bool:
        try:
            return self.path.stat().st_ino == self._inode
        except FileNotFoundError:
            return False

    def _check_format(self) -> None:
        layout = self._layout
        if self.query("PRAGMA application_id")[0][0] != layout.application_id:
            raise StorageError(f"{self.path} is not a robotrl {layout.noun}. Check the path.")
        version = self.query("PRAGMA user_version")[0][0]
        if version > layout.version:
            raise StorageError(
                f"{self.path} has {layout.noun} format {version}, but this robotrl reads up to "
                f"{layout.version}. Upgrade robotrl."
            )

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (sqlite3.Error, OSError, UnicodeError) as error:
                cure = "Check free space and permissions" if self._writable else "Restore a copy"
                raise StorageError(f"cannot use {self.path}: {error}. {cure}.") from None
