"""An agent whose every model call goes through the engine. The loop is in `loop.py`; the rest is middleware."""

from worktop.agent.agent import Agent
from worktop.agent.calls import (
    Jump,
    Middleware,
    ModelCall,
    after_model,
    after_run,
    before_model,
    before_run,
    wrap_model,
    wrap_tool,
)
from worktop.agent.mcp import mcp_tools
from worktop.agent.models import Model, Reply
from worktop.agent.run import Event, Result, Run
from worktop.agent.run_view import RunView
from worktop.agent.scripted import ScriptedModel
from worktop.agent.signatures import tool
from worktop.agent.tools import Approval, Decision, Tool, ToolCall, ToolError, ToolResult
from worktop.agent.usage import Usage

__all__ = [
    "Agent",
    "Approval",
    "Decision",
    "Event",
    "Jump",
    "Middleware",
    "Model",
    "ModelCall",
    "Reply",
    "Result",
    "Run",
    "RunView",
    "ScriptedModel",
    "Tool",
    "ToolCall",
    "ToolError",
    "ToolResult",
    "Usage",
    "after_model",
    "after_run",
    "before_model",
    "before_run",
    "mcp_tools",
    "tool",
    "wrap_model",
    "wrap_tool",
]
