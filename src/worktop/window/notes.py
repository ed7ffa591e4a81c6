"""What a call adds beside the history: notes, which stay until the next rewrite, and instructions, which do not."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from worktop.errors import InvalidInput
from worktop.settings import seconds
from worktop.text import fenced, well_formed
from worktop.window.compaction.events import Step, events_in
from worktop.window.compaction.working_set import REMARK, is_remark, may_be_remark
from worktop.window.excerpt import excerpt
from worktop.window.history import end_of_turns, exchange_at, newest_exchange, pair
from worktop.window.scene import Piece, Ref, Scene
from worktop.window.text import call_label

SHORTEST_NOTE = 50  # tokens
MOST_SEARCHED = 2_000  # messages


def application_notes(scene: Scene, texts: Sequence[str]) -> list[Piece]:
    """The caller's notes, each within an equal part of the notes' share. Of too many, the last are left out."""
    if not texts:
        return []

    def note(text: str) -> Piece:
        return scene.said("notes", len(scene.entries) - 1, fenced(text, "the application"))

    share = int(scene.room * scene.settings.shares.notes)
    limit = max(share // len(texts) - note("...").tokens, SHORTEST_NOTE)
    shown = (excerpt(well_formed(text), limit, scene.counter.text, "", "from a longer note") for text in texts)
    return within(map(note, shown), share)


def within(notes: Iterable[Piece], limit: int) -> list[Piece]:
    """The first notes, as many as fit."""
    kept = []
    for note in notes:
        if (limit := limit - note.tokens) < 0:
            break
        kept.append(note)
    return kept


def left_out(given: Sequence[str], notes: Sequence[Piece], pieces: Sequence[Piece]) -> list[str]:
    """A remark for the report, if the plan lacks some of the caller's notes."""
    shown = {piece.text for piece in pieces} if given else set()
    missing = len(given) - sum(note.text in shown for note in notes)
    return [f"{missing} of {len(given)} notes had no room."] if missing else []


def lasting_and_passing(
    scene: Scene, notes: list[Piece], instructions: str | None, named: bool
) -> tuple[list[Piece], list[Piece]]:
    """The caller's notes that stay, and what only this call says."""
    closing = _closing_instructions(scene, instructions)
    if named:
        return notes, closing
    # A stranger may go on from the same history, so nothing but the messages may outlast the call.
    if scene.model.binds_reasoning and (notes or instructions):
        raise InvalidInput(
            f"{scene.model.name} binds its reasoning to all that it was shown, so notes and instructions have to be "
            "remembered. Pass session= to fit."
        )
    return [], [*(replace(note, layer="instructions") for note in notes), *closing]


def _closing_instructions(scene: Scene, instructions: str | None) -> list[Piece]:
    text = "\n".join(part for part in (instructions, scene.settings.reminder) if part)
    if not text:
        return []
    # Where reasoning is bound to the prefix, instructions may have to stay, so they say which turn they are for.
    request = next((entry for entry in reversed(scene.entries) if entry.asks), None)
    turn = f"the turn that began at {request.handle()}" if scene.model.binds_reasoning and request else "this reply"
    return [scene.said("instructions", len(scene.entries) - 1, well_formed(f"[Instructions for {turn} only]\n{text}"))]


def stale_notes(scene: Scene, pieces: Sequence[Piece]) -> list[Piece]:
    """A note for each result on show, or quoted, that has outlived its tool's shelf life."""
    if not any(rule.shelf_life for rule in scene.settings.tools.values()):
        return []
    pieces = [piece for piece in pieces if Ref("summary") not in piece.refs]  # it is given no such result
    places = sorted({at for piece in pieces for at in (piece.quotes if piece.text else (piece.at,))})
    return [scene.said("notes", len(scene.entries) - 1, text) for at in places for text in _stale(scene, at)]


def pointed_to_notes(scene: Scene, pieces: Sequence[Piece]) -> list[Piece]:
    """A client may answer a second read with "unchanged, see above". These bring back what is no longer above."""
    entries = scene.entries
    newest = newest_exchange(entries) if entries else range(0)
    if not any(len(result.text) < REMARK for at in newest for result in entries[at].view.results):
        return []
    whole = {piece.at for piece in pieces if piece.whole}
    remarks = [one for one in events_in(scene, newest, 0, set()) if isinstance(one, Step) and may_be_remark(one)]
    notes = []
    for remark in remarks if len(whole) < len(entries) else ():
        first = next((step for step in _earlier(scene, remark) if not may_be_remark(step)), None)
        if first and first.quotable and first.at not in whole and is_remark(remark, first):
            text = first.output.text.strip("\n")
            if not scene.rule(first.call).omit_fields and not any(text in (piece.text or "") for piece in pieces):
                source = f"{first.handle}, the earlier result of {first.action.line}"
                notes.append(scene.said("notes", len(entries) - 1, fenced(text, source), (first.at,)))
    return within(notes, scene.room // 3)


def _earlier(scene: Scene, step: Step) -> Iterator[Step]:
    """The steps that made the same call, the latest first."""
    entries, same = scene.entries, (step.call.name, step.call.arguments)
    for at in range(exchange_at(entries, step.at).start - 1, max(step.at - MOST_SEARCHED, -1), -1):
        if any((call.name, call.arguments) == same for call in entries[at].view.calls):
            steps = (one for one in events_in(scene, exchange_at(entries, at), 0, set()) if isinstance(one, Step))
            yield from (one for one in steps if (one.call.name, one.call.arguments) == same)


def _stale(scene: Scene, at: int) -> Iterator[str]:
    entry = scene.entries[at]
    for answer in pair(scene.entries, exchange_at(scene.entries, at))[0] if entry.view.results else ():
        life = scene.rule(answer.call).shelf_life
        if answer.at == at and answer.call and life and scene.now - entry.time > seconds(life):
            then = datetime.fromtimestamp(entry.time, UTC).strftime("%Y-%m-%d %H:%M UTC")
            label = f"{call_label(answer.call, 80)} ({entry.handle(answer.result)})"
            yield f"[Stale: the result of {label} dates from {then}. Fetch it again before relying on it.]"


def with_additions(scene: Scene, pieces: list[Piece], notes: list[Piece], instructions: list[Piece]) -> list[Piece]:
    """Notes go just ahead of a new request, or else last, and instructions after them. Nothing is said twice."""
    said = {piece.text for piece in pieces if piece.text} if notes or instructions else set()
    notes = list({note.text: note for note in notes if note.text not in said}.values())
    instructions = [piece for piece in instructions if piece.text not in said]
    if not notes and not instructions:
        return pieces
    entries, stop = scene.entries, end_of_turns(scene.entries)
    last = exchange_at(entries, stop - 1) if stop else range(0)
    if any(entries[at].view.awaits_server for at in last):
        return pieces
    if last and entries[last[-1]].view.role == "assistant" and not entries[last[-1]].view.calls:
        stop = last.start  # a reply for the model to continue stays last
    end = next((i for i, piece in enumerate(pieces) if piece.text is None and piece.at >= stop), len(pieces))
    before = end - (end > 0 and pieces[end - 1].text is None and entries[pieces[end - 1].at].asks)
    return [*pieces[:before], *notes, *pieces[before:end], *instructions, *pieces[end:]]
