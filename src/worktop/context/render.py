"""Turning a plan into the request that is sent."""

import copy
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from worktop.context.attachments import message_of_text
from worktop.context.caching import CacheState
from worktop.context.history import Entry
from worktop.context.inputs import ContextItem
from worktop.formats import Format, Json
from worktop.formats.chat import alternating
from worktop.formats.content import unmarked
from worktop.formats.markers import ClientMarkers, add_breakpoints, add_markers
from worktop.tokens import Model, model_facts

NEAR = 5
"""Items. Within so many of a marker, the provider finds an earlier entry by itself."""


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
    cache: CacheState | None = None,
) -> Json:
    """`request` with the plan as its messages. Those shown unchanged are the objects in `given`."""
    shown = [messages_of(fmt, item, entries, given) for item in items]
    return assemble(fmt, request, system, items, shown, alternate, cache)


def assemble(
    fmt: Format,
    request: Mapping[str, Any],
    system: list[Any],
    items: Sequence[ContextItem],
    shown: Sequence[list[Json]],
    alternate: bool,
    cache: CacheState | None,
) -> Json:
    """The rest of `render`, once each item has its messages."""
    shown = within_turns(fmt, items, shown)
    messages = [*system, *chain.from_iterable(shown)]
    if alternate:
        messages = alternating(messages)
    fitted = dict(request)
    if isinstance(request.get(fmt.field), list | tuple) or messages != fmt.messages(request):
        fitted[fmt.field] = messages  # a Responses input that was a string stays one while it can
    if cache and (cache.marks or cache.lifetime == "none"):
        ends = [len(system) + sum(map(len, shown[:count])) - 1 for count in cache.marks]
        if items and items[-1].layer == "instructions" and not shown[-1]:  # the last result holds them, for this call
            ends = [min(end, len(messages) - 2) for end in ends]
        if model_facts(request["model"]).cache_marker == "cache_control":
            add_markers(fitted, ends, len(system), cache.lifetime)
        else:
            add_breakpoints(fitted, messages, ends, fmt.text_type, write=cache.lifetime != "none")
    return fitted


def lasting_items(items: Sequence[ContextItem]) -> int:
    """How many of the first items the next call will send again: those ahead of this call's instructions."""
    lasting, latest = len(items), max((item.at for item in items[-NEAR:]), default=0)
    for at in range(len(items) - 1, -1, -1):
        if items[at].layer == "instructions" and (at == lasting - 1 or items[at].at >= latest):
            lasting = at
        elif at < lasting - NEAR:  # a closing system message or a reply to continue may follow them
            break
    return lasting


def worth_marking(items: Sequence[ContextItem], hit: int, theirs: ClientMarkers, model: Model) -> list[int]:
    """The counts of items to put a marker after, where 0 is the system prompt. `hit` items are in the cache."""
    lasting = lasting_items(items)
    # What the next rewrite is likely to keep, and what any rewrite keeps.
    kept = max((at + 1 for at, item in enumerate(items) if item.layer == "digest" or _is_cleared(item)), default=0)
    pinned = next((at for at, item in enumerate(items) if item.layer != "pinned"), 0)
    far = hit if lasting - hit > NEAR else 0
    closing = 0 if theirs.automatic and lasting == len(items) else lasting  # else the provider marks it itself
    if model.cache_marker == "prompt_cache_breakpoint":
        return [count for count in dict.fromkeys([closing, kept, far]) if count]
    wanted = [closing] if theirs.automatic else [closing, kept, far, pinned]
    # Ours go only after a client's: a short-lived marker may not precede a longer-lived one.
    counts = [count for count in dict.fromkeys(wanted) if count > max(theirs.places, default=-1) + 1]
    if not theirs.places and not theirs.automatic:
        counts.insert(0, 0)
    return counts[: theirs.free]


def _is_cleared(item: ContextItem) -> bool:
    return item.edit is not None and "cleared" in item.edit.why
