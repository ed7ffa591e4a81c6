"""A SQLite file, or a database in memory: the connection, transactions and schema versions."""

import errno
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import ClassVar

from worktop.errors import StoreError, StoreUnavailable
from worktop.stores.base import check_format

BUSY_SECONDS = 10
CHECKPOINT_WAIT_MS = 20
"""How long one try at emptying the write-ahead log waits for readers. Writers wait behind it."""
FIRST_PAUSE, LONGEST_PAUSE = 0.002, 0.25  # seconds between those tries

PRAGMAS = """
PRAGMA synchronous = NORMAL;       -- a commit survives the process being killed, without waiting for the disk
PRAGMA secure_delete = ON;         -- deleted text is overwritten
PRAGMA foreign_keys = ON;
"""

_TRANSIENT = {
    *(sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY)
}
_UNWRITABLE = {errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOSPC, errno.EDQUOT}


class _Connection:
    """A connection to a file or to memory, in the process that opened it.

    A forked child inherits SQLite's belief that it holds the file's locks, but not the locks. Its own connections
    would take none while an inherited one is open, so the parent would think itself alone, and remove the write-ahead
    log from under the child.
    """

    to_files: ClassVar = weakref.WeakSet["_Connection"]()

    def __init__(self, path: Path | None) -> None:
        self.path, self.pid, self.lock = path, os.getpid(), threading.RLock()
        self.db = sqlite3.connect(
            path or ":memory:", timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        # Also at exit, when a child that never used the connection would close it in the ordinary way.
        self._disown = weakref.finalize(self, _disown, self.db, self.lock, self.pid)
        if path:
            self.to_files.add(self)

    @property
    def inherited(self) -> bool:
        return self.path is not None and self.pid != os.getpid()

    @classmethod
    def close_inherited(cls, path: Path) -> None:
        for other in list(cls.to_files):
            if other.inherited and other.path == path and not _disown(other.db, other.lock, other.pid):
                raise StoreError(
                    f"Cannot use the store at {path}: this process was forked while another thread was using it. "
                    'Fork before starting threads, or use the "spawn" start method.'
                )

    def close(self) -> None:
        if self.inherited:
            self._disown()
        else:
            with self.lock:
                self.db.close()


def _disown(db: sqlite3.Connection, lock: threading.RLock, pid: int) -> bool:
    """Close a parent's connection without touching its files. False if one of the parent's threads was using it."""
    if pid == os.getpid() or not lock.acquire(blocking=False):
        return False
    with suppress(sqlite3.ProgrammingError):  # it is closed already
        db.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, True)
        db.close()
    lock.release()
    return True


class Database:
    """One connection for each process, which its threads take in turn."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._reconnecting = threading.Lock()
        with self._translated():
            if path:
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                if not path.exists():  # closing a descriptor would drop this process's locks on an open file
                    path.touch(mode=0o600)
            self._real_path = path and path.resolve()
            self._connect()

    def _connect(self) -> None:
        if self._real_path:
            _Connection.close_inherited(self._real_path)
        connection = _Connection(self._real_path)
        connection.db.executescript(PRAGMAS)
        _enter_wal_mode(connection.db)
        connection.db.execute("PRAGMA schema_version").fetchall()  # the first read opens the write-ahead log
        self._opened_files, self._connection = self._files(), connection

    def _files(self) -> list[int | None]:
        """Which files the path names now. Writes to one that was removed would succeed, and be lost."""
        return [_inode(f"{self._real_path}{suffix}") for suffix in ("", "-wal", "-shm")] if self.path else []

    def _check_files(self) -> None:
        if self._files() != self._opened_files:
            raise StoreUnavailable(
                f"The store at {self.path} was removed or replaced while it was open. Restart to open what is there."
            )

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with self._translated():
            if self._connection.inherited:
                with self._reconnecting:
                    if self._connection.inherited:
                        if self._files()[0] != self._opened_files[0]:  # the other two go when the parent closes
                            self._check_files()
                        self._connect()
            with self._connection.lock:
                yield self._connection.db

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            unwritable = getattr(error, "errno", None) in _UNWRITABLE or (
                code == sqlite3.SQLITE_CANTOPEN and os.path.isfile(self.path or "")  # so it is the log that failed
            )
            kind = StoreUnavailable if code in _TRANSIENT or unwritable else StoreError
            hint = ". The disk may be full." if code == sqlite3.SQLITE_IOERR else ""
            raise kind(f"Cannot use the store at {self.path or 'memory://'}: {error}{hint}") from error

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """One consistent view of the database, committed on leaving and rolled back on an error."""
        with self._connected() as db:
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            with db:
                yield db
        self._check_files()  # last, so that no removal comes between the check and the commit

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
        """Empty the write-ahead log, where deleted text would otherwise linger. Others go on working meanwhile."""
        deadline, pause = time.monotonic() + BUSY_SECONDS, FIRST_PAUSE
        while not self._empty_log():
            if time.monotonic() > deadline:
                raise StoreUnavailable(
                    f"The data is deleted, but its text stays in the files of {self.path} while another program, such "
                    "as a backup, is reading them. Repeat this call when it has finished."
                )
            time.sleep(pause)
            pause = min(pause * 1.5, LONGEST_PAUSE)

    def vacuum(self) -> None:
        """Write the file anew. `secure_delete` misses the copies left behind when rows move between pages."""
        with self._connected() as db:
            db.execute("VACUUM")
        self.scrub()

    def _empty_log(self) -> bool:
        with self._connected() as db:
            busy, frames, copied = db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()  # it holds up no writer
            if busy or copied < frames:
                return False
            db.execute(f"PRAGMA busy_timeout = {CHECKPOINT_WAIT_MS}")
            try:
                return not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
            finally:
                db.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")

    def close(self) -> None:
        self._connection.close()


def _enter_wal_mode(db: sqlite3.Connection) -> None:
    # SQLite does not wait for this lock by itself, and workers that start together all want it.
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            db.executescript("BEGIN EXCLUSIVE; COMMIT")  # waits its turn, or times out


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None
