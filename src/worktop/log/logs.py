"""The logs of a store, kept parsed in memory."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar

from worktop.cache import Cache
from worktop.context.history import Entry
from worktop.errors import StoreError
from worktop.log import records
from worktop.log.expiry import Expiry
from worktop.log.fingerprints import size_of
from worktop.log.log import Log
from worktop.log.match import GivenHistory, Reader
from worktop.log.memories import without_facts
from worktop.stores import ConnectionLost, Cursor, Key, Store
from worktop.stores.parts import RecordWithParts

UNNAMED = "~"
"""Starts the names given to conversations that came without a session."""

MOST_ATTEMPTS = 3
"""Of one call, by an SDK's default. More calls that are the same are taken to be different people's."""
GREETING = 16  # bytes
LOG_OVERHEAD = 48_000
"""Bytes. A short log takes many times its stored size once parsed, and is quick to read again."""

fence = ContextVar[Callable[[Log], None] | None]("fence", default=None)
"""Raises if a call may not be appended to this log. An agent sets it around `fit`, which would otherwise write a
deleted session back. The append is a compare-and-set, so the log cannot change between the check and the write."""


class Logs:
    def __init__(
        self,
        store: Store,
        capacity: int,
        forget: Callable[[Key, int | None], None],
        scrub: Callable[[], None],
        expiry: Expiry,
    ) -> None:
        """`forget` erases what is kept elsewhere of one message of a session, or of all of it.

        `scrub` clears what was erased out of the files.
        """
        self.store, self.forget, self.scrub, self.expiry = store, forget, scrub, expiry
        self._logs = Cache[Key, Log](capacity)

    def cached(self, key: Key) -> Log | None:
        return self._logs.get(key)

    def open(self, key: Key, fresh: bool = False) -> Log:
        """Unless `fresh`, the log may be behind the store. An append finds that out."""
        log = self._logs.get(key)
        if log is None or fresh or self.expiry.is_due(log):
            log = log or Log(key)
            with log.lock:
                self.refresh(log)
                if self.expiry.is_due(log):
                    self.expiry.drop(key, log.cursor.length)
                    self.refresh(log)
        return log

    def refresh(self, log: Log) -> None:
        with log.lock:
            log.catch_up(*self.store.read(log.key, log.cursor))
            self._keep(log)

    def append(
        self,
        log: Log,
        record: records.Record,
        drafts: Mapping[int, Entry] | None = None,
        prefix_hashes: Sequence[bytes] = (),
    ) -> bool:
        """Store a record and apply it. If another worker wrote first, take in its records instead and return False."""
        body = records.encode(without_facts(record))
        if isinstance(record, records.CallRecord):
            body = RecordWithParts.of(body, record.blobs.values())
        self.expiry.keep_sweeping()
        with log.lock:
            if isinstance(record, records.CallRecord) and (check := fence.get()):
                check(log)
            try:
                cursor = self.store.append(log.key, log.cursor, body, prefix_hashes)
            except ConnectionLost:  # if only the reply was lost, this adds nothing
                cursor = self.store.append(log.key, log.cursor, body, prefix_hashes)
            if cursor is None:
                self.refresh(log)
                return False
            if not isinstance(cursor, Cursor) or cursor.length != log.cursor.length + 1:
                raise StoreError(f"{type(self.store).__name__}.append is no compare-and-set. See worktop.stores.Store.")
            log.apply(record, len(body), drafts)
            log.cursor = cursor
            self._keep(log)
            return True

    def delete(self, key: Key, length: int | None = None) -> bool:
        """Given a `length`, it is not scrubbed, unless it has grown past that."""
        if length is None and key.session.startswith(UNNAMED):
            for attempt in self._earlier_attempts(key):
                self.delete(attempt)
        self.forget(key, None)  # first, so that a failure leaves a session to delete again
        scrubbed = length is None or not self.store.delete(key, length)
        try:
            found = self.store.delete(key) if scrubbed else True
        finally:  # it may be deleted, though not yet scrubbed
            if log := self._logs.get(key):
                self.refresh(log)  # empties it for those who still hold it
            self._logs.drop(key)
            self.forget(key, None)  # what was derived meanwhile; a later writer finds the session gone
        if scrubbed:
            self.scrub()
        return found

    def _keep(self, log: Log) -> None:
        self._logs.put(log.key, log, log.bytes + LOG_OVERHEAD)

    def read(self, key: Key, reader: Reader) -> tuple[Log, GivenHistory]:
        """A named session's log, and a call's history read against it."""
        log = self.open(key)
        with log.lock:
            history = reader.read(log.head)
            if history.candidate and history.skips_a_call():  # cheaper than planning, and then losing the append
                self.refresh(log)
                history = reader.read(log.head)
        return log, history

    def _earlier_attempts(self, key: Key) -> list[Key]:
        """The sessions that retries left behind when an unnamed conversation moved on. They hold only what it holds."""
        attempts = []
        with suppress(StoreError):  # a damaged session can still be deleted
            log = self.open(key, fresh=True)
            said = {entry.original.hash for entry in list(log.entries.values())}
            for name in log.origins if len(log.origins) <= MOST_ATTEMPTS else ():
                origin = self.open(key._replace(session=name), fresh=True)
                held = [entry.original for entry in list(origin.entries.values())]
                if all(one.hash in said for one in held) and sum(size_of(one.view) for one in held) > GREETING:
                    attempts.append(origin.key)
        return attempts
