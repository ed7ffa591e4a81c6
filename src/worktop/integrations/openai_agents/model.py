"""A model that fits its input. Only a model is shown all of a call: input, tools, handoffs, settings and usage."""

from collections.abc import AsyncIterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from inspect import signature
from typing import Any

from agents import FunctionTool, ItemHelpers, Model, ModelResponse
from agents.items import TResponseStreamEvent
from anyio import to_thread

from worktop.engine import Engine
from worktop.errors import InvalidInput
from worktop.fitted import Fitted
from worktop.formats import FORMATS, Json
from worktop.formats.tools import deferred
from worktop.integrations import bridge
from worktop.integrations.bridge import Request, SessionScope, reported
from worktop.integrations.openai_agents.chat import ChatItems, grouped

CHAT_MODELS = {"OpenAIChatCompletionsModel", "LitellmModel"}

_CALL = signature(Model.get_response)


@dataclass(slots=True)
class CurrentRun:
    engine: Engine
    scope: SessionScope
    ready: set[str]
    waiting: dict[str, Fitted] = field(default_factory=dict)
    """By the id of a call to a ready tool, the model call that made it."""

    def observe(self, fitted: Fitted, response: Any) -> None:
        if usage := response.usage:
            counts = (
                getattr(usage.input_tokens_details, name, 0) or 0 for name in ("cached_tokens", "cache_write_tokens")
            )
            fitted.observe(reported(usage.input_tokens, *counts))
        for item in response.output:
            if getattr(item, "type", None) == "function_call" and item.name in self.ready:
                self.waiting[item.call_id] = fitted


RUN = ContextVar[CurrentRun]("worktop_run")


def current_run() -> CurrentRun:
    if (run := RUN.get(None)) is None:
        raise InvalidInput("This agent came from a WorktopRunner, and only a WorktopRunner can run it.")
    return run


class FittingModel(Model):
    def __init__(self, wrapped: Model) -> None:
        self.wrapped = wrapped
        # Whatever else the runner asks of a model, such as advice on retries, the real one answers. The exception is
        # its promise to count a turn when it sends: it would do that only if the runner held it, and not this wrapper.
        for name in vars(Model).keys() - Model.__abstractmethods__ - {"_reports_dispatch"}:
            if not name.startswith("__") and callable(getattr(Model, name)):
                setattr(self, name, getattr(wrapped, name))

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "wrapped"), name)

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        run = current_run()
        fitted, call = await to_thread.run_sync(self._fit, run, args, kwargs)
        response = await self.wrapped.get_response(**call)
        run.observe(fitted, response)
        return response

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[TResponseStreamEvent]:
        run = current_run()
        fitted, call = await to_thread.run_sync(self._fit, run, args, kwargs)
        events = self.wrapped.stream_response(**call)
        try:
            async for event in events:
                if event.type == "response.completed":
                    run.observe(fitted, event.response)
                yield event
        finally:
            if close := getattr(events, "aclose", None):
                await close()

    def _fit(self, run: CurrentRun, args: Sequence[Any], kwargs: Json) -> tuple[Fitted, Json]:
        """The arguments of the call, with the input and tools that the engine chose."""
        call = dict(zip(list(_CALL.parameters)[1:], args, strict=False)) | kwargs
        items: Any = call["input"]
        items = ItemHelpers.input_to_new_input_list(items) if isinstance(items, str) else items
        request = self._request(call)
        if not self._speaks_chat():  # the SDK's items are that format
            fitted, tools = bridge.fit_serialized(run.engine, run.scope, request, items)
            return fitted, call | {"input": fitted.request["input"], "tools": tools}
        window = bridge.fit(run.engine, run.scope, request, ChatItems(), grouped(items))
        items = [item for group in window.messages for item in group]
        return window.fitted, call | {"input": items, "tools": window.tools}

    def _speaks_chat(self) -> bool:
        return any(kind.__name__ in CHAT_MODELS for kind in type(self.wrapped).__mro__)

    def _request(self, call: Json) -> Request[Any]:
        api = "openai-chat" if self._speaks_chat() else "openai-responses"
        schemas = [
            FORMATS[api].tool(one.tool_name, one.tool_description or "", one.input_json_schema)
            for one in call["handoffs"]
        ]
        if call["output_schema"] and not call["output_schema"].is_plain_text():
            schemas.append(call["output_schema"].json_schema())
        return Request(
            api=api,
            model=str(getattr(self.wrapped, "model", "")),
            system=call["system_instructions"] or "",
            tools=[(tool, _definition(tool, api)) for tool in call["tools"]],
            tool_choice=call["model_settings"].tool_choice,
            schemas=schemas,
            output_limit=call["model_settings"].max_tokens,
            held={
                "previous_response_id": call.get("previous_response_id"),
                "conversation": call.get("conversation_id"),
            },
        )


def _definition(tool: Any, api: str) -> Json:
    if isinstance(tool, FunctionTool):
        definition = FORMATS[api].tool(tool.name, tool.description or "", tool.params_json_schema)
        return deferred(definition) if tool.defer_loading else definition
    return {"type": tool.name}  # the provider's own: the engine knows their sizes, and leaves them in
