"""The middleware that ships with the agent. Each function returns a `Middleware` for the agent's list."""

from worktop.agent.middleware.guards import Limit, input_guard, limits
from worktop.agent.middleware.privacy import pii
from worktop.agent.middleware.prompts import (
    copy_facts,
    current_date,
    dynamic_prompt,
    prompt_by,
    prompt_by_length,
    prompt_by_preference,
)
from worktop.agent.middleware.routing import fallback, model_by_length, model_by_tier, route
from worktop.agent.middleware.tools import (
    filter_tools,
    require_approval,
    require_login,
    stop_failing_tools,
    subagent,
    tools_by_role,
    tools_by_stage,
    validate_result,
)

__all__ = [
    "Limit",
    "copy_facts",
    "current_date",
    "dynamic_prompt",
    "fallback",
    "filter_tools",
    "input_guard",
    "limits",
    "model_by_length",
    "model_by_tier",
    "pii",
    "prompt_by",
    "prompt_by_length",
    "prompt_by_preference",
    "require_approval",
    "require_login",
    "route",
    "stop_failing_tools",
    "subagent",
    "tools_by_role",
    "tools_by_stage",
    "validate_result",
]
