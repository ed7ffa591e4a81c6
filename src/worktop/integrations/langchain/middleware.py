"""The engine as middleware for `create_agent`."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, cast

from anyio import to_thread
from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AnyMessage, SystemMessage

from worktop.engine import Engine
from worktop.formats.refusals import refuses_reasoning
from worktop.integrations.langchain.fitting import FittedMessages, fit_messages, ready_tools


class WorktopMiddleware(AgentMiddleware[Any, Any]):
    """Fits every model call, and leaves the graph's state as it is. Put it last, so that it sees what is sent.

    The session is the thread id. The user is what `user` makes of the runtime context, by default its `user_id`.
    `tools` names the ready tools to offer: by default `recall`, and `find_tools` too if the engine has `max_tools`.
    """

    def __init__(
        self, engine: Engine, *, user: Callable[[Any], str | None] | None = None, tools: Sequence[str] | None = None
    ) -> None:
        self._engine, self._user = engine, user
        self.tools = ready_tools(engine, tools)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        fitted = self._fit(request)
        try:
            return _observed(fitted, handler(_overridden(request, fitted)))
        except Exception as error:
            if not refuses_reasoning(str(error)):
                raise
        fitted = self._fit(request, drop_reasoning=True)
        return _observed(fitted, handler(_overridden(request, fitted)))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        fitted = await to_thread.run_sync(self._fit, request)
        try:
            return _observed(fitted, await handler(_overridden(request, fitted)))
        except Exception as error:
            if not refuses_reasoning(str(error)):
                raise
        fitted = await to_thread.run_sync(partial(self._fit, request, drop_reasoning=True))
        return _observed(fitted, await handler(_overridden(request, fitted)))

    def _fit(self, request: ModelRequest[Any], drop_reasoning: bool = False) -> FittedMessages:
        return fit_messages(
            self._engine,
            request.model.bind(**{"tool_choice": request.tool_choice, **request.model_settings}),
            [request.system_message, *request.messages] if request.system_message else request.messages,
            tools=request.tools,
            schema=_output_schemas(request.response_format),
            user=self._user(request.runtime.context) if self._user else None,
            drop_reasoning=drop_reasoning,
        )


def _output_schemas(strategy: Any) -> Any:
    if specs := getattr(strategy, "schema_specs", None):
        return [spec.json_schema for spec in specs]
    return getattr(strategy, "schema", None)


def _overridden(request: ModelRequest[Any], fitted: FittedMessages) -> ModelRequest[Any]:
    messages = cast(list[AnyMessage], fitted.messages)
    if request.system_message:
        system = cast(SystemMessage, messages[0])
        return request.override(system_message=system, messages=messages[1:], tools=fitted.tools)
    return request.override(messages=messages, tools=fitted.tools)


def _observed(fitted: FittedMessages, response: ModelResponse[Any]) -> ModelResponse[Any]:
    for message in response.result:
        fitted.observe(message)
    return response
