"""Which tools a run may use, what is checked around their calls, and other agents as tools."""

import asyncio
import copy
import secrets
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import pydantic

from worktop.agent import bridge
from worktop.agent.agent import Agent
from worktop.agent.calls import AskModel, Middleware, ModelCall, RunTool
from worktop.agent.models import Reply
from worktop.agent.run import Run
from worktop.agent.run_view import RunView
from worktop.agent.signatures import tool
from worktop.agent.tools import Allow, Tool, ToolCall, ToolError, ToolResult, names_of, no_such_tool, permits, problems
from worktop.log.keys import key_for

Tools = Collection[Tool | str]


def filter_tools(keep: Callable[[str, RunView], object], names: Collection[str] = ()) -> Middleware:
    """Show and run only the tools for which `keep(name, run)` holds. An agent that lacks one of `names` is refused."""

    async def wrap_model(call: ModelCall, proceed: AskModel) -> Reply:
        return await proceed(call.replace(tools=[t for t in call.tools if permits(partial(keep, t.name), call.run)]))

    async def wrap_tool(call: ToolCall, proceed: RunTool) -> ToolResult:
        # A resumed run may come with another role than the one that the model was asked under.
        if not permits(partial(keep, call.name), call.run):
            raise no_such_tool(call.name)
        return await proceed(call)

    return Middleware(wrap_model=wrap_model, wrap_tool=wrap_tool, needs=names)


def tools_by_role(roles: Mapping[str, Tools], key: str = "role") -> Middleware:
    """A tool that is listed is only for the roles that list it. The role is this request's `context[key]`."""
    return _by(roles, lambda run: run.context.get(key))


def tools_by_stage(stages: Mapping[str, Tools], key: str = "stage") -> Middleware:
    """A tool that is listed is only for the stages that list it. The stage is `state[key]`, or else the first."""
    return _by(stages, lambda run: run.state.get(key, next(iter(stages))))


def require_login(*tools: Tool | str) -> Middleware:
    """These tools are only for a run that has a `user`."""
    return _by({True: tools}, lambda run: run.user is not None)


def _by(groups: Mapping[Any, Tools], current: Callable[[RunView], object]) -> Middleware:
    named = {group: names_of(tools) for group, tools in groups.items()}
    listed = set[str]().union(*named.values())
    return filter_tools(lambda name, run: name not in listed or name in named.get(current(run), ()), listed)


def require_approval(*tools: Tool | str, when: Callable[[ToolCall], Any] | None = None) -> Middleware:
    """Pause the run at a call to one of these tools, or only `when(call)`. `Agent.resume` goes on with it."""
    names = names_of(tools)

    async def wrap_tool(call: ToolCall, proceed: RunTool) -> ToolResult:
        if call.name in names and call.tool and not call.decision:
            call.tool.parse(call.arguments)  # no one is asked about a call that could not run
            if when is None or await bridge.invoke(when, call):
                return ToolResult("", paused=True)
        return await proceed(call)

    return Middleware(wrap_tool=wrap_tool, needs=names)


def stop_failing_tools(after: int = 3) -> Middleware:
    """Withdraw a tool for the rest of a run once it has failed so many times in a row."""

    async def wrap_model(call: ModelCall, proceed: AskModel) -> Reply:
        streaks = Counter[str]()
        for made, result in call.run.results:
            streaks[made.name] = streaks[made.name] + 1 if result.failed else 0
        if stopped := [tool.name for tool in call.tools if streaks[tool.name] >= after]:
            call = call.replace(tools=[tool for tool in call.tools if tool.name not in stopped])
            call = call.instruct(
                f"{', '.join(stopped)} failed {after} times in a row and is withdrawn. Find another way, or say so."
            )
        return await proceed(call)

    return Middleware(wrap_model=wrap_model)


def validate_result(tool: Tool | str, shape: Any = Any, check: Callable[[Any], str | None] | None = None) -> Middleware:
    """Withhold a result that is not of the type `shape`, or for which `check` returns a complaint.

    A text result may be JSON of that shape. The model is told only what was wrong.
    """
    names, adapter = names_of([tool]), pydantic.TypeAdapter(shape)

    async def wrap_tool(call: ToolCall, proceed: RunTool) -> ToolResult:
        result = await proceed(call)
        if call.name not in names or result.failed or result.paused:
            return result
        try:
            as_json = isinstance(result.value, str) and shape not in (Any, str)
            value = adapter.validate_json(result.value) if as_json else adapter.validate_python(result.value)
            complaint = check(value) if check else None
        except pydantic.ValidationError as error:
            complaint = problems(error)
        if complaint:
            raise ToolError(f"{call.name} ran, but its result is not valid and was withheld: {complaint}")
        return result

    return Middleware(wrap_tool=wrap_tool, needs=names)


def subagent(agent: Agent, name: str, description: str, *, allow: Allow | None = None) -> Middleware:
    """A tool that gives `agent` a task in a clean window, and returns only its answer.

    It works for the same user, with the same context and engine, and what it spends counts against the caller's
    limits. Both share the run's workflow memory. A run that names no workflow gets one that ends with it.
    """

    async def delegate(run: Run, task: str) -> object:
        """
        Args:
            task: All that is needed for the work. The other agent sees nothing of this conversation.
        """
        helper, session = copy.copy(agent), f"subagent-{secrets.token_hex(12)}"
        helper.engine = run.engine
        runs: list[Run] = []
        helper.middleware = [Middleware(before_run=runs.append), *agent.middleware]
        try:
            result = await helper.run(task, session=session, user=run.user, context=run.context, workflow=run.workflow)
        finally:
            for inner in runs:  # also if it failed
                run.spend(asdict(inner.usage))
                await asyncio.shield(bridge.blocking(_wind_up, inner, run))
        if result.approvals:
            raise ToolError(f"{name} stopped at {result.approvals[0].tool}, which needs a person's approval.")
        return result.text if result.output is None else result.output

    delegation = replace(tool(delegate, name=name, allow=allow), description=description)
    return Middleware(tools=[delegation], before_run=_open_workflow, after_run=_close_workflow)


def _wind_up(inner: Run, outer: Run) -> None:
    """Deleting a session erases the memories made in it, so those that were meant to last pass to the caller's."""
    # With the history, since a later fact of another scope hides one of the same attribute.
    made = [fact for fact in inner.memory.list(history=True) if fact.session == inner.session]
    log = inner.engine.logs.open(key_for(None, inner.user, inner.session))
    inner.engine.logs.delete(log.key, log.cursor.length)  # no scrub: the caller's session holds the task anyway
    for fact in made:
        # A model's memory quotes the task, which is not the user's own words. Only a workflow may keep that.
        by_model = fact.source in ("extraction", "tool")
        if fact.scope != "session" and (not by_model or (fact.scope == "workflow" and not fact.standing)):
            outer.memory.remember(
                fact.attribute,
                fact.value,
                subject=fact.subject,
                scope=fact.scope,
                standing=fact.standing,
                source=fact.source,
            )


def _own_workflow(run: Run) -> str:
    """Named after the session, so that it outlasts a pause, and the next run clears up after a crash."""
    return f"run of {run.session}"


async def _open_workflow(run: Run) -> None:
    run.workflow = run.workflow or _own_workflow(run)


async def _close_workflow(run: Run) -> None:
    if run.workflow == _own_workflow(run):
        await bridge.blocking(run.memory.erase, "workflow", scrub=False)
