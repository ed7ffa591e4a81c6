"""Choosing the lines of a digest: the user's own words first, then whatever adds the most worth per token."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter

from worktop.window.lines import facts, words
from worktop.window.scene import Piece
from worktop.window.sources import Line, Source
from worktop.window.worth import Worth

LATEST_TURNS = 6
"""The user's messages that are quoted whole, where they fit."""
SHORTLIST, TOKENS_TO_A_CANDIDATE = 1_000, 5
"""This many lines are matched against the topic; for a long digest, one for each few of its tokens."""
LONGEST_CALL = 80  # characters: a call up to this long is always quoted with its result
LABEL_TOKENS = 3

Pick = tuple[Source, int]


class Cover:
    """The lines picked so far, in the order of their claim, for a window that already has the pieces `shown`."""

    def __init__(self, sources: Sequence[Source], shown: Sequence[Piece], count: Callable[[str], int]) -> None:
        self.picks: dict[Pick, int] = {}
        """With the tokens that each added."""
        self.tokens = 0
        self._count = count
        self._opened: set[Source] = set()
        self._earlier = [piece for piece in shown if piece.text]
        """The digests that stay."""
        self._said = "\n".join(piece.text or "" for piece in self._earlier)
        self._said_through = max((piece.at for piece in self._earlier), default=-1)
        whole = {piece.at: piece.whole for piece in shown if piece.text is None}
        self._sources = [source for source in sources if source.at not in whole]
        self._worth = Worth(sources)
        self._worth.discount(facts(self._said))
        for source in sources:
            if whole.get(source.at):
                self._worth.discount(source.text.facts, source.text.lines)

    def add_latest_turns(self, limit: int) -> None:
        for source in [source for source in self._sources if source.kind == "user"][: -LATEST_TURNS - 1 : -1]:
            if len(source.text.lines) < limit:
                self._add(
                    [(source, at) for at, line in enumerate(source.text.lines) if self._is_new(source, line)], limit
                )

    def add_user_facts(self, limit: int) -> None:
        """What the user stated or ruled, however long ago. Of lines that differ only in numbers, the latest leads."""
        ranked, seen = [], defaultdict[int, int](int)
        for source in reversed(self._sources):
            for at, claim, kind in source.text.statements:
                seen[kind] += 1
                ranked.append((claim / seen[kind], (source, at)))
        for _, (source, at) in sorted(ranked, key=itemgetter(0), reverse=True)[:limit]:
            line = source.text.lines[at]
            if self.tokens + line.tokens <= limit and not self._worth.is_shown(line) and self._is_new(source, line):
                self._add([(source, at)], limit)

    def add_updates(self, limit: int) -> None:
        """Where an earlier digest quotes a line that the same call has since changed, the line as it now reads."""
        quoted, gone = {at for piece in self._earlier for at in piece.quotes}, set(self._sources)
        for old in reversed(self._sources):
            new = old.replaced_by
            if new and new in gone and new.at > self._said_through and old.at in quoted:
                for at in _successors(old, new, self._said):
                    self._add(_with_context(new, at), limit)

    def add_best(self, limit: int) -> None:
        """Greedy, and lazy: a line's worth only falls, so it is worked out again only when it reaches the top."""
        shortlist = self._densest(max(SHORTLIST, limit // TOKENS_TO_A_CANDIDATE))
        factors = self._worth.topicality([line for *_, line in shortlist])
        heap = [(-shortlist[rank][0] * factor, rank) for rank, factor in enumerate(factors)]
        heapq.heapify(heap)
        while heap and limit - self.tokens > 10:
            rank = heapq.heappop(heap)[1]
            _, source, at, line = shortlist[rank]
            if line.tokens > limit - self.tokens or not (density := self._worth.density(source, line) * factors[rank]):
                continue
            if heap and -density > heap[0][0]:
                heapq.heappush(heap, (-density, rank))
            elif self._is_new(source, line):
                self._add(_with_context(source, at), limit)

    def _densest(self, count: int) -> list[tuple[float, Source, int, Line]]:
        """Of a line that several sources hold, only the copy that is worth most."""
        density = self._worth.density
        ranked = [
            (density(source, line), source, at, line)
            for source in self._sources
            for at, line in enumerate(source.text.lines)
        ]
        ranked.sort(key=itemgetter(0))
        best = {one[-1].text: one for one in ranked}
        return sorted(best.values(), key=itemgetter(0))[: -count - 1 : -1]

    def _is_new(self, source: Source, line: Line) -> bool:
        if source.kind == "user" and source.at > self._said_through:
            return True  # said again, perhaps to undo what was said in between
        return len(line.text) < 10 or line.text not in self._said  # a "yes" is never the same "yes"

    def _add(self, picks: list[Pick], limit: int) -> None:
        """All of them, or none."""
        costs = {pick: self._count(pick[0].text.lines[pick[1]].text) + 1 for pick in picks if pick not in self.picks}
        labels = {source: pick for pick in reversed(costs) if (source := pick[0]) not in self._opened}
        for pick in labels.values():
            costs[pick] += LABEL_TOKENS
        if self.tokens + sum(costs.values()) <= limit:
            self.picks |= costs
            self.tokens += sum(costs.values())
            self._opened.update(labels)
            for source, at in costs:
                self._worth.discount(source.text.lines[at].facts, [source.text.lines[at]])


def _with_context(source: Source, at: int) -> list[Pick]:
    picks: list[Pick] = [(source, at)]
    while (parent := source.text.lines[picks[0][1]].parent) is not None:
        picks.insert(0, (source, parent))
    if source.call and len(source.call.text.lines[0].text) <= LONGEST_CALL:
        picks.insert(0, (source.call, 0))
    return picks


def _successors(old: Source, new: Source, said: str) -> Iterator[int]:
    """For each line of `old` that is in `said` and that `new` lacks, the changed line of `new` most like it."""
    before, after = (dict.fromkeys(line.text for line in source.text.lines) for source in (old, new))
    outdated = [text for text in before if text not in after and text in said]
    changed = {at: words(line.text) for at, line in enumerate(new.text.lines) if outdated and line.text not in before}
    for terms in map(words, outdated if changed else ()):
        likeness = {at: len(terms & own) for at, own in changed.items()}
        yield max(likeness, key=likeness.__getitem__)
