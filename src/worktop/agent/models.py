"""Models, reached through the official SDKs."""

import asyncio
import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Literal

from worktop import tracing
from worktop.errors import IncompleteReply, RunFailed, SettingsError
from worktop.formats import CHAT, FORMATS, Call, Json, MessageEdit, View
from worktop.formats.base import new_call_id
from worktop.formats.registry import load_installed
from worktop.formats.replies.base import MALFORMED, StopReason

OnText = Callable[[str], None]
OutputMode = Literal["schema", "json", "prompt"]

_UNFINISHED = {
    "length": "The model's reply was cut off at its limit. Raise the engine's reserve, or the model's limit on output.",
    "refused": "The model refused to answer, or its reply was filtered.",
    "paused": "The provider kept pausing the model's reply.",
    "failed": "The provider broke off the model's reply. Try again.",
}


@dataclass(frozen=True)
class Reply:
    """What a model said, in its provider's own JSON."""

    api: str
    messages: list[Json]
    usage: Json = field(default_factory=dict)
    stop_reason: StopReason = "finished"

    @classmethod
    def of(cls, text: str = "", calls: Iterable[tuple[str, Mapping[str, Any]]] = ()) -> Reply:
        """A reply that no model wrote. Each call is a tool's name and its arguments."""
        made = [Call(new_call_id(), name, json.dumps(arguments, ensure_ascii=False)) for name, arguments in calls]
        return cls(CHAT.api, CHAT.reply(text, made))

    @cached_property
    def _views(self) -> list[View]:
        return [FORMATS[self.api].view(message) for message in self.messages]

    @property
    def text(self) -> str:
        return "\n".join(view.text for view in self._views if view.text)

    @property
    def calls(self) -> list[Call]:
        return [call for view in self._views for call in view.calls if not call.built_in]

    def finished(self) -> Reply:
        """This reply, if it is whole. Half a call's arguments may be valid, and mean something else."""
        if self.stop_reason != "finished":
            raise IncompleteReply(_UNFINISHED[self.stop_reason], self.stop_reason, self.text)
        return self

    def edit(self, text: Callable[[str], str], arguments: Callable[[str], str] = str) -> Reply:
        """A copy with its text, and the JSON of its calls' arguments, passed through these functions."""
        messages = []
        for message, view in zip(self.messages, self._views, strict=True):
            said = text(view.text)
            edited = {at: new for at, c in enumerate(view.calls) if (new := arguments(c.arguments)) != c.arguments}
            form = MessageEdit(text=None if said == view.text else said, arguments=edited)
            messages += FORMATS[self.api].apply(message, form) if form != MessageEdit() else [message]
        return replace(self, messages=messages)


class Model:
    """`name` is "openai:MODEL" for Chat Completions and its compatibles, "openai-responses:MODEL" or "anthropic:MODEL".

    `client` is an async client of the SDK, for Azure, Bedrock, proxies or retries. `price` is USD for a million
    tokens of input and of output, where the price list lacks the model. `options` go into every request.
    """

    assumed_window: ClassVar[int | None] = None

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        client: Any = None,
        window: int | None = None,
        price: tuple[float, float] | None = None,
        **options: Any,
    ) -> None:
        prefix, _, self.name = str(name).partition(":")
        if prefix != "openai" and prefix not in FORMATS:
            load_installed()
        known = {"openai": CHAT} | FORMATS
        if not (fmt := known.get(prefix)) or not self.name:
            raise SettingsError(f"model: expected {', '.join(f'{one}:NAME' for one in known)}, got {name!r}.")
        self.fmt, self.api, self.window, self.price, self.options = fmt, fmt.api, window, price, options
        self.output_modes: dict[Any, OutputMode] = {}
        """For each type of answer, the way of asking for it that the server has taken."""
        self._base_url, self._api_key, self._given = base_url, api_key, client
        self._clients: dict[asyncio.AbstractEventLoop, Any] = {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, api={self.api!r})"

    async def send(self, request: Json, on_text: OnText | None = None, session: str | None = None) -> Reply:
        """`complete`, within a span."""
        with tracing.span("chat", self.name, session=session) as span:
            if span:
                span.asked(self.fmt, request)
            reply = await self.complete(request, on_text)
            if span:
                span.answered(FORMATS[reply.api], reply.messages, reply.usage)
        return reply

    async def complete(self, request: Json, on_text: OnText | None = None) -> Reply:
        """Send a whole request body. With `on_text`, the reply is streamed to it."""
        reader = self.fmt.reader(self.fmt, request)
        answer = await self.fmt.post(self._client(), request, on_text is not None)
        if on_text is None:
            reader.take(answer)
        else:
            async with answer as events:
                async for event in events:
                    if event.get("type") == "error":
                        raise RunFailed(f"{self.name} gave no reply: {event.get('message')}")
                    if text := reader.add(event):
                        on_text(text)
        if not reader.ended:
            raise RunFailed("The model's stream ended before its reply did.")
        if not isinstance(reader.body, dict):
            raise RunFailed(f"The answer of {self.name} is not JSON. Check base_url, which mostly ends in /v1.")
        if not reader.body.get("error"):
            with suppress(*MALFORMED):
                return Reply(self.api, reader.answer(), reader.usage() or {}, reader.stop_reason)
        raise RunFailed(f"{self.name} gave no reply: {reader.body.get('error')}")

    def _client(self) -> Any:
        """Connections belong to a loop, so each loop has a client."""
        loop, connect = asyncio.get_running_loop(), partial(self.fmt.connect, self._api_key, self._base_url)
        if self._given is None and loop not in self._clients:
            self._clients = {other: client for other, client in list(self._clients.items()) if not other.is_closed()}
            self._clients[loop] = connect()
        return self._given or self._clients.get(loop) or connect()


def as_model(model: str | Model) -> Model:
    return model if isinstance(model, Model) else Model(model)
