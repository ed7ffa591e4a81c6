"""What a retraction does to a message, and which other entries it reaches.

A client may send a message again in another spelling: with an empty field added, or in another provider's format. That
is a new entry, since the provider's JSON is the truth. So a retraction holds for what was said, and not for its JSON.
"""

import json
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from worktop.context.history import Entry
from worktop.formats import Message, MessageEdit
from worktop.formats.message import identity
from worktop.log.records import RetractionRecord

RETRACTED = "[Retracted.]"


class Statement(NamedTuple):
    """A message's own words, one of its calls or one of its results. Formats group these differently."""

    kind: str
    id: str
    text: str


class _Withdrawn(NamedTuple):
    record: RetractionRecord
    source: Message
    rank: int
    """How often the conversation had said the same before. Saying it once more is another message."""


class Withdrawals:
    """The statements that a log's retractions cover. `earlier` is always what led up to the entry."""

    def __init__(self) -> None:
        self._withdrawn: dict[Statement, list[_Withdrawn]] = {}

    def add(self, record: RetractionRecord, entry: Entry, earlier: Iterable[Entry]) -> None:
        earlier = list(earlier)
        for statement, result in _statements(entry.original).items():
            if record.result not in (None, result) or (record.correction and statement.kind == "call"):
                continue
            own = record if record.result == result else replace(record, correction=None)
            self._withdrawn.setdefault(statement, []).append(_Withdrawn(own, entry.original, _rank(statement, earlier)))

    def of(self, entry: Entry, earlier: Iterable[Entry]) -> Iterator[RetractionRecord]:
        """The retractions that hold for an entry, the oldest first for each of its statements."""
        found = [one for one in _statements(entry.original).items() if one[0] in self._withdrawn]
        earlier = list(earlier) if found else ()
        for statement, result in found:
            rank = _rank(statement, earlier)
            for one in self._withdrawn[statement]:
                if one.rank == rank and (result is not None or not _other_attachments(one.source, entry.original)):
                    yield replace(one.record, number=entry.number, result=result)


def _statements(message: Message) -> dict[Statement, int | None]:
    """Each with its place among the results, if it is one."""

    def read() -> dict[Statement, int | None]:
        view, found = message.view, dict[Statement, int | None]()
        if words := "".join(view.text.split()):
            found[Statement("user" if view.role == "tool" else view.role, "", words)] = None
        elif attached := _attachments(message):
            found[Statement("attachments", "", attached)] = None
        for call in view.calls:
            found[Statement("call", call.id, call.name + json.dumps(call.as_object(), sort_keys=True))] = None
        for at, result in enumerate(view.results):
            found[Statement("result", result.call_id, "".join(result.text.split()))] = at
        return found

    return message.derived("statements", read)


def _rank(statement: Statement, earlier: Iterable[Entry]) -> int:
    return sum(statement in _statements(entry.original) for entry in earlier)


def _attachments(message: Message) -> str:
    parts = message.fmt.attachments(message.raw, None) if message.view.attachments else []
    return identity(parts).hex() if parts else ""


def _other_attachments(first: Message, second: Message) -> bool:
    """The same caption under another picture is another message. Formats spell pictures too differently to tell."""
    ours, theirs = _attachments(first), _attachments(second)
    return first.fmt.api == second.fmt.api and bool(ours and theirs) and ours != theirs


def retractions_of_quotes(entries: Iterable[Entry], record: RetractionRecord) -> list[RetractionRecord]:
    """Retractions of the `recall` results that may quote the message: searches that hit it, and reads."""
    number = record.number
    quotes = re.compile(rf"`{{3,}}data from (?:#?{number}\D|#?\d+-|earlier in this conversation(?s:.*?)\n#{number} )")
    return [
        RetractionRecord(record.time, entry.number, index, None)
        for entry in entries
        for index, result in enumerate(entry.view.results)
        if quotes.match(result.text)
    ]


def retract(entry: Entry, record: RetractionRecord) -> None:
    """Calls and results keep their places as stubs, so that they stay paired."""
    view, text = entry.view, record.correction or RETRACTED
    if record.result is not None:
        edit = MessageEdit(
            results={record.result: text}, bare_results=[record.result], no_attachments=len(view.results) == 1
        )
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
