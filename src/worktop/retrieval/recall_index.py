"""Finding the earlier turns of one conversation that bear on what the user has just said.

Adding a message only queues it. Each search reads a bounded amount of the queue into the index, starting with the
messages that contain the query's rarest words. A worker that meets a long session for the first time therefore answers
at once, and has read it all a few searches later.
"""

import threading
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice

import msgspec
import numpy as np

from worktop.cache import Cache
from worktop.search.bm25 import Bm25, Floats
from worktop.search.chunks import chunks, size
from worktop.search.guard import Results
from worktop.search.ranker import RELEVANT, Ranker, Vectors, clipped
from worktop.search.terms import terms
from worktop.text import well_formed

CHUNK_SIZE = 200
READ_PER_SEARCH = 16_000
"""In the units of `size`, roughly tokens."""
LONGEST_READ = 500_000
"""Characters. The chunks of a longer message form a queue of their own, which is read in the same way."""
MOST_READ_UNSOUGHT = 1_600
"""Chunks. A longer queue would slow too many searches, so it is read only where it has a query's words."""

_SOUGHT_TERMS = 8
_SCANS_KEPT = 100_000  # chunk numbers
_WEAKEST = 0.2  # of the best hit's score


def _spread() -> Floats:
    """The share of a match that reaches the turns around it. An answer seldom repeats the words of its question."""
    shares = 0.15 * np.hanning(21)  # a subject lasts some twenty turns
    shares[8:13] += [0.2, 0.3, 1, 0.5, 0.3]
    return shares


_SPREAD = _spread()
_REACH = len(_SPREAD) // 2


class Recalled(msgspec.Struct, frozen=True, order=True, gc=False):
    """A chunk of a message. They sort in the order of the conversation."""

    at: int
    """The message's place among those searched."""
    number: int
    text: str
    """Word for word."""
    score: float
    """About 1 for a sure match."""


