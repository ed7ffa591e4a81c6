"""One call's plan: the last one with the new messages added to its end, unless a rewrite is due.

A rewrite breaks the provider's cache. Where the model binds reasoning to the prefix, it also voids all reasoning.
"""

import dataclasses
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple, Protocol

import msgspec

from worktop.errors import DoesNotFit
from worktop.window.compaction import tuning
from worktop.window.depth import working_size
from worktop.window.due import BY_TURNS, due
from worktop.window.essentials import claim, essentials, size_among
from worktop.window.extend import TOO_LARGE, Prior, extended
from worktop.window.history import latest_request
from worktop.window.notes import pointed_to_notes, stale_notes, with_additions, within
from worktop.window.rewrite import Layout, marks
from worktop.window.scene import Piece, Scene, size


class Plan(NamedTuple):
    pieces: list[Piece]
    rewrite: str | None
    """Why the window was rewritten, if it was."""


class Selector(Protocol):
    def __call__(self, pieces: Sequence[Piece], limit: int, rewritten: bool) -> list[Piece]:
        """The notes worth adding to a window that shows `pieces`, within `limit` tokens."""


class Extras(NamedTuple):
    """What a call shows beside its history."""

    front: list[Piece]
    """Ahead of the history."""
    notes: list[Piece]
    select: Selector
    closing: list[Piece]
    """What only this call says."""


def plan(scene: Scene, prior: Prior, extras: Extras) -> Plan:
    front, room = extras.front, scene.room - size(extras.front)
    if room < 0:
        raise DoesNotFit("the pinned rules", size(front), scene.room, "Shorten them, or raise window.")
    if size(extras.closing) > room:
        raise DoesNotFit("the instructions", size(extras.closing), room, "Shorten them, or raise window.")
    before = list(takewhile(lambda piece: piece.at < 0 and piece.layer != "instructions", prior.pieces))
    if not front and not before:
        return _history(scene, prior, extras)
    moved = "what stands ahead of the history changed" if prior.entries and before != front else None
    prior = prior._replace(pieces=prior.pieces[len(before) :], reframed=prior.reframed or moved)
    pieces, reason = _history(dataclasses.replace(scene, room=room), prior, extras)
    return Plan(front + pieces, reason)


def _history(scene: Scene, prior: Prior, extras: Extras) -> Plan:
    pieces, reason = extended(scene, prior)
    if reason == TOO_LARGE:
        return Plan(_rewritten(scene, prior, extras), reason)
    if reason:
        pieces = _rewritten(scene, prior, extras, _last_cut(scene, prior))
    else:
        notes = [*extras.notes, *extras.select(pieces, scene.room, False), *stale_notes(scene, pieces)]
        notes += pointed_to_notes(scene, pieces)
        pieces = with_additions(scene, pieces, notes, extras.closing)
    if size(pieces) > scene.room:
        return Plan(_rewritten(scene, prior, extras), TOO_LARGE)

    reason = reason or prior.reframed
    if not (optional := due(scene, prior, pieces, cached=not reason)):
        return Plan(pieces, reason)
    if optional == BY_TURNS:
        keep_from = None if scene.settings.keep_turns else latest_request(scene.entries)
        smaller = _rewritten(_sized(scene, size(pieces)), prior, extras, keep_from)
    else:
        smaller = _rewritten(scene, prior, extras)
    return Plan(smaller, reason or optional) if size(smaller) < size(pieces) else Plan(pieces, reason)


def _rewritten(scene: Scene, prior: Prior, extras: Extras, keep_from: int | None = None) -> list[Piece]:
    """The history laid out afresh, with its notes and instructions."""
    needed, room = essentials(scene), scene.room - size(extras.closing)
    notes = within(_lasting_notes(scene, prior, extras.notes, room), room - claim(scene, needed) - marks(needed))
    cached = [] if prior.outdated or prior.reframed else [piece for piece in prior.pieces if piece.at < prior.shared]

    def laid_out(space: int) -> list[Piece]:
        return Layout(scene, needed, space).pieces(keep_from, cached) if needed else []

    space = room - size(notes)
    pieces = laid_out(space)
    selected = extras.select(pieces + notes, space - size_among(needed, pieces) - marks(needed), True)
    if selected and size(pieces + selected) > space * (1 - tuning.HEADROOM):  # it displaces the timeline
        pieces = laid_out(space - size(selected))
        selected = extras.select(pieces + notes, space - size(pieces), True)
    recalled = within(pointed_to_notes(scene, pieces), space - size(pieces + selected))
    pieces = with_additions(scene, pieces, notes + selected + recalled, [])
    if size(pieces) > room:
        raise DoesNotFit("the history, cut to its least", size(pieces), room, "Raise window or lower reserve.")
    stale = within(reversed(stale_notes(scene, pieces)), room - size(pieces))[::-1]
    return with_additions(scene, pieces, stale, extras.closing)


def _lasting_notes(scene: Scene, prior: Prior, fresh: list[Piece], room: int) -> list[Piece]:
    """This turn's notes outlive a rewrite in mid-turn, unless it is one that withdraws something."""
    turn = range(latest_request(scene.entries) or 0, prior.shared)
    notes = fresh + [piece for piece in prior.pieces if piece.layer == "notes" and piece.at in turn]
    return fresh if prior.outdated or size(notes) > room * scene.settings.shares.notes else notes


def _last_cut(scene: Scene, prior: Prior) -> int | None:
    """Where the prior plan's recent exchanges begin. If an edit came before that: 0 to keep all, None to cut anew."""
    cut = next((piece.at for piece in prior.pieces if piece.layer == "history"), 0)
    if cut < prior.shared:
        return cut
    return None if cut and scene.history_tokens > min(scene.room, working_size(scene) or scene.room) else 0


def _sized(scene: Scene, tokens: int) -> Scene:
    """With a working size of at most `tokens`, so that the digest of a short history is shorter still."""
    settings = msgspec.structs.replace(scene.settings, working_size=min(working_size(scene) or tokens, tokens))
    return dataclasses.replace(scene, settings=settings)
