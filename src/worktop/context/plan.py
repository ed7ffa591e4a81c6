"""One call's plan: the last one with the new messages added to its end, unless a rewrite is due.

A rewrite breaks the provider's cache. Where the model binds reasoning to the prefix, it also voids all reasoning.
"""

import dataclasses
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple, Protocol

import msgspec

from worktop.context.compaction import tuning
from worktop.context.compaction.layout import Layout, marks
from worktop.context.compaction.sizes import working_size
from worktop.context.compaction.triggers import BY_TURNS, due
from worktop.context.extend import TOO_LARGE, PreviousPlan, extended
from worktop.context.history import latest_request
from worktop.context.inputs import ContextItem, PlanInput, size
from worktop.context.notes import pointed_to_notes, stale_notes, with_additions, within
from worktop.context.protected import claim, protected_spans, size_among
from worktop.errors import DoesNotFit


class Plan(NamedTuple):
    items: list[ContextItem]
    rewrite: str | None
    """Why the window was rewritten, if it was."""


class Selector(Protocol):
    def __call__(self, items: Sequence[ContextItem], limit: int, rewritten: bool) -> list[ContextItem]:
        """The notes worth adding to a window that shows `items`, within `limit` tokens."""


class InjectedContext(NamedTuple):
    """What a call shows beside its history."""

    prefix: list[ContextItem]
    """Ahead of the history."""
    notes: list[ContextItem]
    select: Selector
    suffix: list[ContextItem]
    """What only this call says."""


def plan(inputs: PlanInput, previous: PreviousPlan, injected: InjectedContext) -> Plan:
    prefix, room = injected.prefix, inputs.room - size(injected.prefix)
    if room < 0:
        raise DoesNotFit("the pinned rules", size(prefix), inputs.room, "Shorten them, or raise window.")
    if size(injected.suffix) > room:
        raise DoesNotFit("the instructions", size(injected.suffix), room, "Shorten them, or raise window.")
    before = list(takewhile(lambda item: item.at < 0 and item.layer != "instructions", previous.items))
    if not prefix and not before:
        return _history(inputs, previous, injected)
    moved = "what stands ahead of the history changed" if previous.entries and before != prefix else None
    previous = previous._replace(items=previous.items[len(before) :], prefix_changed=previous.prefix_changed or moved)
    items, reason = _history(dataclasses.replace(inputs, room=room), previous, injected)
    return Plan(prefix + items, reason)


def _history(inputs: PlanInput, previous: PreviousPlan, injected: InjectedContext) -> Plan:
    items, reason = extended(inputs, previous)
    if reason == TOO_LARGE:
        return Plan(_rewritten(inputs, previous, injected), reason)
    if reason:
        items = _rewritten(inputs, previous, injected, _last_cut(inputs, previous))
    else:
        notes = [*injected.notes, *injected.select(items, inputs.room, False), *stale_notes(inputs, items)]
        notes += pointed_to_notes(inputs, items)
        items = with_additions(inputs, items, notes, injected.suffix)
    if size(items) > inputs.room:
        return Plan(_rewritten(inputs, previous, injected), TOO_LARGE)

    reason = reason or previous.prefix_changed
    if not (optional := due(inputs, previous, items, cached=not reason)):
        return Plan(items, reason)
    if optional == BY_TURNS:
        keep_from = None if inputs.settings.keep_turns else latest_request(inputs.entries)
        smaller = _rewritten(_sized(inputs, size(items)), previous, injected, keep_from)
    else:
        smaller = _rewritten(inputs, previous, injected)
    return Plan(smaller, reason or optional) if size(smaller) < size(items) else Plan(items, reason)


def _rewritten(
    inputs: PlanInput, previous: PreviousPlan, injected: InjectedContext, keep_from: int | None = None
) -> list[ContextItem]:
    """The history laid out afresh, with its notes and instructions."""
    needed, room = protected_spans(inputs), inputs.room - size(injected.suffix)
    notes = within(_lasting_notes(inputs, previous, injected.notes, room), room - claim(inputs, needed) - marks(needed))
    cached = (
        []
        if previous.outdated or previous.prefix_changed
        else [item for item in previous.items if item.at < previous.shared]
    )

    def laid_out(space: int) -> list[ContextItem]:
        return Layout(inputs, needed, space).items(keep_from, cached) if needed else []

    space = room - size(notes)
    items = laid_out(space)
    selected = injected.select(items + notes, space - size_among(needed, items) - marks(needed), True)
    if selected and size(items + selected) > space * (1 - tuning.HEADROOM):  # it displaces the timeline
        items = laid_out(space - size(selected))
        selected = injected.select(items + notes, space - size(items), True)
    recalled = within(pointed_to_notes(inputs, items), space - size(items + selected))
    items = with_additions(inputs, items, notes + selected + recalled, [])
    if size(items) > room:
        raise DoesNotFit("the history, cut to its least", size(items), room, "Raise window or lower reserve.")
    stale = within(reversed(stale_notes(inputs, items)), room - size(items))[::-1]
    return with_additions(inputs, items, stale, injected.suffix)


def _lasting_notes(inputs: PlanInput, previous: PreviousPlan, fresh: list[ContextItem], room: int) -> list[ContextItem]:
    """This turn's notes outlive a rewrite in mid-turn, unless it is one that withdraws something."""
    turn = range(latest_request(inputs.entries) or 0, previous.shared)
    notes = fresh + [item for item in previous.items if item.layer == "notes" and item.at in turn]
    return fresh if previous.outdated or size(notes) > room * inputs.settings.shares.notes else notes


def _last_cut(inputs: PlanInput, previous: PreviousPlan) -> int | None:
    """Where the last plan's recent exchanges begin. If an edit came before that: 0 to keep all, None to cut anew."""
    cut = next((item.at for item in previous.items if item.layer == "history"), 0)
    if cut < previous.shared:
        return cut
    return None if cut and inputs.history_tokens > min(inputs.room, working_size(inputs) or inputs.room) else 0


def _sized(inputs: PlanInput, tokens: int) -> PlanInput:
    """With a working size of at most `tokens`, so that the timeline of a short history is shorter still."""
    settings = msgspec.structs.replace(inputs.settings, working_size=min(working_size(inputs) or tokens, tokens))
    return dataclasses.replace(inputs, settings=settings)
