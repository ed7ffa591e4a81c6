"""Filling the timeline with parts, each together with all that it would mislead without."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from worktop.context.compaction import tuning
from worktop.context.compaction.events import LINE, Event, Speech, Step, is_in_reach
from worktop.context.compaction.parts import without_repeated_columns
from worktop.context.compaction.turns import Pick, Turn
from worktop.context.compaction.worth import Worth

LABEL_TOKENS = 4


class Picker:
    """The parts picked so far from the events that are `leaving` the window, in the order of their claim."""

    def __init__(
        self, leaving: Sequence[Event], turns: Sequence[Turn], worth: Worth, count: Callable[[str], int]
    ) -> None:
        self._groups: list[tuple[list[Pick], int]] = []
        """Parts that stand or fall together, with their tokens."""
        self.tokens = 0
        self._picked: set[Pick] = set()
        self._opened = Counter[Event]()
        """How many of each one's parts are picked."""
        self._columns: set[str] = set()
        self._requests = {reply: turn.request for turn in turns for reply in turn.replies}
        self._leaving, self._worth, self._count = dict.fromkeys(leaving), worth, count

    def picked(self) -> dict[Event, set[int]]:
        places: dict[Event, set[int]] = {}
        for group, _ in self._groups:
            for event, at in group:
                places.setdefault(event, set()).add(at)
        return places

    def give_up(self, tokens: int) -> None:
        """Drop the last parts that were picked. Nothing is added after this."""
        while tokens > 0 and self._groups:
            tokens -= self._groups.pop()[1]

    def add_context(self, turns: Sequence[Turn], limit: int) -> None:
        """For requests that the window shows already."""
        for turn in reversed(turns):
            for pick in turn.context:
                self._add([pick], limit)

    def add_turns(self, groups: Sequence[Sequence[Turn]], limit: int) -> None:
        for group in groups:
            if limit - self.tokens < 10:
                return
            if all(turn.request in self._opened for turn in group):
                continue
            context = [pick for turn in group for pick in turn.context]
            if not self._add([*context, *(pick for turn in group for pick in _all(turn.request))], limit):
                # Someone who pastes something long says what they want just before or after it.
                requests = [turn.request for turn in group]
                if any(map(_is_recent_paste, requests)):
                    self._add([*context, *((one, at) for one in requests for at in (0, len(one.parts) - 1))], limit)

    def add_actions(self, limit: int) -> None:
        for event in reversed(self._leaving):
            if isinstance(event, Step) and event.acts:
                self._add([(event, LINE)], limit)

    def add_whole(self, events: Iterable[Event], limit: int) -> None:
        for event in events:
            if not self._add(_all(event), limit) and isinstance(event, Step):
                self._add([(event, LINE)], limit)

    def add_best(self, limit: int) -> None:
        """Greedy, and lazy: a part's worth only falls, so it is worked out again only when it reaches the top."""
        picks = [pick for event in self._leaving if self._competes(event) for pick in _all(event)]
        heap = [(-self._density(pick), -rank) for rank, pick in enumerate(picks) if pick not in self._picked]
        heapq.heapify(heap)
        while heap and limit - self.tokens > 8:
            rank = heapq.heappop(heap)[1]
            pick = event, at = picks[-rank]
            if pick in self._picked or event.parts[at].tokens > 1.5 * (limit - self.tokens):
                continue
            density = self._density(pick)
            if heap and -density > heap[0][0]:
                heapq.heappush(heap, (-density, rank))
            else:
                self._add([pick], limit)

    def _competes(self, event: Event) -> bool:
        """What was said stands only within a turn that is shown: no request without its outcome, no reply alone."""
        request = event if isinstance(event, Speech) and event.speaker != "assistant" else self._requests.get(event)
        return is_in_reach(event) and (request in self._opened or request not in self._leaving)

    def _density(self, pick: Pick) -> float:
        """With the parts that it needs."""
        picks = [
            one for one in dict.fromkeys(_with_context(*pick)) if one not in self._picked and one[0] in self._leaving
        ]
        tokens = sum(event.parts[at].tokens for event, at in picks) + (0 if pick[0] in self._opened else LABEL_TOKENS)
        event, at = pick
        siblings = 0 if isinstance(event, Speech) or event.parts[at].code else self._opened[event]
        return sum(self._worth.of(*one) for one in picks) / tokens / (1 + siblings / tuning.CROWDING)

    def _add(self, wanted: Sequence[Pick], limit: int) -> bool:
        """All of them, with what they need, or none."""
        needed = (one for pick in wanted for one in _with_context(*pick))
        picks = [pick for pick in dict.fromkeys(needed) if pick[0] in self._leaving and pick not in self._picked]
        if self.tokens + sum(event.parts[at].tokens for event, at in picks) / 2 > limit:
            return False
        new = {event for event, _ in picks} - self._opened.keys()
        columns = self._columns.copy()
        texts = (without_repeated_columns(event.parts[at].text, columns, "") for event, at in picks)
        tokens = sum(map(self._count, texts)) + LABEL_TOKENS * len(new)
        if self.tokens + tokens > limit:
            return False
        self._groups.append((picks, tokens))
        self.tokens += tokens
        self._picked.update(picks)
        self._opened.update(event for event, _ in picks)
        self._columns = columns
        for event, at in picks:
            self._worth.shown(event.parts[at])
        return True


def _is_recent_paste(request: Speech) -> bool:
    return request.age < tuning.ACCOUNT_AGE and len(request.parts) > 4


def _all(event: Event) -> list[Pick]:
    return [(event, at) for at in range(len(event.parts))]


def _with_context(event: Event, at: int) -> Iterator[Pick]:
    """A part, and all that it would mislead without."""
    offset = 0 if not isinstance(event, Step) else event.results_from if at >= event.results_from else 1
    is_last = at == len(event.parts) - 1
    yield event, at
    while (parent := event.parts[at].parent) is not None:
        at = parent + offset
        yield event, at
    if isinstance(event, Speech) and event.announces and is_last:
        yield event.announces, LINE
    if isinstance(event, Step):
        yield event, LINE
        if later := event.outdated_by:
            yield later, LINE
