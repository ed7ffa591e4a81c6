"""BM25 on a fixed scale, and an index in memory that grows one text at a time.

Raw BM25 grows with the query and the collection. Here a text that has all of a query of one rare word scores about 1,
and one that has a quarter of four such words about 0.5, so scores can meet a threshold or be added to a cosine.
"""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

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
        self._postings: defaultdict[str, array[int]] = defaultdict(partial(array, "i"))  # text, count, text...
        self._lengths = array("i")
        for text in texts:
            self.add(text)

    def add(self, terms: Sequence[str]) -> None:
        self._lengths.append(0)
        self.fill(len(self._lengths) - 1, terms)

    def fill(self, number: int, terms: Sequence[str]) -> None:
        """Give its terms to a text that was added with none."""
        self._lengths[number] = len(terms)
        for term, count in Counter(terms).items():
            self._postings[term].fromlist([number, count])

    def having(self, term: str) -> int:
        return len(self._postings.get(term, ())) // 2

    def scores(self, query: Iterable[str], counted: np.ndarray | None = None) -> Floats:
        """One score for each text; zero where it has no term of the query. `counted` is a mask of those that count."""
        lengths = np.array(self._lengths)
        counted = np.ones(len(lengths), bool) if counted is None else counted
        # All terms go through numpy together: a call to it costs more than a short posting list does.
        postings = {term: self._postings.get(term, b"") for term in query}
        texts, counts = np.frombuffer(b"".join(postings.values()), np.intc).reshape(-1, 2).T
        owners = np.arange(len(postings)).repeat([len(rows) // 2 for rows in postings.values()])
        kept = counted.take(texts)
        texts, counts, owners = texts[kept], counts[kept], owners[kept]
        if not len(texts):
            return np.zeros(len(lengths))
        total, having = int(np.count_nonzero(counted)), np.bincount(owners, minlength=len(postings)).tolist()
        weight = weights(dict(zip(postings, having, strict=True)), total)
        firmness = strength(counts.astype(float), lengths.take(texts) / (lengths[counted].sum() / total))
        each = np.array([weight.get(term, 0.0) for term in postings])[owners] * firmness
        return np.bincount(texts, each, len(lengths)).astype(float, copy=False)
