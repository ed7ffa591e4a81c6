"""The capability, and what it tells the engine about a model request."""

from collections.abc import Container, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, cast

from anyio import to_thread
from pydantic_ai import FunctionToolset, ModelResponse, RunContext, Tool, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.settings import ModelSettings

from worktop.engine import Engine
from worktop.fitted import Fitted
from worktop.formats import FORMATS, Json
from worktop.formats.tools import deferred
from worktop.integrations import bridge
from worktop.integrations.bridge import Request, SessionScope, reported
from worktop.integrations.pydantic_ai.history import History
from worktop.integrations.pydantic_ai.messages import PydanticMessages

APIS: dict[str, str] = {"AnthropicModel": "anthropic", "OpenAIResponsesModel": "openai-responses"}
HELD_BY = {"previous_response_id": "openai_previous_response_id", "conversation": "openai_conversation_id"}


@dataclass
class WorktopCapability(AbstractCapability[Any]):
    """Fits every model request, and leaves the run's history as it is.

    The session is the run's `conversation_id`, and the user is its `user_id`, or else that of its `deps`. `tools` names
    the ready tools to offer: by default `recall`, and `find_tools` too if the engine has `max_tools`.
    """

    engine: Engine
    tools: Sequence[str] | None = field(default=None, kw_only=True)
    _fitted: Fitted | None = field(default=None, init=False, repr=False)

    @classmethod
    def get_serialization_name(cls) -> None:
        """An engine cannot be written in an agent's spec."""

    def get_ordering(self) -> CapabilityOrdering:
        """Last, wherever it is listed, so that it fits what the others have added."""
        return CapabilityOrdering(position="innermost")

    async def for_run(self, ctx: RunContext[Any]) -> WorktopCapability:
        return copy(self)

    def get_toolset(self) -> FunctionToolset[Any]:
        return FunctionToolset([self._ready_tool(one) for one in bridge.ready_tools(self.engine, self.tools)])

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        scope = SessionScope(ctx.conversation_id, ctx.user_id or bridge.user_in(ctx.deps))
        self._fitted, fitted_context = await to_thread.run_sync(_fit, self.engine, scope, request_context)
        return fitted_context

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        if self._fitted:
            usage = response.usage
            self._fitted.observe(reported(usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens))
        return response

    def _ready_tool(self, definition: Json) -> Tool[Any]:
        def answer(**arguments: Any) -> str:
            return bridge.answer(self._fitted, definition["name"], arguments)

        return Tool.from_schema(answer, definition["name"], definition["description"], definition["parameters"])


def _fit(engine: Engine, scope: SessionScope, context: ModelRequestContext) -> tuple[Fitted, ModelRequestContext]:
    history = History(context.messages)
    window = bridge.fit(engine, scope, _request(context, history.prompts), PydanticMessages(), history.conversation)
    settings = context.model_settings
    if window.system_marker:
        settings = cast(ModelSettings, {**(settings or {}), "anthropic_cache_instructions": True})
    return window.fitted, replace(
        context,
        messages=history.messages_with(window.messages),
        model_settings=settings,
        model_request_parameters=replace(context.model_request_parameters, function_tools=window.tools),
    )


def _request(context: ModelRequestContext, prompts: list[str]) -> Request[ToolDefinition]:
    parameters, api = context.model_request_parameters, _api(context.model)
    settings: Json = {**(context.model.settings or {}), **(context.model_settings or {})}
    schemas = [_definition(tool, api, ()) for tool in parameters.output_tools]
    return Request(
        api=api,
        model=context.model.model_name,
        system="\n\n".join([*prompts, *(part.content for part in parameters.instruction_parts or ())]),
        tools=[(tool, _definition(tool, api, parameters.revealed_tool_names)) for tool in parameters.function_tools],
        tool_choice=getattr(choice := settings.get("tool_choice"), "function_tools", choice),
        schemas=schemas or ([parameters.output_object.json_schema] if parameters.output_object else []),
        output_limit=settings.get("max_tokens"),
        window=context.model.context_window,
        own_markers=any(name == "cache" or name.startswith("anthropic_cache") for name in settings),
        held={name: settings.get(setting) for name, setting in HELD_BY.items()},
    )


def _api(model: Model) -> str:
    """By class name, since a provider's module needs its SDK. Other providers follow Chat Completions' rules."""
    while (inner := vars(model).get("wrapped")) is not None:
        model = inner
    return next((APIS[kind.__name__] for kind in type(model).__mro__ if kind.__name__ in APIS), "openai-chat")


def _definition(tool: ToolDefinition, api: str, revealed: Container[str]) -> Json:
    definition = FORMATS[api].tool(tool.name, tool.description or "", tool.parameters_json_schema)
    return deferred(definition) if tool.defer_loading and tool.name not in revealed else definition
