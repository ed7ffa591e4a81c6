"""Bringing back, word for word, the earlier turns that bear on a query."""

import threading
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from worktop import tracing
from worktop.context.history import Entry, exchange_at, pair
from worktop.context.needs import DataNeed
from worktop.formats import Message
from worktop.log.log import Log
from worktop.log.match import common_prefix
from worktop.retrieval.services import Searches, vector_owner
from worktop.text import clip, fenced, well_formed

if TYPE_CHECKING:
    from worktop.retrieval.recall_index import Recalled
    from worktop.search.guard import Results


@dataclass(frozen=True)
class RecallSearch(DataNeed["Sequence[Recalled]"]):
    entries: Sequence[Entry] = field(compare=False)
    query: str
    version: object
    """Of the log's retractions, since a search from before one is void."""


class _Searcher:
    """The search index of one log. It lives and goes with the log's place in the cache."""

    def __init__(self, searches: Searches, log: Log) -> None:
        from worktop.retrieval.recall_index import Recall

        self._recall = Recall(searches.ranker, vector_owner(log.key))
        self.lock = threading.Lock()
        self._indexed: dict[int, Message] = {}
        # The history that was searched last, so that the next search looks only at what differs.
        self._entries: Sequence[Entry] = ()
        self._retractions: object = None
        self._numbers = array("q")
        self._tools: dict[str, str] = {}  # by call id
        rules = searches.settings.tools.items()
        # Their results must not come back in pieces, or out of date, or as an echo of an earlier recall.
        self._skipped = {
            "recall",
            *searches.shaped_tools,
            *(name for name, rule in rules if not rule.shrink or rule.keep_latest or rule.omit_fields),
        }

    @tracing.retrieval("history")
    def search(self, log: Log, entries: Sequence[Entry], query: str) -> Results[Recalled]:
        retractions = log.retractions
        known = common_prefix(self._entries, entries) if retractions is self._retractions else 0
        self._numbers[known:] = array("q", [entry.number for entry in entries[known:]])
        new = [entry for entry in entries[known:] if self._indexed.get(entry.number) is not entry.message]
        self._recall.add({entry.number: self._text(entry) for entry in new})
        self._indexed |= {entry.number: entry.message for entry in new}
        self._entries, self._retractions = entries, retractions
        return self._recall.search(query, self._numbers)

    def _text(self, entry: Entry) -> str:
        view = entry.view
        if None in entry.retracted:
            return ""
        if not view.calls and not view.results:
            return view.text
        texts = [view.text] if view.text else []
        for call in view.calls:
            self._tools[call.id] = call.name
            if call.name not in self._skipped:
                texts.append(f"{call.name} {call.arguments}")
        for index, result in enumerate(view.results):
            if index not in entry.retracted and self._tools.get(result.call_id) not in self._skipped:
                texts.append(result.text)
        return "\n".join(texts)


def search(searches: Searches, log: Log, entries: Sequence[Entry], query: str) -> Results[Recalled]:
    """Best first, and only from `entries`."""
    with log.lock:
        searcher = log.attached(_Searcher, lambda: _Searcher(searches, log))
    with searcher.lock:
        return searcher.search(log, entries, query)


def quoted(entries: Sequence[Entry], passages: Iterable[Recalled]) -> str:
    """In the order they were said. Each run of neighbouring messages opens with how long ago it began."""
    ordered = sorted(passages)
    turns = [at for at in range(ordered[0].at, len(entries)) if entries[at].from_user] if ordered else []
    lines, last = [], None
    for one in ordered:
        if last is None or one.at > last + 1:
            lines.append(_when(len(turns) - bisect_right(turns, one.at)))
        lines.append(f"{entries[one.at].handle()} {_speaker(entries, one)}: {one.text}")
        last = one.at
    # A retraction finds these quotes by the start of the source, and by the handle that starts a line.
    return fenced("\n".join(lines), "earlier in this conversation, not new messages")


def _when(turns_ago: int) -> str:
    return f"{turns_ago} turn{'s' * (turns_ago > 1)} ago:" if turns_ago else "Earlier in this turn:"


def _speaker(entries: Sequence[Entry], passage: Recalled) -> str:
    entry = entries[passage.at]
    view, name = entry.view, entry.message.raw.get("name")
    if not view.results:
        return f"{view.role} ({_name(name)})" if name and isinstance(name, str) else view.role
    if passage.text in view.text:  # Anthropic lets a user speak beside results
        return "user"
    answers = [one for one in pair(entries, exchange_at(entries, passage.at))[0] if one.at == passage.at]
    holding = [one for one in answers if passage.text in view.results[one.result].text] or answers
    tools = dict.fromkeys(_name(one.call.name) for one in holding if one.call)
    return f"result of {', '.join(tools) or 'a tool'}"


def _name(name: str) -> str:
    return well_formed(" ".join(clip(name, 60).split()))
