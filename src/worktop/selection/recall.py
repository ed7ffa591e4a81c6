"""Bringing back, word for word, the earlier turns that bear on a query."""

from __future__ import annotations

import math
from array import array
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from worktop import tracing
from worktop.bulk import in_bulk
from worktop.log.log import Log
from worktop.log.match import common_prefix
from worktop.selection.questions import question_in
from worktop.selection.services import Services, vector_owner
from worktop.text import fenced
from worktop.window.history import Entry
from worktop.window.scene import Piece, Ref, Scene, size
from worktop.wire import Message

if TYPE_CHECKING:
    from worktop.search.guard import Results
    from worktop.search.recall import Recalled

MOST_RECALLED = 1_600  # tokens
LABEL_TOKENS = 5
MUCH_HIDDEN = 10_000  # tokens
"""Where less has left the window, the digest holds most of it already, and less is recalled."""
SURE_LEAD = 1.5
"""A match this far ahead of any in the window is recalled however little has left it."""
CROWD, STANDING_OUT = 30, 1.25
"""A match that is not this far ahead of so many others only has the form of the request, as each new order does."""
BY_MEANING = 3
"""An embedder finds some likeness in every turn, which narrows any lead. This power widens it again."""


MOSTLY, LEAST_TERMS = 0.6, 3
"""A turn counts as a question if this share of it asks, or if what asks has this many words to search for."""


class Sought(NamedTuple):
    """What to search for, and what it earns by the lead of its best match outside the window over the best inside."""

    query: str
    least_lead: float = 0.5
    clear_lead: float = 0.75
    share: float = 1
    """Of the most that may be recalled, at a clear lead."""


def sought(scene: Scene, turn: str) -> Sought:
    """A question needs less of a lead, since the window often names its subject without holding the answer."""
    from worktop.search.terms import terms

    question = question_in(turn)
    if len(question) > MOSTLY * len(turn):
        return Sought(turn)
    if len(terms(question)) >= LEAST_TERMS and scene.history_tokens > MUCH_HIDDEN:
        return Sought(question)
    return Sought(turn, least_lead=1, clear_lead=SURE_LEAD, share=0.25)


class _Searcher:
    """The search index of one log. It lives and goes with the log's place in the cache."""

    def __init__(self, services: Services, log: Log) -> None:
        from worktop.search.recall import Recall

        self._recall = Recall(services.ranker, vector_owner(log.key))
        self._indexed: dict[int, Message] = {}
        # The history that was searched last, so that the next search looks only at what differs.
        self._entries: Sequence[Entry] = ()
        self._retractions: object = None
        self._numbers = array("q")
        self._tools: dict[str, str] = {}  # by call id
        rules = services.settings.tools.items()
        # Their results must not come back in pieces, or out of date, or as an echo of an earlier recall.
        self._skipped = {"recall", *(name for name, rule in rules if not rule.shrink or rule.keep_latest)}

    @tracing.retrieval("history")
    def search(self, log: Log, entries: Sequence[Entry], query: str) -> Results[Recalled]:
        retractions = log.retractions
        known = common_prefix(self._entries, entries) if retractions is self._retractions else 0
        self._numbers[known:] = array("q", [entry.number for entry in entries[known:]])
        new = [entry for entry in entries[known:] if self._indexed.get(entry.number) is not entry.message]
        with in_bulk(len(new)):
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


def search(services: Services, log: Log, entries: Sequence[Entry], query: str) -> Results[Recalled]:
    """Best first, and only from `entries`."""
    if not isinstance(searcher := log.derived.get("searcher"), _Searcher):
        searcher = log.derived["searcher"] = _Searcher(services, log)
    return searcher.search(log, entries, query)


def quoted(entries: Sequence[Entry], passages: Iterable[Recalled]) -> str:
    """In the order they were said."""
    lines = (f"{entries[one.at].handle()} {entries[one.at].view.role}: {one.text}" for one in sorted(passages))
    return fenced("\n".join(lines), "earlier in this conversation")


def is_partial(pieces: Sequence[Piece]) -> bool:
    """Whether the window lacks any of the history."""
    return any(piece.layer == "digest" or (piece.form and not piece.form.whole) for piece in pieces)


def recall_note(
    scene: Scene, found: Sequence[Recalled], pieces: Sequence[Piece], limit: int, need: Sought, by_meaning: bool
) -> list[Piece]:
    """A note of the passages that the window lacks, as long as their lead over what it shows deserves."""
    if not found:
        return []
    whole = {piece.at for piece in pieces if piece.whole}
    said = "\n".join(piece.text for piece in pieces if piece.text)
    best = next((passage for passage in found if passage.at not in whole and passage.text not in said), None)
    if best is None:
        return []
    noted = "\n".join(piece.text for piece in pieces if piece.text and piece.layer == "notes")
    shown = next((passage for passage in found if passage.at in whole or passage.text in noted), None)
    power = BY_MEANING if by_meaning else 1
    lead = (best.score / shown.score) ** power if shown else math.inf
    one_of_many = len(found) > CROWD and (best.score / found[CROWD].score) ** power < STANDING_OUT
    if lead <= need.least_lead or (one_of_many and lead < SURE_LEAD):
        return []

    cap = min(scene.room * scene.settings.shares.recall, MOST_RECALLED)
    hidden = min(max(scene.history_tokens - size(pieces), 0) / MUCH_HIDDEN, 1)
    sureness = min((lead - need.least_lead) / (need.clear_lead - need.least_lead), 1)
    deserved = cap * need.share * hidden**2 * sureness
    framing = scene.said("notes", 0, quoted(scene.entries, [])).tokens
    if lead >= SURE_LEAD:
        deserved = max(deserved, framing + scene.text_tokens(best.at, best.text) + 2 * LABEL_TOKENS)
    elif hidden * sureness < 1:  # not worth a rewrite
        deserved = min(deserved, (scene.room - size(pieces)) // 2)
    outside = [passage for passage in found if passage.at not in whole]
    return _note(scene, outside, said, int(min(limit, cap, deserved)), framing)


def _note(scene: Scene, outside: Sequence[Recalled], said: str, limit: int, framing: int) -> list[Piece]:
    """The best passages that are not yet `said`, within `limit` tokens."""
    chosen, left = [], limit - framing
    for passage in outside:
        if left <= LABEL_TOKENS:
            break
        tokens = scene.text_tokens(passage.at, passage.text) + LABEL_TOKENS
        if tokens <= left and passage.text not in said:
            chosen.append(passage)
            left -= tokens
    while chosen:
        places = tuple(sorted({passage.at for passage in chosen}))
        note = scene.said("notes", len(scene.entries) - 1, quoted(scene.entries, chosen), places, (Ref("recall"),))
        if note.tokens <= limit:
            return [note]
        chosen.pop()
    return []
