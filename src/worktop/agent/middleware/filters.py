"""Which tools a run may use. A tool that no rule names is open to all."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from worktop.agent.calls import AskModel, Middleware, ModelCall, RunTool, ToolCall, ToolResult
from worktop.agent.models import Reply
from worktop.agent.run import RunView
from worktop.agent.tools import Tool, names_of, no_such_tool, permits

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
