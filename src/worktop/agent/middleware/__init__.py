"""The middleware that ships with the agent. Each function returns a `Middleware` for the agent's list."""

from worktop.agent.middleware.approvals import require_approval
from worktop.agent.middleware.dates import current_date
from worktop.agent.middleware.facts import copy_facts
from worktop.agent.middleware.failures import stop_failing_tools
from worktop.agent.middleware.fallbacks import fallback
from worktop.agent.middleware.filters import filter_tools, require_login, tools_by_role, tools_by_stage
from worktop.agent.middleware.guards import input_guard
from worktop.agent.middleware.privacy import pii
from worktop.agent.middleware.prompts import dynamic_prompt, prompt_by, prompt_by_length, prompt_by_preference
from worktop.agent.middleware.routing import model_by_length, model_by_tier, route
from worktop.agent.middleware.spending import Limit, limits
from worktop.agent.middleware.subagents import subagent
from worktop.agent.middleware.validation import validate_result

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
