"""One call's selected notes: memories, passages and recalled turns. Each is searched for once, and never repeated."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from hashlib import blake2b
from typing import TYPE_CHECKING

from worktop.context.attachments import attachment_notes
from worktop.context.extend import PreviousPlan
from worktop.context.history import latest_request
from worktop.context.inputs import ContextItem, PlanInput, Ref, size
from worktop.log.log import Log
from worktop.log.memories import note_text
from worktop.retrieval.index import IndexQuery, IndexResults
from worktop.retrieval.recall import RecallSearch
from worktop.retrieval.recall_note import RecallQuery, is_partial, recall_note, recall_query
from worktop.text import clip, fenced, well_formed

if TYPE_CHECKING:
    from worktop.knowledge import Hit
    from worktop.memory import Fact
    from worktop.retrieval.recall_index import Recalled

EVIDENCE_HEADING = (
    "[Passages that may help. Cite those you use by number, like [{}]. If they differ, prefer the newest.]"
)


class NoteSelector:
    """It does no I/O: what it shows comes from `inputs.gathered`."""

    def __init__(
        self, inputs: PlanInput, previous: PreviousPlan, log: Log, has_index: bool, has_embedder: bool
    ) -> None:
        self._inputs, self._previous, self._has_embedder = inputs, previous, has_embedder
        self._citations, self._version = log.citations, len(log.events)
        self._request = latest_request(inputs.entries)
        self._spoke = self._request is not None and self._request >= previous.shared
        self._query = "" if self._request is None else inputs.entries[self._request].view.text
        stop, refs = self._request or 0, [ref for item in previous.items for ref in item.refs]
        self._asked = IndexQuery(
            self._query,
            recent=tuple(entry.view.text for entry in inputs.entries[max(stop - 40, 0) : stop] if entry.from_user)[-3:],
            documents=frozenset(ref.id for ref in refs if ref.kind == "passage"),
            memories=frozenset(ref.id for ref in refs if ref.kind == "memory"),
            search=self._spoke,
        )
        from_user = has_index or self._asked.documents or self._asked.memories
        self.index = inputs.gathered[self._asked] if from_user else IndexResults()
        if self._spoke and inputs.settings.shares.recall and inputs.history_tokens > inputs.room:
            self._recalled()  # it is sure to be needed, and asking now saves planning twice

    def prefix(self, withdrawn: bool) -> list[ContextItem]:
        """What stands ahead of the history: the application's rules and, if so set, the evidence."""
        inputs, settings = self._inputs, self._inputs.settings
        items = [inputs.text_item("pinned", -1, well_formed("\n\n".join(settings.rules)))] if settings.rules else []
        if not settings.evidence_first:
            return items
        before = [] if withdrawn else [item for item in self._previous.items if item.at < 0 and item.refs]
        limit = inputs.room - size(items)
        if (self._spoke or withdrawn) and self._evidence_note(before, limit, -1):
            return items + self._evidence_note([], limit, -1)
        return items + before

    def notes(self, items: Sequence[ContextItem], limit: int, rewritten: bool) -> list[ContextItem]:
        """What to add to a window that shows `items`, within `limit`."""
        inputs, due = self._inputs, self._spoke or rewritten
        notes = attachment_notes(inputs, items, limit)  # the model asked for these
        facts = [*self.index.successors, *(self._searched().facts if due else ())]
        notes += self._memory_note(facts, items, limit - size(notes))
        if due and not inputs.settings.evidence_first:
            notes += self._evidence_note(items, limit - size(notes), len(inputs.entries) - 1)
        recalls = self._spoke or (rewritten and self._lost_recall(items))
        if recalls and inputs.settings.shares.recall and is_partial(items):
            query, found = self._recalled()
            notes += recall_note(inputs, found, items, limit - size(notes), query, self._has_embedder)
        return notes

    def _lost_recall(self, items: Sequence[ContextItem]) -> bool:
        """Whether a rewrite in mid-turn has dropped what was recalled for this turn. A shorter note may still fit."""
        before, after = (
            any(Ref("recall") in item.refs and item.at >= (self._request or 0) for item in plan)
            for plan in (self._previous.items, items)
        )
        return before and not after

    def _recalled(self) -> tuple[RecallQuery, Sequence[Recalled]]:
        inputs = self._inputs
        query = recall_query(inputs, self._query)
        return query, inputs.gathered[RecallSearch(inputs.entries[: self._request], query.text, self._version)]

    def _searched(self) -> IndexResults:
        """In a tool loop the index is searched only when the window is rewritten."""
        return self.index if self.index.searched else self._inputs.gathered[replace(self._asked, search=True)]

    def _memory_note(self, facts: Sequence[Fact], items: Sequence[ContextItem], limit: int) -> list[ContextItem]:
        inputs = self._inputs

        def note(chosen: list[Fact]) -> ContextItem:
            refs = tuple(Ref("memory", fact.id) for fact in chosen)
            return inputs.text_item(
                "notes", len(inputs.entries) - 1, note_text(fact.text for fact in chosen), refs=refs
            )

        shown = {ref.id for item in items for ref in item.refs} if facts else set()
        new = {fact.id: fact for fact in facts if fact.id not in shown}
        return _fitting(list(new.values()), note, min(limit, int(inputs.room * inputs.settings.shares.memory)))

    def _evidence_note(self, items: Sequence[ContextItem], limit: int, at: int) -> list[ContextItem]:
        inputs, first = self._inputs, self._citations + 1

        def note(chosen: list[Hit]) -> ContextItem:
            passages = [f"[{number}]\n{_cited(hit)}" for number, hit in enumerate(chosen, first)]
            refs = tuple(Ref("passage", hit.reference, n, _mark(hit)) for n, hit in enumerate(chosen, first))
            return inputs.text_item(
                "notes", at, well_formed("\n".join([EVIDENCE_HEADING.format(first), *passages])), refs=refs
            )

        hits = self._searched().hits
        shown = {(ref.id, ref.mark) for item in items for ref in item.refs} if hits else set()
        new = [hit for hit in hits if (hit.reference, _mark(hit)) not in shown]
        return _fitting(new, note, min(limit, int(inputs.room * inputs.settings.shares.evidence)))


def _fitting[T](candidates: list[T], note: Callable[[list[T]], ContextItem], limit: int) -> list[ContextItem]:
    """One note of the candidates, the best first, leaving out each that would take it past `limit`."""
    chosen: list[T] = []
    made: list[ContextItem] = []
    for candidate in candidates:
        if (item := note([*chosen, candidate])).tokens <= limit:
            chosen, made = [*chosen, candidate], [item]
    return made


def _cited(hit: Hit) -> str:
    name = " > ".join(filter(None, [hit.title, hit.section]))
    details = [name, hit.source or hit.document, hit.version and f"version {hit.version}", hit.date or "undated"]
    return fenced(hit.text, ", ".join(clip(detail, 120) for detail in details if detail))


def _mark(hit: Hit) -> bytes:
    return blake2b(hit.text.encode(errors="replace"), digest_size=6).digest()
