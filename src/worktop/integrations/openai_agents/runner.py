"""The runner, which gives every agent of a run a fitting model and the ready tools."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from typing import Any
from weakref import ref

from agents import (
    Agent,
    FunctionTool,
    Handoff,
    Model,
    ModelProvider,
    RunConfig,
    RunContextWrapper,
    Runner,
    RunResult,
    RunResultStreaming,
    RunState,
)
from agents.tool_context import ToolContext
from anyio import to_thread

from worktop.engine import Engine
from worktop.formats import Json
from worktop.integrations import bridge
from worktop.integrations.bridge import SessionScope
from worktop.integrations.openai_agents.model import RUN, CurrentRun, FittingModel, current_run


class WorktopRunner:
    """Stands in for the SDK's `Runner`, and takes its arguments. The run's items and its session stay whole.

    The engine's session is the SDK session's id, or else the run's `group_id`. The user is the context's `user_id`.
    `tools` names the ready tools to offer: by default `recall`, and `find_tools` too if the engine has `max_tools`.
    """

    def __init__(self, engine: Engine, *, tools: Sequence[str] | None = None) -> None:
        self._engine = engine
        self._tools = [_ready_tool(definition) for definition in bridge.ready_tools(engine, tools)]

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        with self._running(input, options):
            return await Runner.run(self.prepared(starting_agent), input, **options)

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        with self._running(input, options):
            return Runner.run_sync(self.prepared(starting_agent), input, **options)

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResultStreaming:
        with self._running(input, options):
            return Runner.run_streamed(self.prepared(starting_agent), input, **options)

    def prepared[T](self, agent: Agent[T]) -> Agent[T]:
        """The copy of `agent` that runs. Give it to `RunState.from_json` to resume a stored run."""
        return self._prepared(agent, {})

    def _prepared[T](self, agent: Agent[T], copies: dict[int, Agent[Any]]) -> Agent[T]:
        if vars(agent).get("_worktop_runner") is self:
            return agent
        if id(agent) not in copies:  # handoffs may form a circle
            twin = copies[id(agent)] = copy(agent)  # `clone` would reset the settings that a model's name implies
            vars(twin)["_worktop_runner"] = self
            twin.model = _fitting(agent.model)
            taken = {tool.name for tool in agent.tools}
            twin.tools = [*agent.tools, *(tool for tool in self._tools if tool.name not in taken)]
            twin.handoffs = [self._handoff(target, copies) for target in agent.handoffs]
        return copies[id(agent)]

    def _handoff(self, target: Agent[Any] | Handoff[Any, Any], copies: dict[int, Agent[Any]]) -> Any:
        if isinstance(target, Agent):
            return self._prepared(target, copies)

        async def hand_over(context: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
            return self._prepared(await target.on_invoke_handoff(context, arguments), copies)

        twin = copy(target)
        twin.on_invoke_handoff = hand_over
        if target._agent_ref and isinstance(agent := target._agent_ref(), Agent):  # how a stored run finds the agent
            twin._agent_ref = ref(self._prepared(agent, copies))
        return twin

    @contextmanager
    def _running(self, input: Any, options: Json) -> Iterator[None]:
        given = options.get("run_config") or {}
        config = options["run_config"] = RunConfig(**given) if isinstance(given, dict) else copy(given)
        config.model, config.model_provider = _fitting(config.model), _FittingProvider(config.model_provider)
        context = options.get("context")
        if context is None and isinstance(input, RunState):
            context = input._context
        session = getattr(options.get("session"), "session_id", None) or config.group_id
        user = bridge.user_in(context.context if isinstance(context, RunContextWrapper) else context)
        token = RUN.set(CurrentRun(self._engine, SessionScope(session, user), {tool.name for tool in self._tools}))
        try:
            yield
        finally:
            RUN.reset(token)


class _FittingProvider(ModelProvider):
    def __init__(self, provider: ModelProvider) -> None:
        self._provider = provider

    def get_model(self, model_name: str | None) -> Model:
        return _fitting(self._provider.get_model(model_name))

    async def aclose(self) -> None:
        await self._provider.aclose()


def _fitting[T](model: T) -> T | FittingModel:
    """A model's name is left for the provider."""
    return FittingModel(model) if isinstance(model, Model) and not isinstance(model, FittingModel) else model


def _ready_tool(definition: Json) -> FunctionTool:
    async def answer(context: ToolContext[Any], arguments: str) -> str:
        fitted = current_run().waiting.pop(context.tool_call_id, None)
        return await to_thread.run_sync(bridge.answer, fitted, context.tool_name, arguments)

    return FunctionTool(
        definition["name"], definition["description"], definition["parameters"], answer, strict_json_schema=False
    )
