"""A session's calls, rebuilt from its records. The inspector stores nothing of its own.

Text that was retracted is withheld from the calls before the retraction too, unless it is asked for. So are the digests
and notes of those calls that could quote it. Notes from memory get their facts from the index, less those erased.
"""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import msgspec

from worktop.context.attachments import message_of_text
from worktop.context.caching import PAUSE
from worktop.context.history import Entry
from worktop.context.inputs import ContextItem
from worktop.context.render import assemble
from worktop.formats import FORMATS, Format, Json, Message
from worktop.formats.content import unmarked
from worktop.log.log import Branch, Log
from worktop.log.memories import notes_without_text, restore_text
from worktop.log.records import CallRecord, Record, RetractionRecord
from worktop.report import Report, report_of, usage_in
from worktop.stores import Index, Key
from worktop.tokens import model_facts

WITHHELD = "[Withheld: this may quote a message that was retracted later.]"


@dataclass(slots=True, eq=False)
class SentItem:
    """An item as it was sent. Calls that sent it alike share one."""

    item: ContextItem
    messages: list[Json]
    withheld: bool


class StoredCall(NamedTuple):
    record: CallRecord
    report: Report
    request: Json
    system: list[Json]
    """The leading system messages."""
    entries: Sequence[Entry]
    """The whole history. It is the log's own list, which the next call changes."""
    repeated: int
    """How many of those the session's last call is known to have started with."""
    shown: list[SentItem]
    broken_by: str | None
    """What kept the request from repeating all of the last one."""


class Calls:
    def __init__(
        self, key: Key, records: Sequence[Record], index: Index | None = None, *, show_retracted: bool = False
    ) -> None:
        self._key, self._records, self._show_retracted = key, records, show_retracted
        self._final = Log(key)
        for record in records:
            self._final.apply(record)
        notes = notes_without_text(
            item for record in records if isinstance(record, CallRecord) for item in record.items
        )
        if notes and index:
            from worktop.memory.namespaces import shown_in

            restore_text(notes, shown_in(index, *key))
        self._blob = cache(lambda digest: json.loads(self._final.blobs[digest]))

    def original(self, entry: Entry) -> Json:
        """The message as it came, or what its retractions leave of it."""
        final = self._final.entries[entry.number]
        return _as_stored(final.original if self._show_retracted else final.message)

    def __iter__(self) -> Iterator[StoredCall]:
        log, usage = Log(self._key), usage_in(self._records)
        retractions = [] if self._show_retracted else [r for r in self._records if isinstance(r, RetractionRecord)]
        to_come = Counter(record.number for record in retractions)
        known: dict[tuple[int, int], SentItem] = {}
        for record in self._records:
            if not isinstance(record, CallRecord):
                log.apply(record)
                if isinstance(record, RetractionRecord):
                    to_come -= Counter([record.number])
                    known = {}
                continue
            broken_by = _broken_by(record, None if record.base is None else log.branches[record.base])
            repeated = record.shared if log.head and log.head.id == record.base else 0
            log.apply(record)
            branch = log.branches[next(reversed(log.branches))]
            report = report_of(self._key.session, log.calls, record, branch, usage.get(log.calls))
            known = self._shown(branch, to_come, known)
            shown = list(known.values())
            system, request = self._request(branch, record, shown)
            yield StoredCall(record, report, request, system, branch.entries, repeated, shown, broken_by)

    def _shown(
        self, branch: Branch, to_come: Counter[int], known: dict[tuple[int, int], SentItem]
    ) -> dict[tuple[int, int], SentItem]:
        """Only what the last call did not send is rendered."""
        fmt, entries = FORMATS[branch.config.api], branch.entries
        hidden = [at for at, entry in enumerate(entries) if entry.number in to_come] if to_come else []
        shown = {}
        for item in branch.items:
            key = id(item), entries[item.at].number if 0 <= item.at < len(entries) else 0
            shown[key] = known.get(key) or self._render(fmt, item, entries, hidden)
        return shown

    def _render(self, fmt: Format, item: ContextItem, entries: Sequence[Entry], hidden: list[int]) -> SentItem:
        may_quote = bool(hidden) and hidden[0] <= item.at
        if item.text is not None:
            withheld = may_quote and item.layer != "instructions"
            message = fmt.user_message(WITHHELD) if withheld else message_of_text(fmt, item, entries)
            return SentItem(item, [message], withheld)
        entry, edit = entries[item.at], item.edit
        if item.at in hidden:
            return SentItem(item, [self.original(entry)], True)
        if withheld := bool(edit and edit.follow_up and may_quote):  # an aside quotes an orphaned result
            edit = edit and msgspec.structs.replace(edit, follow_up=WITHHELD)
        message = _as_stored(entry.message)
        return SentItem(item, fmt.apply(message, edit) if edit else [message], withheld)

    def _request(self, branch: Branch, record: CallRecord, shown: list[SentItem]) -> tuple[list[Json], Json]:
        config, fmt = branch.config, FORMATS[branch.config.api]
        system, prompt = self._blob(config.system)
        fields: dict[str, Any] = {"tools": self._blob(config.tools), fmt.system_field or "system": prompt}
        request = {"model": config.model, **self._blob(config.options), **{k: v for k, v in fields.items() if v}}
        sent = assemble(
            fmt,
            request | {fmt.field: []},
            system,
            branch.items,
            [one.messages for one in shown],
            config.alternate,
            record.cache,
        )
        return system, sent


def _as_stored(message: Message) -> Json:
    """Clients move their cache markers on every call, and the log has only the places where they first stood."""
    bare: Json = unmarked(message.raw)
    return bare


def _broken_by(record: CallRecord, base: Branch | None) -> str | None:
    """`base` is as it stood before the call."""
    if base is None:
        return None if record.cached is not None else "it is the first call"
    if record.cache and base.cache and record.cache.gap >= PAUSE:
        if base.cache.lifetime == "none":
            return "at this pace, the last call was not worth caching"
        if base.cache.has_expired(model_facts(base.config.model), record.time):
            return "the cache had expired"
    if record.cached is not None and record.cached >= len(base.items):
        return None
    if record.rewrite:
        return record.rewrite
    if record.shared < len(base.entries):
        return "the history was edited"
    if record.cached is not None and base.items[record.cached].layer == "instructions":
        return "the last call's instructions were for that call only"
    return "the last exchange had to be paired again"
