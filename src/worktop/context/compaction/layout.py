"""Laying the window out afresh, going down the ladder only as far as the space requires.

First the results that later ones replace give way, then old results, and then old exchanges, for which a timeline
stands. What must stay keeps its place among them, so the window reads in the order that things happened.
"""

from collections.abc import Mapping, Sequence, Set
from itertools import pairwise

from msgspec.structs import replace

from worktop.context.compaction import tuning
from worktop.context.compaction.clearing import old_results, outdated_results
from worktop.context.compaction.custom import compacted
from worktop.context.compaction.events import Event, events_of
from worktop.context.compaction.sizes import sizes_for
from worktop.context.compaction.summary import summary_items
from worktop.context.compaction.timeline import timeline
from worktop.context.compaction.working_set import link
from worktop.context.history import exchanges, exchanges_before, newest_exchange
from worktop.context.inputs import ContextItem, PlanInput, size
from worktop.context.protected import ProtectedSpan, shares
from worktop.context.results.rules import Place, cleared_results, verbatim_exchanges
from worktop.context.results.shaping import Shaper
from worktop.context.results.truncation import truncate

MARK_TOKENS = 20
"""Enough to say that some messages have left the window."""


def marks(needed: Sequence[ProtectedSpan]) -> int:
    """Tokens to mark each gap ahead of a protected span."""
    stops = {0, *(one.span.stop for one in needed)}
    return MARK_TOKENS * sum(one.span.start not in stops for one in needed)


