"""Sessions in SQLite."""

import json
import secrets
import sqlite3
import time
from collections.abc import Mapping, Sequence

from worktop.stores.base import Cursor, Key, SessionInfo
from worktop.stores.sqlite import Database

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
]


class SQLiteStore:
    def __init__(self, database: Database) -> None:
        self.database = database
        database.migrate("sessions", MIGRATIONS)

    def read(self, key: Key, after: Cursor) -> tuple[Cursor, list[bytes]]:
        with self.database.transaction() as db:
            session, end = _locate(db, key)
            known = after.length if after.epoch == end.epoch else 0
            rows = db.execute(
                "SELECT body FROM records WHERE session = ? AND number >= ? ORDER BY number", (session, known)
            )
            return end, [body for (body,) in rows]

    def append(self, key: Key, at: Cursor, record: bytes, aliases: Sequence[bytes] = ()) -> Cursor | None:
        with self.database.transaction(write=True) as db:
            session, end = _locate(db, key)
            if end != at:
                return None
            end = Cursor(at.epoch or secrets.token_hex(8), at.length + 1)
            if session is None:
                row = (*key, *end, time.time())
                session = db.execute("INSERT INTO sessions VALUES (NULL, ?, ?, ?, ?, ?, ?)", row).lastrowid
            else:
                db.execute(
                    "UPDATE sessions SET length = ?, updated = ? WHERE id = ?", (end.length, time.time(), session)
                )
            db.execute("INSERT INTO records VALUES (?, ?, ?)", (session, at.length, record))
            db.executemany("REPLACE INTO aliases VALUES (?, ?)", [(alias.hex(), session) for alias in aliases])
            return end

    def find(self, tenant: str, user: str, aliases: Sequence[bytes]) -> str | None:
        with self.database.transaction() as db:
            row = db.execute(
                """SELECT name FROM json_each(?) AS wanted
                   CROSS JOIN aliases ON alias = wanted.value CROSS JOIN sessions ON sessions.id = session
                   WHERE tenant = ? AND user = ? ORDER BY wanted.key DESC LIMIT 1""",
                (json.dumps([alias.hex() for alias in aliases]), tenant, user),
            ).fetchone()
        return row[0] if row else None

    def sessions(self, tenant: str | None, user: str | None) -> list[SessionInfo]:
        with self.database.transaction() as db:
            rows = db.execute(
                """SELECT tenant, user, name, length, updated FROM sessions
                   WHERE (:tenant IS NULL OR tenant = :tenant) AND (:user IS NULL OR user = :user)
                   ORDER BY updated DESC""",
                {"tenant": tenant, "user": user},
            )
            return [SessionInfo(Key(*row[:3]), *row[3:]) for row in rows]

    def delete(self, key: Key) -> bool:
        with self.database.transaction(write=True) as db:
            found = db.execute("DELETE FROM sessions WHERE tenant = ? AND user = ? AND name = ?", key).rowcount
        self.database.scrub()
        return found > 0

    def tally(self, name: str, amounts: Mapping[str, int], seconds: float) -> dict[str, int]:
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

    def close(self) -> None:
        self.database.close()


def _locate(db: sqlite3.Connection, key: Key) -> tuple[int | None, Cursor]:
    row = db.execute(
        "SELECT id, epoch, length FROM sessions WHERE tenant = ? AND user = ? AND name = ?", key
    ).fetchone()
    return (row[0], Cursor(*row[1:])) if row else (None, Cursor())
