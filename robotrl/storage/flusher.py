"""Flushes a database's commits from a thread of its own, so that a robot need not wait for the disk."""

import os
import threading
from contextlib import closing, suppress
from pathlib import Path

from robotrl.core.filesystem import is_networked
from robotrl.storage.database import Database, Layout, StorageError

INTERVAL_S = 0.1
_FLUSHES_A_CHECKPOINT = 50


def open_for_robot(path: Path, layout: Layout) -> Database:
    """On a network's disk there is no write-ahead log to flush, so there each commit waits."""
    return Database(path, layout, writable=True) if is_networked(path) else FlushedDatabase(path, layout)


class FlushedDatabase(Database):
    """A commit outlives a kill at once, and a power cut after the next flush.

    SQLite itself flushes only at the commit that starts its log over, which follows a checkpoint.
    """

    def __init__(self, path: Path, layout: Layout) -> None:
        super().__init__(path, layout, writable=True, durable=False)
        self.query("PRAGMA wal_autocheckpoint = 0")
        # This changes nothing, and starts the log before the robot moves.
        with suppress(StorageError):
            self.query(f"PRAGMA application_id = {layout.application_id}")
        self._own = Database(path, layout, writable=True, durable=False)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="flusher", daemon=True)
        self._thread.start()

    def sync(self) -> None:
        # A checkpoint would give up at once if the thread were making one.
        with self._guarded():
            self._flush()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        super().close()

    def _flush(self) -> None:
        with Path(f"{self.path}-wal").open("rb") as log:
            os.fsync(log.fileno())

    def _run(self) -> None:
        flushes = 0
        with closing(self._own):
            while not self._closing.wait(INTERVAL_S):
                flushes += 1
                # A disk that fails here fails the next commit too, which reports it.
                with suppress(OSError, StorageError):
                    self._flush()
                    # The log starts over only once a pass has caught up with all of it.
                    for _ in range(4 if flushes % _FLUSHES_A_CHECKPOINT == 0 else 0):
                        self._own.query("PRAGMA wal_checkpoint(PASSIVE)")
