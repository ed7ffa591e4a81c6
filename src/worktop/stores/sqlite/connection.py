"""A SQLite file, or a database in memory: the connection, transactions and schema versions."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from worktop.errors import StoreError, StoreUnavailable
from worktop.stores.base import check_format

BUSY_SECONDS = 10

PRAGMAS = """
PRAGMA synchronous = NORMAL;       -- a commit survives the process being killed, without waiting for the disk
PRAGMA secure_delete = ON;         -- deleted text is overwritten
PRAGMA foreign_keys = ON;
"""

_TRANSIENT = {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR}


class Database:
    """One connection for each process, which its threads take in turn."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._connect()

    def _connect(self) -> None:
        with self._translated():
            if self.path:
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                if not self.path.exists():  # closing a descriptor would drop this process's locks on an open file
                    self.path.touch(mode=0o600)
            self._pid = os.getpid()
            self._connection = sqlite3.connect(
                self.path or ":memory:", timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            self._connection.executescript(PRAGMAS)
            self._enter_wal_mode()

    def _enter_wal_mode(self) -> None:
        # SQLite does not wait for this lock by itself, and workers that start together all want it.
        while True:
            try:
                self._connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
                self._connection.executescript("BEGIN EXCLUSIVE; COMMIT")  # waits its turn, or times out

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            kind = StoreUnavailable if code in _TRANSIENT else StoreError
            hint = ". The disk may be full." if code == sqlite3.SQLITE_IOERR else ""
            raise kind(f"Cannot use the store at {self.path or 'memory://'}: {error}{hint}") from error

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """One consistent view of the database, committed on leaving and rolled back on an error."""
        with self._lock, self._translated():
            if self.path and self._pid != os.getpid():  # a connection must not cross a fork
                self._connect()
            self._connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            with self._connection:
                yield self._connection

    def migrate(self, part: str, migrations: Sequence[Sequence[str]]) -> None:
        """Bring one part of the schema up to date. Its format version is the number of migrations applied."""
        with self.transaction(write=True) as db:
            db.execute("CREATE TABLE IF NOT EXISTS formats (part TEXT PRIMARY KEY, version INTEGER) WITHOUT ROWID")
            (version,) = db.execute("SELECT version FROM formats WHERE part = ?", (part,)).fetchone() or (0,)
            check_format(self.path, part, version, len(migrations))
            for number, statements in enumerate(migrations[version:], version + 1):
                for statement in statements:
                    db.execute(statement)
                db.execute("INSERT OR REPLACE INTO formats VALUES (?, ?)", (part, number))

    def scrub(self) -> None:
        """Empty the write-ahead log, where deleted text would otherwise linger."""
        with self._lock, self._translated():
            self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        with self._lock:
            self._connection.close()
