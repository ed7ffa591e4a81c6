"""What a line of the log is worth to a digest: how likely the model is to come back to it.

Work has locality. A fact that was named lately is named again; a result that facts were taken from is gone back to for
more; and the line that is needed next shares words with what was said last. The weights follow recorded runs.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from math import log, sqrt

from worktop.window.lines import words
from worktop.window.sources import Line, Source

DECAY = 0.8
"""Worth falls with age as a power, so that the old is never worth nothing."""
OPENING = 0.2
"""A conversation opens by settling who and what it is about, so its start counts somewhat as if it were recent."""
REPLACED = 0.3
"""What is left of a result's worth once the same call has got another."""
LONGEST_NUMBER, NUMBER = 3, 0.1
"""Facts up to this long are mostly line numbers and counts, and count for this much."""
REPETITION = 0.75
"""Each further mention of a fact adds less: its weight is the sum to this power."""
WORDING, RESULT_WORDING = 0.025, 0.001
"""What a token is worth apart from its facts, where the user or the model wrote it, and where a tool did."""
UNUSED = 0.05
"""The attention that even an old result has, with nothing taken from it."""
SPREAD = 0.3
"""The more facts a result holds, the less attention each gets: by this power."""
TOPIC_EXCHANGES = 4


class Worth:
    """It only falls, as the window comes to show more."""

    def __init__(self, sources: Sequence[Source]) -> None:
        recency = {source: _recency(source) for source in sources}
        results = {source: weight for source, weight in recency.items() if source.kind == "result"}
        used = _mentions({source: weight for source, weight in recency.items() if source.kind != "result"})
        self._attention = _attention(results, used)
        self._topic = _topic(sources)
        self._facts = {
            fact: weight**REPETITION * (1 if len(fact) > LONGEST_NUMBER else NUMBER)
            for fact, weight in _mentions(results, used).items()
        }
        self._wording: dict[str, float] = defaultdict(float)
        for source, weight in recency.items():
            weight *= RESULT_WORDING if source.kind == "result" else WORDING
            for line in source.text.lines:
                self._wording[line.text] += weight

    def discount(self, facts: Iterable[str], lines: Iterable[Line] = ()) -> None:
        """The window shows these already."""
        self._facts.update(dict.fromkeys(facts, 0))
        self._wording.update((line.text, 0) for line in lines)

    def is_shown(self, line: Line) -> bool:
        return not self._wording[line.text]

    def density(self, source: Source, line: Line) -> float:
        """The line's worth for each token that it takes."""
        worth = self._wording[line.text] * line.tokens + sum(map(self._facts.__getitem__, line.facts))
        return self._attention.get(source, 1) * worth / (line.tokens + 2)

    def topicality(self, lines: Sequence[Line]) -> list[float]:
        """For each line, a factor that grows with the words, rare among `lines`, that it shares with the topic."""
        terms = [words(line.text) for line in lines]
        shared = [self._topic.keys() & own for own in terms]
        weights = {term: self._topic[term] * log(len(lines) / n) for term, n in Counter(chain(*shared)).items()}
        return [
            sqrt(1 + sum(map(weights.__getitem__, sorted(common))) / sqrt(len(own) + 3))
            for own, common in zip(terms, shared, strict=True)
        ]


def _recency(source: Source) -> float:
    recency: float = (3 + source.age) ** -DECAY + OPENING * (3 + source.at / 2) ** -DECAY
    return recency * REPLACED if source.replaced_by else recency


def _mentions(sources: Mapping[Source, float], others: Mapping[str, float] = {}) -> dict[str, float]:
    """For each fact, the weights of the sources that hold it, added to `others`."""
    weights = defaultdict(float, others)
    for source, weight in sources.items():
        for fact in source.text.facts:
            weights[fact] += weight
    return weights


def _attention(results: Mapping[Source, float], used: Mapping[str, float]) -> dict[Source, float]:
    """A factor for each result, averaging 1 over their lines. The results that hold a fact share its uses."""
    names = {fact for fact in used if len(fact) > LONGEST_NUMBER}
    taken = {result: sorted(names & result.text.facts) for result in results}
    holders = Counter(chain(*taken.values()))
    attention = {
        result: (UNUSED + results[result] + sum([used[fact] / holders[fact] for fact in facts]))
        / (1 + len(result.text.facts)) ** SPREAD
        for result, facts in taken.items()
    }
    lines = sum(len(result.text.lines) for result in results)
    total = sum(weight * len(result.text.lines) for result, weight in attention.items())
    return {result: weight * lines / total for result, weight in attention.items()} if lines else {}


def _topic(sources: Sequence[Source]) -> dict[str, float]:
    """The words that the user and the model have just used, the latest weighing most."""
    return {
        word: 1 / (1 + source.age)
        for source in sources
        if source.age < TOPIC_EXCHANGES and source.kind != "result"
        for line in source.text.lines
        for word in words(line.text)
    }
