"""The engine's ready tools, as tools of the agent."""

from collections.abc import Sequence
from typing import Any

from worktop.agent.run import Run
from worktop.agent.tools import Tool, ToolError
from worktop.retrieval import ready


def ready_tool(name: str) -> Tool:
    given = ready.definition(name)

    def answer(_run: Run, **arguments: Any) -> str:
        if not _run.fitted:  # the run was resumed, and the call that this one answers is gone
            raise ToolError(f"{name} was interrupted. Call it again.")
        text = _run.fitted[-1].answer(name, arguments)
        if text.startswith("Error: "):
            raise ToolError(text.removeprefix("Error: "))
        return text

    return Tool(name, given["description"], given["parameters"], answer, run_parameter="_run")


def usual(tools: Sequence[str], max_tools: int | None) -> list[str]:
    """An agent without tools gets none, since its model may not take any."""
    names = ["recall", "find_tools"] if max_tools and len(tools) > max_tools else ["recall"]
    return [name for name in names if tools and name not in tools]