class Recall:
    """`owner` names the session to the index: `Ranker.forget(owner)` deletes the vectors stored for it."""

    def __init__(self, ranker: Ranker, owner: str) -> None:
        self._ranker = ranker
        self._lock = threading.Lock()
        self._unread: dict[int, str] = {}
        self._put_off: dict[int, tuple[int, str]] = {}  # by chunk number: its key, and its text in lower case
        self._scans = Cache[str, list[int]](_SCANS_KEPT)  # by word: those of them that hold it
        self._spans: dict[int, range] = {}  # of chunk numbers, by key
        self._texts: list[str] = []
        self._keys = array("q")
        self._keywords = Bm25()
        self._vectors = Vectors(ranker, owner)

    def add(self, texts: Mapping[int, str]) -> None:
        """Keys are small whole numbers. Adding one again replaces its text."""
        with self._lock:
            self._unread |= texts
            for key in texts.keys() & self._spans.keys():
                for number in self._spans.pop(key):
                    self._keys[number], self._texts[number] = -1, ""
                    self._put_off.pop(number, None)

    def search(self, query: str, keys: Sequence[int], limit: int = 80) -> Results[Recalled]:
        """Chunks of the messages in `keys`, which are in the conversation's order. Empty if none is relevant."""
        query = clipped(query)
        wanted, warnings = terms(query), list[str]()
        if not wanted or not keys:
            return Results()
        with self._lock:
            self._read(wanted, keys)
            places = self._places(keys)
            searched = places >= 0
            if not np.count_nonzero(searched):
                return Results()
            cosines = self._vectors.cosines(query, self._texts, warnings)
            own = self._ranker.fuse(self._keywords.scores(wanted, searched), cosines)
            if not np.count_nonzero(own[searched] >= RELEVANT):
                return Results([], warnings)
            (numbers,) = searched.nonzero()
            numbers = numbers[places[numbers].argsort(kind="stable")]
            scores = _with_neighbours(own[numbers], places[numbers])
            scores[scores < _WEAKEST * scores.max()] = 0
            best = self._ranker.best(query, scores, lambda at: self._texts[numbers[at]], limit, warnings)
            found = numbers[[at for at, _ in best]]
            hits = zip(places[found].tolist(), found.tolist(), best, strict=True)
            return Results([Recalled(at, n, self._texts[n], score) for at, n, (_, score) in hits], warnings)

    def _read(self, wanted: list[str], keys: Sequence[int]) -> None:
        queue = list(filter(self._unread.__contains__, keys[-len(self._unread) - 1 :]))
        if len(queue) < len(self._unread):  # as a rule, all that is unread is what was just said
            queue = list(filter(self._unread.__contains__, keys))
        texts = list(map(self._unread.__getitem__, queue))
        order: Iterable[int] = queue
        if sum(map(len, texts)) > READ_PER_SEARCH:
            lowered = [(at, part) for at, text in enumerate(texts) for part in _lowered(text)]
            promising = self._promising(wanted, queue, lambda word: list({at for at, t in lowered if word in t}))
            order = chain(promising, reversed(queue))
        left: float = READ_PER_SEARCH
        for key in order:
            if left <= 0:
                break
            if (text := self._unread.pop(key, None)) is not None:
                left -= self._enter(key, well_formed(text))
        if self._put_off:
            self._read_put_off(wanted)

    def _enter(self, key: int, text: str) -> float:
        """Returns how much it read."""
        first, at_once = len(self._texts), len(text) <= LONGEST_READ
        for number, chunk in enumerate(chunks(text, CHUNK_SIZE), first):
            self._texts.append(chunk)
            self._keys.append(key if at_once else -1)
            self._keywords.add(terms(chunk) if at_once else ())
            if not at_once:
                self._put_off[number] = key, chunk.lower()
        if not at_once:
            self._scans = Cache(_SCANS_KEPT)
        self._spans[key] = range(first, len(self._texts))
        return size(text) if at_once else 0

    def _read_put_off(self, wanted: list[str]) -> None:
        promising = self._promising(wanted, range(len(self._texts)), self._put_off_with)
        others = list(self._put_off) if len(self._put_off) <= MOST_READ_UNSOUGHT else ()
        unread = filter(self._put_off.__contains__, chain(promising, others))
        for number in islice(unread, READ_PER_SEARCH // CHUNK_SIZE):
            self._keys[number], _ = self._put_off.pop(number)
            self._keywords.fill(number, terms(self._texts[number]))

    def _put_off_with(self, word: str) -> list[int]:
        if (found := self._scans.get(word)) is None:
            found = [number for number, (_, lowered) in self._put_off.items() if word in lowered]
            self._scans.put(word, found, len(found) + 100)
        return found

    def _promising(self, wanted: list[str], queue: Sequence[int], scan: Callable[[str], list[int]]) -> Iterator[int]:
        """Those with the query's words, and their neighbours. A `scan` of lower-case texts costs less than terms."""
        promise = np.zeros(len(queue))
        for term in sorted(dict.fromkeys(wanted), key=self._keywords.having)[:_SOUGHT_TERMS]:
            start = term.removesuffix("i").removesuffix("e") if len(term) > 3 else term  # "happi" is not in "happy"
            found = scan(start)
            promise[found] += 1 / (len(found) + 1)
        for at in np.argsort(-promise, kind="stable")[: np.count_nonzero(promise)].tolist():
            yield queue[at]
            yield from queue[max(at - 1, 0) : at + 3]

    def _places(self, keys: Sequence[int]) -> np.ndarray:
        """For each chunk, its message's place in `keys`; or -1 if it has none, or has not been read."""
        given, held = np.array(keys), np.array(self._keys)
        by_key = np.full(max(given.max(), held.max(initial=0)) + 2, -1)  # the last is for the key -1
        by_key[given] = np.arange(len(given))
        return by_key.take(held)


def _lowered(text: str) -> list[str]:
    """In slices that overlap by a word: one emoji would make a whole copy take four bytes for each character."""
    return [text[at : at + LONGEST_READ + 100].lower() for at in range(0, len(text), LONGEST_READ)]


def _with_neighbours(own: Floats, places: np.ndarray) -> Floats:
    """Squares are summed, so that a run of weak matches does not outweigh one strong one."""
    steps = places.copy()
    steps[1:] -= places[:-1]
    slots = np.minimum(np.maximum(steps, 1), _REACH).cumsum()  # unread messages leave gaps
    line = np.zeros(slots[-1] + 1)
    line[slots] = own**2
    scores = np.sqrt(np.convolve(line, _SPREAD)[slots + _REACH])
    scaled: Floats = scores * own.max() / scores.max()
    return scaled
