"""A context engine for LLM agents."""

from typing import TYPE_CHECKING, Any

from worktop.engine import Engine, count_tokens
from worktop.errors import (
    DoesNotFit,
    IncompleteReply,
    InvalidInput,
    LimitExceeded,
    MissingExtra,
    NotFound,
    RunFailed,
    SessionBusy,
    SettingsError,
    StoreError,
    StoreUnavailable,
    WorktopError,
)
from worktop.fitted import Fitted
from worktop.prompt import system_prompt
from worktop.report import Report
from worktop.session import Session

if TYPE_CHECKING:
    from worktop.agent import Agent, tool

__all__ = [
    "Agent",
    "DoesNotFit",
    "Engine",
    "Fitted",
    "IncompleteReply",
    "InvalidInput",
    "LimitExceeded",
    "MissingExtra",
    "NotFound",
    "Report",
    "RunFailed",
    "Session",
    "SessionBusy",
    "SettingsError",
    "StoreError",
    "StoreUnavailable",
    "WorktopError",
    "count_tokens",
    "system_prompt",
    "tool",
]


def __getattr__(name: str) -> Any:
    if name in ("Agent", "tool"):  # they bring pydantic and asyncio, which `fit` does without
        from worktop import agent

        return getattr(agent, name)
    raise AttributeError(f"module 'worktop' has no attribute {name!r}")
