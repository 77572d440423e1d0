"""The SQLite file of everything that is not a request. It works while ClickHouse is down."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from sla.errors import Unavailable
from sla.time import epoch_us, from_epoch_us
from store.migrations import pending


@contextmanager
def _disk_failures() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        # The low byte is the kind of failure.
        if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            raise
        raise Unavailable(f"cannot use the ledger in the data folder: {error}") from error


class Ledger:
    """Safe to share between threads. Times are stored as microseconds since the epoch."""

    def __init__(self, path: Path) -> None:
        path.touch(mode=0o600)
        self._lock = threading.RLock()
        self._connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self._connection.row_factory = sqlite3.Row
        with _disk_failures():
            self._migrate()

    def _migrate(self) -> None:
        self._connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON"
        )
        self._connection.execute("CREATE TABLE IF NOT EXISTS migrations (version INTEGER PRIMARY KEY)")
        applied = {row["version"] for row in self._connection.execute("SELECT version FROM migrations")}
        for migration in pending("ledger", applied):
            self._connection.executescript(
                f"BEGIN; {migration.sql}; INSERT INTO migrations VALUES ({migration.version}); COMMIT"
            )

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """All or nothing, and on disk when the outermost block ends. Do no slow work inside."""
        with self._lock, _disk_failures():
            if self._connection.in_transaction:
                yield self._connection
                return
            with self._connection:
                self._connection.execute("BEGIN")
                yield self._connection

    def copy_into(self, other: "Ledger") -> None:
        """Replaces all that the other ledger holds."""
        with self._lock, other._lock, _disk_failures():
            self._connection.backup(other._connection)

    def mark(self, name: str) -> datetime | None:
        with self.transaction() as db:
            row = db.execute("SELECT at_us FROM marks WHERE name = ?", (name,)).fetchone()
        return from_epoch_us(row["at_us"]) if row else None

    def set_mark(self, name: str, at: datetime) -> None:
        with self.transaction() as db:
            db.execute("REPLACE INTO marks VALUES (?, ?)", (name, epoch_us(at)))
