"""Sessions in SQLite. In the schema, an alias is a prefix hash, and a tally is a group of counters."""

import json
import math
import secrets
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from worktop.stores.base import Cursor, Key, SessionInfo, StoredCounters, StoredSession
from worktop.stores.parts import joined, split
from worktop.stores.sqlite.connection import Database
from worktop.stores.sqlite.index import SQLiteIndex

MIGRATIONS = [
    [
        """CREATE TABLE sessions (
            id INTEGER PRIMARY KEY, tenant TEXT NOT NULL, user TEXT NOT NULL, name TEXT NOT NULL,
            epoch TEXT NOT NULL, length INTEGER NOT NULL, updated REAL NOT NULL, UNIQUE (tenant, user, name))""",
        """CREATE TABLE records (
            session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE, number INTEGER NOT NULL,
            body BLOB NOT NULL, PRIMARY KEY (session, number))""",
        """CREATE TABLE aliases (
            alias TEXT PRIMARY KEY, session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE) WITHOUT ROWID""",
        "CREATE INDEX aliases_by_session ON aliases (session)",
        """CREATE TABLE tallies (
            name TEXT, counter TEXT, total INTEGER NOT NULL, expires REAL NOT NULL, PRIMARY KEY (name, counter)
        ) WITHOUT ROWID""",
        "CREATE INDEX tallies_by_expiry ON tallies (expires)",
    ],
    [
        "CREATE TABLE parts (id INTEGER PRIMARY KEY, hash BLOB NOT NULL UNIQUE, body BLOB NOT NULL)",
        """CREATE TABLE record_parts (
            session INTEGER REFERENCES sessions ON DELETE CASCADE, number INTEGER, start INTEGER, part INTEGER NOT NULL,
            PRIMARY KEY (session, number, start)) WITHOUT ROWID""",
        "CREATE INDEX record_parts_by_part ON record_parts (part)",
        """CREATE TRIGGER drop_unused_part AFTER DELETE ON record_parts BEGIN
            DELETE FROM parts WHERE id = old.part AND NOT EXISTS (SELECT 1 FROM record_parts WHERE part = old.part);
        END""",
    ],
]

LARGE_RECORD = 2**20  # bytes: it is written in place, since SQLite would copy a parameter twice
PAGE = 1_000  # sessions listed at a time, since calls wait meanwhile


