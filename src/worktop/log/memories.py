"""Notes from memory. A record holds only the ids of their facts, so erasing a fact leaves no copy in any session."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from worktop.context.inputs import ContextItem
from worktop.log.records import CallRecord, Record
from worktop.text import fenced, well_formed

HEADING = "[From memory. A later value of an attribute replaces an earlier one.]"
"""Also all the text that a note has when it comes from the store."""
ERASED = "[Erased.]"


def note_text(facts: Iterable[str]) -> str:
    return well_formed(HEADING + "\n" + fenced("\n".join(facts), "memory"))


def without_facts(record: Record) -> Record:
    if not isinstance(record, CallRecord) or not any(map(_is_note, record.items)):
        return record
    return replace(record, items=[replace(p, text=HEADING) if _is_note(p) else p for p in record.items])


def notes_without_text(items: Iterable[ContextItem]) -> list[ContextItem]:
    return [item for item in items if item.text == HEADING]


def restore_text(notes: Iterable[ContextItem], facts: Mapping[str, str]) -> None:
    """Give stored notes their text again. `facts` are texts by id, and an id's text never changes."""
    for note in notes:
        note.text = note_text(facts.get(ref.id, ERASED) for ref in note.refs)


def _is_note(item: ContextItem) -> bool:
    return bool(item.refs) and item.refs[0].kind == "memory"
