"""What OpenAI's and Anthropic's formats have in common. Routers carry the options of each in the others."""

import os
from collections.abc import Awaitable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from worktop.formats import blocks
from worktop.formats.base import Json
from worktop.formats.content import media
from worktop.formats.countable import Countable, Markup, OutputSchema
from worktop.formats.format import Format
from worktop.formats.shapes import as_dict, as_list, as_str
from worktop.formats.stored import stored_part

# Options that bring instructions of their own. Each size rests on very few recordings.
_TASK_BUDGET = 40
_PRO_MODE = 1500


class Standard(Format):
    options = (
        *("max_tokens", "max_completion_tokens", "max_output_tokens"),
        *("temperature", "top_p", "stop", "stop_sequences", "tool_choice", "parallel_tool_calls", "functions"),
        *("thinking", "reasoning", "reasoning_effort", "response_format", "text", "output_config", "output_format"),
    )

    def _is_system_prompt(self, item: Any) -> bool:
        return isinstance(item, Mapping) and item.get("role") in ("system", "developer") and "content" in item

    def user_message(self, text: str | list[Json]) -> Json:
        return {"role": "user", "content": text}

    def countable_message(self, message: Json) -> Iterator[Countable]:
        if not isinstance(message, dict) or message.get("type") not in (None, "message"):
            yield from blocks.in_content(message)
            return
        content, calls = message.get("content"), as_list(message.get("tool_calls"))
        yield from blocks.in_content(content)
        yield from _beside_content(message)
        for call in map(as_dict, calls):
            yield blocks.tool_use(as_dict(call.get("function") or call.get("custom")) or call)
        if len(calls) + sum(as_dict(block).get("type") == "tool_use" for block in as_list(content)) > 1:
            yield Markup("parallel")

    def countable_tools(self, tools: Sequence[Json]) -> Iterable[Countable]:
        return blocks.in_tools(tools)

    def countable_options(self, request: Json) -> Iterator[Countable]:
        yield from blocks.in_tools(request.get("functions"))
        if system := request.get("system") or request.get("instructions"):
            yield Markup("system_with_tools" if request.get("tools") else "system")
            yield from blocks.in_content(system)
        wanted = as_dict(next(filter(None, _output_formats(request)), None))
        wanted = as_dict(wanted.get("json_schema")) or wanted
        if wanted.get("schema"):
            yield OutputSchema(as_str(wanted.get("name")), as_str(wanted.get("description")), wanted["schema"])
        if _tool_choice(request) in ("any", "tool", "required", "function"):
            yield Markup("forced_tool")
        if as_dict(request.get("thinking")).get("type") == "enabled":
            yield Markup("thinking")
        if as_dict(request.get("output_config")).get("task_budget"):
            yield _TASK_BUDGET
        if as_dict(request.get("reasoning")).get("mode") == "pro":
            yield _PRO_MODE

    def stored_part(self, request: Json) -> str | None:
        return self.held_by_provider(request) or stored_part(request)

    def allows_any_tool(self, request: Json) -> bool:
        """One answer is expected, now and in no set form."""
        return (
            _tool_choice(request) == "auto"
            and all(wanted in (None, {"type": "text"}) for wanted in _output_formats(request))
            and request.get("n") in (None, 1)
            and not request.get("background")
        )


class OpenAI(Standard):
    """The two formats that OpenAI's SDK speaks."""

    def attachments(self, message: Json, result: int | None) -> list[Json]:
        """A result is a message of its own."""
        return media(message) if bool(self.view(message).results) == (result is not None) else []

    def connect(self, api_key: str | None, base_url: str | None) -> Any:
        import openai

        # With an HTTP client of its own making, an SDK tries to close it on whichever loop collects it, and fails.
        key = key_for(api_key, "OPENAI_API_KEY", base_url)
        return openai.AsyncOpenAI(api_key=key, base_url=base_url, http_client=openai.DefaultAsyncHttpxClient())

    def post(self, client: Any, request: Json, stream: bool) -> Awaitable[Any]:
        # `create` would walk the whole history to check its types, which `fit` has done already.
        from openai import AsyncStream

        posted: Awaitable[Any] = client.post(
            str(self.route).removeprefix("/v1"),
            body=request | {"stream": True} if stream else request,
            cast_to=object,
            options={"security": {"bearer_auth": True}},  # as `create` does, or it falls back on the admin key
            stream=stream,
            stream_cls=AsyncStream[object],
        )
        return posted


def key_for(given: str | None, variable: str, base_url: str | None) -> str | None:
    """A local server needs none, but the SDKs insist."""
    return given or os.environ.get(variable) or ("none" if base_url else None)


def _beside_content(message: Json) -> Iterator[Countable]:
    """The other fields of a message that reach the model."""
    yield from blocks.in_content(message.get("refusal"))
    # A result is always headed by its tool's name, which is counted with the call.
    if (name := as_str(message.get("name"))) and message.get("role") != "tool":
        yield from (1, name)
    if call := as_dict(message.get("function_call")):
        yield blocks.tool_use(call)
    # Hosts return the same reasoning under several names at once.
    reasoning = message.get("reasoning_content") or message.get("reasoning") or message.get("reasoning_details")
    yield from blocks.in_content(reasoning)


def _tool_choice(request: Json) -> Any:
    choice = request.get("tool_choice") or "auto"
    return choice.get("type") if isinstance(choice, dict) else choice


def _output_formats(request: Json) -> list[Any]:
    nested = [as_dict(request.get(name)).get("format") for name in ("text", "output_config")]
    return [request.get("response_format"), *nested, request.get("output_format")]
