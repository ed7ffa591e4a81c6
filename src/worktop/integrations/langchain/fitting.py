"""Fitting one call to a LangChain chat model, and answering its calls to the ready tools."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, convert_to_messages
from langchain_core.runnables import Runnable, ensure_config
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.runtime import get_runtime

from worktop.cache import Cache
from worktop.engine import Engine
from worktop.fitted import Fitted
from worktop.formats import FORMATS, Json
from worktop.formats.base import OUTPUT_LIMITS
from worktop.formats.registry import ANTHROPIC
from worktop.formats.shapes import as_count
from worktop.integrations import bridge
from worktop.integrations.bridge import Request, SessionScope, reported
from worktop.integrations.langchain.messages import LangChainMessages, is_marked, marked
from worktop.report import Report
from worktop.retrieval import ready

LIMIT_FIELDS = (*OUTPUT_LIMITS, "num_predict")

_waiting = Cache[tuple[str | None, ...], Fitted](1024)
"""The calls whose replies ask for a ready tool. Tools run in another node, and the graph's state is not ours."""


@dataclass(frozen=True, slots=True)
class FittedMessages:
    messages: list[BaseMessage]
    """To send, and not to keep in the state. Those that did not change are the caller's own objects."""
    tools: list[Any]
    """Those of the given tools to bind for this call."""
    _fitted: Fitted = field(repr=False)

    @property
    def report(self) -> Report:
        return self._fitted.report

    def observe(self, reply: BaseMessage) -> None:
        """Correct later counts by the reply's usage, and let the ready tools answer its calls."""
        if isinstance(reply, AIMessage):
            if usage := reply.usage_metadata:
                details = usage.get("input_token_details")
                long = as_count(details, "ephemeral_1h_input_tokens")
                written = as_count(details, "cache_creation") or as_count(details, "ephemeral_5m_input_tokens") + long
                self._fitted.observe(reported(usage["input_tokens"], as_count(details, "cache_read"), written, long))
            for call in reply.tool_calls:
                if call["name"] in ready.NAMES:
                    _waiting.put((*graph_scope(), reply.id, call["id"]), self._fitted)


def fit_messages(
    engine: Engine,
    model: Runnable[Any, Any],
    messages: Sequence[Any],
    *,
    tools: Sequence[Any] = (),
    schema: Any = None,
    session: str | None = None,
    user: str | None = None,
    **options: Any,
) -> FittedMessages:
    """What to send to `model` in place of `messages`, which are the whole history and are left as they are.

    Inside a graph, `session` is the thread id and `user` is the context's `user_id` unless they are given. `schema` is
    that of a structured output. `options` go to `Engine.fit`.
    """
    given = convert_to_messages(messages)
    system = list(takewhile(lambda message: isinstance(message, SystemMessage), given))
    inferred = graph_scope()
    scope = SessionScope(inferred.session if session is None else session, inferred.user if user is None else user)
    request = _request(engine, model, system, tools, schema)
    window = bridge.fit(engine, scope, request, LangChainMessages(), given[len(system) :], **options)
    system[-1:] = [marked(message, window.system_marker) for message in system[-1:]]
    return FittedMessages(system + window.messages, window.tools, window.fitted)


def ready_tools(engine: Engine, names: Sequence[str] | None = None) -> list[BaseTool]:
    """For a `ToolNode`. By default `recall`, and `find_tools` too if the engine has `max_tools`."""
    return [_ready_tool(definition) for definition in bridge.ready_tools(engine, names)]


def graph_scope() -> SessionScope:
    """The thread and user of the graph that is running, if one is."""
    thread = ensure_config().get("configurable", {}).get("thread_id")
    try:
        runtime = get_runtime()
    except RuntimeError, KeyError:
        runtime = None
    return SessionScope(None if thread is None else str(thread), bridge.user_in(runtime.context) if runtime else None)


def _ready_tool(definition: Json) -> BaseTool:
    def answer(runtime: ToolRuntime[Any, Any], **arguments: Any) -> str:
        state = runtime.state
        messages = state["messages"] if isinstance(state, Mapping) else getattr(state, "messages", state)
        reply = next(message for message in reversed(messages) if isinstance(message, AIMessage))
        fitted = _waiting.get(key := (*graph_scope(), reply.id, runtime.tool_call_id))
        _waiting.drop(key)
        return bridge.answer(fitted, definition["name"], arguments)

    return StructuredTool(
        name=definition["name"],
        description=definition["description"],
        args_schema=definition["parameters"],
        func=answer,
    )


def _request(
    engine: Engine, model: Runnable[Any, Any], system: list[BaseMessage], tools: Sequence[Any], schema: Any
) -> Request[Any]:
    bound: Json = {}
    while isinstance(model, RunnableBindingBase):  # from `bind`, `with_config` or `with_retry`
        bound, model = {**model.kwargs, **bound}, model.bound
    settings = {**vars(model), **(getattr(model, "model_kwargs", None) or {}), **bound}
    name = next((settings[f] for f in ("model_name", "model", "model_id") if isinstance(settings.get(f), str)), "")
    api, profile = _api(model, bound, tools), settings.get("profile") or {}
    limit = next((settings[f] for f in LIMIT_FIELDS if isinstance(settings.get(f), int)), None)
    if limit and limit == profile.get("max_output_tokens") and limit >= (engine.settings.window or limit + 1):
        limit = None  # ChatAnthropic's default is all that the model can write, which says nothing of a small window
    defined = [(tool, _definition(tool, api)) for tool in tools]
    return Request(
        api=api,
        model=name,
        system="\n\n".join(message.text for message in system),
        tools=defined,
        tool_choice=bound.get("tool_choice"),
        schemas=[*bound.get("tools", ()), *([] if schema is None else [_schema(schema)])],
        output_limit=limit,
        window=profile.get("max_input_tokens"),
        own_markers=bool(settings.get("cache_control"))
        or any(map(is_marked, system))
        or any("cache_control" in (getattr(tool, "extras", None) or definition) for tool, definition in defined),
        held={"previous_response_id": "the latest"} if settings.get("use_previous_response_id") else None,
    )


def _api(model: Any, bound: Json, tools: Sequence[Any]) -> str:
    """Providers with a format of their own follow the rules of Chat Completions closely enough."""
    if hasattr(model, "anthropic_api_key") or "Anthropic" in type(model).__name__:  # the second, on Vertex AI
        return "anthropic"
    uses_responses = getattr(model, "_use_responses_api", None)  # ChatOpenAI decides for each request
    payload = {"tools": [tool if isinstance(tool, dict) else {"type": "function"} for tool in tools], **bound}
    return "openai-responses" if uses_responses and uses_responses(model.model_kwargs | payload) else "openai-chat"


def _definition(tool: Any, api: str) -> Json:
    if isinstance(tool, dict) and tool.get("type") not in (None, "function", "object"):  # the provider's own
        return tool
    function = convert_to_openai_tool(tool).get("function") or {"name": tool.name, "description": tool.description}
    definition = FORMATS[api].tool(function["name"], function.get("description") or "", function.get("parameters", {}))
    if isinstance(tool, dict):
        return definition | {name: tool[name] for name in ("cache_control", "defer_loading") if name in tool}
    return definition


def _schema(schema: Any) -> Any:
    return schema if isinstance(schema, dict | list) else _definition(schema, ANTHROPIC.api)
