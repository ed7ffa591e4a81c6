"""Tracing a rendered request back to the history, for callers that keep their messages in another form."""

from collections.abc import Sequence

from worktop.window.history import Entry
from worktop.window.render import messages_of
from worktop.window.scene import Piece
from worktop.wire import Json, Wire
from worktop.wire.chat import alternating


def origins(
    wire: Wire, pieces: Sequence[Piece], entries: Sequence[Entry], given: Sequence[Json], alternate: bool
) -> list[list[Json]]:
    """For each message that `render` writes, those of `given` behind it: none for ours, several if it joins them."""
    traced: list[list[Json]] = []
    last: list[Json] = []
    for piece in pieces:
        for nth, message in enumerate(messages_of(wire, piece, entries, given)):
            behind = [given[piece.at]] if piece.text is None and nth == 0 else []
            if alternate and last and len(alternating([*last, message])) == 1:
                traced[-1] += behind
            else:
                traced.append(behind)
                last = [message]
    return traced
