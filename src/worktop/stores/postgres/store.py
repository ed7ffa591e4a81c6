"""Sessions in PostgreSQL. Reading and appending take one statement each.

In the schema, a seal is a `Cursor.checksum`, an alias is a prefix hash, and a tally is a group of counters.
"""

import json
import math
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence

from worktop.stores.base import Cursor, Key, SessionInfo, StoredCounters, StoredSession
from worktop.stores.parts import joined, split
from worktop.stores.postgres.connection import Postgres
from worktop.stores.postgres.index import PostgresIndex
from worktop.stores.remote import checksum, checksums

MIGRATIONS = [
    [
        """CREATE TABLE worktop_sessions (
            id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, tenant text NOT NULL, "user" text NOT NULL,
            name text NOT NULL, epoch text NOT NULL, length integer NOT NULL, seal text NOT NULL,
            updated float8 NOT NULL, UNIQUE (tenant, "user", name))""",
        """CREATE TABLE worktop_records (
            session bigint REFERENCES worktop_sessions ON DELETE CASCADE, length integer, seal text NOT NULL,
            body bytea NOT NULL, PRIMARY KEY (session, length))""",
        """CREATE TABLE worktop_aliases (
            alias bytea PRIMARY KEY, session bigint NOT NULL REFERENCES worktop_sessions ON DELETE CASCADE)""",
        "CREATE INDEX ON worktop_aliases (session)",
        "CREATE TABLE worktop_tallies (name text PRIMARY KEY, totals jsonb NOT NULL, expires float8 NOT NULL)",
        "CREATE INDEX ON worktop_tallies (expires)",
        # Returns the epoch if the record is now in its place. Each statement sees what the one before waited for.
        """CREATE FUNCTION worktop_append(
            _tenant text, _user text, _name text, _epoch text, _length integer, _seal text,
            new_epoch text, new_seal text, record bytea, aliases bytea[]
        ) RETURNS text LANGUAGE plpgsql AS $$
        DECLARE found_id bigint; moment float8 := extract(epoch FROM clock_timestamp());
        BEGIN
            IF _epoch = '' THEN
                INSERT INTO worktop_sessions VALUES (DEFAULT, _tenant, _user, _name, new_epoch, 1, new_seal, moment)
                ON CONFLICT DO NOTHING RETURNING id INTO found_id;
            ELSE
                UPDATE worktop_sessions SET length = length + 1, seal = new_seal, updated = moment
                WHERE (tenant, "user", name, epoch, length, seal) = (_tenant, _user, _name, _epoch, _length, _seal)
                RETURNING id INTO found_id;
            END IF;
            IF found_id IS NULL THEN
                RETURN (SELECT epoch FROM worktop_sessions JOIN worktop_records r ON session = id
                    WHERE (tenant, "user", name) = (_tenant, _user, _name) AND _epoch IN ('', epoch)
                    AND r.length = _length + 1 AND r.seal = new_seal);
            END IF;
            INSERT INTO worktop_records VALUES (found_id, _length + 1, new_seal, record);
            INSERT INTO worktop_aliases SELECT DISTINCT unnest(aliases), found_id ORDER BY 1
            ON CONFLICT (alias) DO UPDATE SET session = found_id;
            RETURN new_epoch;
        END $$""",
    ],
    [
        "CREATE TABLE worktop_parts (hash bytea PRIMARY KEY, body bytea NOT NULL)",
        """CREATE TABLE worktop_record_parts (
            session bigint REFERENCES worktop_sessions ON DELETE CASCADE, length integer, start integer,
            hash bytea NOT NULL, PRIMARY KEY (session, length, start))""",
        "CREATE INDEX ON worktop_record_parts (hash)",
        # Both functions lock parts in the order of their hashes, so none is dropped just as a record takes it up.
        """CREATE FUNCTION worktop_add_parts(
            _epoch text, _tenant text, _user text, _name text, _length integer,
            starts integer[], hashes bytea[], bodies bytea[]
        ) RETURNS text LANGUAGE plpgsql AS $$
        DECLARE part record;
        BEGIN
            IF _epoch IS NULL THEN RETURN NULL; END IF;
            FOR part IN SELECT * FROM unnest(starts, hashes, bodies) AS given (start, hash, body) ORDER BY hash LOOP
                LOOP
                    PERFORM FROM worktop_parts WHERE hash = part.hash FOR KEY SHARE;
                    EXIT WHEN FOUND;
                    INSERT INTO worktop_parts VALUES (part.hash, part.body) ON CONFLICT DO NOTHING;
                END LOOP;
                INSERT INTO worktop_record_parts SELECT id, _length, part.start, part.hash FROM worktop_sessions
                WHERE (tenant, "user", name, epoch) = (_tenant, _user, _name, _epoch) ON CONFLICT DO NOTHING;
            END LOOP;
            RETURN _epoch;
        END $$""",
        """CREATE FUNCTION worktop_drop_unused_parts() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN
            PERFORM FROM worktop_parts WHERE hash IN (SELECT hash FROM gone) ORDER BY hash FOR UPDATE;
            DELETE FROM worktop_parts p WHERE hash IN (SELECT hash FROM gone)
            AND NOT EXISTS (SELECT FROM worktop_record_parts WHERE hash = p.hash);
            RETURN NULL;
        END $$""",
        """CREATE TRIGGER drop_unused_parts AFTER DELETE ON worktop_record_parts REFERENCING OLD TABLE AS gone
            FOR EACH STATEMENT EXECUTE FUNCTION worktop_drop_unused_parts()""",
    ],
]

