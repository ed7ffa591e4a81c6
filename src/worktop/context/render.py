"""Turning a plan into the request that is sent."""

import copy
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from worktop.context.attachments import message_of_text
from worktop.context.history import Entry
from worktop.context.inputs import ContextItem
from worktop.formats import Format, Json
from worktop.formats.chat import alternating
from worktop.formats.content import unmarked
from worktop.formats.markers import add_breakpoint, add_markers
from worktop.tokens import model_facts


def messages_of(fmt: Format, item: ContextItem, entries: Sequence[Entry], given: Sequence[Json]) -> list[Json]:
    if item.text is not None:
        return [message_of_text(fmt, item, entries)]
    entry = entries[item.at]
    message = given[item.at]
    if entry.message is not entry.original or message is entry.original.raw:  # the log's own is never handed out
        message = copy.deepcopy(unmarked(entry.message.raw))  # the client has moved its markers on since
    return fmt.apply(message, item.edit) if item.edit else [message]


def within_turns(fmt: Format, items: Sequence[ContextItem], shown: Sequence[list[Json]]) -> list[list[Json]]:
    """Each item's messages, with notes and instructions written so that they do not end a turn in mid tool loop."""
    written, last = list(shown), -1
    for at, item in enumerate(items):
        if item.layer in ("notes", "instructions") and last >= 0:
            earlier = (message for place in range(last, -1, -1) for message in reversed(written[place]))
            if fmt.is_mid_reasoning(earlier):
                result, written[at] = fmt.add_to_turn(written[last][-1], written[at][0], item.layer == "instructions")
                written[last] = [*written[last][:-1], result]
        last = at if written[at] else last
    return written


def render(
    fmt: Format,
    request: Mapping[str, Any],
    system: list[Any],
    items: Sequence[ContextItem],
    entries: Sequence[Entry],
    given: Sequence[Json],
    *,
    alternate: bool = False,
    marked_from: int | None = None,
) -> Json:
    """`request` with the plan as its messages. Those shown unchanged are the objects in `given`.

    `marked_from` asks for cache markers, and is the number of items that the last call cached.
    """
    shown = [messages_of(fmt, item, entries, given) for item in items]
    return assemble(fmt, request, system, items, shown, alternate, marked_from)


def assemble(
    fmt: Format,
    request: Mapping[str, Any],
    system: list[Any],
    items: Sequence[ContextItem],
    shown: Sequence[list[Json]],
    alternate: bool,
    marked_from: int | None,
) -> Json:
    """The rest of `render`, once each item has its messages."""
    shown = within_turns(fmt, items, shown)
    messages = [*system, *chain.from_iterable(shown)]
    if alternate:
        messages = alternating(messages)
    fitted = dict(request)
    if isinstance(request.get(fmt.field), list | tuple) or messages != fmt.messages(request):
        fitted[fmt.field] = messages  # a Responses input that was a string stays one while it can
    if marked_from is not None and not alternate:

        def places(counts: Sequence[int]) -> list[int]:
            ends = (len(system) + sum(map(len, shown[:count])) for count in counts if count)
            return [end - 1 for end in ends if end]

        lasting, kept, cached, pinned = _worth_marking(items, marked_from)
        if model_facts(request["model"]).cache_marker == "cache_control":
            add_markers(fitted, places([lasting, kept, cached, pinned]), len(system))
        else:  # the provider marks the last message itself
            for at in places([lasting * (lasting < len(items)), kept, cached * (cached < kept)]):
                add_breakpoint(messages, at, fmt.text_type)
    return fitted


def _worth_marking(items: Sequence[ContextItem], cached: int) -> tuple[int, int, int, int]:
    """Counts of items, or 0: those that will be sent again; those that the next rewrite is likely to keep; those of
    the last call, where they end too far back for the provider to find by itself; and those that any rewrite keeps."""
    lasting = len(items)
    while lasting and items[lasting - 1].layer == "instructions":
        lasting -= 1
    kept = max((at + 1 for at, item in enumerate(items) if item.layer == "digest" or _is_cleared(item)), default=0)
    pinned = next((at for at, item in enumerate(items) if item.layer != "pinned"), 0)
    return lasting, kept, cached if lasting - cached > 5 else 0, pinned


def _is_cleared(item: ContextItem) -> bool:
    return item.edit is not None and "cleared" in item.edit.why
