"""What a call adds beside the history: notes, which stay until the next rewrite, and instructions, which do not."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from worktop.context.compaction.events import Step, events_in
from worktop.context.compaction.working_set import REMARK, is_remark, may_be_remark
from worktop.context.history import end_of_turns, exchange_at, newest_exchange, pair
from worktop.context.inputs import ContextItem, PlanInput, Ref
from worktop.context.marks import call_label
from worktop.context.results.excerpt import excerpt
from worktop.errors import InvalidInput
from worktop.settings import seconds
from worktop.text import fenced, well_formed

SHORTEST_NOTE = 50  # tokens
MOST_SEARCHED = 2_000  # messages


def application_notes(inputs: PlanInput, texts: Sequence[str]) -> list[ContextItem]:
    """The caller's notes, each within an equal part of the notes' share. Of too many, the last are left out."""
    if not texts:
        return []

    def note(text: str) -> ContextItem:
        return inputs.text_item("notes", len(inputs.entries) - 1, fenced(text, "the application"))

    share = int(inputs.room * inputs.settings.shares.notes)
    limit = max(share // len(texts) - note("...").tokens, SHORTEST_NOTE)
    shown = (excerpt(well_formed(text), limit, inputs.counter.text, "", "from a longer note") for text in texts)
    return within(map(note, shown), share)


def within(notes: Iterable[ContextItem], limit: int) -> list[ContextItem]:
    """The first notes, as many as fit."""
    kept = []
    for note in notes:
        if (limit := limit - note.tokens) < 0:
            break
        kept.append(note)
    return kept


def left_out(given: Sequence[str], notes: Sequence[ContextItem], items: Sequence[ContextItem]) -> list[str]:
    """A remark for the report, if the plan lacks some of the caller's notes."""
    shown = {item.text for item in items} if given else set()
    missing = len(given) - sum(note.text in shown for note in notes)
    return [f"{missing} of {len(given)} notes had no room."] if missing else []


def lasting_and_passing(
    inputs: PlanInput, notes: list[ContextItem], instructions: str | None, named: bool
) -> tuple[list[ContextItem], list[ContextItem]]:
    """The caller's notes that stay, and what only this call says."""
    closing = _closing_instructions(inputs, instructions)
    if named:
        return notes, closing
    # A stranger may go on from the same history, so nothing but the messages may outlast the call.
    if inputs.model.binds_reasoning and (notes or instructions):
        raise InvalidInput(
            f"{inputs.model.name} binds its reasoning to all that it was shown, so notes and instructions have to be "
            "remembered. Pass session= to fit."
        )
    return [], [*(replace(note, layer="instructions") for note in notes), *closing]


def _closing_instructions(inputs: PlanInput, instructions: str | None) -> list[ContextItem]:
    text = "\n".join(part for part in (instructions, inputs.settings.reminder) if part)
    if not text:
        return []
    # Where reasoning is bound to the prefix, instructions may have to stay, so they say which turn they are for.
    request = next((entry for entry in reversed(inputs.entries) if entry.from_user), None)
    turn = f"the turn that began at {request.handle()}" if inputs.model.binds_reasoning and request else "this reply"
    return [
        inputs.text_item(
            "instructions", len(inputs.entries) - 1, well_formed(f"[Instructions for {turn} only]\n{text}")
        )
    ]


def stale_notes(inputs: PlanInput, items: Sequence[ContextItem]) -> list[ContextItem]:
    """A note for each result on show, or quoted, that has outlived its tool's shelf life."""
    if not any(rule.shelf_life for rule in inputs.settings.tools.values()):
        return []
    items = [item for item in items if Ref("summary") not in item.refs]  # it is given no such result
    places = sorted({at for item in items for at in (item.quotes if item.text else (item.at,))})
    return [inputs.text_item("notes", len(inputs.entries) - 1, text) for at in places for text in _stale(inputs, at)]


def pointed_to_notes(inputs: PlanInput, items: Sequence[ContextItem]) -> list[ContextItem]:
    """A client may answer a second read with "unchanged, see above". These bring back what is no longer above."""
    entries = inputs.entries
    newest = newest_exchange(entries) if entries else range(0)
    if not any(len(result.text) < REMARK for at in newest for result in entries[at].view.results):
        return []
    whole = {item.at for item in items if item.whole}
    remarks = [one for one in events_in(inputs, newest, 0, set()) if isinstance(one, Step) and may_be_remark(one)]
    notes = []
    for remark in remarks if len(whole) < len(entries) else ():
        first = next((step for step in _earlier(inputs, remark) if not may_be_remark(step)), None)
        if first and first.quotable and first.at not in whole and is_remark(remark, first):
            text = first.output.text.strip("\n")
            if not inputs.rule(first.call).omit_fields and not any(text in (item.text or "") for item in items):
                source = f"{first.handle}, the earlier result of {first.action.line}"
                notes.append(inputs.text_item("notes", len(entries) - 1, fenced(text, source), (first.at,)))
    return within(notes, inputs.room // 3)


def _earlier(inputs: PlanInput, step: Step) -> Iterator[Step]:
    """The steps that made the same call, the latest first."""
    entries, same = inputs.entries, (step.call.name, step.call.arguments)
    for at in range(exchange_at(entries, step.at).start - 1, max(step.at - MOST_SEARCHED, -1), -1):
        if any((call.name, call.arguments) == same for call in entries[at].view.calls):
            steps = (one for one in events_in(inputs, exchange_at(entries, at), 0, set()) if isinstance(one, Step))
            yield from (one for one in steps if (one.call.name, one.call.arguments) == same)


def _stale(inputs: PlanInput, at: int) -> Iterator[str]:
    entry = inputs.entries[at]
    for answer in pair(inputs.entries, exchange_at(inputs.entries, at))[0] if entry.view.results else ():
        life = inputs.rule(answer.call).shelf_life
        if answer.at == at and answer.call and life and inputs.now - entry.time > seconds(life):
            then = datetime.fromtimestamp(entry.time, UTC).strftime("%Y-%m-%d %H:%M UTC")
            label = f"{call_label(answer.call, 80)} ({entry.handle(answer.result)})"
            yield f"[Stale: the result of {label} dates from {then}. Fetch it again before relying on it.]"


def with_additions(
    inputs: PlanInput, items: list[ContextItem], notes: list[ContextItem], instructions: list[ContextItem]
) -> list[ContextItem]:
    """Notes go just ahead of a new request, or else last, and instructions after them. Nothing is said twice."""
    said = {item.text for item in items if item.text} if notes or instructions else set()
    notes = list({note.text: note for note in notes if note.text not in said}.values())
    instructions = [item for item in instructions if item.text not in said]
    if not notes and not instructions:
        return items
    entries, stop = inputs.entries, end_of_turns(inputs.entries)
    last = exchange_at(entries, stop - 1) if stop else range(0)
    replies = [entries[at].view for at in last if entries[at].view.role == "assistant"]
    if replies and replies[-1].awaits_server:
        return items
    if last and entries[last[-1]].view.role == "assistant" and not entries[last[-1]].view.calls:
        stop = last.start  # a reply for the model to continue stays last
    end = next((i for i, item in enumerate(items) if item.text is None and item.at >= stop), len(items))
    before = end - (end > 0 and items[end - 1].text is None and entries[items[end - 1].at].from_user)
    return [*items[:before], *notes, *items[before:end], *instructions, *items[end:]]
