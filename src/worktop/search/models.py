"""Embedders, rerankers and language models, from the ways a user can name them."""

import contextlib
import importlib.util
import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from worktop import tracing
from worktop.errors import MissingExtra, SettingsError
from worktop.search.guard import Model, Unavailable
from worktop.window.text import well_formed
from worktop.wire import WIRES

Embed = Callable[[list[str]], Any]
"""Texts in; a vector for each out, as lists or an array."""
Rerank = Callable[[str, list[str]], Any]
"""A query and texts in; a number for each text out, higher for the more relevant."""

LOCAL_EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
LOCAL_RERANKER = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"


@dataclass(frozen=True)
class Embedder:
    name: str
    """Vectors are stored under it. Change it when the model behind `embed` changes."""
    embed: Embed
    floor: float = 0.35
    """The cosine below which two texts are unrelated. For the E5 and ada families it is near 0.8."""
    batch: int = 10
    """Texts in one call. Some providers take no more than ten."""

    @classmethod
    def endpoint(cls, model: str, base_url: str, api_key: str | None = None, *, floor: float = 0.35) -> "Embedder":
        """Any OpenAI-compatible `/embeddings`."""
        import httpx2

        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        client = httpx2.Client(base_url=base_url, headers=headers, timeout=30)

        def embed(texts: list[str]) -> list[list[float]]:
            reply = client.post("embeddings", json={"model": model, "input": texts, "encoding_format": "float"})
            if reply.is_error:  # the URL and the body may hold a credential, and this text reaches reports
                raise OSError(f"HTTP {reply.status_code} for the model {model}")
            return [row["embedding"] for row in sorted(reply.json()["data"], key=lambda row: row.get("index", 0))]

        return cls(model, embed, floor)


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
    if endpoint := _endpoint(setting, "embedder"):
        return Embedder.endpoint(*endpoint)
    raise SettingsError(
        f'Unknown embedder {setting!r}. Use "local", "local:MODEL", "openai:MODEL", "https://HOST/v1#MODEL" '
        "or a function."
    )


def _endpoint(setting: str, role: str) -> tuple[str, str, str | None] | None:
    """The model, base URL and key behind "openai:MODEL" or "https://HOST/v1#MODEL"."""
    kind, _, model = setting.partition(":")
    if kind == "openai" and model:
        return model, os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1"), os.environ.get("OPENAI_API_KEY")
    base_url, _, model = setting.partition("#")
    return (model, base_url, os.environ.get(f"{role.upper()}_API_KEY")) if kind in ("http", "https") and model else None


class Reply(str):
    """A model's answer, which may know the tokens that were read and written for it."""

    usage: tuple[int, int] | None = None


class BadReply(Unavailable):
    """A reply that was paid for and is of no use."""

    def __init__(self, message: str, reply: Reply) -> None:
        super().__init__(message)
        self.reply = reply


class ChatModel:
    """Any OpenAI-compatible `/chat/completions`, as a function from a prompt to its answer."""

    def __init__(self, name: str, base_url: str, api_key: str | None, timeout: float) -> None:
        import httpx2

        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self.name, self._client = name, httpx2.Client(base_url=base_url, headers=headers, timeout=timeout)

    def __call__(self, prompt: str) -> Reply:
        request = {"model": self.name, "messages": [{"role": "user", "content": well_formed(prompt)}]}
        with tracing.span("chat", self.name) as span:
            if span:
                span.asked(WIRES["openai-chat"], request)
            response = self._client.post("chat/completions", json=request)
            if not response.is_success:  # the URL and the body may hold a credential, and this text reaches reports
                raise Unavailable(f"The model {self.name} answered with HTTP {response.status_code}")
            body = response.json()
            if body.get("error") or not body.get("choices"):
                raise Unavailable(f"The model {self.name} answered with an error")
            choice, usage = body["choices"][0], body.get("usage") or {}
            if span:
                span.answered(WIRES["openai-chat"], [choice["message"]], usage)
        reply = Reply(choice["message"].get("content") or "")
        if usage.get("prompt_tokens"):
            reply.usage = int(usage["prompt_tokens"]), int(usage.get("completion_tokens") or 0)
        if choice.get("finish_reason") not in (None, "stop", "eos", "end_turn"):
            raise BadReply(f"The model {self.name} was cut off", reply)
        if not reply.rpartition("</think>")[2].partition("<think>")[0].strip():
            raise BadReply(f"The model {self.name} gave no answer", reply)
        return reply


def model_from(setting: str | Model, role: str, timeout: float) -> Model:
    if callable(setting) and not inspect.iscoroutinefunction(setting):
        return setting
    if isinstance(setting, str) and (endpoint := _endpoint(setting, role)):
        return ChatModel(*endpoint, timeout)
    raise SettingsError(f'{role}: expected "openai:MODEL", "https://HOST/v1#MODEL" or a function that is not async.')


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
