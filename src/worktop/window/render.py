"""Turning a plan into the request that is sent."""

import copy
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from worktop.tokens import model_facts
from worktop.window.attachments import message_of_text
from worktop.window.history import Entry
from worktop.window.scene import Piece
from worktop.wire import Json, Wire
from worktop.wire.chat import alternating
from worktop.wire.content import unmarked
from worktop.wire.markers import add_breakpoint, add_markers


def messages_of(wire: Wire, piece: Piece, entries: Sequence[Entry], given: Sequence[Json]) -> list[Json]:
    if piece.text is not None:
        return [message_of_text(wire, piece, entries)]
    entry = entries[piece.at]
    message = given[piece.at]
    if entry.message is not entry.original or message is entry.original.raw:  # the log's own is never handed out
        message = copy.deepcopy(unmarked(entry.message.raw))  # the client has moved its markers on since
    return wire.apply(message, piece.form) if piece.form else [message]


def render(
    wire: Wire,
    request: Mapping[str, Any],
    system: list[Any],
    pieces: Sequence[Piece],
    entries: Sequence[Entry],
    given: Sequence[Json],
    *,
    alternate: bool = False,
    marked_from: int | None = None,
) -> Json:
    """`request` with the plan as its messages. Those shown unchanged are the objects in `given`.

    `marked_from` asks for cache markers, and is the number of pieces that the last call cached.
    """
    shown = [messages_of(wire, piece, entries, given) for piece in pieces]
    return assemble(wire, request, system, pieces, shown, alternate, marked_from)


def assemble(
    wire: Wire,
    request: Mapping[str, Any],
    system: list[Any],
    pieces: Sequence[Piece],
    shown: Sequence[list[Json]],
    alternate: bool,
    marked_from: int | None,
) -> Json:
    """The rest of `render`, once each piece has its messages."""
    messages = [*system, *chain.from_iterable(shown)]
    if alternate:
        messages = alternating(messages)
    fitted = dict(request)
    if isinstance(request.get(wire.field), list | tuple) or messages != wire.items(request):
        fitted[wire.field] = messages  # a Responses input that was a string stays one while it can
    if marked_from is not None and not alternate:

        def places(counts: Sequence[int]) -> list[int]:
            ends = (len(system) + sum(map(len, shown[:count])) for count in counts if count)
            return [end - 1 for end in ends if end]

        lasting, kept, cached, pinned = _worth_marking(pieces, marked_from)
        if model_facts(request["model"]).cache_marker == "cache_control":
            add_markers(fitted, places([lasting, kept, cached, pinned]), len(system))
        else:  # the provider marks the last message itself
            for at in places([lasting * (lasting < len(pieces)), kept, cached * (cached < kept)]):
                add_breakpoint(messages, at, wire.text_type)
    return fitted


def _worth_marking(pieces: Sequence[Piece], cached: int) -> tuple[int, int, int, int]:
    """Counts of pieces, or 0: those that will be sent again; those that the next rewrite is likely to keep; those of
    the last call, where they end too far back for the provider to find by itself; and those that any rewrite keeps."""
    lasting = len(pieces)
    while lasting and pieces[lasting - 1].layer == "instructions":
        lasting -= 1
    kept = max((at + 1 for at, piece in enumerate(pieces) if piece.layer == "digest" or _is_cleared(piece)), default=0)
    pinned = next((at for at, piece in enumerate(pieces) if piece.layer != "pinned"), 0)
    return lasting, kept, cached if lasting - cached > 5 else 0, pinned


def _is_cleared(piece: Piece) -> bool:
    return piece.form is not None and "cleared" in piece.form.why
