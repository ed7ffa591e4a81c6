"""Adding, searching and removing documents."""

import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from worktop import tracing
from worktop.cache import Cache
from worktop.errors import InvalidInput
from worktop.knowledge.documents import Document, Hit, Retriever, When
from worktop.knowledge.keywords import Keywords, words
from worktop.knowledge.query import Query, from_model, from_turns
from worktop.search.bm25 import Floats
from worktop.search.guard import Results, TextModel, Unavailable, Watchdog, falling_back
from worktop.search.ranker import CANDIDATES, KEYWORDS_ALONE, RELEVANT, Ranker, clipped, content_hash
from worktop.search.terms import terms
from worktop.stores.index import KNOWLEDGE, Index, IndexSnapshot, Passage, Totals
from worktop.text import well_formed

CACHE_SECONDS = 60
_CACHED_QUERIES = 256
_ATTEMPTS = 5
_WEAKEST = 0.4  # of the best hit's score

_decode = msgspec.msgpack.Decoder(tuple[Hit, dict[str, int]]).decode


class _Candidate(NamedTuple):
    passage: Passage
    hit: Hit
    counts: dict[str, int]


class Knowledge:
    """It belongs to the application: every user's searches see all of it."""

    def __init__(
        self,
        index: Index,
        ranker: Ranker,
        *,
        retriever: Retriever | None = None,
        model: TextModel | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._index, self._ranker, self._retriever, self._model, self._clock = index, ranker, retriever, model, clock
        self._retrieving = Watchdog("retriever", ranker.timeout)
        self._rewriting = Watchdog("model that rewrites queries", ranker.timeout)
        self._keywords: Keywords | None = None
        self._embedded_revision: int | None = None
        self._cache = Cache[tuple[int, Query, int], tuple[float, list[Hit]]](_CACHED_QUERIES)

    def add(
        self,
        id: str,
        text: str,
        *,
        title: str = "",
        source: str = "",
        date: When = None,
        version: str | int = "",
        valid_from: When = None,
        valid_until: When = None,
    ) -> list[str]:
        """Add a document, or replace the one with this id. Returns warnings, such as that the embedder failed."""
        return self.put(
            Document(id, text, title or "", source or "", date, str(version or ""), valid_from, valid_until)
        )

    def put(self, document: Document) -> list[str]:
        """`add`, for a document from `read_documents`."""
        hits, etag, warnings = list(document.passages()), document.etag, list[str]()
        if self._index.etags([document.id]).get(document.id) != etag:
            self._index.put_document(document.id, etag, [_stored(hit) for hit in hits])
        if self._ranker.embedder:
            with falling_back(warnings, "a later search will embed what was added"):
                self._ranker.vectors(KNOWLEDGE, [hit.searched for hit in hits], math.inf)
        return warnings

    def remove(self, id: str) -> bool:
        """False if there was no such document."""
        return self._index.remove_document(well_formed(id))

    @tracing.retrieval("knowledge")
    def search(
        self, query: str, k: int = 3, *, recent: Sequence[str] = (), seen: IndexSnapshot | None = None
    ) -> Results[Hit]:
        """The best passages that are valid now. `recent` holds the user's earlier messages, oldest first.

        `seen` saves a read for a caller that has just taken a snapshot of the index.
        """
        if not isinstance(query, str) or not isinstance(k, int) or k < 1:
            raise InvalidInput(f"A search takes a string and a k of 1 or more, not {type(query).__name__} and {k!r}.")
        totals, warnings = seen.totals if seen else self._index.totals(), list[str]()
        if not query.strip() or not (totals.passages or self._retriever):
            return Results()
        standalone = self._standalone(clipped(query), recent, warnings)
        if self._retriever:
            return Results(self._retrieve(self._retriever, standalone, k, warnings), warnings)
        key = (totals.revision, standalone, k)
        until, hits = self._cache.get(key) or (-math.inf, [])
        if self._clock() >= until:
            until, hits = self._search(standalone, k, totals, warnings)
            if not warnings:
                self._cache.put(key, (until, hits))
        return Results(hits, warnings)

    def evidence(
        self, query: str, k: int = 3, *, recent: Sequence[str] = (), seen: IndexSnapshot | None = None
    ) -> Results[Hit]:
        """`search`, less the passages too weak to be worth a place in the window."""
        hits = self.search(query, k, recent=recent, seen=seen)
        strong = [hit for hit in hits if self._retriever or hit.score >= max(RELEVANT, _WEAKEST * hits[0].score)]
        return Results(strong, hits.warnings)

    def stale(self, references: Collection[str], seen: IndexSnapshot | None = None) -> set[str]:
        """Those `Hit.reference`s whose document has since expired, been replaced or been removed. One read at most."""
        shown = {reference: reference.split("|", 2) for reference in references}
        ours, now = self.documents(references), self._clock()
        etags = seen.etags if seen else self._index.etags(ours) if ours else {}
        return {
            reference
            for reference, (etag, until, document) in shown.items()
            if now >= float(until) or (etag and etags.get(document) != etag)
        }

    @staticmethod
    def documents(references: Collection[str]) -> list[str]:
        """The stored documents that these `Hit.reference`s point to."""
        return [document for etag, _, document in (reference.split("|", 2) for reference in references) if etag]

    def _standalone(self, query: str, recent: Sequence[str], warnings: list[str]) -> Query:
        if recent and (model := self._model):
            with falling_back(warnings, "the query was completed from recent turns"):
                return self._rewriting.call(lambda: from_model(query, recent, model))
        return from_turns(query, recent)

    def _retrieve(self, retriever: Retriever, query: Query, k: int, warnings: list[str]) -> list[Hit]:
        with falling_back(warnings, "no passages were added"):
            now, wanted = self._clock(), max(k, CANDIDATES)
            hits = self._retrieving.call(lambda: [hit for hit in retriever(query.text, wanted) if hit.valid_at(now)])
            places = np.arange(len(hits), 0.0, -1)  # its scores are on a scale of its own; its order is what counts
            return [hits[at] for at, _ in self._ranker.best(query.text, places, lambda at: hits[at].text, k, warnings)]
        return []

    def _search(self, query: Query, k: int, totals: Totals, warnings: list[str]) -> tuple[float, list[Hit]]:
        """The hits, and the time until which they hold."""
        vector, now = self._vector(query, totals.revision, warnings), self._clock()
        wanted, attempts = max(k, CANDIDATES), _ATTEMPTS
        reach = wanted
        while True:
            keywords = self._keywords_at(totals)
            weights = keywords.weights(query)
            by_word = keywords.shortlist(weights, 2 * reach)
            by_vector = [] if vector is None else self._index.nearest(self._ranker.identity(), vector.tobytes(), reach)
            numbers = list(dict.fromkeys(by_word + by_vector))
            found = [_Candidate(p, *_decode(p.body)) for _, p in sorted(keywords.passages(numbers).items())]
            valid = [candidate for candidate in found if candidate.hit.valid_at(now)]
            if len(found) < len(numbers) and attempts:  # a document was replaced meanwhile
                attempts, totals = attempts - 1, self._index.totals()
            elif len(valid) < wanted and (len(by_word) == 2 * reach or len(by_vector) == reach):
                reach *= 4
            else:
                break

        by_words = keywords.scores(weights, [c.counts for c in valid], [c.passage.length for c in valid])
        scores = self._ranker.fuse(by_words, None if vector is None else self._cosines(vector, valid))
        best = self._ranker.best(query.text, scores, lambda at: valid[at].hit.searched, k, warnings)
        changes = [at for c in found for at in (c.hit.valid_from, c.hit.valid_until) if at and at > now]
        hits = [msgspec.structs.replace(valid[at].hit, score=score) for at, score in best]
        return min([now + CACHE_SECONDS, *changes]), hits

    def _keywords_at(self, totals: Totals) -> Keywords:
        keywords = self._keywords
        if keywords is None or keywords.totals != totals:
            keywords = self._keywords = Keywords(self._index, totals)
        return keywords

    def _vector(self, query: Query, revision: int, warnings: list[str]) -> Floats | None:
        """The query's vector, once every passage has one. They lack it after a failure or a change of embedder."""
        if not self._ranker.embedder:
            return None
        with falling_back(warnings, KEYWORDS_ALONE):
            deadline = time.monotonic() + self._ranker.timeout
            if revision != self._embedded_revision:
                while waiting := self._index.unembedded(self._ranker.identity(), 256):
                    if time.monotonic() >= deadline:
                        raise Unavailable("The embedder has not done all the documents yet")
                    self._ranker.vectors(KNOWLEDGE, [_decode(p.body)[0].searched for p in waiting], deadline)
                self._embedded_revision = revision
            return self._ranker.vector(query.text)
        return None

    def _cosines(self, vector: Floats, candidates: list[_Candidate]) -> Floats:
        hashes = [candidate.passage.hash for candidate in candidates]
        stored = self._index.vectors(KNOWLEDGE, self._ranker.identity(), hashes)
        return np.array([np.frombuffer(stored[key], np.float32) @ vector if key in stored else 0.0 for key in hashes])


def _stored(hit: Hit) -> tuple[Passage, list[str]]:
    counts = Counter(terms(hit.searched))
    return Passage(msgspec.msgpack.encode((hit, counts)), content_hash(hit.searched), counts.total()), words(counts)
