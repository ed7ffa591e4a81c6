"""The index in PostgreSQL: full-text search finds passages by word, and pgvector by vector.

In the schema, a stamp is an etag, a digest is a passage's hash, and a shelf is a namespace of memories.
"""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from hashlib import blake2b

from psycopg import errors, sql

from worktop.errors import StoreError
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
from worktop.stores.postgres.connection import Connection, Postgres, lock_schema
from worktop.stores.remote import REPLY_SECONDS

MIGRATIONS = [
    [
        "CREATE TABLE worktop_totals (revision bigint, passages bigint, length bigint)",
        "INSERT INTO worktop_totals VALUES (0, 0, 0)",
        # A document's name is bytes, since text cannot hold every character.
        "CREATE TABLE worktop_documents (name bytea PRIMARY KEY, stamp text NOT NULL)",
        """CREATE TABLE worktop_passages (
            number integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY, document bytea NOT NULL, digest text NOT NULL,
            length integer NOT NULL, body bytea NOT NULL, words tsvector NOT NULL)""",
        "CREATE INDEX ON worktop_passages (document)",
        "CREATE INDEX ON worktop_passages (digest)",
        "CREATE INDEX ON worktop_passages USING gin (words) WITH (fastupdate = off)",
        # Plain arrays, so that only those who search by vector need the extension.
        """CREATE TABLE worktop_vectors (
            owner text, digest text, embedder text, vector real[] NOT NULL, PRIMARY KEY (owner, digest, embedder))""",
        "CREATE TABLE worktop_shelves (owner text, name text, body bytea NOT NULL, PRIMARY KEY (owner, name))",
    ]
]

_NEXT_REVISION = "UPDATE worktop_totals SET revision = revision + 1"  # its lock also makes writers take turns
_SNAPSHOT = """SELECT revision, passages, length,
    ARRAY(SELECT stamp FROM unnest(%s::bytea[]) WITH ORDINALITY AS wanted (name, place)
        LEFT JOIN worktop_documents USING (name) ORDER BY place),
    ARRAY(SELECT body FROM unnest(%s::text[], %s::text[]) WITH ORDINALITY AS wanted (owner, name, place)
        LEFT JOIN worktop_shelves USING (owner, name) ORDER BY place)
    FROM worktop_totals"""
_MOST_INDEXED_DIMENSIONS, _WIDEST_SEARCH = 2_000, 1_000  # pgvector's limits


