"""BM25 over passages that stay in the store.

The store only says which passages hold a word. A term is stored under further words when it occurs two and four times,
which is enough to shortlist by BM25 without its length correction. The shortlist is then scored exactly, so ranking
is the same on every backend.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from worktop.cache import Cache
from worktop.knowledge.query import Query
from worktop.search.bm25 import Floats, strength, weights
from worktop.search.terms import terms
from worktop.stores.index import DocumentIndex, Passage, Totals

_STEPS = (1, 2, 4)
_GAINS = np.diff(strength(np.array(_STEPS), 1.0), prepend=0)
_CONTEXT_WEIGHT = 0.6
_PASSAGE_BYTES = 8 * 2**20


def _word(term: str, times: int) -> str:
    return term if times == 1 else f"{term}×{times}"


def words(counts: Counter[str]) -> list[str]:
    """What to store a passage under, given how often it has each term."""
    return [*counts, *(_word(term, step) for step in _STEPS[1:] for term, count in counts.items() if count >= step)]


class Keywords:
    """Serves one revision of the index."""

    def __init__(self, index: DocumentIndex, totals: Totals) -> None:
        self.totals, self._index = totals, index
        self._known = Cache[str, NDArray[np.int32]](1024)
        self._passages = Cache[int, Passage](_PASSAGE_BYTES)

    def passages(self, numbers: Sequence[int]) -> dict[int, Passage]:
        found = {number: passage for number in numbers if (passage := self._passages.get(number))}
        if missing := [number for number in numbers if number not in found]:
            for number, passage in self._index.passages(missing).items():
                found[number] = passage
                self._passages.put(number, passage, len(passage.body))
        return found

    def _postings(self, wanted: Iterable[str]) -> dict[str, NDArray[np.int32]]:
        """Of every word that these terms are stored under, in one read at most."""
        known = {word: self._known.get(word) for term in wanted for word in (_word(term, step) for step in _STEPS)}
        found = {word: numbers for word, numbers in known.items() if numbers is not None}
        if missing := [word for word in known if word not in found]:
            for word, numbers in zip(missing, self._index.postings(missing), strict=True):
                found[word] = np.asarray(numbers, np.int32)
                self._known.put(word, found[word])
        return found

    def weights(self, query: Query) -> dict[str, float]:
        found: dict[str, float] = {}
        context, asked = terms(query.context), terms(query.asked)
        postings = self._postings(context + asked)
        for wanted, share in (context, _CONTEXT_WEIGHT), (asked, 1):
            having = {term: len(postings[term]) for term in wanted}
            found |= {term: share * weight for term, weight in weights(having, self.totals.passages).items()}
        return found

    def shortlist(self, wanted: dict[str, float], limit: int) -> list[int]:
        if not wanted:
            return []
        by_word = self._postings(wanted)
        postings = [by_word[_word(term, step)] for term in wanted for step in _STEPS]
        gains = np.outer(list(wanted.values()), _GAINS).ravel()
        rough = np.bincount(np.concatenate(postings), gains.repeat([len(numbers) for numbers in postings]))
        found = np.flatnonzero(rough > 0)
        if len(found) > limit:
            found = found[np.argpartition(-rough[found], limit)[:limit]]
        return sorted(found.tolist())

    def scores(self, wanted: dict[str, float], counts: Sequence[dict[str, int]], lengths: Sequence[int]) -> Floats:
        rows = [[held.get(term, 0) for term in wanted] for held in counts]
        table = np.array(rows, float).reshape(len(counts), len(wanted))
        relative = np.array(lengths) * self.totals.passages / max(self.totals.length, 1)
        scores: Floats = strength(table, relative[:, None]) @ np.array(list(wanted.values()))
        return scores
