"""LangChain's chat models and retrievers as the plain functions that an `Engine` takes.

LangChain passes a run's callbacks on through context variables. Each call here is made in an empty context, so it
shows in none of the graph's streams.
"""

from collections.abc import Callable
from contextvars import Context
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable

from worktop.errors import WorktopError
from worktop.knowledge import Hit, Retriever

_REASON_FIELDS = ("finish_reason", "stop_reason", "done_reason", "status")
_UNFINISHED = ("length", "max_tokens", "model_context_window_exceeded", "incomplete", "content_filter", "refusal")


def from_chat_model(model: Runnable[str, BaseMessage]) -> Callable[[str], str]:
    """A function from a prompt to its reply, for the arguments of `Engine` that take a model."""

    def ask(prompt: str) -> str:
        reply = Context().run(model.invoke, prompt)
        for field in _REASON_FIELDS:
            if (reason := str(reply.response_metadata.get(field)).lower()) in _UNFINISHED:
                raise WorktopError(f"The model did not finish its reply ({reason}).")
        return str(reply.text)

    return ask


def from_retriever(retriever: Runnable[str, list[Document]]) -> Retriever:
    """For `Engine(retriever=)`. The retriever's own settings decide how many documents it can return."""

    def search(query: str, k: int) -> list[Hit]:
        return [_hit(document, at) for at, document in enumerate(Context().run(retriever.invoke, query)[:k], 1)]

    return search


def _hit(document: Document, rank: int) -> Hit:
    labels: dict[str, Any] = {
        name: str(document.metadata.get(name) or "") for name in ("title", "section", "source", "date", "version")
    }
    return Hit(document.id or labels["source"] or f"result {rank}", document.page_content, **labels)
