"""One call's selected notes: memories, passages and recalled turns. Each is searched for once, and never repeated."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from hashlib import blake2b
from typing import TYPE_CHECKING

from worktop.log.log import Log
from worktop.log.memories import note_text
from worktop.selection.index import IndexQuery, IndexResults
from worktop.selection.recall import RecallSearch
from worktop.selection.recall_note import is_partial, recall_note, recall_query
from worktop.text import clip, fenced, well_formed
from worktop.window.attachments import attachment_notes
from worktop.window.extend import Prior
from worktop.window.history import latest_request
from worktop.window.scene import Piece, Ref, Scene, size

if TYPE_CHECKING:
    from worktop.knowledge import Hit
    from worktop.memory import Fact

EVIDENCE_HEADING = (
    "[Passages that may help. Cite those you use by number, like [{}]. If they differ, prefer the newest.]"
)


class Selection:
    """It does no I/O: what it shows comes from `scene.gathered`."""

    def __init__(self, scene: Scene, prior: Prior, log: Log, has_index: bool, has_embedder: bool) -> None:
        self._scene, self._prior, self._has_embedder = scene, prior, has_embedder
        self._citations, self._version = log.citations, len(log.events)
        self._request = latest_request(scene.entries)
        self._spoke = self._request is not None and self._request >= prior.shared
        self._query = "" if self._request is None else scene.entries[self._request].view.text
        stop, refs = self._request or 0, [ref for piece in prior.pieces for ref in piece.refs]
        self._asked = IndexQuery(
            self._query,
            recent=tuple(entry.view.text for entry in scene.entries[max(stop - 40, 0) : stop] if entry.asks)[-3:],
            documents=frozenset(ref.id for ref in refs if ref.kind == "passage"),
            memories=frozenset(ref.id for ref in refs if ref.kind == "memory"),
            search=self._spoke,
        )
        asks = has_index or self._asked.documents or self._asked.memories
        self.index = scene.gathered[self._asked] if asks else IndexResults()

    def front(self, withdrawn: bool) -> list[Piece]:
        """What stands ahead of the history: the application's rules and, if so set, the evidence."""
        scene, settings = self._scene, self._scene.settings
        pieces = [scene.said("pinned", -1, well_formed("\n\n".join(settings.rules)))] if settings.rules else []
        if not settings.evidence_first:
            return pieces
        before = [] if withdrawn else [piece for piece in self._prior.pieces if piece.at < 0 and piece.refs]
        limit = scene.room - size(pieces)
        if (self._spoke or withdrawn) and self._evidence_note(before, limit, -1):
            return pieces + self._evidence_note([], limit, -1)
        return pieces + before

    def notes(self, pieces: Sequence[Piece], limit: int, rewritten: bool) -> list[Piece]:
        """What to add to a window that shows `pieces`, within `limit`."""
        scene, due = self._scene, self._spoke or rewritten
        notes = attachment_notes(scene, pieces, limit)  # the model asked for these
        facts = [*self.index.successors, *(self._searched().facts if due else ())]
        notes += self._memory_note(facts, pieces, limit - size(notes))
        if due and not scene.settings.evidence_first:
            notes += self._evidence_note(pieces, limit - size(notes), len(scene.entries) - 1)
        recalls = self._spoke or (rewritten and self._lost_recall(pieces))
        if recalls and scene.settings.shares.recall and is_partial(pieces):
            query = recall_query(scene, self._query)
            found = scene.gathered[RecallSearch(scene.entries[: self._request], query.text, self._version)]
            notes += recall_note(scene, found, pieces, limit - size(notes), query, self._has_embedder)
        return notes

    def _lost_recall(self, pieces: Sequence[Piece]) -> bool:
        """Whether a rewrite in mid-turn has dropped what was recalled for this turn. A shorter note may still fit."""
        before, after = (
            any(Ref("recall") in piece.refs and piece.at >= (self._request or 0) for piece in plan)
            for plan in (self._prior.pieces, pieces)
        )
        return before and not after

    def _searched(self) -> IndexResults:
        """In a tool loop the index is searched only when the window is rewritten."""
        return self.index if self.index.searched else self._scene.gathered[replace(self._asked, search=True)]

    def _memory_note(self, facts: Sequence[Fact], pieces: Sequence[Piece], limit: int) -> list[Piece]:
        scene = self._scene

        def note(chosen: list[Fact]) -> Piece:
            refs = tuple(Ref("memory", fact.id) for fact in chosen)
            return scene.said("notes", len(scene.entries) - 1, note_text(fact.text for fact in chosen), refs=refs)

        shown = {ref.id for piece in pieces for ref in piece.refs} if facts else set()
        new = {fact.id: fact for fact in facts if fact.id not in shown}
        return _fitting(list(new.values()), note, min(limit, int(scene.room * scene.settings.shares.memory)))

    def _evidence_note(self, pieces: Sequence[Piece], limit: int, at: int) -> list[Piece]:
        scene, first = self._scene, self._citations + 1

        def note(chosen: list[Hit]) -> Piece:
            passages = [f"[{number}]\n{_cited(hit)}" for number, hit in enumerate(chosen, first)]
            refs = tuple(Ref("passage", hit.reference, n, _mark(hit)) for n, hit in enumerate(chosen, first))
            return scene.said(
                "notes", at, well_formed("\n".join([EVIDENCE_HEADING.format(first), *passages])), refs=refs
            )

        hits = self._searched().hits
        shown = {(ref.id, ref.mark) for piece in pieces for ref in piece.refs} if hits else set()
        new = [hit for hit in hits if (hit.reference, _mark(hit)) not in shown]
        return _fitting(new, note, min(limit, int(scene.room * scene.settings.shares.evidence)))


def _fitting[T](candidates: list[T], note: Callable[[list[T]], Piece], limit: int) -> list[Piece]:
    """One note of the candidates, the best first, leaving out each that would take it past `limit`."""
    chosen: list[T] = []
    made: list[Piece] = []
    for candidate in candidates:
        if (piece := note([*chosen, candidate])).tokens <= limit:
            chosen, made = [*chosen, candidate], [piece]
    return made


def _cited(hit: Hit) -> str:
    name = " > ".join(filter(None, [hit.title, hit.section]))
    details = [name, hit.source or hit.document, hit.version and f"version {hit.version}", hit.date or "undated"]
    return fenced(hit.text, ", ".join(clip(detail, 120) for detail in details if detail))


def _mark(hit: Hit) -> bytes:
    return blake2b(hit.text.encode(errors="replace"), digest_size=6).digest()
