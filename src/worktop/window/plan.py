"""One call's plan: the last one with the new messages added to its end, unless a rewrite is due.

A rewrite breaks the provider's cache. Where the model binds reasoning to the prefix, it also voids all reasoning.
"""

import dataclasses
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple, Protocol

import msgspec

from worktop.errors import DoesNotFit
from worktop.window import notes as additions
from worktop.window import rewrite as rewriting
from worktop.window.depth import depth, working_size
from worktop.window.history import Entry, continues, end_of_turns, exchange_at, exchanges, latest_request
from worktop.window.scene import Piece, Scene, size
from worktop.window.shaping import Shaper

TOO_LARGE = "the request would not fit"
LONGEST_HORIZON = 100  # calls


class Prior(NamedTuple):
    """The last call on the branch that this history follows."""

    pieces: Sequence[Piece] = ()
    entries: Sequence[Entry] = ()
    shared: int = 0
    """How many of its entries this history starts with."""
    rewritten_at: int = 0
    """The length of the history at its last rewrite."""
    outdated: str | None = None
    """Why its pieces cannot be used again."""
    reframed: str | None = None
    """What has changed ahead of its pieces, which loses the cache."""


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
    _, fresh, select, closing = extras

    def finished(pieces: list[Piece]) -> list[Piece]:
        notes = [*fresh, *select(pieces, scene.room, False), *additions.stale_notes(scene, pieces)]
        return additions.with_additions(scene, pieces, notes, closing)

    def rewritten(keep_from: int | None = None, scene: Scene = scene) -> list[Piece]:
        # This turn's notes outlive a rewrite in mid-turn, unless it is one that withdraws something.
        turn, room = latest_request(scene.entries) or 0, scene.room - size(closing)
        kept = [p for p in prior.pieces if p.layer == "notes" and turn <= p.at < prior.shared and not prior.outdated]
        kept = [*fresh, *kept] if size(fresh + kept) <= room * scene.settings.shares.notes else fresh
        kept = kept and additions.within(kept, room - _claimed(scene))
        cached = [] if prior.outdated or prior.reframed else [p for p in prior.pieces if p.at < prior.shared]

        def laid_out(reserved: int) -> list[Piece]:
            return rewriting.rewrite(scene, room - size(kept) - reserved, keep_from, cached) if scene.entries else []

        pieces = laid_out(0)
        selected = select(
            pieces + kept, room - size(kept) - _essential_size(scene, pieces) - rewriting.MARK_TOKENS, True
        )
        if selected and size(pieces + kept + selected) > room:  # what was selected displaces the digest
            pieces = laid_out(size(selected))
            selected = select(pieces + kept, room - size(pieces + kept), True)
        pieces = additions.with_additions(scene, pieces, kept + selected, [])
        if size(pieces) > room:
            raise DoesNotFit("the history, cut to its least", size(pieces), room, "Raise window or lower reserve.")
        stale = additions.within(reversed(additions.stale_notes(scene, pieces)), room - size(pieces))[::-1]
        return additions.with_additions(scene, pieces, stale, closing)

    pieces, reason = _extended(scene, prior)
    if reason == TOO_LARGE:
        return Plan(rewritten(), reason)
    pieces = rewritten(keep_from=_cut(prior)) if reason else finished(pieces)
    if size(pieces) > scene.room:
        return Plan(rewritten(), TOO_LARGE)
    reason = reason or prior.reframed
    if due := _due(scene, prior, pieces, cached=not reason):
        smaller = rewritten(_latest_turns(scene), _sized(scene, size(pieces))) if due == "turns" else rewritten()
        if size(smaller) < size(pieces):
            return Plan(smaller, reason or _DUE[due])
    return Plan(pieces, reason)


_DUE = {
    "turns": "it was due by the number of turns",
    "fill": "history reached the fill set for a rewrite",
    "size": "history outgrew its working size, and a rewrite pays",
}


