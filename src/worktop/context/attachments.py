"""Showing a message's images and files again, once the model has opened its handle.

Chat Completions takes no image in a tool's result. So in every format they follow the result, in a note. The note names
the message and holds none of its data, so the plan stays small and a retraction reaches it.
"""

import copy
import re
from collections.abc import Iterator, Sequence

from worktop.context.history import Entry, newest_exchange, pair
from worktop.context.inputs import ContextItem, PlanInput, Ref
from worktop.formats import Format, Json, content

_OPENED = re.compile(r"`{3,}data from #?(\d{1,9})(?:\.(\d{1,9}))?, page 1 ")


def attachments_of(entry: Entry, result: int | None = None) -> list[Json]:
    """The images, files and audio of a message or of one of its results, as the provider spells them."""
    if not entry.view.attachments:
        return []
    message, places = entry.message, [*range(len(entry.view.results)), None]
    chosen = [at for at in places if result in (None, at) and at not in entry.retracted]
    return copy.deepcopy([part for at in chosen for part in message.fmt.attachments(message.raw, at)])


def attachment_notes(inputs: PlanInput, items: Sequence[ContextItem], limit: int) -> list[ContextItem]:
    """For each handle with attachments that the newest exchange opened: those, or else word that they do not fit."""
    notes: list[ContextItem] = []
    for at, result in _opened(inputs):
        handle, last = inputs.entries[at].handle(result), len(inputs.entries) - 1
        text = f"[Recalled from {handle}: what was attached to that earlier message. It is not a new request.]"
        if any(item.text == text for item in (*items, *notes)):
            continue
        note = ContextItem("notes", last, 0, text=text, quotes=(at,), refs=(Ref("attachments", handle),))
        note.tokens = inputs.counter.message(message_of_text(inputs.fmt, note, inputs.entries))
        if note.tokens > limit:
            note = inputs.text_item("notes", last, f"[There is no room to show what was attached to {handle}.]")
        if note.tokens <= limit:
            notes.append(note)
            limit -= note.tokens
    return notes


def message_of_text(fmt: Format, item: ContextItem, entries: Sequence[Entry]) -> Json:
    """A text of ours as it is sent."""
    if item.refs and item.refs[0].kind == "attachments":
        result = item.refs[0].id.partition(".")[2]
        parts = attachments_of(entries[item.quotes[0]], int(result) - 1 if result else None)
        return fmt.user_message([*content.parts_of(item.text, fmt.text_type), *parts])
    return fmt.user_message(item.text or "")


def _opened(inputs: PlanInput) -> Iterator[tuple[int, int | None]]:
    entries = inputs.entries
    for answer in pair(entries, newest_exchange(entries))[0] if inputs.recall_tool and entries else ():
        text = entries[answer.at].view.results[answer.result].text
        if answer.call and answer.call.name == inputs.recall_tool and (found := _OPENED.match(text)):
            number, result = int(found[1]), int(found[2]) - 1 if found[2] else None
            at = next((at for at, entry in enumerate(entries) if entry.number == number), None)
            if at is not None and attachments_of(entries[at], result):
                yield at, result
