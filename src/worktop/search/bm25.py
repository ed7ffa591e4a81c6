"""BM25 on a fixed scale, and an index in memory that grows one text at a time.

Raw BM25 grows with the query and the collection. Here a text that has all of a query of one rare word scores about 1,
and one that has a quarter of four such words about 0.5, so scores can meet a threshold or be added to a cosine.
"""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]

_SATURATION = 1.2
_LENGTH_PENALTY = 0.75
_BACKGROUND = 20  # imagined texts on other subjects: among three about refunds, "refund" still means something


def weights(having: Mapping[str, int], total: int) -> dict[str, float]:
    """The weight of each term of a query, given how many of the `total` texts have it."""

    def rarity(count: int) -> float:
        return math.log((max(total, count) + _BACKGROUND + 1) / (max(count, 1) + 0.5))

    scale = math.sqrt(rarity(1) * sum(map(rarity, having.values())))
    return {term: rarity(count) / scale for term, count in having.items() if count}


def strength(counts: Floats, relative_lengths: Floats | float) -> Floats:
    """How firmly each text is about a term: 1 for one mention in a text of average length."""
    damping = _SATURATION * (1 - _LENGTH_PENALTY + _LENGTH_PENALTY * relative_lengths)
    result: Floats = counts * (_SATURATION + 1) / (counts + damping)
    return result


class Bm25:
    """Texts are given as terms and numbered in order of arrival. Adding must not overlap with any other call."""

    def __init__(self, texts: Iterable[Sequence[str]] = ()) -> None:
        self._postings: defaultdict[str, array[int]] = defaultdict(lambda: array("i"))  # text, count, text, count...
        self._lengths = array("i")
        for text in texts:
            self.add(text)

    def add(self, terms: Sequence[str]) -> None:
        number = len(self._lengths)
        self._lengths.append(len(terms))
        for term, count in Counter(terms).items():
            self._postings[term].extend((number, count))

    def having(self, term: str) -> int:
        return len(self._postings.get(term, ())) // 2

    def scores(self, query: Iterable[str], among: np.ndarray | None = None) -> Floats:
        """One score for each text; zero where it has no term of the query. Only texts `among` these count."""
        lengths = np.array(self._lengths)
        counted = np.zeros(len(lengths), bool)
        counted[slice(None) if among is None else among] = True
        postings = {term: np.array(self._postings.get(term, ()), int).reshape(-1, 2) for term in query}
        postings = {term: rows[counted[rows[:, 0]]] for term, rows in postings.items()}
        scores, total = np.zeros(len(lengths)), int(counted.sum())
        average = lengths[counted].sum() / max(total, 1)
        for term, weight in weights({term: len(rows) for term, rows in postings.items()}, total).items():
            texts, counts = postings[term].T
            scores[texts] += weight * strength(counts, lengths[texts] / average)
        return scores
