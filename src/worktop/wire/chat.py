"""OpenAI Chat Completions, and the many APIs that copy it."""

import json
from collections.abc import Container, Sequence
from typing import Any

from worktop.errors import InvalidInput
from worktop.wire import content
from worktop.wire.base import Call, Form, Json, Result, Role, View, Wire, expect, role_of

ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
SIGNED_REASONING = ("reasoning_details", "thinking_blocks")  # where routers put Claude's thinking


class Chat(Wire):
    api = "openai-chat"
    split_turns = False
    strict_ids = False
    cache_markers = content.MARKERS

    def view(self, message: Json) -> View:
        role = role_of(message, ROLES)
        text, attachments = content.read(message.get("content"), "content")
        if message["role"] == "tool":
            call_id = expect(message.get("tool_call_id"), str, "tool_call_id")
            return View(role, results=[Result(call_id, text)], attachments=attachments)
        calls = expect(message.get("tool_calls") or [], list, "tool_calls")
        if calls and role != "assistant":
            raise InvalidInput(f"tool_calls: a message of role {message['role']!r} cannot make calls.")
        return View(
            role,
            text,
            calls=[_call(call, f"tool_calls[{at}]") for at, call in enumerate(calls)] if calls else (),
            reasoning=any(map(message.get, SIGNED_REASONING)),
            attachments=attachments,
        )

    def _edit(self, message: Json, form: Form) -> Json | None:
        if form.orphans:
            return None
        edited, text = dict(message), form.results.get(0, form.text)
        if text is not None or form.no_attachments:
            edited["content"] = content.rewrite(message.get("content"), text, form.no_attachments)
        if form.arguments:
            calls = enumerate(message["tool_calls"])
            edited["tool_calls"] = [_with_arguments(call, form.arguments.get(at)) for at, call in calls]
        if form.no_reasoning:
            for field in (*SIGNED_REASONING, "reasoning"):
                edited.pop(field, None)
            if "reasoning_content" in edited:
                edited["reasoning_content"] = " "  # DeepSeek insists on the field
        return edited

    def tool(self, name: str, description: str, parameters: Json) -> Json:
        return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}

    def call(self, call: Call) -> Json:
        return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}

    def results(self, results: Sequence[Result], failed: Container[int] = ()) -> list[Json]:
        return [{"role": "tool", "tool_call_id": one.call_id, "content": one.text} for one in results]


def alternating(messages: list[Json]) -> list[Json]:
    """Join neighbours, for chat templates in which only a reply may come between two user messages, and vice versa."""
    joined: list[Json] = []
    for message in messages:
        last = joined[-1] if joined else {"role": None}
        if message["role"] == "user" and last["role"] in ("user", "tool"):
            joined[-1] = last | {"content": _joined(last.get("content"), message.get("content"))}
        elif message["role"] == last["role"] == "assistant":
            joined[-1] = last | message | {"content": _joined(last.get("content"), message.get("content"))}
        else:
            joined.append(message)
    return joined


def _joined(first: Any, second: Any) -> Any:
    if not first or not second:
        return first or second or ""
    if isinstance(first, str) and isinstance(second, str):
        return f"{first}\n\n{second}"
    return content.parts_of(first) + content.parts_of(second)


def _fields(call: Json) -> tuple[str, str]:
    return ("custom", "input") if call.get("type") == "custom" else ("function", "arguments")


def _call(call: Any, path: str) -> Call:
    kind, field = _fields(expect(call, dict, path))
    body = expect(call.get(kind), dict, f"{path}.{kind}")
    arguments = body.get(field) or ""
    return Call(
        expect(call.get("id"), str, f"{path}.id"),
        expect(body.get("name"), str, f"{path}.{kind}.name"),
        arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False),
    )


def _with_arguments(call: Json, arguments: str | None) -> Json:
    kind, field = _fields(call)
    return call if arguments is None else call | {kind: call[kind] | {field: arguments}}
