"""Checking what a tool returns before the model believes it."""

from collections.abc import Callable
from typing import Any

import pydantic

from worktop.agent.calls import Middleware, RunTool, ToolCall, ToolResult
from worktop.agent.tools import Tool, ToolError, names_of, problems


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