_NAMED = '(tenant, "user", name) = (%s, %s, %s)'
_NOW = "extract(epoch FROM statement_timestamp())::float8"


class PostgresStore:
    """See `Store` for what each method promises."""

    def __init__(self, database: Postgres) -> None:
        self.database, self._query = database, database.query
        database.migrate("sessions", MIGRATIONS)

    def read(self, key: Key, after: Cursor) -> tuple[Cursor, list[bytes]]:
        rows = self._query(
            f"""SELECT epoch, s.length, seal, known, lengths, starts, bodies, ARRAY(
                SELECT body FROM worktop_records WHERE session = s.id AND length > known ORDER BY length
            ) FROM worktop_sessions s, LATERAL (
                SELECT coalesce(max(length), 0) AS known FROM worktop_records
                WHERE session = s.id AND (s.epoch, length, seal) = (%s, %s, %s)
            ) AS seen, LATERAL (
                SELECT array_agg(length) AS lengths, array_agg(start) AS starts, array_agg(body) AS bodies
                FROM worktop_record_parts JOIN worktop_parts USING (hash) WHERE session = s.id AND length > known
            ) AS parts WHERE {_NAMED}""",
            (*after, *key),
        )
        if not rows:
            return Cursor(), []
        *end, known, lengths, starts, bodies, records = rows[0]
        return Cursor(*end), joined(records, known + 1, zip(lengths, starts, bodies, strict=True) if lengths else ())

    def append(self, key: Key, at: Cursor, record: bytes, prefix_hashes: Sequence[bytes] = ()) -> Cursor | None:
        new_checksum, (rest, parts) = checksum(at.checksum, record), split(record)
        call = "worktop_append(%s, %s, %s, %s, %s::integer, %s, %s, %s, %s, %s::bytea[])"
        values = [*key, *at, at.epoch or secrets.token_hex(8), new_checksum, rest, list(prefix_hashes)]
        if parts:
            call = f"worktop_add_parts({call}, %s, %s, %s, %s::integer, %s::integer[], %b::bytea[], %b::bytea[])"
            values += [*key, at.length + 1, *map(list, zip(*parts, strict=True))]
        ((epoch,),) = self._query(f"SELECT {call}", values)
        return Cursor(epoch, at.length + 1, new_checksum) if epoch else None

    def find(self, tenant: str, user: str, prefix_hashes: Sequence[bytes]) -> str | None:
        rows = self._query(
            """SELECT name FROM unnest(%s::bytea[]) WITH ORDINALITY AS wanted (alias, place)
            JOIN worktop_aliases USING (alias) JOIN worktop_sessions ON id = session
            WHERE tenant = %s AND "user" = %s ORDER BY place DESC LIMIT 1""",
            (list(prefix_hashes), tenant, user),
        )
        return rows[0][0] if rows else None

    def sessions(self, tenant: str | None, user: str | None, before: float = math.inf) -> list[SessionInfo]:
        wanted = {test: value for test, value in (("tenant = %s", tenant), ('"user" = %s', user)) if value is not None}
        rows = self._query(
            f"""SELECT tenant, "user", name, length, updated FROM worktop_sessions
            WHERE {" AND ".join([*wanted, "updated < %s"])} ORDER BY updated DESC""",
            (*wanted.values(), before),
        )
        return [SessionInfo(Key(*row[:3]), *row[3:]) for row in rows]

    def delete(self, key: Key, length: int | None = None) -> bool:
        sql = f"DELETE FROM worktop_sessions WHERE {_NAMED} AND length = coalesce(%s, length) RETURNING 1"
        return bool(self._query(sql, (*key, length)))

    def delete_many(self, sessions: Sequence[SessionInfo]) -> list[Key]:
        columns = [list(column) for column in zip(*((*info.key, info.records) for info in sessions), strict=True)]
        sql = """DELETE FROM worktop_sessions WHERE (tenant, "user", name, length) IN (
            SELECT * FROM unnest(%s::text[], %s::text[], %s::text[], %s::integer[])) RETURNING tenant, "user", name"""
        return [Key(*row) for row in self._query(sql, columns)] if sessions else []

    def drop_counters(self, chosen: Callable[[str], bool]) -> int:
        names = [name for (name,) in self._query("SELECT name FROM worktop_tallies") if chosen(name)]
        return len(self._query("DELETE FROM worktop_tallies WHERE name = ANY(%s::text[]) RETURNING 1", (names,)))

    def increment(self, name: str, amounts: Mapping[str, int], seconds: float) -> dict[str, int]:
        if not amounts:
            rows = self._query(f"SELECT totals FROM worktop_tallies WHERE name = %s AND expires > {_NOW}", (name,))
            return rows[0][0] if rows else {}
        totals: dict[str, int] = self._query(
            f"""WITH swept AS (
                DELETE FROM worktop_tallies WHERE name = ANY(ARRAY(
                    SELECT name FROM worktop_tallies WHERE expires <= {_NOW} AND name <> %(name)s
                    LIMIT 10 FOR UPDATE SKIP LOCKED))
            )
            INSERT INTO worktop_tallies AS held VALUES (%(name)s, %(amounts)s::jsonb, {_NOW} + %(seconds)s)
            ON CONFLICT (name) DO UPDATE SET expires = excluded.expires, totals = (
                SELECT jsonb_object_agg(key, total) FROM (
                    SELECT key, sum(value::bigint) AS total FROM (
                        SELECT * FROM jsonb_each(excluded.totals)
                        UNION ALL SELECT * FROM jsonb_each(held.totals) WHERE held.expires > {_NOW}
                    ) AS amounts GROUP BY key
                ) AS sums
            ) RETURNING totals""",
            {"name": name, "amounts": json.dumps(dict(amounts)), "seconds": seconds},
        )[0][0]
        return totals

    def contents(self) -> Iterator[StoredSession | StoredCounters]:
        for info in self.sessions(None, None):
            end, records = self.read(info.key, Cursor())
            sql = f"SELECT alias FROM worktop_aliases JOIN worktop_sessions ON id = session WHERE {_NAMED}"
            prefix_hashes = [prefix_hash for (prefix_hash,) in self._query(sql, info.key)]
            if records:
                yield StoredSession(info.key, end.epoch, info.updated, records, prefix_hashes)
        for row in self._query(f"SELECT name, totals, expires - {_NOW} FROM worktop_tallies WHERE expires > {_NOW}"):
            yield StoredCounters(*row)

    def restore(self, session: StoredSession) -> bool:
        sums = checksums(session.records)
        with self.database.transaction() as db:
            row = db.execute(
                "INSERT INTO worktop_sessions VALUES (DEFAULT, %s, %s, %s, %s, %s, %s, %s) "
                "ON CONFLICT DO NOTHING RETURNING id",
                (*session.key, session.epoch, len(sums), sums[-1], session.updated),
            ).fetchone()
            if row:
                db.execute(
                    """INSERT INTO worktop_records SELECT %s, length, seal, body
                    FROM unnest(%s::text[], %b::bytea[]) WITH ORDINALITY AS given (seal, body, length)""",
                    (*row, sums, session.records),
                )
                db.execute(
                    "INSERT INTO worktop_aliases SELECT unnest(%s::bytea[]), %s ON CONFLICT DO NOTHING",
                    (session.prefix_hashes, *row),
                )
            return row is not None

    def open_index(self) -> PostgresIndex:
        return PostgresIndex(self.database)

    def close(self) -> None:
        self.database.close()
