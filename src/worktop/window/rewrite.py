"""Laying the window out afresh, going down the ladder only as far as the space requires.

First the results that later ones replace give way, then old results, and then old exchanges, for which a timeline
stands. What must stay keeps its place among them, so the window reads in the order that things happened.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise

from msgspec.structs import replace

from worktop.window.compaction import tuning
from worktop.window.compaction.clearing import old_results, outdated_results
from worktop.window.compaction.custom import compacted
from worktop.window.compaction.events import Event, events_of
from worktop.window.compaction.timeline import timeline
from worktop.window.compaction.working_set import link
from worktop.window.depth import depth
from worktop.window.essentials import Essential, shares
from worktop.window.history import exchanges, exchanges_before, newest_exchange
from worktop.window.rules import Place, cleared_results, verbatim_exchanges
from worktop.window.scene import Piece, Scene, size
from worktop.window.shaping import Shaper
from worktop.window.squeeze import squeeze
from worktop.window.summary import summary_pieces

MARK_TOKENS = 20
"""Enough to say that some messages have left the window."""


def marks(needed: Sequence[Essential]) -> int:
    """Tokens to mark each gap ahead of an essential."""
    stops = {0, *(one.span.stop for one in needed)}
    return MARK_TOKENS * sum(one.span.start not in stops for one in needed)


class Layout:
    """One way to fill `room` with a history that has the essentials `needed`."""

    def __init__(self, scene: Scene, needed: Sequence[Essential], room: int) -> None:
        self._scene, self._room, self._marks = scene, room, marks(needed)
        self._cleared = cleared_results(scene)
        self._newest = newest_exchange(scene.entries)
        wanted = {one: self._shaper().shape(one.span) for one in needed}
        self._held = shares(scene, wanted, room - self._marks)
        """The exchanges that stay however old they are, and the tokens that each may take."""
        half = min(depth(scene, self._free).space, self._free - self._marks) // 2
        verbatim = verbatim_exchanges(scene, self._held.keys(), self._cleared, half, MARK_TOKENS)
        self._held |= verbatim
        self._marks += MARK_TOKENS * len(verbatim)
        self._depth = depth(scene, self._free + self._held[self._newest])

    @property
    def _free(self) -> int:
        return self._room - sum(self._held.values())

    @cached_property
    def _events(self) -> list[Event]:
        events = events_of(self._scene, self._cleared.keys())
        link(events)
        return events

    def pieces(self, keep_from: int | None, cached: Sequence[Piece]) -> list[Piece]:
        """With `keep_from`, the exchanges from that place on stay whole if they fit.

        `cached` is the last plan, as far as the provider's cache still holds it.
        """
        cut = self._cut(keep_from)
        messages = self._messages(cut)
        if len(messages) == len(self._scene.entries):
            # Nothing has left, but a long paste may be cut, and have a summary.
            pastes = [replace(piece, layer="notes") for piece in self._summaries(messages, 0)]
            return sorted([*messages, *pastes], key=lambda piece: piece.at) if pastes else messages
        by_size = keep_from is None and not self._scene.settings.keep_turns and not self._scene.has_compactor
        if by_size and not any(piece.layer == "digest" for piece in cached) and (lighter := self._lighter(cut)):
            return lighter
        return self._appended(messages, cut, cached) or self._afresh(messages, cut)

    def _shaper(self, cleared: Mapping[Place, str] = {}) -> Shaper:
        return Shaper(self._scene, void=self._scene.model.binds_reasoning, cleared={**cleared, **self._cleared})

    def _cut(self, keep_from: int | None) -> int:
        """Where the recent exchanges begin."""
        entries, keep_turns = self._scene.entries, self._scene.settings.keep_turns
        if keep_from is None and keep_turns:
            asks = [at for at, entry in enumerate(entries) if entry.asks]
            keep_from = asks[-keep_turns:][0] if asks else 0
        left = self._free - self._marks
        if keep_from is None:
            left = min(left, self._depth.recent - self._held[self._newest])
        elif keep_from:
            left -= min(self._depth.fresh, self._free) // 2
        cut = self._newest.start
        for span in exchanges_before(entries, cut):
            if span not in self._held:
                left -= size(self._shaper().shape(span))
                if left < 0 or span.start < (keep_from or 0):
                    break
            cut = span.start
        return cut

    def _messages(self, cut: int, cleared: Mapping[Place, str] = {}) -> list[Piece]:
        scene, shaper, pieces = self._scene, self._shaper(cleared), []
        older = sorted((span for span in self._held if span.start < cut), key=min)
        for span in [*older, *exchanges(scene.entries, cut, len(scene.entries))]:
            shaped = shaper.shape(span)
            if span in self._held:
                shaped = squeeze(scene, shaped, self._held[span])
            shaper.remember(shaped)
            pieces += [replace(piece, layer="pinned") for piece in shaped] if span.start < cut else shaped
        return pieces

    def _lighter(self, cut: int) -> list[Piece]:
        """Every message, with some results before `cut` cleared, if that frees as much as a timeline would."""
        scene, sizes = self._scene, self._depth
        held = {at for span in self._held for at in span}
        target = min(sizes.fresh + sizes.recent + sum(self._held.values()) - self._held[self._newest], self._room)
        spoken = (entry for entry in scene.entries if not entry.view.results)
        if sum(map(scene.tokens, spoken)) > target:
            return []
        old = [event for event in self._events if event.at < cut and event.at not in held]
        cleared = outdated_results(scene, old)
        pieces = self._messages(0, cleared)
        if (excess := size(pieces) - target) > 0:
            more = old_results(scene, self._events, old, excess)
            pieces = self._messages(0, cleared | more) if more else []
        return pieces if size(pieces) <= target else []

    def _share(self, messages: Sequence[Piece]) -> int:
        """The most that the timeline may take beside `messages`."""
        sizes = self._depth
        recent = min(size(piece for piece in messages if piece.layer == "history"), sizes.recent)
        return min(sizes.with_additions, sizes.most - recent)

    def _summaries(self, messages: Sequence[Piece], cut: int) -> list[Piece]:
        room = self._room - size(messages) - self._marks
        whole = {piece.at for piece in messages if piece.whole}
        return summary_pieces(self._scene, cut, whole, int(min(self._depth.fresh, room) * tuning.SUMMARY))

    def _afresh(self, messages: list[Piece], cut: int) -> list[Piece]:
        summaries = self._summaries(messages, cut)
        most = min(max(self._share(messages), self._marks), self._room - size(messages)) - size(summaries)
        limit = max(self._depth.fresh - size(summaries), tuning.SHORTEST_ADDITION)
        pieces = self._with_timeline([], messages, 0, min(limit, most), max(most, self._marks))
        first = next(at for at, piece in enumerate(pieces) if piece.text)
        return [*pieces[:first], *summaries, *pieces[first:]]

    def _appended(self, messages: list[Piece], cut: int, cached: Sequence[Piece]) -> list[Piece]:
        """The cached timeline with the messages that leave now added to it. Empty if it has to be written afresh."""
        end = max((at + 1 for at, piece in enumerate(cached) if piece.layer == "digest"), default=0)
        kept, start = list(cached[:end]), cached[end - 1].at + 1 if end else 0
        if not kept or start >= cut or not self._still_serves(kept, cached[end:], messages, cut):
            return []
        messages = [piece for piece in messages if piece.at >= start]
        leaving = size(piece for piece in cached[end:] if piece.text is None and piece.at < cut)
        limit = max(int(leaving * self._depth.addition), tuning.SHORTEST_ADDITION)
        spent = size(piece for piece in kept if not any(piece.at in span for span in self._held) or piece.text)
        calls = sum(1 for _ in exchanges(self._scene.entries, start, cut))
        if calls > tuning.FREQUENT:
            return []
        most = min(self._share(messages) - spent, self._room - size(kept) - size(messages))
        if most < max(limit * tuning.LEAST_OF_AN_ADDITION, self._marks):
            return []
        return self._with_timeline(kept, messages, start, min(limit, most), most)

    def _still_serves(self, kept: list[Piece], rest: Sequence[Piece], messages: list[Piece], cut: int) -> bool:
        start, entries = kept[-1].at + 1, self._scene.entries
        if kept[-1].refs or any(piece.at < start for piece in rest if piece.text is None):
            return False
        if [piece for piece in kept if piece.refs] != self._summaries(messages, cut):
            return False
        told = [piece for piece in kept if not piece.refs]
        if any(at in piece.quotes for at, _ in self._cleared for piece in told):
            return False
        held = {piece.at: piece.form for piece in kept if piece.text is None}

        def is_shown(piece: Piece) -> bool:
            if piece.at in held:
                return held[piece.at] == piece.form
            view = entries[piece.at].view
            quoted = any(piece.at in one.quotes and view.text in (one.text or "") for one in told)
            return view.role == "user" and quoted and not view.attachments

        return all(is_shown(piece) for piece in messages if piece.at < start)

    def _with_timeline(
        self, kept: list[Piece], messages: list[Piece], start: int, limit: int, most: int
    ) -> list[Piece]:
        places = [start - 1, *(piece.at for piece in messages)]
        gaps = [range(last + 1, at) for last, at in pairwise(places) if at > last + 1]
        scene, shown = self._scene, [*kept, *messages]
        told = compacted(scene, gaps, shown, limit) if scene.has_compactor else None
        if told is None:
            told = timeline(scene, self._events, gaps, shown, limit, most) if gaps else []
        return [*kept, *sorted([*messages, *told], key=lambda piece: piece.at)]
