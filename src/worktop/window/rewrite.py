"""Laying the window out afresh: what must stay, then the recent exchanges, then a digest of the rest."""

from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

import msgspec

from worktop.errors import DoesNotFit
from worktop.window.depth import MOST_WORKING_SIZE, Depth, depth
from worktop.window.digest import digest
from worktop.window.history import end_of_turns, exchange_at, exchanges, exchanges_before, latest_request, pair
from worktop.window.scene import Piece, Scene, size
from worktop.window.shaping import Shaper
from worktop.window.squeeze import squeeze
from worktop.window.summary import summary_pieces

SHORTEST_SEQUEL = 100  # tokens
LEAST_OF_A_SEQUEL = 0.6
"""With room for less of its due size than this, the digest is drawn afresh."""
SUMMARY_SHARE = 0.6
"""The most of a fresh digest's size that a model's summaries may take."""
MARK_TOKENS = 30
"""Enough to say what has left the window."""


class Essential(NamedTuple):
    span: range
    name: str


def essentials(scene: Scene) -> list[Essential]:
    """The exchanges that every window shows, in the order of their claim to be shown whole."""
    entries = scene.entries
    request, newest = latest_request(entries), max(end_of_turns(entries) - 1, 0)
    # Anthropic lets a user speak in the message that carries results.
    interjection = next(
        (at for at in range(len(entries) - 1, request or 0, -1) if entries[at].view.results and entries[at].view.text),
        None,
    )
    places = [
        *(
            (at, "state that the provider keeps in the history")
            for at, entry in enumerate(entries)
            if entry.view.anchored
        ),
        (request, "the user's latest request"),
        (next((at for at, entry in enumerate(entries) if entry.asks), None), "the task"),
        (0 if entries[0].view.role == "user" else None, "the task"),  # even retracted: templates need a user to open
        *((at, "a pinned message") for at, entry in enumerate(entries) if entry.number in scene.pins),
        (newest, "the newest exchange"),
        (len(entries) - 1, "the closing system message"),
        (interjection, "the user's latest words"),
    ]
    named: dict[range, str] = {}
    for at, name in places:
        if at is not None:
            span = exchange_at(entries, at)
            named.setdefault(span, name)
            if span.start and span.stop < len(entries) and entries[span.start].view.role == "system":
                named.setdefault(exchange_at(entries, span.start - 1), name)  # Anthropic wants a user turn ahead of it
    return [Essential(*item) for item in named.items()]


