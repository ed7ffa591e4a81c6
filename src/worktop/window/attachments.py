"""Showing a message's images and files again, once the model has opened its handle.

Chat Completions takes no image in a tool's result. So in every format they follow the result, in a note. The note names
the message and holds none of its data, so the plan stays small and a retraction reaches it.
"""

import copy
import re
from collections.abc import Iterator, Sequence

from worktop.window.history import Entry, newest_exchange, pair
from worktop.window.scene import Piece, Ref, Scene
from worktop.wire import Json, Wire, content

_OPENED = re.compile(r"`{3,}data from #?(\d{1,9})(?:\.(\d{1,9}))?, page 1 ")


def attachments_of(entry: Entry, result: int | None = None) -> list[Json]:
    """The images, files and audio of a message or of one of its results, as the provider spells them."""
    if not entry.view.attachments:
        return []
    message, places = entry.message, [*range(len(entry.view.results)), None]
    chosen = [at for at in places if result in (None, at) and at not in entry.retracted]
    return copy.deepcopy([part for at in chosen for part in message.wire.attachments(message.raw, at)])


def attachment_notes(scene: Scene, pieces: Sequence[Piece], limit: int) -> list[Piece]:
    """For each handle with attachments that the newest exchange opened: those, or else word that they do not fit."""
    notes: list[Piece] = []
    for at, result in _opened(scene):
        handle, last = scene.entries[at].handle(result), len(scene.entries) - 1
        text = f"[Recalled from {handle}: what was attached to that earlier message. It is not a new request.]"
        if any(piece.text == text for piece in (*pieces, *notes)):
            continue
        note = Piece("notes", last, 0, text=text, quotes=(at,), refs=(Ref("attachments", handle),))
        note.tokens = scene.counter.message(message_of_text(scene.wire, note, scene.entries))
        if note.tokens > limit:
            note = scene.said("notes", last, f"[There is no room to show what was attached to {handle}.]")
        if note.tokens <= limit:
            notes.append(note)
            limit -= note.tokens
    return notes


def message_of_text(wire: Wire, piece: Piece, entries: Sequence[Entry]) -> Json:
    """A text of ours as it is sent."""
    if piece.refs and piece.refs[0].kind == "attachments":
        result = piece.refs[0].id.partition(".")[2]
        parts = attachments_of(entries[piece.quotes[0]], int(result) - 1 if result else None)
        return wire.user_message([*content.parts_of(piece.text, wire.text_type), *parts])
    return wire.user_message(piece.text or "")


def _opened(scene: Scene) -> Iterator[tuple[int, int | None]]:
    entries = scene.entries
    for answer in pair(entries, newest_exchange(entries))[0] if scene.reader and entries else ():
        text = entries[answer.at].view.results[answer.result].text
        if answer.call and answer.call.name == scene.reader and (found := _OPENED.match(text)):
            number, result = int(found[1]), int(found[2]) - 1 if found[2] else None
            at = next((at for at, entry in enumerate(entries) if entry.number == number), None)
            if at is not None and attachments_of(entries[at], result):
                yield at, result
