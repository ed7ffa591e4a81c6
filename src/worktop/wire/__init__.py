"""Wire formats: all that is particular to a provider's API. One planner serves them all."""

from worktop.wire.base import Call, CallResult, Form, Json, NeutralMessage, TokenUsage, View
from worktop.wire.detect import wire_for
from worktop.wire.format import Wire
from worktop.wire.message import Message
from worktop.wire.registry import CHAT, WIRES, register, wire_named
from worktop.wire.tools import tool_name

__all__ = [
    "CHAT",
    "WIRES",
    "Call",
    "CallResult",
    "Form",
    "Json",
    "Message",
    "NeutralMessage",
    "TokenUsage",
    "View",
    "Wire",
    "register",
    "tool_name",
    "wire_for",
    "wire_named",
]
