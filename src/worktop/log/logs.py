"""The logs of a store, kept parsed in memory, and the search for the one that an unnamed history belongs to.

Without a session, a conversation is known by its history. Each call leaves hashes of its history in the store,
and the next call looks among them for the longest prefix of its own.
"""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from hashlib import blake2b

from worktop.cache import Cache
from worktop.context.history import Entry
from worktop.errors import StoreError
from worktop.log import records
from worktop.log.expiry import Expiry
from worktop.log.log import LIVE_BRANCHES, Branch, Log
from worktop.log.match import GivenHistory, Match, Reader
from worktop.log.memories import without_facts
from worktop.stores import ConnectionLost, Cursor, Key, Store
from worktop.stores.parts import RecordWithParts

UNNAMED = "~"
"""Starts the names given to conversations that came without a session."""

OWN_START = 8
"""A start of fewer messages than this may well be shared by strangers."""
HINT_LOOKBACK, PREFIX_LOOKBACK = 16, 1000  # messages back from the end
HINTS_PER_LOG = 6  # a hint is of use only while its log is in memory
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
        self._hints = Cache[tuple[str, str, int, bytes], tuple[str, int]](capacity // LOG_OVERHEAD * HINTS_PER_LOG + 64)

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
            if prefix_hashes and (branch := log.head):
                for at in range(max(len(branch.entries) - 2, 0), len(branch.entries)):
                    hint = (log.key.tenant, log.key.user, at, branch.entries[at].original.hash)
                    self._hints.put(hint, (log.key.session, branch.id))
            return True

    def delete(self, key: Key, length: int | None = None) -> bool:
        """Given a `length`, it is not scrubbed, unless it has grown past that."""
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

    def locate(self, key: Key, reader: Reader) -> tuple[Log, GivenHistory, list[bytes]]:
        """A call's log, its history read against that, and the prefix hashes to store if it named no session."""
        if key.session == UNNAMED:
            log, history, prefix_hashes = self._find(key.tenant, key.user, reader)
        else:
            log, prefix_hashes = self.open(key), []
            with log.lock:
                history = reader.read(log.head)
        if history.candidate and history.skips_a_call():  # cheaper than planning, and then losing the append
            with log.lock:
                self.refresh(log)
                history = history if prefix_hashes else reader.read(log.head)
        return log, history, prefix_hashes

    def target_log(self, log: Log, match: Match, prefix_hashes: Sequence[bytes]) -> Log | None:
        """Where to store a history that was matched in `log`. None if the log was behind, so the match is void."""
        if not prefix_hashes or not _forks(log, match):
            return log
        seen = log.cursor
        self.refresh(log)
        name = UNNAMED + blake2b(log.key.session.encode() + prefix_hashes[-1], digest_size=12).hexdigest()
        return Log(log.key._replace(session=name)) if log.cursor == seen else None

    def _find(self, tenant: str, user: str, reader: Reader) -> tuple[Log, GivenHistory, list[bytes]]:
        """The log that knows most of an unnamed history."""
        history = reader.read(self._hinted(tenant, user, reader))
        hashes = history.hashes()
        name, prefix_hashes = None, []
        farthest = max(len(hashes) - PREFIX_LOOKBACK, 0)
        for start in dict.fromkeys((max(history.shared - 2, farthest), farthest)):  # nearly always, the first will do
            prefix_hashes = _prefix_hashes(records.encode([tenant, user, reader.fmt.api]), hashes, start)
            if name := self.store.find(tenant, user, prefix_hashes):
                break
        # The second hash finds the conversation even if the client goes on to change its last message.
        return self.open(Key(tenant, user, name or UNNAMED + prefix_hashes[-1].hex())), history, prefix_hashes[-2:]

    def _hinted(self, tenant: str, user: str, reader: Reader) -> Branch | None:
        """A branch that the history probably follows. A wrong guess costs only time."""
        for at in range(len(reader.items) - 1, max(len(reader.items) - HINT_LOOKBACK, 0) - 1, -1):
            hint = self._hints.get((tenant, user, at, reader.copy(at).hash))
            if hint and (log := self._logs.get(Key(tenant, user, hint[0]))):
                return log.branches.get(hint[1])
        return None


def _prefix_hashes(scope: bytes, hashes: Sequence[bytes], start: int) -> list[bytes]:
    """A hash of the history up to each message from `start` on."""
    chain = blake2b(scope + b"".join(hashes[:start]), digest_size=12)
    prefix_hashes = [] if hashes else [chain.digest()]
    for content_hash in hashes[start:]:
        chain.update(content_hash)
        prefix_hashes.append(chain.digest())
    return prefix_hashes


def _forks(log: Log, match: Match) -> bool:
    """Whether an unnamed history moves to a log of its own: everyone who opens with "hello" starts in one."""
    if match.base is None or match.shared == len(match.base.entries):
        return False
    return match.shared < OWN_START or log.branches_made >= LIVE_BRANCHES