class Layout:
    """One way to fill `room` with a history that has the protected messages `needed`."""

    def __init__(self, inputs: PlanInput, needed: Sequence[ProtectedSpan], room: int) -> None:
        self._inputs, self._room, self._marks = inputs, room, marks(needed)
        self._cleared = cleared_results(inputs)
        self._newest = newest_exchange(inputs.entries)
        wanted = {one: self._shaper().shape(one.span) for one in needed}
        self._held = shares(inputs, wanted, room - self._marks)
        """The exchanges that stay however old they are, and the tokens that each may take."""
        half = min(sizes_for(inputs, self._free).space, self._free - self._marks) // 2
        verbatim = verbatim_exchanges(inputs, self._held.keys(), self._cleared, half, MARK_TOKENS)
        self._held |= verbatim
        self._marks += MARK_TOKENS * len(verbatim)
        self._sizes = sizes_for(inputs, self._free + self._held[self._newest])

    @property
    def _free(self) -> int:
        return self._room - sum(self._held.values())

    def _events(self, older: Set[int] | None = None) -> list[Event]:
        events = events_of(self._inputs, self._cleared.keys(), older)
        link(events)
        return events

    def items(self, keep_from: int | None, cached: Sequence[ContextItem]) -> list[ContextItem]:
        """With `keep_from`, the exchanges from that place on stay whole if they fit.

        `cached` is the last plan, as far as the provider's cache still holds it.
        """
        cut = self._cut(keep_from)
        messages = self._messages(cut)
        if len(messages) == len(self._inputs.entries):
            # Nothing has left, but a long paste may be cut, and have a summary.
            pastes = [replace(item, layer="notes") for item in self._summaries(messages, 0)]
            return sorted([*messages, *pastes], key=lambda item: item.at) if pastes else messages
        by_size = keep_from is None and not self._inputs.settings.keep_turns and not self._inputs.has_compactor
        if by_size and not any(item.layer == "digest" for item in cached) and (lighter := self._lighter(cut)):
            return lighter
        return self._appended(messages, cut, cached) or self._afresh(messages, cut)

    def _shaper(self, cleared: Mapping[Place, str] = {}) -> Shaper:
        return Shaper(self._inputs, void=self._inputs.model.binds_reasoning, cleared={**cleared, **self._cleared})

    def _cut(self, keep_from: int | None) -> int:
        """Where the recent exchanges begin."""
        entries, keep_turns = self._inputs.entries, self._inputs.settings.keep_turns
        if keep_from is None and keep_turns:
            from_user = [at for at, entry in enumerate(entries) if entry.from_user]
            keep_from = from_user[-keep_turns:][0] if from_user else 0
        left = self._free - self._marks
        if keep_from is None:
            left = min(left, self._sizes.recent - self._held[self._newest])
        elif keep_from:
            left -= min(self._sizes.fresh, self._free) // 2
        cut = self._newest.start
        for span in exchanges_before(entries, cut):
            if span not in self._held:
                left -= size(self._shaper().shape(span))
                if left < 0 or span.start < (keep_from or 0):
                    break
            cut = span.start
        return cut

    def _messages(self, cut: int, cleared: Mapping[Place, str] = {}) -> list[ContextItem]:
        inputs, shaper, items = self._inputs, self._shaper(cleared), []
        older = sorted((span for span in self._held if span.start < cut), key=min)
        for span in [*older, *exchanges(inputs.entries, cut, len(inputs.entries))]:
            shaped = shaper.shape(span)
            if span in self._held:
                shaped = truncate(inputs, shaped, self._held[span])
            shaper.remember(shaped)
            items += [replace(item, layer="pinned") for item in shaped] if span.start < cut else shaped
        return items

    def _lighter(self, cut: int) -> list[ContextItem]:
        """Every message, with some results before `cut` cleared, if that frees as much as a timeline would."""
        inputs, sizes = self._inputs, self._sizes
        held = {at for span in self._held for at in span}
        target = min(sizes.fresh + sizes.recent + sum(self._held.values()) - self._held[self._newest], self._room)
        spoken = (entry for entry in inputs.entries if not entry.view.results)
        if sum(map(inputs.tokens, spoken)) > target:
            return []
        events = self._events()
        old = [event for event in events if event.at < cut and event.at not in held]
        cleared = outdated_results(inputs, old)
        items = self._messages(0, cleared)
        if (excess := size(items) - target) > 0:
            more = old_results(inputs, events, old, excess)
            items = self._messages(0, cleared | more) if more else []
        return items if size(items) <= target else []

    def _share(self, messages: Sequence[ContextItem]) -> int:
        """The most that the timeline may take beside `messages`."""
        sizes = self._sizes
        recent = min(size(item for item in messages if item.layer == "history"), sizes.recent)
        return min(sizes.with_additions, sizes.most - recent)

    def _summaries(self, messages: Sequence[ContextItem], cut: int) -> list[ContextItem]:
        room = self._room - size(messages) - self._marks
        whole = {item.at for item in messages if item.whole}
        return summary_items(self._inputs, cut, whole, int(min(self._sizes.fresh, room) * tuning.SUMMARY))

    def _afresh(self, messages: list[ContextItem], cut: int) -> list[ContextItem]:
        summaries = self._summaries(messages, cut)
        most = min(max(self._share(messages), self._marks), self._room - size(messages)) - size(summaries)
        limit = max(self._sizes.fresh - size(summaries), tuning.SHORTEST_ADDITION)
        items = self._with_timeline([], messages, 0, min(limit, most), max(most, self._marks))
        first = next(at for at, item in enumerate(items) if item.text)
        return [*items[:first], *summaries, *items[first:]]

    def _appended(self, messages: list[ContextItem], cut: int, cached: Sequence[ContextItem]) -> list[ContextItem]:
        """The cached timeline with the messages that leave now added to it. Empty if it has to be written afresh."""
        end = max((at + 1 for at, item in enumerate(cached) if item.layer == "digest"), default=0)
        kept, start = list(cached[:end]), cached[end - 1].at + 1 if end else 0
        if not kept or start >= cut or not self._still_serves(kept, cached[end:], messages, cut):
            return []
        messages = [item for item in messages if item.at >= start]
        leaving = size(item for item in cached[end:] if item.text is None and item.at < cut)
        limit = max(int(leaving * self._sizes.addition), tuning.SHORTEST_ADDITION)
        spent = size(item for item in kept if not any(item.at in span for span in self._held) or item.text)
        calls = sum(1 for _ in exchanges(self._inputs.entries, start, cut))
        if calls > tuning.FREQUENT:
            return []
        most = min(self._share(messages) - spent, self._room - size(kept) - size(messages))
        if most < max(limit * tuning.LEAST_OF_AN_ADDITION, self._marks):
            return []
        return self._with_timeline(kept, messages, start, min(limit, most), most)

    def _still_serves(
        self, kept: list[ContextItem], rest: Sequence[ContextItem], messages: list[ContextItem], cut: int
    ) -> bool:
        start, entries = kept[-1].at + 1, self._inputs.entries
        if kept[-1].refs or any(item.at < start for item in rest if item.text is None):
            return False
        if [item for item in kept if item.refs] != self._summaries(messages, cut):
            return False
        told = [item for item in kept if not item.refs]
        if any(at in item.quotes for at, _ in self._cleared for item in told):
            return False
        held = {item.at: item.edit for item in kept if item.text is None}
        # The messages that follow were given their call ids without regard to an exchange that need not stay.
        if any(entries[at].view.calls for at in held.keys() - {item.at for item in messages}):
            return False

        def is_shown(item: ContextItem) -> bool:
            if item.at in held:
                return held[item.at] == item.edit
            view = entries[item.at].view
            quoted = any(item.at in one.quotes and view.text in (one.text or "") for one in told)
            return view.role == "user" and quoted and not view.attachments

        return all(is_shown(item) for item in messages if item.at < start)

    def _with_timeline(
        self, kept: list[ContextItem], messages: list[ContextItem], start: int, limit: int, most: int
    ) -> list[ContextItem]:
        places = [start - 1, *(item.at for item in messages)]
        gaps = [range(last + 1, at) for last, at in pairwise(places) if at > last + 1]
        inputs, shown = self._inputs, [*kept, *messages]
        told = compacted(inputs, gaps, shown, limit) if inputs.has_compactor else None
        if told is None:
            # An addition has to know only what is recent, and what the cached items show.
            older = {at for item in kept if not item.refs for at in item.quotes} if kept else None
            told = timeline(inputs, self._events(older), gaps, shown, limit, most) if gaps else []
        return [*kept, *sorted([*messages, *told], key=lambda item: item.at)]
