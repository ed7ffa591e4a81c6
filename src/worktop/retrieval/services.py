"""The searches behind an engine. Each is built when first used, because they load numpy and perhaps a model."""

import json
from collections.abc import Callable, Sequence, Set
from functools import cached_property
from typing import TYPE_CHECKING

from worktop.errors import SettingsError
from worktop.log.logs import UNNAMED
from worktop.settings import Settings, Task
from worktop.stores import Key
from worktop.stores.index import Index

if TYPE_CHECKING:
    from worktop.knowledge import Knowledge, Retriever
    from worktop.memory import Memories, Memory
    from worktop.retrieval.tool_ranking import ToolChooser
    from worktop.search.guard import TextModel
    from worktop.search.models import Embed, Embedder, Rerank
    from worktop.search.ranker import Ranker


class Searches:
    def __init__(
        self,
        settings: Settings,
        index: Index | None,
        clock: Callable[[], float],
        embedder: str | Embed | Embedder | None,
        reranker: str | Rerank | None,
        retriever: Retriever | None,
        assistant: TextModel | None,
        shaped_tools: Set[str],
    ) -> None:
        if retriever is not None and not callable(retriever):
            raise SettingsError(f"retriever: expected a function, got a {type(retriever).__name__}.")
        self.settings, self.index, self.retriever = settings, index, retriever
        self._clock, self._assistant = clock, assistant
        # An empty name turns off the settings' own.
        self._models = (
            (settings.embedder if embedder is None else embedder) or None,
            (settings.reranker if reranker is None else reranker) or None,
        )
        self.shaped_tools = shaped_tools
        self.has_index, self.has_embedder = index is not None or retriever is not None, self._models[0] is not None
        if any(self._models):  # a wrong name is an error now, and no call waits for a model to load
            _ = self.ranker

    @cached_property
    def ranker(self) -> Ranker:
        from worktop.search.ranker import Ranker

        return Ranker(self.index, *self._models, timeout=self.settings.model_timeout)

    @cached_property
    def knowledge(self) -> Knowledge:
        from worktop.knowledge import Knowledge

        index, model = self.required_index("Knowledge"), self.model_for("queries")
        return Knowledge(index, self.ranker, retriever=self.retriever, model=model, clock=self._clock)

    @cached_property
    def memory(self) -> Memory:
        from worktop.memory import Memory

        return Memory(self.required_index("Memory"), self.ranker, model=self.model_for("memories"), clock=self._clock)

    @cached_property
    def chooser(self) -> ToolChooser:
        from worktop.retrieval.tool_ranking import ToolChooser

        return ToolChooser(self.ranker, self.model_for("tools"))

    def model_for(self, task: Task) -> TextModel | None:
        return self._assistant if task in self.settings.assistant_tasks else None

    def required_index(self, feature: str) -> Index:
        if self.index is None:
            raise SettingsError(f"{feature} needs an index, which this store does not have. Name one with index=.")
        return self.index

    def memories(self, key: Key, workflow: str | None = None, exists: Callable[[], bool] | None = None) -> Memories:
        session = None if key.session.startswith(UNNAMED) else key.session
        return self.memory.of(key.user, session=session, workflow=workflow, tenant=key.tenant, exists=exists)

    def forget(self, key: Key, message: int | None) -> None:
        """Erase what was derived from one message of a session, or from all of it."""
        if self.index is not None:
            self.index.drop_vectors(vector_owner(key))
            if not key.session.startswith(UNNAMED):
                self.memories(key).retract(None if message is None else [message], scrub=False)

    def release(self, keys: Sequence[Key]) -> None:
        """Erase what served only these sessions, which have expired. What was learnt about their users stays."""
        if self.index is None:
            return
        self.index.drop_vectors(*map(vector_owner, keys))
        if named := [key for key in keys if not key.session.startswith(UNNAMED)]:
            from worktop.memory.namespaces import by_scope

            stored = self.index.snapshot([], [by_scope(*key, "")["session"] for key in named]).memories
            for key, memories in zip(named, stored, strict=True):
                if memories:
                    self.memories(key).erase("session", scrub=False)

    def close(self) -> None:
        if "memory" in vars(self):
            self.memory.close()
        if "ranker" in vars(self):
            self.ranker.close()


def vector_owner(key: Key) -> str:
    return "session:" + json.dumps(key)