class SQLiteStore:
    def __init__(self, database: Database) -> None:
        self.database = database
        database.migrate("sessions", MIGRATIONS)

    def read(self, key: Key, after: Cursor) -> tuple[Cursor, list[bytes]]:
        with self.database.transaction() as db:
            session, end = _locate(db, key)
            known = after.length if after.epoch == end.epoch and after.length <= end.length else 0
            return end, _records(db, session, known, end.length)

    def append(self, key: Key, at: Cursor, record: bytes, prefix_hashes: Sequence[bytes] = ()) -> Cursor | None:
        rest, parts = split(record)
        with self.database.transaction(write=True) as db:
            session, end = _locate(db, key)
            if end != at:
                repeat = at.epoch in ("", end.epoch) and _records(db, session, at.length, at.length + 1) == [record]
                return Cursor(end.epoch, at.length + 1) if repeat else None
            end = Cursor(at.epoch or secrets.token_hex(8), at.length + 1)
            if session is None:
                row = (*key, end.epoch, end.length, time.time())
                session = db.execute("INSERT INTO sessions VALUES (NULL, ?, ?, ?, ?, ?, ?)", row).lastrowid
            else:
                db.execute(
                    "UPDATE sessions SET length = ?, updated = ? WHERE id = ?", (end.length, time.time(), session)
                )
            _insert_record(db, session, at.length, rest)
            for part in parts:
                db.execute("INSERT OR IGNORE INTO parts VALUES (NULL, ?, ?)", (part.hash, part.body))
                db.execute(
                    "INSERT INTO record_parts SELECT ?, ?, ?, id FROM parts WHERE hash = ?",
                    (session, at.length, part.offset, part.hash),
                )
            for prefix_hash in prefix_hashes:
                db.execute("REPLACE INTO aliases VALUES (?, ?)", (prefix_hash.hex(), session))
            return end

    def find(self, tenant: str, user: str, prefix_hashes: Sequence[bytes]) -> str | None:
        with self.database.transaction() as db:
            row = db.execute(
                """SELECT name FROM json_each(?) AS wanted
                   CROSS JOIN aliases ON alias = wanted.value CROSS JOIN sessions ON sessions.id = session
                   WHERE tenant = ? AND user = ? ORDER BY wanted.key DESC LIMIT 1""",
                (json.dumps([prefix_hash.hex() for prefix_hash in prefix_hashes]), tenant, user),
            ).fetchone()
        return row[0] if row else None

    def sessions(self, tenant: str | None, user: str | None, before: float = math.inf) -> list[SessionInfo]:
        wanted = {test: value for test, value in (("tenant = ?", tenant), ("user = ?", user)) if value is not None}
        sql = f"""SELECT id, tenant, user, name, length, updated FROM sessions
            WHERE {" AND ".join([*wanted, "updated < ?", "id > ?"])} ORDER BY id LIMIT {PAGE}"""
        found, last = list[SessionInfo](), 0
        while True:
            with self.database.transaction() as db:
                rows = db.execute(sql, (*wanted.values(), before, last)).fetchall()
            found += (SessionInfo(Key(*row[1:4]), *row[4:]) for row in rows)
            if len(rows) < PAGE:
                return sorted(found, key=lambda info: -info.updated)
            last = rows[-1][0]

    def delete(self, key: Key, length: int | None = None) -> bool:
        with self.database.transaction(write=True) as db:
            found = db.execute(
                "DELETE FROM sessions WHERE tenant = ? AND user = ? AND name = ? AND length = coalesce(?, length)",
                (*key, length),
            ).rowcount
        if length is None:
            self.scrub()
        return found > 0

    def delete_many(self, sessions: Sequence[SessionInfo]) -> list[Key]:
        with self.database.transaction(write=True) as db:
            rows = db.execute(
                """DELETE FROM sessions WHERE id IN (
                    SELECT s.id FROM json_each(?) CROSS JOIN sessions s
                    WHERE (tenant, user, name, length) = (value ->> 0, value ->> 1, value ->> 2, value ->> 3)
                ) RETURNING tenant, user, name""",
                (json.dumps([(*info.key, info.records) for info in sessions]),),
            )
            return [Key(*row) for row in rows]

    def drop_counters(self, chosen: Callable[[str], bool]) -> int:
        with self.database.transaction() as db:
            rows = db.execute("SELECT DISTINCT name FROM tallies").fetchall()
        rows = [row for row in rows if chosen(*row)]
        with self.database.transaction(write=True) as db:
            db.executemany("DELETE FROM tallies WHERE name = ?", rows)
        return len(rows)

    def scrub(self) -> None:
        self.database.scrub()

    def increment(self, name: str, amounts: Mapping[str, int], seconds: float) -> dict[str, int]:
        with self.database.transaction(write=bool(amounts)) as db:
            now = time.time()
            if amounts:
                db.execute("DELETE FROM tallies WHERE expires <= ?", (now,))
                db.executemany(
                    "INSERT INTO tallies VALUES (?, ?, ?, 0) ON CONFLICT DO UPDATE SET total = total + excluded.total",
                    [(name, *amount) for amount in amounts.items()],
                )
                db.execute("UPDATE tallies SET expires = ? WHERE name = ?", (now + seconds, name))
            return dict(db.execute("SELECT counter, total FROM tallies WHERE name = ? AND expires > ?", (name, now)))

    def contents(self) -> Iterator[StoredSession | StoredCounters]:
        for info in self.sessions(None, None):
            end, records = self.read(info.key, Cursor())
            with self.database.transaction() as db:
                rows = db.execute("SELECT alias FROM aliases WHERE session = ?", _locate(db, info.key)[:1]).fetchall()
            if records:
                yield StoredSession(info.key, end.epoch, info.updated, records, [bytes.fromhex(a) for (a,) in rows])
        with self.database.transaction() as db:
            rows = db.execute("SELECT DISTINCT name, expires FROM tallies").fetchall()
        for name, expires in rows:
            if totals := self.increment(name, {}, 0):
                yield StoredCounters(name, totals, expires - time.time())

    def restore(self, session: StoredSession) -> bool:
        with self.database.transaction(write=True) as db:
            if _locate(db, session.key)[0] is not None:
                return False
            row = (*session.key, session.epoch, len(session.records), session.updated)
            id = db.execute("INSERT INTO sessions VALUES (NULL, ?, ?, ?, ?, ?, ?)", row).lastrowid
            db.executemany("INSERT INTO records VALUES (?, ?, ?)", [(id, *one) for one in enumerate(session.records)])
            db.executemany("REPLACE INTO aliases VALUES (?, ?)", [(one.hex(), id) for one in session.prefix_hashes])
            return True

    def open_index(self) -> SQLiteIndex:
        return SQLiteIndex(self.database)

    def close(self) -> None:
        self.database.close()


def _insert_record(db: sqlite3.Connection, session: int | None, number: int, body: bytes) -> None:
    if len(body) < LARGE_RECORD:
        db.execute("INSERT INTO records VALUES (?, ?, ?)", (session, number, body))
        return
    sql = "INSERT INTO records VALUES (?, ?, zeroblob(?)) RETURNING rowid"
    ((row,),) = db.execute(sql, (session, number, len(body))).fetchall()
    with db.blobopen("records", "body", row) as blob:
        blob.write(body)


def _records(db: sqlite3.Connection, session: int | None, start: int, stop: int) -> list[bytes]:
    if start >= stop:
        return []
    wanted, values = "session = ? AND number >= ? AND number < ?", (session, start, stop)
    records = [body for (body,) in db.execute(f"SELECT body FROM records WHERE {wanted} ORDER BY number", values)]
    parts = db.execute(f"SELECT number, start, body FROM record_parts JOIN parts ON id = part WHERE {wanted}", values)
    return joined(records, start, parts)


def _locate(db: sqlite3.Connection, key: Key) -> tuple[int | None, Cursor]:
    row = db.execute(
        "SELECT id, epoch, length FROM sessions WHERE tenant = ? AND user = ? AND name = ?", key
    ).fetchone()
    return (row[0], Cursor(*row[1:])) if row else (None, Cursor())
