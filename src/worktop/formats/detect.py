"""Telling the format of a request, or of a saved conversation, by its shape."""

from collections.abc import Mapping
from typing import Any

from worktop.errors import InvalidInput
from worktop.formats import responses
from worktop.formats.base import Json, kind_of
from worktop.formats.format import Format
from worktop.formats.registry import ANTHROPIC, CHAT, FORMATS, RESPONSES, format_named
from worktop.formats.shapes import as_list

_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "redacted_thinking", "image", "document", "server_tool_use")
_CHAT_FIELDS = ("max_completion_tokens", "response_format", "stream_options")


def format_for(request: Any, api: str | None) -> Format:
    """The wire format named, or else the one that the request's shape shows."""
    if not isinstance(request, Mapping):
        raise InvalidInput(
            f'Expected a request body such as {{"model": ..., "messages": [...]}}, got {kind_of(request)}.'
        )
    if api:
        return format_named(api)
    recognised = (fmt for fmt in reversed(list(FORMATS.values())) if fmt.recognises(request))  # a user's own first
    return next(recognised, None) or _chat_or_anthropic(request)


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or responses.is_item(value))


def saved_request(saved: Json, api: str | None) -> tuple[Format, Json]:
    """A file may keep any format's messages under "messages", with the system prompt among them."""
    fmt, body = format_for(saved, api or _shown_by_messages(saved)), dict(saved)
    if fmt.field not in body and "messages" in body:
        body[fmt.field] = body.pop("messages")
    if fmt is ANTHROPIC and "system" not in body:
        system, body["messages"] = CHAT.split(body)
        if system:
            body["system"] = "\n\n".join(CHAT.system_text(one["content"]) for one in system)
    return fmt, body


def _shown_by_messages(body: Json) -> str | None:
    """The format, where saved messages show one that the field holding them, or a system message, would hide."""
    if not isinstance(body.get("messages"), list):
        return None
    if any(map(responses.is_item, body["messages"])):
        return RESPONSES.api
    shown = _chat_or_anthropic({"tools": body.get("tools"), "messages": CHAT.split(body)[1]})
    return shown.api if shown is ANTHROPIC else None


def _chat_or_anthropic(request: Mapping[str, Any]) -> Format:
    """The two look alike, so the first sign of either decides."""
    if "system" in request:
        return ANTHROPIC
    if any(field in request for field in _CHAT_FIELDS):
        return CHAT
    for tool in as_list(request.get("tools")):
        if _field(tool, "function") or _field(tool, "input_schema"):
            return CHAT if _field(tool, "function") else ANTHROPIC
    for at, message in enumerate(as_list(request.get("messages"))):
        role = _field(message, "role")
        if role in ("tool", "developer") or (role == "system" and at == 0) or _field(message, "tool_calls"):
            return CHAT
        for block in as_list(_field(message, "content")):
            if _field(block, "type") in _ANTHROPIC_BLOCKS or _field(block, "signature"):
                return ANTHROPIC
            if _field(block, "type") == "image_url":
                return CHAT
    # Plain text is the same in both, so the model decides.
    return ANTHROPIC if str(request.get("model")).startswith("claude") else CHAT


def _field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else getattr(value, name, None)
