"""Finding the earlier turns of one conversation that bear on what the user has just said.

Adding a message only queues it. Each search reads a bounded amount of the queue into the index, starting with the
messages that contain the query's rarest words. A worker that meets a long session for the first time therefore answers
at once, and has read it all a few searches later.
"""

import threading
from array import array
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from worktop.search.bm25 import Bm25, Floats
from worktop.search.chunks import chunks, size
from worktop.search.guard import Results
from worktop.search.ranker import RELEVANT, Ranker, Vectors, clipped
from worktop.search.terms import terms

CHUNK_SIZE = 200
READ_PER_SEARCH = 16_000
"""In the units of `size`, roughly tokens."""

_SOUGHT_TERMS = 8
_WEAKEST = 0.2  # of the best hit's score


def _spread() -> Floats:
    """The share of a match that reaches the turns around it. An answer seldom repeats the words of its question."""
    shares = 0.15 * np.hanning(21)  # a subject lasts some twenty turns
    shares[8:13] += [0.2, 0.3, 1, 0.5, 0.3]
    return shares


_SPREAD = _spread()
_REACH = len(_SPREAD) // 2


class Recalled(NamedTuple):
    key: int
    part: int
    """Which chunk of the message this is, from 0."""
    parts: int
    text: str
    """Word for word. The whole message when `parts` is 1."""
    score: float
    """About 1 for a sure match."""


class Recall:
    """`owner` names the session to the index: `Ranker.forget(owner)` deletes the vectors stored for it."""

    def __init__(self, ranker: Ranker, owner: str) -> None:
        self._ranker = ranker
        self._lock = threading.Lock()
        self._unread: dict[int, str] = {}
        self._spans: dict[int, range] = {}  # of chunk numbers, by key
        self._texts: list[str] = []
        self._keys = array("q")
        self._keywords = Bm25()
        self._vectors = Vectors(ranker, owner)

    def add(self, key: int, text: str) -> None:
        """Keys are not negative. Adding one again replaces its text."""
        with self._lock:
            self._unread[key] = text
            for number in self._spans.pop(key, ()):
                self._keys[number], self._texts[number] = -1, ""

    def search(self, query: str, keys: Sequence[int], limit: int = 80) -> Results[Recalled]:
        """Chunks of the messages in `keys`, which are in the conversation's order. Empty if none is relevant."""
        query = clipped(query)
        wanted, warnings = terms(query), list[str]()
        if not wanted or not keys:
            return Results()
        with self._lock:
            self._read(wanted, keys)
            numbers, slots = self._in_order(keys)
            if not len(numbers):
                return Results()
            cosines = self._vectors.cosines(query, self._texts, warnings)
            own = self._ranker.fuse(self._keywords.scores(wanted, numbers), cosines)[numbers]
            if own.max() < RELEVANT:
                return Results([], warnings)
            scores = _with_neighbours(own, slots)
            scores[scores < _WEAKEST * scores.max()] = 0
            best = self._ranker.best(query, scores, lambda at: self._texts[numbers[at]], limit, warnings)
            return Results([self._recalled(int(numbers[at]), score) for at, score in best], warnings)

    def _recalled(self, number: int, score: float) -> Recalled:
        span = self._spans[self._keys[number]]
        return Recalled(self._keys[number], number - span.start, len(span), self._texts[number], score)

    def _read(self, wanted: list[str], keys: Sequence[int]) -> None:
        queue = list(filter(self._unread.__contains__, keys)) if self._unread else []
        if sum(len(self._unread[key]) for key in queue) > READ_PER_SEARCH:
            queue = [*self._promising(wanted, queue), *reversed(queue)]
        left: float = READ_PER_SEARCH
        for key in queue:
            if left <= 0:
                break
            text = self._unread.pop(key, None)
            if text is not None:
                left -= size(text)
                first = len(self._texts)
                for chunk in chunks(text, CHUNK_SIZE):
                    self._texts.append(chunk)
                    self._keys.append(key)
                    self._keywords.add(terms(chunk))
                self._spans[key] = range(first, len(self._texts))

    def _promising(self, wanted: list[str], queue: list[int]) -> Iterator[int]:
        """Unread messages that contain the query's words, with their neighbours. A scan costs far less than terms."""
        texts = [self._unread[key].lower() for key in queue]
        promise = np.zeros(len(texts))
        for term in sorted(dict.fromkeys(wanted), key=self._keywords.having)[:_SOUGHT_TERMS]:
            start = term.removesuffix("i").removesuffix("e") if len(term) > 3 else term  # "happi" is not in "happy"
            found = [at for at, text in enumerate(texts) if start in text]
            promise[found] += 1 / (len(found) + 1)
        for at in np.argsort(-promise, kind="stable")[: np.count_nonzero(promise)].tolist():
            yield queue[at]
            yield from queue[max(at - 1, 0) : at + 3]

    def _in_order(self, keys: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of these messages' chunks, and the slot of each in the conversation. Unread ones leave gaps."""
        given, held = np.array(keys), np.array(self._keys)
        by_key = np.argsort(given, kind="stable")
        places = by_key[np.searchsorted(given[by_key], held).clip(max=len(given) - 1)]
        numbers = np.flatnonzero(given[places] == held)
        numbers = numbers[np.argsort(places[numbers], kind="stable")]
        return numbers, np.diff(places[numbers], prepend=0).clip(1, _REACH).cumsum()


def _with_neighbours(own: Floats, slots: np.ndarray) -> Floats:
    """Squares are summed, so that a run of weak matches does not outweigh one strong one."""
    line = np.zeros(slots[-1] + 1)
    line[slots] = own**2
    scores = np.sqrt(np.convolve(line, _SPREAD)[slots + _REACH])
    scaled: Floats = scores * own.max() / scores.max()
    return scaled
