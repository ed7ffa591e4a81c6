"""Having a person decide before a tool runs."""

from collections.abc import Callable
from typing import Any

from worktop.agent import bridge
from worktop.agent.calls import Middleware, RunTool, ToolCall, ToolResult
from worktop.agent.tools import Tool, names_of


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
