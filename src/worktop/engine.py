"""The engine: the one object that a program holds."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from worktop import erasure, tokens, tracing
from worktop.budgeting import Budgeter, FitCall
from worktop.errors import InvalidInput
from worktop.fitted import Fitted
from worktop.formats import CHAT, Json, format_for, format_named
from worktop.formats.base import expect
from worktop.gather import Gatherer, checked_plugins
from worktop.log.expiry import Expiry
from worktop.log.keys import checked_key, key_for
from worktop.log.logs import Logs
from worktop.log.match import Reader
from worktop.pipeline import Pipeline
from worktop.plugins import Compactor, Shaper
from worktop.report import Report
from worktop.retrieval import ready
from worktop.retrieval.adding import ADDABLE
from worktop.retrieval.services import Searches
from worktop.session import Session
from worktop.settings import load_settings, seconds
from worktop.stores import Index, Store, index_at, open_index, open_store
from worktop.text import well_formed

if TYPE_CHECKING:
    from worktop.knowledge import Knowledge, Retriever
    from worktop.memory import Memory
    from worktop.search.guard import TextModel
    from worktop.search.models import Embed, Embedder, Rerank
    from worktop.summaries.summarizer import Summarizer

ASSISTANT_TIMEOUT = 60  # seconds, for its work in the background: a call waits only `model_timeout`


class Engine:
    """Fits requests to a window. One engine serves many sessions and threads.

    Arguments are the fields of `Settings`. Those not given come from `WORKTOP_*` variables, then from `config`, which
    is `./worktop.toml` by default. `store` is a URL or a `Store`, and `index` a URL or an `Index`. `assistant` is a
    model for rewriting queries, choosing tools and extracting memories, and `summarizer` one for summaries. Each is a
    function from a prompt to its answer, "openai:MODEL" or "https://HOST/v1#MODEL"; "" turns off the settings' own.
    `compactor` replaces the timeline, and `shapers` has a function for a tool's results: see docs/extending.md.
    """

    def __init__(
        self,
        *,
        window: int | None = None,
        reserve: int | None = None,
        store: str | Store | None = None,
        index: str | Index | None = None,
        embedder: str | Embed | Embedder | None = None,
        reranker: str | Rerank | None = None,
        retriever: Retriever | None = None,
        assistant: str | TextModel | None = None,
        summarizer: str | TextModel | None = None,
        compactor: Compactor | None = None,
        shapers: Mapping[str, Shaper] | None = None,
        config: str | os.PathLike[str] | None = None,
        clock: Callable[[], float] = time.time,
        **settings: Any,
    ) -> None:
        store_url, own_store = (store, None) if isinstance(store, str | os.PathLike) else (None, store)
        index_url, own_index = (index, None) if isinstance(index, str | os.PathLike) else (None, index)
        named = {"window": window, "reserve": reserve, "store": store_url, "index": index_url}
        self.settings = load_settings({k: v for k, v in named.items() if v is not None} | settings, config)
        self.clock = clock
        shapers = checked_plugins(compactor, shapers or {})
        self._opened = ExitStack()  # what the engine opened itself, and so has to close
        assistant = self._model("assistant", assistant, self.settings.assistant, ASSISTANT_TIMEOUT)
        summarizer = self._model("summarizer", summarizer, self.settings.summarizer, self.settings.summary_timeout)
        self.store = own_store or self._opened.enter_context(closing(open_store(self.settings.store)))
        self.index = own_index
        if own_index is None:
            self.index = index_at(self.settings.index) if self.settings.index else open_index(self.store)
            if self.index and (self.settings.index or own_store is None):  # else it shares the caller's connection
                self._opened.callback(self.index.close)
        self._searches = Searches(
            self.settings, self.index, clock, embedder, reranker, retriever, assistant, shapers.keys()
        )
        lifetime = seconds(self.settings.expire_after) if self.settings.expire_after else None
        scrub = partial(erasure.scrub, self.store, self.index)
        expiry = Expiry(self.store, lifetime, clock, self._searches.release, scrub)
        self.logs = Logs(self.store, self.settings.cache_mb * 2**20, self._searches.forget, scrub, expiry)
        self._summarizer: Summarizer | None = None
        if summarizer:
            from worktop.summaries import summarizer as summaries

            self._summarizer = summaries.Summarizer(summarizer, self.settings, self.logs, clock)
        budgeter = Budgeter(self.settings, compactor is not None, shapers.keys())
        gatherer = Gatherer(self._searches, compactor, shapers)
        self._pipeline = Pipeline(self.logs, self._searches, budgeter, gatherer, self._summarizer, clock)

    def _model(self, role: str, given: str | TextModel | None, setting: str | None, timeout: float) -> TextModel | None:
        chosen = setting if given is None else given
        if chosen is None or chosen == "":
            return None
        from worktop.search.chat import model_from

        return model_from(chosen, role, timeout, self._opened)

    @property
    def knowledge(self) -> Knowledge:
        return self._searches.knowledge

    @property
    def memory(self) -> Memory:
        return self._searches.memory

    def fit(
        self,
        request: Mapping[str, Any],
        *,
        session: str | None = None,
        user: str | None = None,
        api: str | None = None,
        notes: Sequence[str] = (),
        instructions: str | None = None,
        window: int | None = None,
        credential: str | None = None,
        workflow: str | None = None,
        add_tools: Sequence[str] = (),
        drop_reasoning: bool = False,
    ) -> Fitted:
        """The request to send in place of `request`, which holds the whole history and is left as it is.

        `notes` stay beside this turn until the next rewrite, and `instructions` close this call only. Neither enters
        the history, and without a session both last for one call. `credential` keeps the callers of a shared
        service apart; only a hash of it is stored. Sessions that name one `workflow` share its memory.
        `add_tools` allows "recall" and "find_tools" to join the request, each once it has something to reach.
        `drop_reasoning` rewrites the window without the signed reasoning so far, for when the provider has refused it.
        """
        fmt = format_for(request, api)
        model = expect(request.get("model") or "", str, "model")
        if well_formed(model) != model:
            raise InvalidInput("model: the name holds a lone surrogate.")
        if window is not None and (type(window) is not int or window < 1):
            raise InvalidInput(f"window: expected a number of tokens above 0, got {window!r}.")
        notes = [expect(note, str, "notes") for note in (notes if isinstance(notes, list | tuple) else [notes])]
        instructions = expect(instructions or "", str, "instructions")
        key = key_for(credential, user, session)
        if expect(workflow or "", str, "workflow") and session is None:
            raise InvalidInput("workflow: its memories are shown only in a named session. Pass session= to fit.")
        if not all(name in ADDABLE for name in add_tools):
            raise InvalidInput(f"add_tools: expected a list of {' or '.join(ADDABLE)}, got {add_tools!r}.")
        if holder := fmt.held_by_provider(request):
            if notes or instructions:
                raise InvalidInput(f"With {holder}, a request passes through: it takes no notes or instructions.")
            remark = f"Passed through unchanged: with {holder}, the history is held by the provider."
            return Fitted(dict(request), fmt.api, lambda _: Report(model=model, api=fmt.api, remarks=[remark]))
        with tracing.span("fit", model) as span:
            fitted = self._pipeline.fit(
                FitCall(request, fmt, model, key, window, notes, instructions, workflow, add_tools, drop_reasoning)
            )
            if span:
                span.fitted(fitted.report)
        return fitted

    async def afit(self, request: Mapping[str, Any], **options: Any) -> Fitted:
        """`fit`, on a worker thread."""
        from anyio import to_thread

        return await to_thread.run_sync(partial(self.fit, request, **options))

    def ready_tools(self, *names: str, api: str = CHAT.api) -> list[Json]:
        """Definitions of "recall", "find_tools", "remember" or "forget" for a request. `Fitted.answer` runs them."""
        return ready.definitions(names, format_named(api))

    def session(self, session: str, *, user: str | None = None, credential: str | None = None) -> Session:
        return Session(self.logs, checked_key(credential, user, session), self.clock)

    def sessions(self, *, user: str | None = None, credential: str | None = None) -> list[Session]:
        """One user's sessions, the latest first."""
        tenant, user, _ = key_for(credential, user, None)
        oldest = time.time() - self.logs.expiry.lifetime if self.logs.expiry.lifetime else 0
        return [
            Session(self.logs, info.key, self.clock)
            for info in self.store.sessions(tenant, user)
            if info.updated >= oldest
        ]

    def erase_user(self, user: str, *, credential: str | None = None) -> erasure.Erased:
        """Erase a user's sessions, memories and limit counters, and say how many there were. It can be repeated."""
        tenant, user, _ = key_for(credential, expect(user, str, "user"), None)
        return erasure.erase_user(self.logs, self.memory if self.index else None, tenant, user)

    def wait_for_summaries(self, timeout: float | None = None) -> bool:
        """Wait for those under way, which `close` would drop. Says whether they all ended in time."""
        return self._summarizer is None or self._summarizer.wait(timeout)

    def close(self) -> None:
        """A store or an index that was given as an object stays open."""
        if self._summarizer:
            self._summarizer.close()
        self.logs.expiry.close()
        self._searches.close()
        self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def count_tokens(
    request: Mapping[str, Any], *, api: str | None = None, tokenizer: str | os.PathLike[str] | None = None
) -> int:
    """The input tokens of a whole request, as its provider would most likely count them."""
    fmt = format_for(request, api)
    reader = Reader(fmt, fmt.messages(request), 0)
    messages = [reader.copy(at).raw for at in range(len(reader.items))]
    return tokens.count_tokens({**request, fmt.field: messages}, api=fmt.api, tokenizer=tokenizer)