def _claimed(scene: Scene) -> int:
    """Tokens with a better claim than notes: each essential whole if it can be, and else a third of the room."""
    needed = rewriting.essentials(scene) if scene.entries else []
    sizes = (sum(scene.tokens(scene.entries[at]) for at in one.span) for one in needed)
    return rewriting.MARK_TOKENS + sum(tokens if tokens <= scene.room else scene.room // 3 for tokens in sizes)


def _essential_size(scene: Scene, pieces: Sequence[Piece]) -> int:
    held = {at for one in rewriting.essentials(scene) for at in one.span} if scene.entries else set()
    return size(piece for piece in pieces if piece.text is None and piece.at in held)


def _cut(prior: Prior) -> int:
    """Where the prior plan's recent exchanges begin, if this history still has them."""
    cut = next((piece.at for piece in prior.pieces if piece.layer == "history"), 0)
    return cut if cut < prior.shared else 0


def _sized(scene: Scene, tokens: int) -> Scene:
    """With a working size of at most `tokens`, so that the digest of a short history is shorter still."""
    settings = msgspec.structs.replace(scene.settings, working_size=min(working_size(scene) or tokens, tokens))
    return dataclasses.replace(scene, settings=settings)


def _latest_turns(scene: Scene) -> int | None:
    return None if scene.settings.keep_turns else latest_request(scene.entries)


def _extended(scene: Scene, prior: Prior) -> tuple[list[Piece], str | None]:
    """The prior pieces that still stand and the new messages after them; or else why there must be a rewrite."""
    if prior.outdated:
        return [], prior.outdated
    entries, start = scene.entries, _first_to_shape(scene, prior)
    if sum(map(scene.tokens, entries[start:])) > 4 * scene.room and len(entries) - start > 100:
        return [], TOO_LARGE  # no need to shape what will not be shown

    bound = scene.model.binds_reasoning
    reasoned = max((at for at in range(start, len(entries)) if entries[at].view.reasoning), default=-1) if bound else -1
    lasting = start if reasoned >= 0 else start - 1  # instructions stay only under reasoning bound to them
    pieces = [p for p in prior.pieces if p.at < lasting or (p.at < start and p.layer != "instructions")]
    if start < len(prior.entries) and (reasoned >= 0 or not _still_serves(scene, prior, pieces, start)):
        return [], "the history was edited"
    if bound and prior.reframed and (reasoned >= 0 or any(_shows_reasoning(scene, piece) for piece in pieces)):
        return [], prior.reframed

    shaper = Shaper(scene, pieces)
    for span in exchanges(entries, start, len(entries)):
        shaped = shaper.shape(span, verbatim=span.stop <= reasoned)
        if any(piece.form and piece.at < reasoned for piece in shaped):
            return [], "the history had to be mended ahead of signed reasoning"
        shaper.remember(shaped)
        pieces += shaped
    return pieces, None


def _first_to_shape(scene: Scene, prior: Prior) -> int:
    """The first new message; or the start of its exchange, if that has to be paired again."""
    entries, start = scene.entries, prior.shared
    grew, shrank = continues(entries, start), continues(prior.entries, start)
    if not grew and not shrank:
        return start
    opening = exchange_at(entries, start - 1).start
    # A reply that follows unanswered calls came after their stubs, and leaves them where they are.
    results_changed = shrank or entries[start].view.role == "tool"
    calls = any(entry.view.calls for entry in entries[opening:start])
    reasoning_waits = scene.wire.reasoning_items and entries[start - 1].view.reasoning
    return opening if (calls and results_changed) or reasoning_waits else start


def _shows_reasoning(scene: Scene, piece: Piece) -> bool:
    return (
        piece.text is None and scene.entries[piece.at].view.reasoning and not (piece.form and piece.form.no_reasoning)
    )


def _still_serves(scene: Scene, prior: Prior, pieces: list[Piece], start: int) -> bool:
    """Whether what is left of a plan after an edit at `start` still shows all that it must."""
    if any(piece.form and "cleared" in piece.form.why for piece in pieces):  # what replaced it may be gone
        return False
    if any(piece.at >= start for piece in prior.pieces if piece.layer in ("digest", "pinned")):
        return False
    whole = {piece.at for piece in pieces if piece.whole}
    needed = (latest_request(scene.entries), end_of_turns(scene.entries) - 1)
    return all(at is None or not 0 <= at < start or at in whole for at in needed)


def _due(scene: Scene, prior: Prior, pieces: list[Piece], cached: bool) -> str | None:
    """Why to rewrite although the request fits."""
    settings, entries, total = scene.settings, scene.entries, size(pieces)
    if not entries or len(entries) == prior.shared:  # a repeated call gets the same request
        return None
    if scene.model.binds_reasoning and not entries[end_of_turns(entries) - 1].asks:
        since = latest_request(entries) or 0
        if any(piece.at >= since and _shows_reasoning(scene, piece) for piece in pieces):
            return None
    if settings.rewrite_every and sum(entry.asks for entry in entries[prior.rewritten_at :]) >= settings.rewrite_every:
        return "turns"
    full, working = total > scene.room * settings.rewrite_at, working_size(scene)
    if not full and total <= (working or total):
        return None
    movable = total - _essential_size(scene, pieces)
    sizes = depth(scene, scene.room - total + movable)
    after = sizes.fresh_digest + sizes.recent
    if full and movable > after:
        return "fill"
    if working and movable > working and (not cached or _pays(scene, movable, after)):
        return "size"
    return None


def _pays(scene: Scene, before: int, after: float) -> bool:
    """Whether reading less on the calls to come outweighs writing the cache again once.

    A conversation is expected to go on for about as long as it has lasted.
    """
    calls = min(len(scene.entries) / 2, LONGEST_HORIZON)
    return (before - after) * scene.model.cache_read * calls > after * (
        scene.model.cache_write - scene.model.cache_read
    )
