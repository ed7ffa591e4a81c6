"""One call's selected notes: memories, passages and recalled turns. Each is searched for once, and never repeated."""

from collections.abc import Callable, Sequence
from functools import cached_property
from hashlib import blake2b
from typing import TYPE_CHECKING

from worktop.log.log import Log
from worktop.log.memories import note_text, notes_without_text, restore_text
from worktop.selection.recall import search
from worktop.selection.recall_note import RecallQuery, is_partial, recall_note, recall_query
from worktop.selection.services import Services
from worktop.stores.index import IndexSnapshot
from worktop.text import clip, fenced, well_formed
from worktop.window.attachments import attachment_notes
from worktop.window.extend import Prior
from worktop.window.history import latest_request
from worktop.window.scene import Piece, Ref, Scene, size

if TYPE_CHECKING:
    from worktop.knowledge import Hit
    from worktop.memory import Fact, Memories
    from worktop.search.recall import Recalled

EVIDENCE_HEADING = (
    "[Passages that may help. Cite those you use by number, like [{}]. If they differ, prefer the newest.]"
)


class Selection:
    def __init__(self, services: Services, log: Log, scene: Scene, prior: Prior, workflow: str | None) -> None:
        self._services, self._log, self._scene, self._prior, self._workflow = services, log, scene, prior, workflow
        self._request = latest_request(scene.entries)
        self._spoke = self._request is not None and self._request >= prior.shared
        self._query = "" if self._request is None else scene.entries[self._request].view.text
        self._successors: list[Fact] = []
        self.remarks: list[str] = []
        """What the searches had to do without."""

    def withdrawn(self) -> str | None:
        """Why something that the window shows has to leave it. A memory with a new value only needs a note."""
        documents, facts = self._shown["passage"], self._shown["memory"]
        if documents and self._services.knowledge.stale(documents, self._snapshot):
            return "a document expired or changed"
        if not facts:
            return None
        changed = self._memories.stale(facts) if self._snapshot else dict.fromkeys(facts)
        if not all(changed.values()):
            return "a memory was erased"
        self._successors = [fact for fact in changed.values() if fact]
        if stored := notes_without_text(self._prior.pieces):
            restore_text(stored, self._memories.texts())
        return None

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
        notes += self._memory_note([*self._successors, *(self._facts if due else ())], pieces, limit - size(notes))
        if due and not scene.settings.evidence_first:
            notes += self._evidence_note(pieces, limit - size(notes), len(scene.entries) - 1)
        recalls = self._spoke or (rewritten and self._lost_recall(pieces))
        if recalls and scene.settings.shares.recall and is_partial(pieces):
            by_meaning = self._services.ranker.embedder is not None
            notes += recall_note(scene, self._recalled, pieces, limit - size(notes), self._recall_query, by_meaning)
        return notes

    def learn(self) -> None:
        """Once the call is stored: start extracting memories from what the user has just said."""
        if self._spoke and self._services.model_for("memories") and self._services.index:
            from worktop.memory.said import LoggedMessage

            new = self._scene.entries[self._prior.shared :]
            spoken = (entry for entry in new if entry.view.role != "tool" and not entry.retracted)
            self._memories.extract([LoggedMessage(entry.number, entry.view.role, entry.view.text) for entry in spoken])

    def _lost_recall(self, pieces: Sequence[Piece]) -> bool:
        """Whether a rewrite in mid-turn has dropped what was recalled for this turn. A shorter note may still fit."""
        before, after = (
            any(Ref("recall") in piece.refs and piece.at >= (self._request or 0) for piece in plan)
            for plan in (self._prior.pieces, pieces)
        )
        return before and not after

    @cached_property
    def _memories(self) -> Memories:
        return self._services.memories(self._log.key, self._workflow)

    @cached_property
    def _shown(self) -> dict[str, set[str]]:
        refs = [ref for piece in self._prior.pieces for ref in piece.refs]
        return {kind: {ref.id for ref in refs if ref.kind == kind} for kind in ("passage", "memory")}

    @cached_property
    def _snapshot(self) -> IndexSnapshot | None:
        """The call's one read of the index, unless it goes on to search the documents."""
        if self._services.index is None:
            return None
        return self._memories.snapshot(self._services.knowledge.documents(self._shown["passage"]))

    @cached_property
    def _facts(self) -> Sequence[Fact]:
        if not self._scene.settings.shares.memory or not self._snapshot:
            return []
        found = self._memories.select(self._query)
        self.remarks += found.warnings
        return found

    @cached_property
    def _recent(self) -> list[str]:
        """The user's last few requests before this one."""
        stop = self._request or 0
        return [entry.view.text for entry in self._scene.entries[max(stop - 40, 0) : stop] if entry.asks][-3:]

    @cached_property
    def _hits(self) -> Sequence[Hit]:
        scene, services = self._scene, self._services
        if not scene.settings.shares.evidence:
            return []
        if services.retriever is None and not (self._snapshot and self._snapshot.totals.passages):
            return []
        found = services.knowledge.evidence(
            self._query, scene.settings.max_passages, recent=self._recent, seen=self._snapshot
        )
        self.remarks += found.warnings
        return found

    @cached_property
    def _recall_query(self) -> RecallQuery:
        return recall_query(self._scene, self._query)

    @cached_property
    def _recalled(self) -> Sequence[Recalled]:
        found = search(self._services, self._log, self._scene.entries[: self._request], self._recall_query.text)
        self.remarks += found.warnings
        return found

    def _memory_note(self, facts: Sequence[Fact], pieces: Sequence[Piece], limit: int) -> list[Piece]:
        scene = self._scene

        def note(chosen: list[Fact]) -> Piece:
            refs = tuple(Ref("memory", fact.id) for fact in chosen)
            return scene.said("notes", len(scene.entries) - 1, note_text(fact.text for fact in chosen), refs=refs)

        shown = {ref.id for piece in pieces for ref in piece.refs} if facts else set()
        new = {fact.id: fact for fact in facts if fact.id not in shown}
        return _fitting(list(new.values()), note, min(limit, int(scene.room * scene.settings.shares.memory)))

    def _evidence_note(self, pieces: Sequence[Piece], limit: int, at: int) -> list[Piece]:
        scene, first = self._scene, self._log.citations + 1

        def note(chosen: list[Hit]) -> Piece:
            passages = [f"[{number}]\n{_cited(hit)}" for number, hit in enumerate(chosen, first)]
            refs = tuple(Ref("passage", hit.reference, n, _mark(hit)) for n, hit in enumerate(chosen, first))
            return scene.said(
                "notes", at, well_formed("\n".join([EVIDENCE_HEADING.format(first), *passages])), refs=refs
            )

        shown = {(ref.id, ref.mark) for piece in pieces for ref in piece.refs} if self._hits else set()
        new = [hit for hit in self._hits if (hit.reference, _mark(hit)) not in shown]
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
