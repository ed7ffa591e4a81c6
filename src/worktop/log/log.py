"""A session's state, which is nothing but its records applied in order.

Every worker applies the same records, so every worker arrives at the same branches and the same plans.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import cast

from worktop.context.budget import Calibration
from worktop.context.caching import CacheState
from worktop.context.history import Entry
from worktop.context.inputs import ContextItem, Summary
from worktop.formats import FORMATS, Json, Message
from worktop.formats.base import TokenUsage
from worktop.formats.events import loads
from worktop.formats.message import encode
from worktop.log import records
from worktop.log.numbering import Numbering
from worktop.log.records import (
    CallRecord,
    NewMessage,
    PinRecord,
    Record,
    RequestConfig,
    RetractionRecord,
    Rivals,
    RunRecord,
    SummaryRecord,
)
from worktop.log.retractions import Withdrawals, retract, retractions_of_quotes
from worktop.stores import Cursor, Key

LIVE_BRANCHES = 32
"""The branches whose plans are remembered. The messages of older ones stay in the log."""


@dataclass(slots=True, eq=False)
class Branch:
    """One line of history, and the last call that was made on it."""

    id: int
    config: RequestConfig
    entries: list[Entry] = field(default_factory=list)
    seen: list[Json] = field(default_factory=list)
    """Each message as the client last spelt it, for the one comparison that a call makes."""
    tokens: int = 0
    """Of all its messages, as they came."""
    shared_tokens: int = 0
    """Of those that it had before its last call."""
    retractions: Mapping[int, bool] = field(default_factory=dict)
    """The log's, as they stood at that call."""
    items: list[ContextItem] = field(default_factory=list)
    rewritten_at: int = 0
    events: int = 0
    """How many of the log's events its plan has taken in."""
    summarised: Sequence[SummaryRecord] = ()
    """The summariser's work that its last call accounts for."""
    cache: CacheState | None = None
    rivals: Rivals | None = None
    """Of its last call, if that named no session."""

    def until(self, length: int, id: int) -> Branch:
        entries = self.entries[:length]
        tokens = sum([entry.tokens for entry in entries])
        return Branch(
            id,
            self.config,
            entries,
            self.seen[:length],
            tokens,
            items=self.items,
            rewritten_at=min(self.rewritten_at, length),
        )


@dataclass(slots=True)
class AppendedHistory:
    """Messages that were appended one by one. It is apart from the branches, which follow what each call was shown."""

    api: str
    entries: list[Entry]


