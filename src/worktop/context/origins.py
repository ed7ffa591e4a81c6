"""Tracing a rendered request back to the history, for callers that keep their messages in another form."""

from collections.abc import Sequence

from worktop.context.history import Entry
from worktop.context.inputs import ContextItem
from worktop.context.render import messages_of, within_turns
from worktop.formats import Format, Json
from worktop.formats.chat import alternating


def origins(
    fmt: Format, items: Sequence[ContextItem], entries: Sequence[Entry], given: Sequence[Json], alternate: bool
) -> list[list[Json]]:
    """For each message that `render` writes, those of `given` behind it: none for ours, several if it joins them."""
    traced: list[list[Json]] = []
    last: list[Json] = []
    shown = within_turns(fmt, items, [messages_of(fmt, item, entries, given) for item in items])
    for item, messages in zip(items, shown, strict=True):
        for nth, message in enumerate(messages):
            behind = [given[item.at]] if item.text is None and nth == 0 else []
            if alternate and last and len(alternating([*last, message])) == 1:
                traced[-1] += behind
            else:
                traced.append(behind)
                last = [message]
    return traced
