"""What models add to keyword search: stored vectors, fusion and reranking. Any of it may fail; the search goes on."""

import hashlib
import time
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np

from worktop.search.bm25 import Floats
from worktop.search.guard import Unavailable, Watchdog, falling_back
from worktop.search.models import Embed, Embedder, Rerank, embedder_from, reranker_from
from worktop.stores.index import VectorIndex
from worktop.text import well_formed

CANDIDATES = 15
"""How many of the best a reranker sees."""
RELEVANT = 0.3
"""A fused score below this is a chance overlap of words."""
KEYWORDS_ALONE = "the search used keywords alone"

_LONGEST_QUERY = 2_000
_PROBE = "The order was refunded on Tuesday. 订单已于周二退款。"


def content_hash(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=16).hexdigest()


def clipped(query: str) -> str:
    """The two ends of a long paste, which is where people put the question."""
    half = _LONGEST_QUERY // 2
    return well_formed(query if len(query) <= _LONGEST_QUERY else f"{query[: half - 1]}\n{query[-half:]}")


class Ranker:
    """Shared by all of an engine's searches. With no index, vectors last only as long as the process."""

    def __init__(
        self,
        index: VectorIndex | None = None,
        embedder: str | Embed | Embedder | None = None,
        reranker: str | Rerank | None = None,
        timeout: float = 5.0,
    ) -> None:
        self.timeout = timeout
        self.embedder = None if embedder is None else embedder_from(embedder)
        self._rerank = None if reranker is None else reranker_from(reranker)
        self._index, self._owns_embedder = index, isinstance(embedder, str)
        self._embedding, self._reranking = Watchdog("embedder", timeout), Watchdog("reranker", timeout)
        self.vector = lru_cache(maxsize=64)(self._vector)  # recall, knowledge, memory and tools all ask the same
        self._probed: tuple[str, int] | None = None

    def close(self) -> None:
        """An embedder that the application made may serve others too, and is left open."""
        if self.embedder and self._owns_embedder:
            self.embedder.close()

    def identity(self) -> str:
        """The embedder's name and a trace of its output, which tells apart two models that go by one name."""
        if self._probed is None:
            assert self.embedder
            (probe,) = self._embedding.call(partial(self._embed, [_PROBE]))
            self._probed = f"{self.embedder.name}/{len(probe)}/{probe.argmax()}/{probe.argmin()}", len(probe)
        return self._probed[0]

    def vectors(self, owner: str, texts: Sequence[str], deadline: float) -> list[Floats]:
        """Vectors for the texts, or for the leading ones if the deadline passes. Each is computed once and stored."""
        assert self.embedder
        identity, hashes = self.identity(), [content_hash(text) for text in texts]
        known = self._index.vectors(owner, identity, hashes) if self._index else {}
        missing = list({key: text for key, text in zip(hashes, texts, strict=True) if key not in known}.items())
        while missing and time.monotonic() < deadline:
            batch, missing = dict(missing[: self.embedder.batch]), missing[self.embedder.batch :]
            rows = self._embedding.call(partial(self._embed, list(batch.values())))
            new = {key: row.tobytes() for key, row in zip(batch, rows, strict=True)}
            known |= new
            if self._index:
                self._index.put_vectors(owner, identity, new)
        ready = hashes.index(missing[0][0]) if missing else len(hashes)
        return [np.frombuffer(known[key], np.float32) for key in hashes[:ready]]

    def forget(self, owner: str) -> None:
        """Delete the stored vectors of a session or user, since a vector gives away much of its text."""
        if self._index:
            self._index.drop_vectors(owner)

    def fuse(self, keywords: Floats, cosines: Floats | None) -> Floats:
        """Add meaning to keyword scores. Ranks would not do: they hide how sure each side is."""
        if cosines is None or self.embedder is None:
            return keywords
        meaning: Floats = np.maximum(cosines - self.embedder.floor, 0) / (1 - self.embedder.floor)
        return keywords + meaning

    def best(
        self, query: str, scores: Floats, text: Callable[[int], str], limit: int, warnings: list[str]
    ) -> list[tuple[int, float]]:
        """The positions that score above zero, best first. A reranker changes who holds each place, not its score."""
        order = np.flatnonzero(scores > 0)
        if len(order) > (most := max(limit, CANDIDATES)):
            order = order[scores[order] >= np.partition(scores[order], -most)[-most]]
        order = order[np.argsort(-scores[order], kind="stable")]
        places = scores[order[:limit]].tolist()
        if self._rerank and len(order) > 1:
            with falling_back(warnings, "the results were not reranked"):
                head = order[:CANDIDATES]
                judged = self._reranking.call(
                    partial(self._judge, query, [well_formed(text(at)) for at in head.tolist()])
                )
                order[:CANDIDATES] = head[np.argsort(-judged, kind="stable")]
        return list(zip(order[:limit].tolist(), places, strict=True))

    def _vector(self, query: str) -> Floats:
        self.identity()
        return self._embedding.call(partial(self._embed, [query])).ravel()

    def _embed(self, texts: list[str]) -> Floats:
        assert self.embedder
        sendable = [well_formed(text) or "-" for text in texts]  # endpoints refuse an empty one
        rows = np.asarray(self.embedder.embed(sendable), np.float32)
        width = self._probed[1] if self._probed else rows.shape[-1]
        if not width or rows.shape != (len(texts), width) or not np.isfinite(rows).all():
            raise ValueError(f"expected {len(texts)} finite vectors of {width} numbers, got the shape {rows.shape}")
        unit: Floats = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
        return unit

    def _judge(self, query: str, texts: list[str]) -> Floats:
        assert self._rerank
        return np.asarray(self._rerank(query, texts), float).reshape(len(texts))


class Vectors:
    """The vectors of a list of texts that only grows, held in memory."""

    def __init__(self, ranker: Ranker, owner: str) -> None:
        self._ranker, self._owner = ranker, owner
        self._rows: Floats = np.empty((0, 0), np.float32)

    def cosines(self, query: str, texts: Sequence[str], warnings: list[str]) -> Floats | None:
        """One for each text, or None when there is no embedder or it cannot deliver."""
        if self._ranker.embedder is None or not query.strip():
            return None
        with falling_back(warnings, KEYWORDS_ALONE):
            wanted = self._ranker.vector(query)
            rows = self._rows.reshape(-1, len(wanted))
            if len(rows) < len(texts):
                deadline = time.monotonic() + self._ranker.timeout
                rows = self._rows = np.vstack([rows, *self._ranker.vectors(self._owner, texts[len(rows) :], deadline)])
            if len(rows) < len(texts):
                raise Unavailable(f"The embedder has done {len(rows):,} of {len(texts):,} texts so far")
            cosines: Floats = rows @ wanted
            return cosines
        return None
