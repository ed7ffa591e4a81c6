"""Laying the window out afresh: what must stay, then the recent exchanges, then a digest of the rest."""

from collections.abc import Sequence
from itertools import takewhile

from msgspec.structs import replace

from worktop.window.depth import depth
from worktop.window.digest import digest
from worktop.window.essentials import Essential, shares
from worktop.window.history import exchanges, exchanges_before, latest_request, newest_exchange
from worktop.window.rules import cleared_results, verbatim_exchanges
from worktop.window.scene import Piece, Scene, size
from worktop.window.shaping import Shaper
from worktop.window.squeeze import squeeze
from worktop.window.summary import summary_pieces

SHORTEST_SEQUEL = 100  # tokens
LEAST_OF_A_SEQUEL = 0.6
"""With room for less of its due size than this, the digest is drawn afresh."""
SEQUEL_OF_A_SMALL_ROOM = 0.3
"""Where little room is left, cached digests give way to a sequel only until it has this much of it."""
SUMMARY_SHARE = 0.6
"""The most of a fresh digest's size that a model's summaries may take."""
MARK_TOKENS = 30
"""Enough to say what has left the window."""


class Layout:
    """One way to fill `room` with a history that has the essentials `needed`."""

    def __init__(self, scene: Scene, needed: Sequence[Essential], room: int) -> None:
        self._scene, self._room = scene, room
        self._cleared = cleared_results(scene)
        self._newest = newest_exchange(scene.entries)
        everything = sum(len(one.span) for one in needed) == len(scene.entries)
        wanted = {one: self._shaper().shape(one.span) for one in needed}
        self._held = shares(scene, wanted, room if everything else room - MARK_TOKENS)
        """The exchanges that stay however old they are, and the tokens that each may take."""
        half = depth(scene, self._free).space // 2
        self._held |= verbatim_exchanges(scene, self._held.keys(), self._cleared, half)
        self._depth = depth(scene, self._free + self._held[self._newest])

    @property
    def _free(self) -> int:
        return self._room - sum(self._held.values())

    def pieces(self, keep_from: int | None, cached: Sequence[Piece]) -> list[Piece]:
        """With `keep_from`, the exchanges from that place on stay whole if they fit.

        `cached` is the last plan, as far as the provider's cache still holds it.
        """
        entries, cut = self._scene.entries, self._cut(keep_from)
        pieces = self._messages(cut)
        if len(pieces) == len(entries):
            return pieces
        # The digest follows the task and pins, but precedes a later request: that is what the model is working on.
        place = sum(piece.layer == "pinned" for piece in pieces)
        place -= place > 1 and pieces[place - 1].at == latest_request(entries)
        return [*pieces[:place], *self._digests(pieces, place, cut, cached), *pieces[place:]]

    def _shaper(self) -> Shaper:
        return Shaper(self._scene, void=self._scene.model.binds_reasoning, cleared=self._cleared)

    def _cut(self, keep_from: int | None) -> int:
        """Where the recent exchanges begin."""
        entries, keep_turns = self._scene.entries, self._scene.settings.keep_turns
        if keep_from is None and keep_turns:
            asks = [at for at, entry in enumerate(entries) if entry.asks]
            keep_from = asks[-keep_turns:][0] if asks else 0
        if keep_from is None:
            left = self._depth.recent - self._held[self._newest]
        else:
            left = self._free - MARK_TOKENS - (min(self._depth.fresh_digest, self._free) // 2 if keep_from else 0)
        cut = self._newest.start
        for span in exchanges_before(entries, cut):
            if span not in self._held:
                left -= size(self._shaper().shape(span))
                if left < 0 or span.start < (keep_from or 0):
                    break
            cut = span.start
        return cut

    def _messages(self, cut: int) -> list[Piece]:
        scene, shaper, pieces = self._scene, self._shaper(), []
        older = sorted((span for span in self._held if span.start < cut), key=min)
        for span in [*older, *exchanges(scene.entries, cut, len(scene.entries))]:
            shaped = shaper.shape(span)
            if span in self._held:
                shaped = squeeze(scene, shaped, self._held[span])
            shaper.remember(shaped)
            pieces += [replace(piece, layer="pinned") for piece in shaped] if span.start < cut else shaped
        return pieces

    def _digests(self, messages: list[Piece], place: int, cut: int, cached: Sequence[Piece]) -> list[Piece]:
        """What stands at `place` among `messages`: the cached digests that can stay, and a new one."""
        scene, sizes, room = self._scene, self._depth, self._room - size(messages)
        recent = min(size(piece for piece in messages if piece.layer == "history"), sizes.recent)
        share = min(sizes.all_digests, sizes.most - recent)
        leaving = size(piece for piece in cached if piece.layer == "history" and piece.at < cut)
        sequel = max(int(leaving * sizes.sequel), SHORTEST_SEQUEL)

        summaries = summary_pieces(scene, cut, int(min(sizes.fresh_digest, room - MARK_TOKENS) * SUMMARY_SHARE))
        kept, least = self._cached_digests(messages[:place], cut, cached), sequel * LEAST_OF_A_SEQUEL
        if [piece for piece in kept if piece.refs] != summaries or size(kept) + least > share:
            kept = []
        while kept and size(kept) + max(min(least, room * SEQUEL_OF_A_SMALL_ROOM), MARK_TOKENS) > room:
            kept.pop()
        kept = max(kept, summaries, key=len)  # they lead, and the digest covers what they lack

        limit = max(sizes.fresh_digest - size(kept), sequel if kept else 0)
        most = min(max(share - size(kept), MARK_TOKENS), room - size(kept))
        return [*kept, digest(scene, cut, [*messages, *kept], self._cleared, limit, most)]

    def _cached_digests(self, ahead: list[Piece], cut: int, cached: Sequence[Piece]) -> list[Piece]:
        """Those that the provider still holds behind the pieces `ahead`, and that quote no retired result."""
        if [(p.at, p.form, p.text) for p in cached[: len(ahead)]] != [(p.at, p.form, None) for p in ahead]:
            return []
        retired = {at for at, _ in self._cleared}
        digests = takewhile(lambda piece: piece.layer == "digest" and piece.at < cut, cached[len(ahead) :])
        return list(takewhile(lambda piece: piece.refs or retired.isdisjoint(piece.quotes), digests))
