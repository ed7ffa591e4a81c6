"""OpenAI Chat Completions, and the many APIs that copy it."""

import json
from collections.abc import Awaitable, Iterable, Sequence
from itertools import takewhile
from typing import Any

from worktop.errors import InvalidInput
from worktop.formats import content
from worktop.formats.anthropic import thinking_block
from worktop.formats.base import (
    Attachment,
    Call,
    CallResult,
    Json,
    MessageEdit,
    NeutralMessage,
    Role,
    TokenUsage,
    View,
    expect,
    role_of,
)
from worktop.formats.replies.chat import ChatReply
from worktop.formats.shapes import as_dict, as_list, as_str
from worktop.formats.standard import OpenAI
from worktop.formats.usage import usage_of

ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
SIGNED_REASONING = ("reasoning_details", "thinking_blocks")  # where routers put Claude's thinking


class ChatCompletions(OpenAI):
    api = "openai-chat"
    cache_markers = content.MARKERS
    routed = True
    fetching_options = ("web_search_options",)
    route = "/v1/chat/completions"
    count_route = "/v1/chat/completions/input_tokens"
    json_mode = {"response_format": {"type": "json_object"}}  # noqa: RUF012
    reader = ChatReply

    def view(self, message: Json) -> View:
        role = role_of(message, ROLES)
        text, attachments = content.read(message.get("content"), "content")
        if message["role"] == "tool":
            call_id = expect(message.get("tool_call_id"), str, "tool_call_id")
            return View(role, results=[CallResult(call_id, text)], attachments=attachments)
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

    def edit(self, message: Json, edit: MessageEdit) -> Json | None:
        if edit.orphans:
            return None
        edited, text = dict(message), edit.results.get(0, edit.text)
        if text is not None or edit.no_attachments:
            edited["content"] = content.rewrite(message.get("content"), text, edit.no_attachments)
        if edit.arguments:
            calls = enumerate(message["tool_calls"])
            edited["tool_calls"] = [_with_arguments(call, edit.arguments.get(at)) for at, call in calls]
        if edit.no_reasoning:
            for field in (*SIGNED_REASONING, "reasoning"):
                edited.pop(field, None)
            if "reasoning_content" in edited:
                edited["reasoning_content"] = " "  # DeepSeek insists on the field
        return edited

    def tool(self, name: str, description: str, parameters: Json) -> Json:
        return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}

    def serialize(self, message: NeutralMessage) -> list[Json]:
        written: Json = {"role": message.role} | ({"tool_call_id": message.call_id} if message.role == "tool" else {})
        written["content"] = content.with_parts(message.text, [*map(attachment, message.attachments), *message.blocks])
        if message.calls:
            written["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                for call in message.calls
            ]
        if any(one.signature for one in message.reasoning):
            written["reasoning_details"] = list(map(thinking_block, message.reasoning))
        elif message.reasoning:
            written["reasoning_content"] = "\n".join(one.text for one in message.reasoning)
        return [written]

    def reply(self, text: str, calls: Sequence[Call] = ()) -> list[Json]:
        return [message | {"content": text or None} for message in super().reply(text, calls)]

    def is_mid_reasoning(self, earlier: Iterable[Json]) -> bool:
        """Chat templates, such as Qwen's, show only the reasoning that follows the last user message."""
        turn = list(takewhile(lambda message: message["role"] != "user", earlier))
        return bool(turn) and turn[0]["role"] == "tool" and any(map(_has_plain_reasoning, turn))

    def add_to_turn(self, result: Json, added: Json, instructions: bool) -> tuple[Json, list[Json]]:
        if not isinstance(added["content"], str):  # a result takes no image
            return result, [added]
        return result | {"content": _joined(result.get("content"), added["content"])}, []

    def output_format(self, wanted: Json) -> Json:
        return {"response_format": {"type": "json_schema", "json_schema": wanted}}

    def usage(self, usage: object) -> TokenUsage:
        return usage_of(usage, "prompt_tokens", "completion_tokens")

    def post(self, client: Any, request: Json, stream: bool) -> Awaitable[Any]:
        if request.get("tools") and "deepseek" in str(request.get("model")).lower():
            request = request | {"messages": list(map(_with_reasoning, request["messages"]))}
        counted = {"stream_options": {"include_usage": True}} if stream else {}
        return super().post(client, counted | request, stream)


def attachment(given: Attachment) -> Json:
    if given.kind == "image":
        return {"type": "image_url", "image_url": {"url": given.address, "detail": given.detail}}
    if given.kind == "audio":
        return {"type": "input_audio", "input_audio": {"data": given.address}}
    return {"type": "file", "file": {"file_data": given.address}}


def _has_plain_reasoning(message: Json) -> bool:
    plain = as_str(message.get("reasoning_content") or message.get("reasoning")).strip()
    inline = message["role"] == "assistant" and "</think>" in as_str(message.get("content"))
    signed = any(as_dict(part).get("signature") for field in SIGNED_REASONING for part in as_list(message.get(field)))
    return bool(plain or inline) and not signed


def _with_reasoning(message: Json) -> Json:
    """DeepSeek refuses a reply that lacks the field, as one does that a hook or another model wrote."""
    return {"reasoning_content": " "} | message if message["role"] == "assistant" else message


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
