"""One run's hold on a session: a lease, and the changes that it has yet to store.

The lease is the latest `RunRecord`. Every write is a compare-and-set on the log, made only while that record is this
run's own, so a worker that stalls past its lease cannot write over its successor.
"""

import secrets
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from worktop import tokens
from worktop.agent.frozen import frozen
from worktop.agent.state import AgentState
from worktop.engine import Engine
from worktop.errors import SessionBusy
from worktop.fitted import Fitted
from worktop.formats import FORMATS, Json, Message
from worktop.log.log import AppendedHistory, Log
from worktop.log.logs import fence
from worktop.log.records import RunRecord, StateChange
from worktop.stores import Key


class SessionLease:
    """Its attributes show the session with this run's changes, stored or not."""

    def __init__(self, engine: Engine, key: Key, api: str, seconds: float) -> None:
        self._logs, self._clock, self._tokenizer = engine.logs, engine.clock, engine.settings.tokenizer
        self._engine, self._log, self._seconds = engine, Log(key), seconds
        self._holder = secrets.token_hex(6)
        self._lock = threading.RLock()  # tools on several threads share a lease
        self._unsaved: list[Message] = []
        self._changes: list[StateChange] = []
        self._results: dict[int, bytes] = {}
        self._epoch = ""
        self._spending = Counter[str]()
        self._over = self.held = False
        self.fmt = FORMATS[api]
        """The format of the session, which is that of its first model."""
        self.messages: list[Json] = []
        self.state: Json = {}
        self.spent = Counter[str]()
        self.finished: dict[int, bytes] = {}
        self.approvals = b"[]"

    def take(self, *, existing: bool = False) -> bool:
        """Take the lease, unless another run holds it. With `existing`, a session that is absent is left absent."""
        log = self._log = self._logs.open(self._log.key)
        with self._lock, log.lock:
            if existing or self._is_taken():
                self._logs.refresh(log)
            while not (self._over or self._is_taken()):
                if existing and log.conversation is None:
                    return True
                began = log.conversation or (log.head and log.head.config)
                self.fmt = FORMATS[began.api] if began else self.fmt
                now = self._clock()
                if self._logs.append(log, RunRecord(now, self._holder, now + self._seconds, self.fmt.api)):
                    self._epoch = log.cursor.epoch
                    self._load(AgentState.of(log))
                    return True
            return False

    def _is_taken(self) -> bool:
        return AgentState.of(self._log).until > self._clock()

    def _load(self, stored: AgentState) -> None:
        self.held, self.messages, self.state = True, list(stored.messages), dict(stored.values)
        self.spent, self.finished, self.approvals = stored.spent.copy(), dict(stored.finished), stored.approvals

    def add(self, messages: Iterable[Json]) -> None:
        checked = [Message.copy_of(self.fmt, message, "message") for message in messages]
        self._unsaved += checked
        self.messages += (frozen(message.raw) for message in checked)
        self.finished, self.approvals = {}, b"[]"

    def with_retractions(self, messages: Sequence[Json]) -> list[Json]:
        """`fit` applies retractions itself, but would not know a message in another format."""
        log = self._log
        with log.lock:
            self._logs.refresh(log)
            pairs = zip(self.messages, log.conversation.entries if log.conversation else (), strict=False)
            now = {id(given): entry.message.raw for given, entry in pairs if entry.message is not entry.original}
        return [now.get(id(message), message) for message in messages]

    def exists(self) -> bool:
        """Whether the session has escaped deletion since the lease was taken."""
        return self._logs.open(self._log.key, fresh=True).cursor.epoch == self._epoch

    def fit(self, request: Json, **options: Any) -> Fitted:
        """`Engine.fit`, which stores nothing unless the lease is still held."""
        with fence.set(self._check):
            return self._engine.fit(request, **options)

    def _check(self, log: Log) -> None:
        if not self._holds(log):
            self._logs.refresh(log)  # it may be another copy than ours, and behind
            if not self._holds(log):
                raise self._lost()

    def _holds(self, log: Log) -> bool:
        return self.held and log.conversation is not None and AgentState.of(log).holder == self._holder

    def _lost(self) -> SessionBusy:
        name = self._log.key.session
        return SessionBusy(f"Session {name!r} was deleted, or taken over when this run's lease ran out.")

    def finish(self, at: int, result: bytes) -> None:
        """Keep a tool's result for the next save, which is made even if the run is abandoned."""
        with self._lock:
            self._results[at] = result

    def change(self, change: Callable[[Json], StateChange]) -> None:
        """`change` sees the latest state, and no other change comes between."""
        with self._lock:
            made = change(self.state)
            made.apply(self.state)
            self._changes.append(made)

    def spend(self, amounts: Mapping[str, int]) -> None:
        with self._lock:
            self.spent.update(amounts)
            self._spending.update(amounts)

    def save(
        self, finished: Mapping[int, bytes] | None = None, approvals: bytes | None = None, *, last: bool = False
    ) -> None:
        """Store all changes at once. The `last` save gives up the lease."""
        with self._lock:
            record = RunRecord(0, self._holder, 0, self.fmt.api, "", [], self._changes, dict(self._spending))
            results = {} if self._unsaved else self._results  # the messages hold them
            record.finished, record.approvals = {**results, **(finished or {})}, approvals
            self._write(record, self._unsaved, last)
            self._unsaved, self._changes, self._results, self._spending = [], [], {}, Counter()
            self.finished |= record.finished
            self.approvals = approvals or self.approvals

    def renew(self) -> None:
        with self._lock:
            if self.held:
                self._write(RunRecord(0, self._holder, 0, self.fmt.api), [], last=False)

    def abandon(self) -> None:
        """Give up the lease. What was spent still counts, and tools that ran keep their results and state."""
        with self._lock:
            self._over, self._unsaved = True, []
            if not self._results:
                self._changes = []
            if self.held:
                self.save(last=True)

    def _write(self, record: RunRecord, messages: list[Message], last: bool) -> None:
        log = self._log
        with log.lock:
            while log.conversation and self._holds(log):
                record.time = self._clock()
                record.until = 0 if last else record.time + self._seconds
                self._number(record, messages, log.conversation)
                if self._logs.append(log, record):
                    self.held = not last
                    return
            self.held = False
        raise self._lost()

    def _number(self, record: RunRecord, messages: list[Message], conversation: AppendedHistory) -> None:
        """A message that `fit` has stored already is named by its number."""
        log = self._log
        config = log.head.config if log.head and log.head.config.api == self.fmt.api else None
        record.added, record.counted_by = [], config.counted_by if config and messages else ""
        for entry in log.entries_for(conversation.entries, messages, record.time)[len(conversation.entries) :]:
            if config and entry.number not in log.entries:
                entry.tokens = tokens.Counter(config.model, self.fmt.api, self._tokenizer).message(entry.original.raw)
            record.added.append(log.stored(entry))
