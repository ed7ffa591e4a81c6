"""Models, reached through the official SDKs."""

import asyncio
import json
import os
import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar

from worktop import tokens, tracing
from worktop.agent import formats
from worktop.errors import RunFailed, SettingsError
from worktop.wire import WIRES, Call, Form, Json, View, content, replies

OnText = Callable[[str], None]

APIS: dict[str, tokens.Api] = {
    "openai": "openai-chat",
    "openai-responses": "openai-responses",
    "anthropic": "anthropic",
}


@dataclass(frozen=True)
class Reply:
    """What a model said, in its provider's own JSON."""

    api: str
    messages: list[Json]
    usage: Json = field(default_factory=dict)

    @classmethod
    def of(cls, text: str = "", calls: Iterable[tuple[str, Mapping[str, Any]]] = ()) -> Reply:
        """A reply that no model wrote. Each call is a tool's name and its arguments."""
        made = [Call(_call_id(), name, json.dumps(arguments, ensure_ascii=False)) for name, arguments in calls]
        return cls(formats.CHAT, formats.reply(formats.CHAT, text, made))

    @cached_property
    def _views(self) -> list[View]:
        return [WIRES[self.api].view(message) for message in self.messages]

    @property
    def text(self) -> str:
        return "\n".join(view.text for view in self._views if view.text)

    @property
    def calls(self) -> list[Call]:
        return [call for view in self._views for call in view.calls]

    def edit(self, text: Callable[[str], str], arguments: Callable[[str], str] = str) -> Reply:
        """A copy with its text, and the JSON of its calls' arguments, passed through these functions."""
        messages = []
        for message, view in zip(self.messages, self._views, strict=True):
            said = text(view.text)
            edited = {at: new for at, c in enumerate(view.calls) if (new := arguments(c.arguments)) != c.arguments}
            form = Form(text=None if said == view.text else said, arguments=edited)
            messages += WIRES[self.api].apply(message, form) if form != Form() else [message]
        return replace(self, messages=messages)


