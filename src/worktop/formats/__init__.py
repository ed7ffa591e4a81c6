"""Wire formats: all that is particular to a provider's API. One planner serves them all."""

from worktop.formats.base import Call, CallResult, Json, MessageEdit, NeutralMessage, TokenUsage, View
from worktop.formats.detect import format_for
from worktop.formats.format import Format
from worktop.formats.message import Message
from worktop.formats.registry import CHAT, FORMATS, format_named, register
from worktop.formats.tools import tool_name

__all__ = [
    "CHAT",
    "FORMATS",
    "Call",
    "CallResult",
    "Format",
    "Json",
    "Message",
    "MessageEdit",
    "NeutralMessage",
    "TokenUsage",
    "View",
    "format_for",
    "format_named",
    "register",
    "tool_name",
]
