"""Joining OpenAI's streams into whole replies, with the fields that other vendors add."""

from collections.abc import AsyncIterable, Callable

from worktop.errors import RunFailed
from worktop.wire import Json

OnText = Callable[[str], None]

_IN_FRAGMENTS = ("content", "refusal", "reasoning", "reasoning_content", "arguments")


async def chat_reply(chunks: AsyncIterable[Json], on_text: OnText) -> Json:
    message: Json = {}
    calls: dict[object, Json] = {}
    usage = finished = place = None
    async for chunk in chunks:
        usage = chunk.get("usage") or usage
        for choice in (chunk.get("choices") or ())[:1]:
            finished, delta = choice.get("finish_reason") or finished, choice.get("delta") or {}
            for call in delta.pop("tool_calls", None) or ():
                index = call.pop("index", None)  # where it is absent, a new id starts a new call
                place = (call.get("id") or place) if index is None else index
                _join(calls.setdefault(place, {"type": "function"}), call)
            _join(message, delta)
            if delta.get("content"):
                on_text(delta["content"])
    if not finished:
        raise RunFailed("The model's stream ended before its reply did.")
    return {"choices": [{"message": message | {"tool_calls": list(calls.values())}}], "usage": usage}


def _join(whole: Json, delta: Json) -> None:
    for name, value in delta.items():
        if isinstance(value, dict):
            _join(whole.setdefault(name, {}), value)
        elif name in whole and value and (name in _IN_FRAGMENTS or isinstance(value, list)):
            whole[name] += value
        elif value is not None and not whole.get(name):
            whole[name] = value


async def responses_reply(events: AsyncIterable[Json], on_text: OnText) -> Json:
    items = []
    async for event in events:
        kind = event.get("type")
        if kind == "response.output_text.delta":
            on_text(event["delta"])
        elif kind == "response.output_item.done":
            items.append(event["item"])
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            response: Json = event["response"]
            return response | {"output": items or response.get("output")}
        elif kind == "error":
            return {"error": event.get("error") or event.get("message")}
    raise RunFailed("The model's stream ended before its reply did.")
