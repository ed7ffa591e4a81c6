"""A PostgreSQL database: connections, errors and schema versions."""

import os
import selectors
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from worktop.errors import NotFound, StoreError, StoreUnavailable
from worktop.stores.base import ConnectionLost, check_format
from worktop.stores.remote import CONNECT_SECONDS, REPLY_SECONDS, Address

CONNECTIONS = 8  # for each process
LONG_SECONDS = 600  # for a migration, or a write of any size

_SCHEMA_LOCK = 0x776F726B746F70  # "worktop"
_ENCODING = {"client_encoding": "utf8"}  # from a database in SQL_ASCII, psycopg would give text as bytes
_DEFAULTS = {"connect_timeout": CONNECT_SECONDS, "application_name": "worktop", "tcp_user_timeout": 10_000}
_REFUSALS = ("authentication failed", "no password supplied", "does not exist", "pg_hba.conf", "permission denied")
"""libpq gives no code for a failure to connect. These will not pass by themselves."""

Migrations = Sequence[Sequence[str]]


class Connection(psycopg.Connection[tuple[Any, ...]]):
    """Gives up on a server that has stopped answering, which no setting of libpq does."""

    timeout: float = REPLY_SECONDS
    _checked = False

    def allow_for_pooler(self) -> None:
        """Behind one, each transaction may reach another server process, which lacks our prepared statements."""
        if not self._checked:
            if self.execute("SELECT pg_backend_pid()").fetchone() != (self.info.backend_pid,):  # a pooler makes one up
                self.prepare_threshold = None
            self._checked = True

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        try:
            return super().wait(gen, interval, timeout or self.timeout)
        except psycopg.errors._WaitTimeout:
            self.close()
            raise TimeoutError(f"no reply within {self.timeout} s") from None


class Postgres:
    """Connects on demand. psycopg's pool would make callers wait out an outage, and then its own back-off."""

    def __init__(self, url: str) -> None:
        self.address = Address(url)
        try:
            self._options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url) | _ENCODING
        except psycopg.Error, ValueError:
            raise self.address.malformed from None
        self._pending: dict[str, Migrations] = {}
        self._start()

    def _start(self) -> None:
        self._pid = os.getpid()
        self._idle: list[Connection] = []
        self._free = threading.Semaphore(CONNECTIONS)

    def query(self, sql: str, values: Sequence[Any] | Mapping[str, Any] = ()) -> list[tuple[Any, ...]]:
        """One statement, committed, in one round trip."""
        with self.connection() as db:
            cursor = db.execute(sql, values, binary=True)
            return cursor.fetchall() if cursor.description else []

    @contextmanager
    def transaction(self, timeout: float = LONG_SECONDS) -> Iterator[Connection]:
        with self.connection(timeout) as db, db.transaction():
            yield db

    @contextmanager
    def connection(self, timeout: float = 0) -> Iterator[Connection]:
        if self._pid != os.getpid():  # a connection must not cross a fork
            self._start()
        if not self._free.acquire(timeout=REPLY_SECONDS):
            raise StoreUnavailable(f"All {CONNECTIONS} connections to the store at {self.address} are busy. Try again.")
        db = None
        try:
            db = self._idle_connection() or Connection.connect(autocommit=True, **self._options)
            db.timeout = REPLY_SECONDS
            db.allow_for_pooler()
            for part, migrations in list(self._pending.items()):
                self._migrate(db, part, migrations)
                self._pending.pop(part, None)
            db.timeout = timeout or REPLY_SECONDS
            yield db
        except (psycopg.Error, TimeoutError) as error:
            reason = str(error).partition("\n")[0]  # further lines may quote a row
            raise _kind(error, db)(f"Cannot use the store at {self.address}: {reason}") from error
        finally:
            if db and db.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
                self._idle.append(db)
            elif db:
                db.close()
            self._free.release()

    def _idle_connection(self) -> Connection | None:
        with suppress(IndexError):
            while True:
                db = self._idle.pop()
                with selectors.DefaultSelector() as selector:
                    selector.register(db, selectors.EVENT_READ)
                    if not selector.select(0):
                        return db
                db.close()  # a server speaks unasked only to hang up
        return None

    def migrate(self, part: str, migrations: Migrations) -> None:
        """Bring one part of the schema up to date: now, or if the server is down, before it is next used."""
        self._pending[part] = migrations
        with suppress(StoreUnavailable), self.connection():
            pass

    def must_exist(self) -> None:
        with self.connection() as db:
            if not _version(db, "sessions"):
                raise NotFound(f"There is no store at {self.address}.")

    def _migrate(self, db: Connection, part: str, migrations: Migrations) -> None:
        if _version(db, part) == len(migrations):  # so a role that may not change the schema can use it
            return
        db.timeout = LONG_SECONDS
        with db.transaction():
            lock_schema(db)
            db.execute("CREATE TABLE IF NOT EXISTS worktop_formats (part text PRIMARY KEY, version integer NOT NULL)")
            version = _version(db, part)
            check_format(self.address, part, version, len(migrations))
            for statements in migrations[version:]:
                for statement in statements:
                    db.execute(statement)
            db.execute(
                "INSERT INTO worktop_formats VALUES (%s, %s) ON CONFLICT (part) DO UPDATE SET version = %s",
                (part, len(migrations), len(migrations)),
            )

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for db in idle if self._pid == os.getpid() else ():
            db.close()


def lock_schema(db: Connection) -> None:
    """Until the transaction ends, so that workers that start together take turns."""
    db.execute("SELECT pg_advisory_xact_lock(%s)", (_SCHEMA_LOCK,))


def _version(db: Connection, part: str) -> int:
    ours = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'worktop_formats'"
    if not db.execute(ours).fetchone():
        return 0
    row = db.execute("SELECT version FROM worktop_formats WHERE part = %s", (part,)).fetchone()
    return row[0] if row else 0


def _kind(error: Exception, db: Connection | None) -> type[StoreError]:
    if db is None:
        return StoreError if any(refusal in str(error) for refusal in _REFUSALS) else StoreUnavailable
    if db.broken:
        return ConnectionLost
    passing = (TimeoutError, psycopg.OperationalError, psycopg.errors.ReadOnlySqlTransaction)
    too_large = isinstance(error, psycopg.errors.ProgramLimitExceeded)
    return StoreUnavailable if isinstance(error, passing) and not too_large else StoreError
