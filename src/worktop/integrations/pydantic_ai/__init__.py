"""worktop as a capability of a Pydantic AI agent."""

from worktop.errors import MissingExtra

try:
    import pydantic_ai  # noqa: F401
except ImportError as error:
    raise MissingExtra("The Pydantic AI adapter", "pydantic-ai") from error

from worktop.integrations.pydantic_ai.capability import WorktopCapability

__all__ = ["WorktopCapability"]
