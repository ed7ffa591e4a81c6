"""Choosing the lines of a digest: the user's own words first, then whatever adds the most worth per token.

A fact is worth more for being recent and for having been used, by the user or by the model, and nothing once the
window shows it. The weights follow what models took from their history in recorded runs.
"""

import heapq
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from worktop.window.lines import template
from worktop.window.sources import Line, Source

LATEST_TURNS = 6
"""The user's messages that are quoted whole, where they fit."""

DECAY = 0.8
"""Worth falls with age as a power, so that the old is never worth nothing."""
OPENING = 0.2
"""A conversation opens by settling who and what it is about, so its start counts somewhat as if it were recent."""
TOPICAL = 2.5
"""What a line gains by also holding a name that is being worked on, such as a function's."""
WORTH_OF_WORDS = {"user": 1.0, "assistant": 0.8, "call": 0.5, "result": 0.05}
"""Of a line's wording apart from its facts, against one fact in 20 tokens."""
LONGEST_CALL = 80  # characters: a call up to this long is always quoted with its result
LABEL_TOKENS = 3

_CONSTRAINT = re.compile(
    r"(?i)\b(?:must|never|always|only|don.t|do not|can.?t|cannot|no longer|instead|prefer|allerg|at most|at least"
    r"|remember|actually|budget|deadline|make sure|avoid|my name)"
    r"|必须|不要|不能|不许|不得|不吃|不坐|不想|千万|只要|只能|只用|一定|务必|记住|改成|改为|换成|过敏|预算|不超过|至少|最多|喜欢|偏好|我叫"
)

Pick = tuple[Source, int]


class Cover:
    """The lines picked so far, in the order of their claim.

    `said` is the text of the digests that stay in the window, which cover the history up to place `said_through`.
    """

    def __init__(self, sources: Sequence[Source], said: str, said_through: int, count: Callable[[str], int]) -> None:
        self.picks: dict[Pick, int] = {}
        """With the tokens that each added."""
        self.tokens = 0
        self._said, self._said_through, self._count = said, said_through, count
        self._opened: set[Source] = set()
        recency = {source: _recency(source) for source in sources}
        self._facts = _weights(recency)
        self._topics = _topics(sources)
        self._wording: dict[str, float] = defaultdict(float)
        for source in sources:
            worth = WORTH_OF_WORDS[source.kind] * recency[source] / 20
            for line in source.text.lines:
                self._wording[line.text] += worth

    def discount(self, facts: Iterable[str], lines: Iterable[Line] = ()) -> None:
        """The window shows these already."""
        self._facts.update(dict.fromkeys(facts, 0))
        self._wording.update((line.text, 0) for line in lines)

    def add_latest_turns(self, sources: Sequence[Source], limit: int) -> None:
        for source in [source for source in sources if source.kind == "user"][: -LATEST_TURNS - 1 : -1]:
            if len(source.text.lines) < limit:
                self._add(
                    [(source, at) for at, line in enumerate(source.text.lines) if self._is_new(source, line)], limit
                )

    def add_user_facts(self, sources: Sequence[Source], limit: int) -> None:
        """What the user stated or ruled, however long ago. Of lines that differ only in numbers, the latest leads."""
        ranked, seen = [], defaultdict[str, int](int)
        for source in reversed(sources):
            for at, line in enumerate(source.text.lines if source.kind == "user" else ()):
                if stated := min(len(line.facts), 2) + 2 * bool(_CONSTRAINT.search(line.text)):
                    seen[kind := template(line.text)] += 1
                    pasted = len(source.text.lines) ** 0.5
                    ranked.append((stated / (line.tokens + 10) / seen[kind] / pasted, (source, at)))
        for _, (source, at) in sorted(ranked, key=lambda pair: -pair[0])[:limit]:
            line = source.text.lines[at]
            if self.tokens + line.tokens <= limit and self._wording[line.text] and self._is_new(source, line):
                self._add([(source, at)], limit)

    def add_best(self, sources: Sequence[Source], limit: int) -> None:
        """Greedy, and lazy: a line's worth only falls, so it is worked out again only when it reaches the top."""
        heap = [
            (-self._density(line), -number, at)
            for number, source in enumerate(sources)
            for at, line in enumerate(source.text.lines)
        ]
        heapq.heapify(heap)
        while heap and limit - self.tokens > 10:
            _, number, at = heapq.heappop(heap)
            source = sources[-number]
            line = source.text.lines[at]
            if line.tokens > limit - self.tokens or not (density := self._density(line)):
                continue
            if heap and -density > heap[0][0]:
                heapq.heappush(heap, (-density, number, at))
            elif self._is_new(source, line):
                self._add(_with_context(source, at), limit)

    def _is_new(self, source: Source, line: Line) -> bool:
        if source.kind == "user" and source.at > self._said_through:
            return True  # said again, perhaps to undo what was said in between
        return len(line.text) < 10 or line.text not in self._said  # a "yes" is never the same "yes"

    def _density(self, line: Line) -> float:
        facts = sum(map(self._facts.__getitem__, line.facts))
        topic = max(map(self._topics.__getitem__, line.facts)) if facts else 0
        worth = self._wording[line.text] * line.tokens + facts * (1 + TOPICAL * min(topic, 1))
        density: float = worth / (line.tokens + 2) ** 1.15  # short lines first: they spread the risk
        return density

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
                self.discount(source.text.lines[at].facts, [source.text.lines[at]])


def _with_context(source: Source, at: int) -> list[Pick]:
    picks: list[Pick] = [(source, at)]
    while (parent := source.text.lines[picks[0][1]].parent) is not None:
        picks.insert(0, (source, parent))
    if source.call and len(source.call.text.lines[0].text) <= LONGEST_CALL:
        picks.insert(0, (source.call, 0))
    return picks


def _recency(source: Source) -> float:
    recency: float = (3 + source.age) ** -DECAY + OPENING * (3 + source.at / 2) ** -DECAY
    return recency * 0.3 if source.replaced else recency


def _topics(sources: Sequence[Source]) -> dict[str, float]:
    topics: dict[str, float] = defaultdict(float)
    for source in sources:
        for fact in source.text.facts if source.kind != "result" and source.age < 30 else ():
            if len(fact) > 3 and fact.replace("_", "").isalpha():
                topics[fact] += 1 / (2 + source.age)
    return topics


def _weights(sources: Mapping[Source, float]) -> dict[str, float]:
    """Each use of a fact adds to its weight. A tool that only returns it again does not."""
    returned: dict[str, float] = {}
    weights: dict[str, float] = defaultdict(float)
    for source, recency in sources.items():
        if source.kind == "result":
            returned |= dict.fromkeys(source.text.facts, recency * (1 + len(source.text.lines)) ** -0.1)
        else:
            for fact in source.text.facts:
                weights[fact] += recency
    for fact, weight in returned.items():
        weights[fact] += weight
    for fact in weights:
        weights[fact] *= 1.5 if len(fact) > 3 else 0.5  # the shortest are mostly line numbers and counts
    return weights