class PostgresIndex:
    """See `Index` for what each method promises."""

    def __init__(self, database: Postgres) -> None:
        self._database, self._query = database, database.query
        self._searchable: set[tuple[str, int]] = set()
        database.migrate("index", MIGRATIONS)

    def totals(self) -> Totals:
        return Totals(*self._query("SELECT revision, passages, length FROM worktop_totals")[0])

    def snapshot(self, documents: Sequence[str], namespaces: Sequence[tuple[str, str]]) -> IndexSnapshot:
        owners, names = [owner for owner, _ in namespaces], [name for _, name in namespaces]
        ((*totals, etags, bodies),) = self._query(_SNAPSHOT, ([name.encode() for name in documents], owners, names))
        found = {name: etag for name, etag in zip(documents, etags, strict=True) if etag is not None}
        return IndexSnapshot(Totals(*totals), found, bodies)

    def put_document(self, name: str, etag: str, passages: Sequence[tuple[Passage, Sequence[str]]]) -> None:
        with self._database.transaction() as db:
            _replace_document(db, name, passages)
            db.execute("INSERT INTO worktop_documents VALUES (%s, %s)", (name.encode(), etag))

    def remove_document(self, name: str) -> bool:
        with self._database.transaction() as db:
            return _replace_document(db, name, [])

    def etags(self, names: Sequence[str]) -> dict[str, str]:
        return self.snapshot(names, []).etags

    def postings(self, words: Sequence[str]) -> list[Sequence[int]]:
        import numpy as np

        # The words are ours already: a cast takes them as they are, where to_tsquery would parse and stem them.
        lexemes = ["'" + word.replace("\\", "\\\\").replace("'", "''") + "'" for word in words]
        rows = self._query(
            """SELECT (SELECT string_agg(int4send(number), '') FROM worktop_passages WHERE words @@ word::tsquery)
            FROM unnest(%s::text[]) WITH ORDINALITY AS wanted (word, place) ORDER BY place""",
            (lexemes,),
        )
        return [np.frombuffer(found or b"", ">i4").astype(np.int32).data for (found,) in rows]

    def nearest(self, embedder: str, vector: bytes, limit: int) -> list[int]:
        point = _floats(vector)
        self._make_searchable(embedder, len(point))
        cast, rows = _indexed(embedder, len(point))
        search = sql.SQL(
            """SELECT number FROM (
                SELECT digest, {} <#> {}::vector AS distance FROM worktop_vectors WHERE {} ORDER BY distance LIMIT {}
            ) AS near JOIN worktop_passages USING (digest) ORDER BY distance, number LIMIT {}"""
        ).format(cast, str(point), rows, limit, limit)
        # Deleted vectors stay in the graph until a vacuum, so the scan may have to go on to find enough.
        tuning = sql.SQL("SET LOCAL hnsw.ef_search = {}; SET LOCAL hnsw.iterative_scan = strict_order;").format(
            min(max(2 * limit, 100), _WIDEST_SEARCH)
        )
        with self._database.connection() as db:  # sent together, they are one transaction and one round trip
            return [number for (number,) in db.execute(tuning + search).set_result(-1)]

    def _make_searchable(self, embedder: str, dimensions: int) -> None:
        """An HNSW index has one number of dimensions, so each embedder gets its own."""
        if (embedder, dimensions) in self._searchable:
            return
        name = "worktop_vectors_" + blake2b(f"{dimensions} {embedder}".encode(), digest_size=8).hexdigest()
        with self._database.transaction() as db:
            lock_schema(db)
            try:
                db.execute("CREATE EXTENSION IF NOT EXISTS vector")
            except (errors.FeatureNotSupported, errors.UndefinedFile, errors.InsufficientPrivilege) as error:
                raise StoreError(
                    f"Search with an embedder needs pgvector at {self._database.address}. Install it on the server, "
                    "and run CREATE EXTENSION vector in this database as a superuser."
                ) from error
            exists = db.execute("SELECT 1 WHERE to_regclass(%s) IS NOT NULL", (name,)).fetchone()
            if not exists and dimensions <= _MOST_INDEXED_DIMENSIONS:
                create = sql.SQL("CREATE INDEX {} ON worktop_vectors USING hnsw ({} vector_ip_ops) WHERE {}")
                db.execute(create.format(sql.Identifier(name), *_indexed(embedder, dimensions)))
        self._searchable.add((embedder, dimensions))

    def unembedded(self, embedder: str, limit: int) -> list[Passage]:
        rows = self._query(
            """SELECT body, digest, length FROM worktop_passages p WHERE NOT EXISTS (
                SELECT FROM worktop_vectors v WHERE owner = %s AND embedder = %s AND v.digest = p.digest) LIMIT %s""",
            (KNOWLEDGE, embedder, limit),
        )
        return [Passage(*row) for row in rows]

    def passages(self, numbers: Sequence[int]) -> dict[int, Passage]:
        rows = self._query(
            "SELECT number, body, digest, length FROM worktop_passages WHERE number = ANY(%s::integer[])",
            (list(numbers),),
        )
        return {number: Passage(*rest) for number, *rest in rows}

    def vectors(self, owner: str, embedder: str, hashes: Sequence[str]) -> dict[str, bytes]:
        rows = self._query(
            "SELECT digest, vector FROM worktop_vectors WHERE owner = %s AND embedder = %s AND digest = ANY(%s)",
            (owner, embedder, list(hashes)),
        )
        return {content_hash: array("f", vector).tobytes() for content_hash, vector in rows}

    def put_vectors(self, owner: str, embedder: str, vectors: Mapping[str, bytes]) -> None:
        rows = [(owner, content_hash, embedder, _floats(vector)) for content_hash, vector in sorted(vectors.items())]
        if owner == KNOWLEDGE and rows:
            self._make_searchable(embedder, len(rows[0][-1]))
        with self._database.transaction(REPLY_SECONDS + len(rows) / 10) as db:
            if owner == KNOWLEDGE:
                db.execute(_NEXT_REVISION)
            db.cursor().executemany("INSERT INTO worktop_vectors VALUES (%s, %s, %s, %b) ON CONFLICT DO NOTHING", rows)

    def drop_vectors(self, *owners: str) -> None:
        with self._database.transaction() as db:
            if KNOWLEDGE in owners:
                db.execute(_NEXT_REVISION)
            db.execute("DELETE FROM worktop_vectors WHERE owner = ANY(%s::text[])", (list(owners),))

    def memories(self, owner: str, name: str) -> bytes | None:
        rows = self._query("SELECT body FROM worktop_shelves WHERE owner = %s AND name = %s", (owner, name))
        return rows[0][0] if rows else None

    def namespaces(self, owner: str) -> list[str]:
        return [name for (name,) in self._query("SELECT name FROM worktop_shelves WHERE owner = %s", (owner,))]

    def swap_memories(self, owner: str, name: str, old: bytes | None, new: bytes | None) -> bool:
        unchanged = "WHERE owner = %(owner)s AND name = %(name)s AND body = %(old)s"
        if old is None and new is None:
            return self.memories(owner, name) is None
        if old is None:
            change = "INSERT INTO worktop_shelves VALUES (%(owner)s, %(name)s, %(new)s) ON CONFLICT DO NOTHING"
        elif new is None:
            change = f"DELETE FROM worktop_shelves {unchanged}"
        else:
            change = f"UPDATE worktop_shelves SET body = %(new)s {unchanged}"
        return bool(self._query(f"{change} RETURNING 1", {"owner": owner, "name": name, "old": old, "new": new}))

    def scrub(self) -> None:
        """Deleted rows are left to the server's own vacuum."""

    def contents(self) -> Iterator[Item]:
        for name, etag in self._query("SELECT name, stamp FROM worktop_documents"):
            rows = self._query(
                """SELECT body, digest, length, tsvector_to_array(words) FROM worktop_passages
                WHERE document = %s ORDER BY number""",
                (name,),
            )
            yield StoredDocument(name.decode(), etag, [(Passage(*row[:3]), row[3]) for row in rows])
        groups = "SELECT owner, embedder, array_agg(digest) FROM worktop_vectors GROUP BY 1, 2, left(digest, 1)"
        for owner, embedder, hashes in self._query(groups):
            yield StoredVectors(owner, embedder, self.vectors(owner, embedder, hashes))
        for owner, name in self._query("SELECT owner, name FROM worktop_shelves"):
            if (body := self.memories(owner, name)) is not None:
                yield StoredMemories(owner, name, body)

    def close(self) -> None:
        self._database.close()


