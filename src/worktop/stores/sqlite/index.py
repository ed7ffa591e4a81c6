"""The index in SQLite, beside the log: FTS5 finds passages by word, and numpy by vector.

In the schema, a stamp is an etag, a digest is a passage's hash, and a shelf is a namespace of memories.
"""

import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from worktop.stores.index import (
    KNOWLEDGE,
    IndexSnapshot,
    Item,
    Passage,
    StoredDocument,
    StoredMemories,
    StoredVectors,
    Totals,
)
from worktop.stores.sqlite.connection import Database

if TYPE_CHECKING:
    import numpy as np

MIGRATIONS = [
    [
        "CREATE TABLE totals (revision INTEGER, passages INTEGER, length INTEGER)",
        "INSERT INTO totals VALUES (0, 0, 0)",
        "CREATE TABLE documents (name TEXT PRIMARY KEY, stamp TEXT) WITHOUT ROWID",
        """CREATE TABLE passages (
            number INTEGER PRIMARY KEY AUTOINCREMENT, document TEXT, digest TEXT, length INTEGER, body BLOB, words TEXT
        )""",
        "CREATE INDEX passages_by_document ON passages (document)",
        "CREATE INDEX passages_by_digest ON passages (digest)",
        # The words are ours already: this tokeniser only splits them at spaces.
        """CREATE VIRTUAL TABLE passage_words USING fts5 (
            words, content = passages, content_rowid = number, tokenize = ascii, detail = none, columnsize = 0
        )""",
        """CREATE TRIGGER passage_added AFTER INSERT ON passages BEGIN
            INSERT INTO passage_words (rowid, words) VALUES (new.number, new.words);
            UPDATE totals SET passages = passages + 1, length = length + new.length;
        END""",
        """CREATE TRIGGER passage_removed AFTER DELETE ON passages BEGIN
            INSERT INTO passage_words (passage_words, rowid, words) VALUES ('delete', old.number, old.words);
            UPDATE totals SET passages = passages - 1, length = length - old.length;
        END""",
        "CREATE TABLE vectors (owner TEXT, digest TEXT, embedder TEXT, vector BLOB, UNIQUE (owner, digest, embedder))",
        "CREATE TABLE shelves (owner TEXT, name TEXT, body BLOB, UNIQUE (owner, name))",
    ]
]

_LISTED = "IN (SELECT value FROM json_each(?))"  # a list of any length as one parameter
_ITS_VECTOR = "v.owner = ? AND v.embedder = ? AND v.digest = p.digest"
_NEXT_REVISION = "UPDATE totals SET revision = revision + 1"


