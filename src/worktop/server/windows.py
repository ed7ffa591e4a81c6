"""The window of each model: as set, as listed, as the provider says, or as an overflow showed it to be."""

import time
from contextlib import suppress
from typing import Any, NamedTuple

import anyio
from starlette.types import Scope

from worktop.cache import Cache
from worktop.formats.events import loads
from worktop.formats.replies.base import MALFORMED
from worktop.server.upstream import FAILURES, Upstream
from worktop.stores import Key
from worktop.tokens import model_facts

UNKNOWN = 1_000_000
"""Assumed until an overflow says otherwise."""
TRUSTED_SECONDS = 3600  # a local server may come back with another window
ASKING_SECONDS = 3

# As vLLM, Anthropic, OpenRouter, Groq, Mistral and llama.cpp name it.
_FIELDS = ("max_model_len", "max_input_tokens", "context_length", "context_window", "max_context_length", "n_ctx")


class _Learnt(NamedTuple):
    window: int
    until: float


class Windows:
    """What is learnt holds for one credential and user, since accounts differ and a request can provoke an overflow."""

    def __init__(self, upstream: Upstream, fixed: int | None) -> None:
        self._upstream, self._fixed = upstream, fixed
        self._learnt = Cache[tuple[str, str, str], _Learnt](4096)

    async def of(self, model: str, owner: Key, scope: Scope) -> int:
        if (learnt := self._learnt.get((*owner[:2], model))) and time.monotonic() < learnt.until:
            return learnt.window
        if window := self._fixed or model_facts(model).window:
            return window
        window = await self._ask(model, scope) or UNKNOWN
        self.learn(model, owner, window)
        return window

    def learn(self, model: str, owner: Key, window: int) -> None:
        self._learnt.put((*owner[:2], model), _Learnt(window, time.monotonic() + TRUSTED_SECONDS))

    async def _ask(self, model: str, scope: Scope) -> int | None:
        with anyio.move_on_after(ASKING_SECONDS), suppress(*FAILURES, *MALFORMED):
            async with await self._upstream.call("GET", f"{self._upstream.base}/models", scope) as response:
                listed = loads(await response.read())["data"]
            # A server of one model takes any name for it.
            entry: Any = next((one for one in listed if one["id"] == model), listed[0] if len(listed) == 1 else {})
            sizes = map((entry | (entry.get("meta") or {})).get, _FIELDS)
            return next((size for size in sizes if type(size) is int and size > 0), None)
        return None