class Log:
    def __init__(self, key: Key) -> None:
        self.key = key
        self.lock = threading.RLock()
        self._reset()

    def _reset(self) -> None:
        self.cursor = Cursor()
        self.bytes = self.calls = self.last_number = self.branches_made = 0
        self.updated = 0.0
        self.opening = 0
        """The last number that its first call brought."""
        self.origins: Sequence[str] = ()
        """See `Rivals.origins`."""
        self.entries: dict[int, Entry] = {}
        self._numbering, self._withdrawals = Numbering(), Withdrawals()
        self.branches: dict[int, Branch] = {}
        """The current one is last."""
        self.blobs: dict[bytes, bytes] = {}
        self.pins: set[int] = set()
        self.events: list[PinRecord | RetractionRecord] = []
        """Pins and retractions, in order."""
        self.conversation: AppendedHistory | None = None
        """Once a record has appended to it. It starts as the current branch."""
        self.records: list[tuple[Record, int]] = []
        """All but those of calls, each with `last_number` as it then was. Other packages read their state from them."""
        self.retractions: Mapping[int, bool] = {}
        """By entry number: whether any of it is withdrawn, and not just corrected."""
        self.summaries: list[Summary] = []
        self._unreported: tuple[SummaryRecord, ...] = ()
        self.citations = 0
        """The highest number that a passage has been shown under."""
        self._attached: dict[type, object] = {}
        self.calibration: tuple[str, Calibration] | None = None
        """For a model, from the usage reported to this process."""
        self.usage: dict[int, TokenUsage] = {}
        """By call: what was reported to this process, until the next call's record takes it."""

    @property
    def head(self) -> Branch | None:
        return next(reversed(self.branches.values()), None)

    def attached[T](self, kind: type[T], make: Callable[[], T] | None = None) -> T:
        """The log's one object of this type, made on first use. It is dropped if the log is emptied or evicted."""
        if kind not in self._attached:
            self._attached[kind] = (make or kind)()
        return cast(T, self._attached[kind])

    def keep_usage(self, epoch: str, call: int, usage: TokenUsage) -> None:
        """It takes no lock, since an event loop calls it."""
        if epoch == self.cursor.epoch:
            self.usage[call] = usage

    def entries_for(self, known: Sequence[Entry], messages: Iterable[Message], now: float) -> list[Entry]:
        """A whole history, of which `known` is the start. Messages that the log lacks get the next numbers."""
        entries = self._numbering.extended(known, messages, self.last_number, now)
        if self.retractions:
            for at in range(len(known), len(entries)):
                if entries[at].number > self.last_number:
                    for record in self._withdrawals.of(entries[at], self._leading_to(entries, at)):
                        retract(entries[at], record)
        return entries

    def _leading_to(self, entries: list[Entry], at: int) -> Iterator[Entry]:
        """What will be a draft's ancestors, once it is stored."""
        while at and entries[at - 1].number > self.last_number:
            yield entries[at := at - 1]
        yield from self._numbering.lineage(entries[at - 1] if at else None)

    def stored(self, entry: Entry) -> int | NewMessage:
        """How a record holds an entry: whole the first time, and then by its number."""
        if entry.number in self.entries:
            return entry.number
        return NewMessage(entry.number, entry.original.hash, entry.tokens, encode(entry.original.raw))

    def catch_up(self, cursor: Cursor, bodies: Sequence[bytes]) -> None:
        """Apply what a store's `read` returned."""
        if cursor != self.cursor and cursor.length == len(bodies):  # all of it: it is new, or it lost records
            self._reset()
        try:
            for body in bodies:  # one at a time, since most of a record is a plan that the next replaces
                self.apply(records.decode(body), len(body))
        except BaseException:
            self._reset()
            raise
        self.cursor = cursor

    def apply(self, record: Record, size: int = 0, drafts: Mapping[int, Entry] | None = None) -> None:
        """`drafts` are the record's new messages, where the caller has them parsed already."""
        self.bytes += size
        self.updated = record.time
        if isinstance(record, CallRecord):
            self._called(record, drafts or {})
            return
        self.records.append((record, self.last_number))
        if isinstance(record, RunRecord):
            self._appended(record)
        elif isinstance(record, SummaryRecord):
            self.summaries += [record.summary] if record.summary else []
            self._unreported += (record,)
        elif isinstance(record, PinRecord):
            self.events.append(record)
            (self.pins.add if record.pinned else self.pins.discard)(record.number)
        elif isinstance(record, RetractionRecord):
            self.events.append(record)
            self._retracted(record)

    def _retracted(self, record: RetractionRecord) -> None:
        for spelling in self._retract_every_spelling(record):
            for quote in retractions_of_quotes(self.entries.values(), spelling):
                self._retract_every_spelling(quote)

    def _retract_every_spelling(self, record: RetractionRecord) -> list[RetractionRecord]:
        named, covered = self.entries[record.number], Withdrawals()
        for withdrawals in (covered, self._withdrawals):
            withdrawals.add(record, named, self._ancestors(named))
        others = (entry for entry in self.entries.values() if entry is not named)
        spellings = [record, *(one for entry in others for one in covered.of(entry, self._ancestors(entry)))]
        for spelling in spellings:
            self._retract(self.entries[spelling.number], spelling)
        return spellings

    def _ancestors(self, entry: Entry) -> Iterator[Entry]:
        return islice(self._numbering.lineage(entry), 1, None)

    def _retract(self, entry: Entry, record: RetractionRecord) -> None:
        retract(entry, record)
        self.retractions = {**self.retractions, entry.number: bool(entry.retracted)}

    def _appended(self, record: RunRecord) -> None:
        if self.conversation is None:
            self.conversation = AppendedHistory(record.api, list(self.head.entries if self.head else []))
        for added in record.added:
            self._enter(self.conversation.entries, added, record.time, record.api, record.counted_by, {})

    def _called(self, record: CallRecord, drafts: Mapping[int, Entry]) -> None:
        base = None if record.base is None else self.branches[record.base]
        if base and record.shared == len(base.entries):
            branch = self.branches.pop(base.id)
        else:
            config = record.config or self.branches[record.base or 0].config
            branch = base.until(record.shared, self.branches_made) if base else Branch(self.branches_made, config)
            self.branches_made += 1
        self.branches[branch.id] = branch
        if len(self.branches) > LIVE_BRANCHES:
            del self.branches[next(iter(self.branches))]

        branch.config = record.config or branch.config
        branch.shared_tokens, api, counted_by = branch.tokens, branch.config.api, branch.config.counted_by
        for added in record.added:
            entry = self._enter(branch.entries, added, record.time, api, counted_by, drafts)
            branch.seen.append(entry.original.raw)
            branch.tokens += entry.tokens
        branch.retractions = self.retractions
        branch.items = branch.items[: record.reused]  # a copy: others may hold the last plan
        branch.items += record.items
        for item in record.items:
            if item.refs:
                self.citations = max(self.citations, *(ref.number for ref in item.refs))
        branch.events, branch.cache = len(self.events), record.cache
        for call in record.usage:
            self.usage.pop(call, None)
        branch.summarised, self._unreported = self._unreported, ()
        if record.rewrite:
            branch.rewritten_at = len(branch.entries)
        self.blobs |= record.blobs
        branch.rivals = record.rivals
        if not self.calls:
            self.opening, self.origins = self.last_number, record.rivals.origins if record.rivals else ()
        self.calls += 1

    def _enter(
        self,
        history: list[Entry],
        added: int | NewMessage,
        time: float,
        api: str,
        counted_by: str,
        drafts: Mapping[int, Entry],
    ) -> Entry:
        if isinstance(added, int):
            entry = self.entries[added]
        else:
            entry = self.entries[added.number] = drafts.get(added.number) or _entry(added, time, api, counted_by)
            self._numbering.add(entry, history[-1] if history else None)
            self.last_number = max(self.last_number, added.number)
            for record in self._withdrawals.of(entry, self._ancestors(entry)) if self.retractions else ():
                self._retract(entry, record)
        history.append(entry)
        return entry


def _entry(stored: NewMessage, time: float, api: str, counted_by: str) -> Entry:
    raw = loads(stored.body)
    message = Message(FORMATS[api], raw, stored.hash)
    return Entry(stored.number, time, message, message, stored.tokens, counted_by)