class SQLiteIndex:
    """See `Index` for what each method promises."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._matrix: tuple[tuple[str, int], list[int], np.ndarray] | None = None
        database.migrate("index", MIGRATIONS)

    def totals(self) -> Totals:
        with self._database.transaction() as db:
            return _totals(db)

    def snapshot(self, documents: Sequence[str], namespaces: Sequence[tuple[str, str]]) -> IndexSnapshot:
        with self._database.transaction() as db:
            return IndexSnapshot(_totals(db), _etags(db, documents), [_memories(db, *place) for place in namespaces])

    def put_document(self, name: str, etag: str, passages: Sequence[tuple[Passage, Sequence[str]]]) -> None:
        with self._database.transaction(write=True) as db:
            db.execute("INSERT OR REPLACE INTO documents VALUES (?, ?)", (name, etag))
            _replace_passages(db, name, passages)

    def remove_document(self, name: str) -> bool:
        with self._database.transaction(write=True) as db:
            _replace_passages(db, name, [])
            return db.execute("DELETE FROM documents WHERE name = ?", (name,)).rowcount > 0

    def etags(self, names: Sequence[str]) -> dict[str, str]:
        with self._database.transaction() as db:
            return _etags(db, names)

    def postings(self, words: Sequence[str]) -> list[Sequence[int]]:
        import numpy as np

        phrases = ['"' + word.replace('"', '""') + '"' for word in words]
        with self._database.transaction() as db:  # as one string, since a Python row for each costs several times more
            rows = [db.execute("SELECT group_concat(rowid) FROM passage_words(?)", (p,)).fetchone() for p in phrases]
        return [np.fromstring(found or "", dtype=np.int64, sep=",").data for (found,) in rows]

    def nearest(self, embedder: str, vector: bytes, limit: int) -> list[int]:
        import numpy as np

        query = np.frombuffer(vector, np.float32)
        with self._database.transaction() as db:
            version = (embedder, _totals(db).revision)
            if not self._matrix or self._matrix[0] != version:
                sql = f"SELECT number, vector FROM passages p JOIN vectors v ON {_ITS_VECTOR}"
                rows = db.execute(sql, (KNOWLEDGE, embedder)).fetchall()
                flat = np.frombuffer(b"".join(row[1] for row in rows), np.float32)
                self._matrix = version, [row[0] for row in rows], flat.reshape(-1, len(query))
            _, numbers, matrix = self._matrix
        return [numbers[at] for at in np.argsort(-(matrix @ query))[:limit]]

    def unembedded(self, embedder: str, limit: int) -> list[Passage]:
        sql = f"""SELECT body, digest, length FROM passages p INDEXED BY passages_by_digest
            WHERE NOT EXISTS (SELECT 1 FROM vectors v WHERE {_ITS_VECTOR}) LIMIT ?"""
        with self._database.transaction() as db:
            return [Passage(*row) for row in db.execute(sql, (KNOWLEDGE, embedder, limit))]

    def passages(self, numbers: Sequence[int]) -> dict[int, Passage]:
        sql = f"SELECT number, body, digest, length FROM passages WHERE number {_LISTED}"
        with self._database.transaction() as db:
            return {number: Passage(*rest) for number, *rest in db.execute(sql, (json.dumps(numbers),))}

    def vectors(self, owner: str, embedder: str, hashes: Sequence[str]) -> dict[str, bytes]:
        sql = f"SELECT digest, vector FROM vectors WHERE owner = ? AND embedder = ? AND digest {_LISTED}"
        with self._database.transaction() as db:
            return dict(db.execute(sql, (owner, embedder, json.dumps(hashes))))

    def put_vectors(self, owner: str, embedder: str, vectors: Mapping[str, bytes]) -> None:
        rows = [(owner, content_hash, embedder, vector) for content_hash, vector in vectors.items()]
        with self._database.transaction(write=True) as db:
            db.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?, ?, ?)", rows)
            if owner == KNOWLEDGE:
                db.execute(_NEXT_REVISION)

    def drop_vectors(self, *owners: str) -> None:
        with self._database.transaction(write=True) as db:
            db.execute(f"DELETE FROM vectors WHERE owner {_LISTED}", (json.dumps(owners),))
            if KNOWLEDGE in owners:
                db.execute(_NEXT_REVISION)

    def memories(self, owner: str, name: str) -> bytes | None:
        with self._database.transaction() as db:
            return _memories(db, owner, name)

    def namespaces(self, owner: str) -> list[str]:
        with self._database.transaction() as db:
            return [name for (name,) in db.execute("SELECT name FROM shelves WHERE owner = ?", (owner,))]

    def swap_memories(self, owner: str, name: str, old: bytes | None, new: bytes | None) -> bool:
        with self._database.transaction(write=True) as db:
            if _memories(db, owner, name) != old:
                return False
            db.execute("DELETE FROM shelves WHERE owner = ? AND name = ?", (owner, name))
            if new is not None:
                db.execute("INSERT INTO shelves VALUES (?, ?, ?)", (owner, name, new))
            return True

    def scrub(self) -> None:
        self._database.scrub()

    def contents(self) -> Iterator[Item]:
        for name, etag in self._rows("SELECT name, stamp FROM documents"):
            sql = "SELECT body, digest, length, words FROM passages WHERE document = ? ORDER BY number"
            yield StoredDocument(name, etag, [(Passage(*row[:3]), row[3].split()) for row in self._rows(sql, name)])
        groups = "SELECT owner, embedder, json_group_array(digest) FROM vectors GROUP BY 1, 2, substr(digest, 1, 1)"
        for owner, embedder, hashes in self._rows(groups):
            yield StoredVectors(owner, embedder, self.vectors(owner, embedder, json.loads(hashes)))
        for row in self._rows("SELECT owner, name, body FROM shelves"):
            yield StoredMemories(*row)

    def close(self) -> None:
        self._database.close()

    def _rows(self, sql: str, *values: str) -> list[Any]:
        with self._database.transaction() as db:
            return db.execute(sql, values).fetchall()


def _totals(db: sqlite3.Connection) -> Totals:
    return Totals(*db.execute("SELECT revision, passages, length FROM totals").fetchone())


def _etags(db: sqlite3.Connection, names: Sequence[str]) -> dict[str, str]:
    sql = f"SELECT name, stamp FROM documents WHERE name {_LISTED}"
    return dict(db.execute(sql, (json.dumps(names),))) if names else {}


def _memories(db: sqlite3.Connection, owner: str, name: str) -> bytes | None:
    row = db.execute("SELECT body FROM shelves WHERE owner = ? AND name = ?", (owner, name)).fetchone()
    return row[0] if row else None


def _replace_passages(db: sqlite3.Connection, name: str, passages: Sequence[tuple[Passage, Sequence[str]]]) -> None:
    before = db.execute("SELECT digest FROM passages WHERE document = ?", (name,)).fetchall()
    db.execute("DELETE FROM passages WHERE document = ?", (name,))
    db.executemany(
        "INSERT INTO passages (document, digest, length, body, words) VALUES (?, ?, ?, ?, ?)",
        [(name, passage.hash, passage.length, passage.body, " ".join(words)) for passage, words in passages],
    )
    db.executemany(
        """DELETE FROM vectors AS v WHERE owner = ? AND digest = ?
        AND NOT EXISTS (SELECT 1 FROM passages p WHERE p.digest = v.digest)""",
        [(KNOWLEDGE, content_hash) for (content_hash,) in before],
    )
    db.execute(_NEXT_REVISION)