def _call_id() -> str:
    return secrets.token_hex(5)[:9]  # the one length that Mistral's template takes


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
        if prefix not in APIS or not self.name:
            raise SettingsError(f"model: expected {', '.join(f'{api}:NAME' for api in APIS)}, got {name!r}.")
        self.api, self.window, self.price, self.options = APIS[prefix], window, price, options
        self._base_url, self._api_key, self._given = base_url, api_key, client
        self._clients: dict[asyncio.AbstractEventLoop, Any] = {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, api={self.api!r})"

    async def send(self, request: Json, on_text: OnText | None = None, session: str | None = None) -> Reply:
        """`complete`, within a span."""
        with tracing.span("chat", self.name, session=session) as span:
            if span:
                span.asked(WIRES[self.api], request)
            reply = await self.complete(request, on_text)
            if span:
                span.answered(WIRES[reply.api], reply.messages, reply.usage)
        return reply

    async def complete(self, request: Json, on_text: OnText | None = None) -> Reply:
        """Send a whole request body. With `on_text`, the reply is streamed to it."""
        if self.api == "anthropic":
            return await self._anthropic(request, on_text)
        reader = replies.REPLIES[self.api](request)
        await self._openai(reader, request, on_text)
        body = reader.body
        if not reader.ended:
            raise RunFailed("The model's stream ended before its reply did.")
        if not isinstance(body, dict):
            raise RunFailed(f"The answer of {self.name} is not JSON. Check base_url, which mostly ends in /v1.")
        if body.get("error") or not (body.get("choices") or isinstance(body.get("output"), list)):
            raise RunFailed(f"{self.name} gave no reply: {body.get('error')}")
        return Reply(self.api, list(map(_mended, reader.messages(body))), reader.usage() or {})

    async def _openai(self, reader: replies.ReplyReader, request: Json, on_text: OnText | None) -> None:
        # `create` would walk the whole history to check its types, which `fit` has done already.
        from openai import AsyncStream

        chat = self.api == "openai-chat"
        path = "/chat/completions" if chat else "/responses"
        if chat and request.get("tools") and "deepseek" in self.name.lower():
            request = request | {"messages": list(map(_with_reasoning, request["messages"]))}
        # As `create` does. Left to itself, `post` would fall back on the organisation's admin key.
        post = partial(self._client().post, path, cast_to=object, options={"security": {"bearer_auth": True}})
        if on_text is None:
            return reader.take(await post(body=request))
        request = ({"stream_options": {"include_usage": True}} if chat else {}) | request | {"stream": True}
        opened = post(body=request, stream=True, stream_cls=AsyncStream[object])
        async with await opened as events:
            async for event in events:
                if event.get("type") == "error":
                    raise RunFailed(f"{self.name} gave no reply: {event.get('message')}")
                reader.add(event)
                if text := _text_in(event):
                    on_text(text)
        return None

    async def _anthropic(self, request: Json, on_text: OnText | None) -> Reply:
        client = self._client()
        named = {"model": request["model"], "max_tokens": request["max_tokens"], "messages": [], "extra_body": request}
        if on_text is None:  # without a timeout of our own, the SDK refuses a large max_tokens
            message = await client.messages.create(**named, timeout=client.timeout)
        else:
            async with client.messages.stream(**named) as stream:
                async for text in stream.text_stream:
                    on_text(text)
                message = await stream.get_final_message()
            if message.stop_reason is None:
                raise RunFailed("The model's stream ended before its reply did.")
        blocks = [
            block.model_dump(mode="json", exclude_none=True, exclude=getattr(block, "__api_exclude__", None))
            for block in message.content
        ]
        return Reply(self.api, [{"role": "assistant", "content": blocks}], message.usage.model_dump())

    def _client(self) -> Any:
        """Connections belong to a loop, so each loop has a client."""
        loop = asyncio.get_running_loop()
        if self._given is None and loop not in self._clients:
            self._clients = {other: client for other, client in list(self._clients.items()) if not other.is_closed()}
            self._clients[loop] = self._connect()
        return self._given or self._clients.get(loop) or self._connect()

    def _connect(self) -> Any:
        variable = "ANTHROPIC_API_KEY" if self.api == "anthropic" else "OPENAI_API_KEY"
        key = self._api_key or os.environ.get(variable) or ("none" if self._base_url else None)  # a local server
        # With an HTTP client of its own making, an SDK tries to close it on whichever loop collects it, and fails.
        if self.api == "anthropic":
            import anthropic

            url = self._base_url and self._base_url.rstrip("/").removesuffix("/v1")  # this SDK adds it
            return anthropic.AsyncAnthropic(api_key=key, base_url=url, http_client=anthropic.DefaultAsyncHttpxClient())
        import openai

        return openai.AsyncOpenAI(api_key=key, base_url=self._base_url, http_client=openai.DefaultAsyncHttpxClient())


def _text_in(event: Json) -> str:
    if event.get("type") == "response.output_text.delta":
        return str(event["delta"])
    delta = next((choice.get("delta") for choice in event.get("choices") or () if not choice.get("index")), None)
    return content.read((delta or {}).get("content"), "content")[0]


def _mended(message: Json) -> Json:
    """Some servers leave out a call's id. A refusal is the reply's text."""
    if calls := message.get("tool_calls"):
        return message | {"tool_calls": [call | {"id": call.get("id") or _call_id()} for call in calls]}
    return message | {"content": message["refusal"]} if message.get("refusal") else message


def _with_reasoning(message: Json) -> Json:
    """DeepSeek refuses a reply that lacks the field, as one does that a hook or another model wrote."""
    return {"reasoning_content": " "} | message if message["role"] == "assistant" else message


def as_model(model: str | Model) -> Model:
    return model if isinstance(model, Model) else Model(model)
