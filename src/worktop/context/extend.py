"""Carrying the last call's plan on, with the new messages at its end, so that the provider's cache holds."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from worktop.context.history import Entry, continues, end_of_turns, exchange_at, exchanges, latest_request
from worktop.context.inputs import ContextItem, PlanInput
from worktop.context.results.shaping import Shaper

TOO_LARGE = "the request would not fit"


class PreviousPlan(NamedTuple):
    """The last call on the branch that this history follows."""

    items: Sequence[ContextItem] = ()
    entries: Sequence[Entry] = ()
    shared: int = 0
    """How many of its entries this history starts with."""
    rewritten_at: int = 0
    """The length of the history at its last rewrite."""
    outdated: str | None = None
    """Why its items cannot be used again."""
    prefix_changed: str | None = None
    """What has changed ahead of its items, which loses the cache."""


def extended(inputs: PlanInput, previous: PreviousPlan) -> tuple[list[ContextItem], str | None]:
    """The previous items that still stand and the new messages after them; or else why there must be a rewrite."""
    if previous.outdated:
        return [], previous.outdated
    entries, start = inputs.entries, _first_to_shape(inputs, previous)
    bound = inputs.model.binds_reasoning
    reasoned = max((at for at in range(start, len(entries)) if entries[at].view.reasoning), default=-1) if bound else -1
    lasting = start if reasoned >= 0 else start - 1  # instructions stay only under reasoning bound to them
    items = [p for p in previous.items if p.at < lasting or (p.at < start and p.layer != "instructions")]
    if start < len(previous.entries) and (reasoned >= 0 or not _still_serves(inputs, previous, items, start)):
        return [], "the history was edited"
    if bound and previous.prefix_changed and (reasoned >= 0 or any(shows_reasoning(inputs, item) for item in items)):
        return [], previous.prefix_changed
    if len(entries) - start > 100 and sum(map(inputs.tokens, entries[start:])) > 4 * inputs.room:
        return [], TOO_LARGE  # no need to shape what will not be shown

    shaper = Shaper(inputs, items)
    for span in exchanges(entries, start, len(entries)):
        shaped = shaper.shape(span, verbatim=span.stop <= reasoned)
        if any(item.edit and item.at < reasoned for item in shaped):
            return [], "the history had to be mended ahead of signed reasoning"
        shaper.remember(shaped)
        items += shaped
    return items, None


def _first_to_shape(inputs: PlanInput, previous: PreviousPlan) -> int:
    """The first new message; or the start of its exchange, if that has to be paired again."""
    entries, start = inputs.entries, previous.shared
    grew, shrank = continues(entries, start), continues(previous.entries, start)
    if not grew and not shrank:
        return start
    opening = exchange_at(entries, start - 1).start
    # A reply that follows unanswered calls came after their stubs, and leaves them where they are.
    answers = takewhile(lambda view: view.role == "tool", (entries[at].view for at in range(start, len(entries))))
    results_changed = shrank or any(view.results for view in answers)
    calls = any(entry.view.calls for entry in entries[opening:start])
    reasoning_waits = inputs.fmt.reasoning_items and entries[start - 1].view.reasoning
    return opening if (calls and results_changed) or reasoning_waits else start


def shows_reasoning(inputs: PlanInput, item: ContextItem) -> bool:
    return item.text is None and inputs.entries[item.at].view.reasoning and not (item.edit and item.edit.no_reasoning)


def _still_serves(inputs: PlanInput, previous: PreviousPlan, items: list[ContextItem], start: int) -> bool:
    """Whether what is left of a plan after an edit at `start` still shows all that it must."""
    if any(
        item.edit and {"cleared", "out of date"} & {*item.edit.why} for item in items
    ):  # what replaced it may be gone
        return False
    if any(item.at >= start for item in previous.items if item.layer in ("digest", "pinned")):
        return False
    whole = {item.at for item in items if item.whole}
    needed = (latest_request(inputs.entries), end_of_turns(inputs.entries) - 1)
    return all(at is None or not 0 <= at < start or at in whole for at in needed)