def _floats(vector: bytes) -> list[float]:
    return array("f", vector).tolist()


def _indexed(embedder: str, dimensions: int) -> tuple[sql.Composed, sql.Composed]:
    """What an embedder's index holds, and for which rows. A search uses the index only if it spells them alike."""
    rows = sql.SQL("owner = {} AND embedder = {} AND cardinality(vector) = {}").format(KNOWLEDGE, embedder, dimensions)
    return sql.SQL("(vector::vector({}))").format(dimensions), rows


def _replace_document(db: Connection, name: str, passages: Sequence[tuple[Passage, Sequence[str]]]) -> bool:
    """Leaves it out of the table of documents, and returns whether it was there."""
    db.execute(_NEXT_REVISION)
    key = name.encode()
    old = db.execute("DELETE FROM worktop_passages WHERE document = %s RETURNING digest, length", (key,)).fetchall()
    db.cursor().executemany(
        """INSERT INTO worktop_passages (document, body, digest, length, words)
        VALUES (%s, %s, %s, %s, array_to_tsvector(%s::text[]))""",
        [(key, *passage, list(words)) for passage, words in passages],
    )
    if old:
        db.execute(
            """DELETE FROM worktop_vectors v WHERE owner = %s AND digest = ANY(%s)
            AND NOT EXISTS (SELECT FROM worktop_passages p WHERE p.digest = v.digest)""",
            (KNOWLEDGE, [content_hash for content_hash, _ in old]),
        )
    db.execute(
        "UPDATE worktop_totals SET passages = passages + %s, length = length + %s",
        (len(passages) - len(old), sum(p.length for p, _ in passages) - sum(length for _, length in old)),
    )
    return db.execute("DELETE FROM worktop_documents WHERE name = %s", (key,)).rowcount > 0