def rewrite(scene: Scene, room: int, keep_from: int | None = None, cached: Sequence[Piece] = ()) -> list[Piece]:
    """A plan within `room`.

    With `keep_from`, the exchanges from that place on stay whole if they fit. `cached` is the last plan, as far as
    the provider's cache still holds it.
    """
    entries, cleared = scene.entries, _cleared(scene)
    newest = exchange_at(entries, max(end_of_turns(entries) - 1, 0))

    def shaper() -> Shaper:
        return Shaper(scene, void=scene.model.binds_reasoning, cleared=cleared)

    needed = essentials(scene)
    everything = sum(len(one.span) for one in needed) == len(entries)
    limits = _share(
        scene, {one: shaper().shape(one.span) for one in needed}, room - (not everything) * MARK_TOKENS, newest
    )
    _hold_verbatim_results(scene, limits, room, cleared)
    free = room - sum(limits.values())
    sizes = depth(scene, free + limits[newest])
    recent_limit = sizes.recent - limits[newest]
    if keep_from is None and scene.settings.keep_turns:
        asks = [at for at, entry in enumerate(entries) if entry.asks]
        keep_from = asks[-scene.settings.keep_turns :][0] if asks else 0
    if keep_from is not None:
        recent_limit = free - (min(sizes.fresh_digest, free) // 2 if keep_from else 0) - MARK_TOKENS

    cut = newest.start
    for span in exchanges_before(entries, cut):
        recent_limit -= 0 if span in limits else size(shaper().shape(span))
        if span not in limits and (recent_limit < 0 or span.start < (keep_from or 0)):
            break
        cut = span.start

    held, request = sorted((span for span in limits if span.start < cut), key=min), latest_request(entries)
    final, pieces = shaper(), []
    for span in [*held, *exchanges(entries, cut, len(entries))]:
        shaped = final.shape(span)
        shaped = squeeze(scene, shaped, limits[span]) if span in limits else shaped
        final.remember(shaped)
        pieces += [msgspec.structs.replace(piece, layer="pinned") for piece in shaped] if span.start < cut else shaped
    if len(pieces) < len(entries):
        # The digest follows the task and pins, but precedes a later request: that is what the model is working on.
        place = sum(piece.layer == "pinned" for piece in pieces)
        place -= place > 1 and pieces[place - 1].at == request
        pieces[place:place] = _digests(scene, pieces, place, cut, cached, cleared, sizes, room - size(pieces))
    return pieces


def _digests(
    scene: Scene,
    pieces: list[Piece],
    place: int,
    cut: int,
    cached: Sequence[Piece],
    cleared: set[tuple[int, int]],
    sizes: Depth,
    room: int,
) -> list[Piece]:
    """The digests to stand at `place`: the cached ones that can stay, and a new one."""
    retired = {at for at, _ in cleared}
    summaries = summary_pieces(scene, cut, int(min(sizes.fresh_digest, room - MARK_TOKENS) * SUMMARY_SHARE))
    still_cached = [(p.at, p.form, p.text) for p in cached[:place]] == [(p.at, p.form, None) for p in pieces[:place]]
    kept = list(
        takewhile(
            lambda p: p.layer == "digest" and p.at < cut and (p.refs or retired.isdisjoint(p.quotes)), cached[place:]
        )
    )
    still_cached = still_cached and [piece for piece in kept if piece.refs] == summaries
    leaving = size(piece for piece in cached if piece.layer == "history" and piece.at < cut)
    sequel = max(int(leaving * sizes.sequel), SHORTEST_SEQUEL)
    recent = min(size(piece for piece in pieces if piece.layer == "history"), sizes.recent)
    share = min(sizes.all_digests, sizes.most - recent)
    least = sequel * LEAST_OF_A_SEQUEL
    if not still_cached or size(kept) + least > share:
        kept = []
    while kept and size(kept) + max(min(least, room * 0.3), MARK_TOKENS) > room:
        kept.pop()
    kept = max(kept, summaries, key=len)  # they lead, and the digest covers what they lack
    most = min(max(share - size(kept), MARK_TOKENS), room - size(kept))
    limit = max(sizes.fresh_digest - size(kept), sequel if kept else 0)
    return [*kept, digest(scene, cut, [*pieces, *kept], cleared, limit, most)]


def _share(scene: Scene, wanted: dict[Essential, list[Piece]], room: int, newest: range) -> dict[range, int]:
    """Tokens for each essential: all that it needs if it can have that, else a part of what is left."""
    whole = {one.span: size(pieces) for one, pieces in wanted.items()}
    if sum(whole.values()) <= room:
        return whole
    limits = {one.span: size(squeeze(scene, pieces, 0)) for one, pieces in wanted.items()}
    if (left := room - sum(limits.values())) < 0:
        worst = max(wanted, key=lambda one: limits[one.span])
        remedy = (
            f"The system prompt and tools take {scene.fixed_tokens:,}. Raise window or lower reserve; "
            "attachments, calls and results set never to shrink cannot be cut."
        )
        raise DoesNotFit(worst.name, limits[worst.span], left + limits[worst.span], remedy)

    def grant(span: range, tokens: int) -> int:
        extra = max(min(tokens - limits[span], left), 0)
        limits[span] += extra
        return extra

    for one in wanted:
        if whole[one.span] - limits[one.span] <= left:
            left -= grant(one.span, whole[one.span])
        if one.name == "the user's latest request":  # after that, the model must see what has just come back
            left -= grant(newest, min(whole[newest], room // 3))
    cut_short = sorted((span for span in whole if limits[span] < whole[span]), key=whole.__getitem__)
    for done, span in enumerate(cut_short):
        # What has just come back can be seen only now. Any other excerpt stays, and must leave room to go on.
        cap = min(int(room * (0.9 if span == newest else 0.4)), MOST_WORKING_SIZE)
        left -= grant(span, min(cap, limits[span] + left // (len(cut_short) - done)))
    return limits


def _ruled_results(scene: Scene) -> list[tuple[range, tuple[int, int], str]]:
    """The results of tools that have a rule, the latest first: their exchange, place and tool."""
    if not scene.settings.tools:
        return []
    return [
        (span, (answer.at, answer.result), answer.call.name)
        for span in exchanges_before(scene.entries, len(scene.entries))
        for answer in reversed(pair(scene.entries, span)[0])
        if answer.call and answer.call.name in scene.settings.tools
    ]


def _cleared(scene: Scene) -> set[tuple[int, int]]:
    """The results past a tool's `keep_latest`. The model sees a new batch first, however wide it is."""
    cleared, seen = set(), Counter[str]()
    for span, place, tool in _ruled_results(scene):
        seen[tool] += 1
        old = span.stop < end_of_turns(scene.entries) and scene.entries[place[0]].number not in scene.pins
        if old and seen[tool] > (scene.settings.tools[tool].keep_latest or seen[tool]):
            cleared.add(place)
    return cleared


def _hold_verbatim_results(scene: Scene, limits: dict[range, int], room: int, cleared: set[tuple[int, int]]) -> None:
    """Results that may not shrink stay whole, the latest first, in up to half of history's space."""
    left, texts = depth(scene, room - sum(limits.values())).space // 2, set()
    for span, (at, index), tool in _ruled_results(scene):
        text = scene.entries[at].view.results[index].text
        if not scene.settings.tools[tool].shrink and (at, index) not in cleared and text not in texts:
            texts.add(text)
            if span not in limits and (tokens := size(Shaper(scene).shape(span))) <= left:
                limits[span], left = tokens, left - tokens
