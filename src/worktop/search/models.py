"""Embedders and rerankers, from the ways a user can name them."""

import contextlib
import importlib.util
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from worktop.errors import MissingExtra, SettingsError
from worktop.search.endpoints import client_for, endpoint_in

Embed = Callable[[list[str]], Any]
"""Texts in; a vector for each out, as lists or an array."""
Rerank = Callable[[str, list[str]], Any]
"""A query and texts in; a number for each text out, higher for the more relevant."""

EMBEDDING_TIMEOUT = 30  # seconds
USUAL_FLOOR = 0.35
LOCAL_EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
LOCAL_RERANKER = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
SHORTEST_CUT = 256  # bytes

_TOO_LONG = re.compile(
    r"(?i)too (?:long|large|many tokens)|(?:context|input) length|maximum.{0,40}tokens|than \d+ tokens"
)


@dataclass(frozen=True)
class Embedder:
    name: str
    """Vectors are stored under it. Change it when the model behind `embed` changes."""
    embed: Embed
    floor: float = USUAL_FLOOR
    """The cosine below which two texts are unrelated. For the E5 and ada families it is near 0.8."""
    batch: int = 10
    """Texts in one call. Some providers take no more than ten."""
    close: Callable[[], None] = lambda: None
    """Releases its connections."""

    @classmethod
    def endpoint(cls, model: str, base_url: str, api_key: str | None = None, *, floor: float = USUAL_FLOOR) -> Embedder:
        """Any OpenAI-compatible `/embeddings`. A text that it refuses as too long is cut until it is taken."""
        client = client_for(base_url, api_key, EMBEDDING_TIMEOUT)

        def embed(texts: list[str]) -> list[list[float]]:
            reply = client.post("embeddings", json={"model": model, "input": texts, "encoding_format": "float"})
            sizes = [len(text.encode()) for text in texts]
            if reply.status_code in (400, 413, 422, 500) and _TOO_LONG.search(reply.text) and max(sizes) > SHORTEST_CUT:
                if len(texts) > 1:  # so that only what is too long is cut, and a vector does not depend on its batch
                    return embed(texts[: len(texts) // 2]) + embed(texts[len(texts) // 2 :])
                return embed([texts[0].encode()[: sizes[0] * 2 // 3].decode(errors="ignore")])
            if reply.is_error:  # the URL and the body may hold a credential, and this text reaches reports
                raise OSError(f"HTTP {reply.status_code} for the model {model}")
            return [row["embedding"] for row in sorted(reply.json()["data"], key=lambda row: row.get("index", 0))]

        return cls(model, embed, floor, close=client.close)


def embedder_from(setting: str | Embed | Embedder) -> Embedder:
    if isinstance(setting, Embedder):
        return setting
    if callable(setting):
        return Embedder(getattr(setting, "__qualname__", type(setting).__qualname__), setting, batch=32)
    kind, _, model = setting.partition(":")
    if kind == "local":
        name = model or LOCAL_EMBEDDER
        load = _local("SentenceTransformer", name)
        return Embedder(name, lambda texts: load().encode(texts, show_progress_bar=False), batch=16)
    if endpoint := endpoint_in(setting, "embedder"):
        return Embedder.endpoint(*endpoint)
    raise SettingsError(
        f'Unknown embedder {setting!r}. Use "local", "local:MODEL", "openai:MODEL", "https://HOST/v1#MODEL" '
        "or a function."
    )


def reranker_from(setting: str | Rerank) -> Rerank:
    if isinstance(setting, str):
        kind, _, model = setting.partition(":")
        if kind != "local":
            raise SettingsError(f'Unknown reranker {setting!r}. Use "local", "local:MODEL" or a function.')
        load = _local("CrossEncoder", model or LOCAL_RERANKER)
        return lambda query, texts: load().predict([(query, text) for text in texts], show_progress_bar=False)
    if predict := getattr(setting, "predict", None):  # a CrossEncoder that the application has loaded
        return lambda query, texts: predict([(query, text) for text in texts])
    return setting


def _local(kind: str, name: str) -> Callable[[], Any]:
    """Load a model now, so that no search spends its time on that. If it fails, searches retry and report it."""
    if importlib.util.find_spec("sentence_transformers") is None:
        raise MissingExtra("A local embedder or reranker", "local")
    with contextlib.suppress(OSError):
        _load(kind, name)
    return lambda: _load(kind, name)


@lru_cache(maxsize=4)
def _load(kind: str, name: str) -> Any:
    return getattr(importlib.import_module("sentence_transformers"), kind)(name)
