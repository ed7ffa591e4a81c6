"""The exchanges that every window shows, and how they share a room too small for all of them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from worktop.context.compaction import tuning
from worktop.context.history import Entry, exchange_at, latest_request, newest_exchange, running_calls
from worktop.context.inputs import ContextItem, PlanInput, size
from worktop.context.results.rules import pinned_results
from worktop.context.results.truncation import truncate
from worktop.errors import DoesNotFit

REQUEST, OPENING = "the user's latest request", "the first message"
MOST_FOR_THE_NEWEST, MOST_FOR_ANOTHER = 0.9, 0.4
"""Of the room, for an excerpt. What has just come back can be seen only now. Any other stays, and must leave space."""
MOST_RUNNING, ROOM_FOR_EACH = 8, 1_000
"""Calls, and tokens. A client may never answer its calls, and the result of one that has left is shown as a quote."""


class ProtectedSpan(NamedTuple):
    span: range
    name: str


def protected_spans(inputs: PlanInput) -> list[ProtectedSpan]:
    """In the order of their claim to be shown whole."""
    entries = inputs.entries
    named: dict[range, str] = {}
    for at, name in _places(inputs) if entries else ():
        if at is not None:
            span = exchange_at(entries, at)
            named.setdefault(span, name)
            if span.start and span.stop < len(entries) and entries[span.start].view.role == "system":
                named.setdefault(exchange_at(entries, span.start - 1), name)  # Anthropic wants a user turn ahead of it
    return [ProtectedSpan(*item) for item in named.items()]


def _places(inputs: PlanInput) -> list[tuple[int | None, str]]:
    entries, request = inputs.entries, latest_request(inputs.entries)
    anchored = [at for at, entry in enumerate(entries) if entry.message.view.anchored]
    pinned = [at for at, entry in enumerate(entries) if entry.number in inputs.pins] if inputs.pins else []
    settings = {name: at for at, entry in enumerate(entries) for name in entry.message.view.sets}
    newest = newest_exchange(entries).start
    running = running_calls(entries, newest)[::-1][: min(max(inputs.room // ROOM_FOR_EACH, 1), MOST_RUNNING)]
    return [
        *((at, "state that the provider keeps in the history") for at in anchored),
        (request, REQUEST),
        (task(entries), "the task"),
        *((at, "a pinned message") for at in [*pinned, *pinned_results(inputs)]),
        (newest, "the newest exchange"),
        (len(entries) - 1, "the closing system message"),
        (_interjection(entries, request or 0), "the user's latest words"),
        *((at, "a setting that is still in force") for at in settings.values()),
        *((at, "a call that is still running") for at in running),
        (0 if entries[0].view.role == "user" else None, OPENING),  # even retracted: templates need a user to open
    ]


def task(entries: Sequence[Entry]) -> int | None:
    """The longest of the user's last few different messages. The others say "yes" or "continue", or add to it."""
    places: dict[str, int] = {}
    for at in range(len(entries) - 1, -1, -1):
        if entries[at].from_user and len(places) < tuning.TASK_TURNS:
            places.setdefault(entries[at].view.text, at)
        elif entries[at].from_user:
            break
    return places[max(places, key=len)] if places else None


def _interjection(entries: Sequence[Entry], after: int) -> int | None:
    """Anthropic lets a user speak in the message that carries results."""
    places = range(len(entries) - 1, after, -1)
    return next((at for at in places if entries[at].view.results and entries[at].view.text), None)


def size_among(needed: Sequence[ProtectedSpan], items: Sequence[ContextItem]) -> int:
    """What the protected messages take of `items`."""
    held = {at for one in needed for at in one.span}
    return size([item for item in items if item.text is None and item.at in held])


def claim(inputs: PlanInput, needed: Sequence[ProtectedSpan]) -> int:
    """Tokens with a better claim than notes: each protected span whole if it can be, and else a third of the room."""
    sizes = (sum(inputs.tokens(inputs.entries[at]) for at in one.span) for one in needed)
    return sum(tokens if tokens <= inputs.room else inputs.room // 3 for tokens in sizes)


def shares(inputs: PlanInput, wanted: Mapping[ProtectedSpan, list[ContextItem]], room: int) -> dict[range, int]:
    """Tokens for each protected span: all that it needs if it can have that, else a part of what is left."""
    whole = {one.span: size(items) for one, items in wanted.items()}
    for one, items in wanted.items():
        if one.name == OPENING and inputs.history_tokens > room:  # the work has moved on from it
            whole[one.span] = size(truncate(inputs, items, int(room * MOST_FOR_ANOTHER)))
    if sum(whole.values()) <= room:
        return whole
    limits = {one.span: size(truncate(inputs, items, 0)) for one, items in wanted.items()}
    if (left := room - sum(limits.values())) < 0:
        worst = max(wanted, key=lambda one: limits[one.span])
        remedy = (
            f"The system prompt and tools take {inputs.fixed_tokens:,}. Raise window or lower reserve; "
            "attachments, calls and results set never to shrink cannot be cut."
        )
        raise DoesNotFit(worst.name, limits[worst.span], left + limits[worst.span], remedy)

    def grant(span: range, tokens: int) -> int:
        extra = max(min(tokens - limits[span], left), 0)
        limits[span] += extra
        return extra

    newest = newest_exchange(inputs.entries)
    for one in wanted:
        if whole[one.span] - limits[one.span] <= left:
            left -= grant(one.span, whole[one.span])
        if one.name == REQUEST:  # after that, the model must see what has just come back
            left -= grant(newest, min(whole[newest], room // 3))
    cut_short = sorted((span for span in whole if limits[span] < whole[span]), key=whole.__getitem__)
    for done, span in enumerate(cut_short):
        cap = min(int(room * (MOST_FOR_THE_NEWEST if span == newest else MOST_FOR_ANOTHER)), tuning.WORKING_SIZE // 2)
        left -= grant(span, min(cap, limits[span] + left // (len(cut_short) - done)))
    return limits
