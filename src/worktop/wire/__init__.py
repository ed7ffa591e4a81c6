"""The three wire formats, each a thin adapter under one planner."""

from collections.abc import Mapping
from typing import Any

from worktop.errors import InvalidInput
from worktop.wire.anthropic import Anthropic
from worktop.wire.base import Call, Form, Json, Result, View, Wire, kind_of
from worktop.wire.chat import Chat
from worktop.wire.message import Message
from worktop.wire.responses import Responses
from worktop.wire.tools import tool_name

__all__ = ["WIRES", "Call", "Form", "Json", "Message", "Result", "View", "Wire", "tool_name", "wire_for"]

WIRES: dict[str, Wire] = {wire.api: wire for wire in (Chat(), Responses(), Anthropic())}

_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "redacted_thinking", "image", "document", "server_tool_use")
_CHAT_FIELDS = ("max_completion_tokens", "response_format", "stream_options")


def wire_for(request: Any, api: str | None) -> Wire:
    """The wire format named, or else the one that the request's shape shows."""
    if not isinstance(request, Mapping):
        raise InvalidInput(
            f'Expected a request body such as {{"model": ..., "messages": [...]}}, got {kind_of(request)}.'
        )
    api = api or _detect(request)
    if not isinstance(api, str) or api not in WIRES:
        raise InvalidInput(f"api: expected one of {', '.join(WIRES)}, got {api!r}.")
    return WIRES[api]


def _detect(request: Mapping[str, Any]) -> str:
    if "messages" not in request and ("input" in request or "prompt" in request):
        return "openai-responses"
    if "system" in request:
        return "anthropic"
    if any(field in request for field in _CHAT_FIELDS):
        return "openai-chat"
    for tool in _listed(request.get("tools")):
        if _field(tool, "function") or _field(tool, "input_schema"):
            return "openai-chat" if _field(tool, "function") else "anthropic"
    for at, message in enumerate(_listed(request.get("messages"))):
        role = _field(message, "role")
        if role in ("tool", "developer") or (role == "system" and at == 0) or _field(message, "tool_calls"):
            return "openai-chat"
        for block in _listed(_field(message, "content")):
            if _field(block, "type") in _ANTHROPIC_BLOCKS or _field(block, "signature"):
                return "anthropic"
            if _field(block, "type") == "image_url":
                return "openai-chat"
    # Plain text is the same in both, so the model decides.
    return "anthropic" if str(request.get("model")).startswith("claude") else "openai-chat"


def _listed(value: Any) -> list[Any] | tuple[Any, ...]:
    return value if isinstance(value, list | tuple) else ()


def _field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else getattr(value, name, None)
