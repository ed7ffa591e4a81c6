"""Carrying the last call's plan on, with the new messages at its end, so that the provider's cache holds."""

from collections.abc import Sequence
from typing import NamedTuple

from worktop.window.history import Entry, continues, end_of_turns, exchange_at, exchanges, latest_request
from worktop.window.scene import Piece, Scene
from worktop.window.shaping import Shaper

TOO_LARGE = "the request would not fit"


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


def extended(scene: Scene, prior: Prior) -> tuple[list[Piece], str | None]:
    """The prior pieces that still stand and the new messages after them; or else why there must be a rewrite."""
    if prior.outdated:
        return [], prior.outdated
    entries, start = scene.entries, _first_to_shape(scene, prior)
    bound = scene.model.binds_reasoning
    reasoned = max((at for at in range(start, len(entries)) if entries[at].view.reasoning), default=-1) if bound else -1
    lasting = start if reasoned >= 0 else start - 1  # instructions stay only under reasoning bound to them
    pieces = [p for p in prior.pieces if p.at < lasting or (p.at < start and p.layer != "instructions")]
    if start < len(prior.entries) and (reasoned >= 0 or not _still_serves(scene, prior, pieces, start)):
        return [], "the history was edited"
    if bound and prior.reframed and (reasoned >= 0 or any(shows_reasoning(scene, piece) for piece in pieces)):
        return [], prior.reframed
    if len(entries) - start > 100 and sum(map(scene.tokens, entries[start:])) > 4 * scene.room:
        return [], TOO_LARGE  # no need to shape what will not be shown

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


def shows_reasoning(scene: Scene, piece: Piece) -> bool:
    return (
        piece.text is None and scene.entries[piece.at].view.reasoning and not (piece.form and piece.form.no_reasoning)
    )


def _still_serves(scene: Scene, prior: Prior, pieces: list[Piece], start: int) -> bool:
    """Whether what is left of a plan after an edit at `start` still shows all that it must."""
    if any(
        piece.form and {"cleared", "out of date"} & {*piece.form.why} for piece in pieces
    ):  # what replaced it may be gone
        return False
    if any(piece.at >= start for piece in prior.pieces if piece.layer in ("digest", "pinned")):
        return False
    whole = {piece.at for piece in pieces if piece.whole}
    needed = (latest_request(scene.entries), end_of_turns(scene.entries) - 1)
    return all(at is None or not 0 <= at < start or at in whole for at in needed)
