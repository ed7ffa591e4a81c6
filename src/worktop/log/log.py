"""A session's state, which is nothing but its records applied in order.

Every worker applies the same records, so every worker arrives at the same branches and the same plans.
"""

import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import cast

from worktop.context.budget import Calibration
from worktop.context.caching import CacheState
from worktop.context.history import Entry
from worktop.context.inputs import ContextItem, Summary
from worktop.formats import FORMATS, Json, Message, MessageEdit
from worktop.formats.base import TokenUsage
from worktop.formats.events import loads
from worktop.formats.message import encode
from worktop.log import records
from worktop.log.records import (
    CallRecord,
    NewMessage,
    PinRecord,
    Record,
    RequestConfig,
    RetractionRecord,
    RunRecord,
    SummaryRecord,
)
from worktop.stores import Cursor, Key

LIVE_BRANCHES = 32
"""The branches whose plans are remembered. The messages of older ones stay in the log."""

RETRACTED = "[Retracted.]"


@dataclass(slots=True, eq=False)
class Branch:
    """One line of history, and the last call that was made on it."""

    id: int
    config: RequestConfig
    entries: list[Entry] = field(default_factory=list)
    seen: list[Json] = field(default_factory=list)
    """Each message as the client last spelt it, for the one comparison that a call makes."""
    occurrences: Counter[bytes] = field(default_factory=Counter)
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

    def until(self, length: int, id: int) -> Branch:
        entries = self.entries[:length]
        occurrences = Counter([entry.original.hash for entry in entries])
        tokens = sum([entry.tokens for entry in entries])
        return Branch(
            id,
            self.config,
            entries,
            self.seen[:length],
            occurrences,
            tokens,
            items=self.items,
            rewritten_at=min(self.rewritten_at, length),
        )


@dataclass(slots=True)
class AppendedHistory:
    """Messages that were appended one by one. It is apart from the branches, which follow what each call was shown."""

    api: str
    entries: list[Entry]
    occurrences: Counter[bytes]


class Log:
    def __init__(self, key: Key) -> None:
        self.key = key
        self.lock = threading.RLock()
        self._reset()

    def _reset(self) -> None:
        self.cursor = Cursor()
        self.bytes = self.calls = self.last_number = self.branches_made = 0
        self.updated = 0.0
        self.entries: dict[int, Entry] = {}
        self._firsts: dict[bytes, Entry] = {}
        self._repeats: dict[bytes, list[Entry]] = {}
        """By hash. The nth time that a branch says the same thing, it is the nth entry that said it."""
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

    def entries_for(self, messages: Iterable[Message], before: Mapping[bytes, int], now: float) -> list[Entry]:
        """For messages that follow a history with these occurrences. Those that the log lacks get the next numbers."""
        entries, number = [], self.last_number
        said: dict[bytes, int] = {}
        for message in messages:
            content_hash = message.hash
            nth = said.get(content_hash) or before.get(content_hash, 0)
            said[content_hash] = nth + 1
            if nth == 0 and content_hash in self._firsts:
                entries.append(self._firsts[content_hash])
            elif 0 < nth <= len(self._repeats.get(content_hash, ())):
                entries.append(self._repeats[content_hash][nth - 1])
            else:
                number += 1
                entries.append(Entry(number, now, message, message, 0, ""))
        return entries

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
            for one in (record, *_retractions_of_quotes(self.entries.values(), record)):
                _retract(entry := self.entries[one.number], one)
                self.retractions = {**self.retractions, entry.number: bool(entry.retracted)}

    def _appended(self, record: RunRecord) -> None:
        if self.conversation is None:
            start = self.head.entries if self.head else []
            self.conversation = AppendedHistory(
                record.api, list(start), Counter(entry.original.hash for entry in start)
            )
        for added in record.added:
            entry = self._enter(added, record.time, record.api, record.counted_by, {})
            self.conversation.entries.append(entry)
            self.conversation.occurrences[entry.original.hash] += 1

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
        branch.shared_tokens, branch.retractions = branch.tokens, self.retractions
        for added in record.added:
            entry = self._enter(added, record.time, branch.config.api, branch.config.counted_by, drafts)
            message = entry.original
            branch.entries.append(entry)
            branch.seen.append(message.raw)
            branch.occurrences[message.hash] = branch.occurrences.get(message.hash, 0) + 1  # `+=` is far slower
            branch.tokens += entry.tokens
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
        self.calls += 1

    def _enter(
        self, added: int | NewMessage, time: float, api: str, counted_by: str, drafts: Mapping[int, Entry]
    ) -> Entry:
        if isinstance(added, int):
            return self.entries[added]
        entry = self.entries[added.number] = drafts.get(added.number) or _entry(added, time, api, counted_by)
        if self._firsts.setdefault(added.hash, entry) is not entry:
            self._repeats.setdefault(added.hash, []).append(entry)
        if added.number > self.last_number:
            self.last_number = added.number
        return entry


def _entry(stored: NewMessage, time: float, api: str, counted_by: str) -> Entry:
    raw = loads(stored.body)
    message = Message(FORMATS[api], raw, stored.hash)
    return Entry(stored.number, time, message, message, stored.tokens, counted_by)


def _retractions_of_quotes(entries: Iterable[Entry], record: RetractionRecord) -> list[RetractionRecord]:
    """Retractions of the `recall` results that may quote the message: searches that hit it, and reads."""
    number = record.number
    quotes = re.compile(rf"`{{3,}}data from (?:#?{number}\D|#?\d+-|earlier in this conversation(?s:.*?)\n#{number} )")
    return [
        RetractionRecord(record.time, entry.number, index, None)
        for entry in entries
        for index, result in enumerate(entry.view.results)
        if quotes.match(result.text)
    ]


def _retract(entry: Entry, record: RetractionRecord) -> None:
    """Calls and results keep their places as stubs, so that they stay paired."""
    view, text = entry.view, record.correction or RETRACTED
    if record.result is not None:
        edit = MessageEdit(results={record.result: text}, no_attachments=len(view.results) == 1)
    else:
        edit = MessageEdit(
            text=text if view.text or not (view.results or view.calls) else None,
            results=dict.fromkeys(range(len(view.results)), RETRACTED),
            arguments={} if record.correction else dict.fromkeys(range(len(view.calls)), "{}"),
            no_reasoning=not entry.message.fmt.reasoning_items,
            no_attachments=True,
        )
    (raw,) = entry.message.fmt.apply(entry.message.raw, edit)
    entry.message, entry.counted_by = Message(entry.message.fmt, raw, entry.original.hash), ""
    part = {record.result}
    entry.retracted = entry.retracted - part if record.correction else entry.retracted | part
