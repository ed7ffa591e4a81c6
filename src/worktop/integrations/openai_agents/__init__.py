"""worktop in the OpenAI Agents SDK."""

from worktop.errors import MissingExtra

try:
    import agents  # noqa: F401
except ImportError as error:
    raise MissingExtra("The OpenAI Agents SDK adapter", "openai-agents") from error

from worktop.integrations.openai_agents.runner import WorktopRunner

__all__ = ["WorktopRunner"]
