"""A context engine for LLM agents."""

from worktop.engine import Engine, Fitted, count_tokens
from worktop.errors import (
    DoesNotFit,
    InvalidInput,
    LimitExceeded,
    MissingExtra,
    NotFound,
    SettingsError,
    StoreError,
    StoreUnavailable,
    WorktopError,
)
from worktop.report import Report
from worktop.session import Session

__all__ = [
    "DoesNotFit",
    "Engine",
    "Fitted",
    "InvalidInput",
    "LimitExceeded",
    "MissingExtra",
    "NotFound",
    "Report",
    "Session",
    "SettingsError",
    "StoreError",
    "StoreUnavailable",
    "WorktopError",
    "count_tokens",
]
