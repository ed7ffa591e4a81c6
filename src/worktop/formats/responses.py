"""OpenAI Responses, where a turn is several items: reasoning, a message, calls."""

from collections.abc import Mapping, Sequence
from typing import Any

from worktop.formats import chat, content
from worktop.formats.base import (
    NO_RESULT,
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
from worktop.formats.replies.responses import ResponsesReply
from worktop.formats.shapes import as_count, as_dict
from worktop.formats.standard import OpenAI

ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
ARGUMENTS = {"function_call": "arguments", "custom_tool_call": "input"}
OUTPUTS = ("function_call_output", "custom_tool_call_output")
_OWN_ITEMS = ("_call", "_call_output", "reasoning", "item_reference")
_OWN_PARTS = ("input_text", "output_text", "input_image", "input_file")


class Responses(OpenAI):
    api = "openai-responses"
    fetching_options = ("prompt",)
    field = "input"
    system_field = "instructions"
    text_type = "input_text"
    limit_field = "max_output_tokens"
    split_turns = reasoning_items = strict_ids = brief_calls = True
    cache_markers = ("prompt_cache_breakpoint",)
    route = "/v1/responses"
    count_route = "/v1/responses/input_tokens"
    previous_field = "previous_response_id"
    json_mode = {"text": {"format": {"type": "json_object"}}}  # noqa: RUF012
    reader = ResponsesReply

    def recognises(self, request: Mapping[str, Any]) -> bool:
        return "messages" not in request and ("input" in request or "prompt" in request)

    def messages(self, request: Mapping[str, Any]) -> Sequence[Any]:
        given = request.get("input")
        if given is None and request.get("prompt"):  # a stored prompt may be the whole input
            return []
        return [self.user_message(given)] if isinstance(given, str) else super().messages(request)

    def held_by_provider(self, request: Mapping[str, Any]) -> str | None:
        return next((field for field in ("previous_response_id", "conversation") if request.get(field)), None)

    def view(self, message: Json) -> View:
        kind = _kind(message)
        if kind == "message":
            text, attachments = content.read(message.get("content"), "content")
            return View(role_of(message, ROLES), text, attachments=attachments)
        if kind in ARGUMENTS:
            call_id, name, arguments = (expect(message.get(f), str, f) for f in ("call_id", "name", ARGUMENTS[kind]))
            return View("assistant", calls=[Call(call_id, name, arguments, custom=kind == "custom_tool_call")])
        if kind in OUTPUTS:
            text, attachments = content.read(message.get("output"), "output")
            result = CallResult(expect(message.get("call_id"), str, "call_id"), text)
            return View("tool", results=[result], attachments=attachments)
        if kind.endswith(("_output", "_response")):  # answers one of the provider's own kinds of call
            return View("tool")
        if kind in ("additional_tools", "compaction_trigger"):
            return View("system", anchored=kind == "additional_tools")
        return View(
            "assistant",
            reasoning=kind == "reasoning",
            anchored=kind == "compaction",
            hides_calls=kind == "item_reference" or "call_id" in message,
        )

    def edit(self, message: Json, edit: MessageEdit) -> Json | None:
        kind, edited = _kind(message), dict(message)
        if edit.orphans or (edit.no_reasoning and kind == "reasoning"):
            return None
        if edit.no_reasoning and (kind == "message" or kind in ARGUMENTS):
            edited.pop("id", None)  # an item sent with its id needs the reasoning that led to it
        if edit.ids:
            edited["call_id"] = edit.ids[0]
        if edit.arguments:
            edited[ARGUMENTS[kind]] = edit.arguments[0]
        if kind in OUTPUTS:
            edited["output"] = content.rewrite(
                message.get("output"), edit.results.get(0), edit.no_attachments, "input_text"
            )
        elif kind == "message":
            text_type = "output_text" if message["role"] == "assistant" else "input_text"
            edited["content"] = content.rewrite(message.get("content"), edit.text, edit.no_attachments, text_type)
        return edited

    def tool(self, name: str, description: str, parameters: Json) -> Json:
        return {"type": "function", "name": name, "description": description, "parameters": parameters, "strict": False}

    def serialize(self, message: NeutralMessage) -> list[Json]:
        given = content.with_parts(message.text, list(map(_attachment, message.attachments)), "input_text")
        if message.role == "tool":
            return [{"type": "function_call_output", "call_id": message.call_id, "output": given}]
        items: list[Json] = [
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": text}], "encrypted_content": signature}
            for text, signature in message.reasoning
        ]
        items += message.blocks
        if given or not (items or message.calls):
            items.append({"role": message.role, "content": given})
        return items + [
            {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
            for call in message.calls
        ]

    def output_format(self, wanted: Json) -> Json:
        return {"text": {"format": {"type": "json_schema", **wanted}}}

    def agent_request(self, system: str, messages: Sequence[Json], tools: Sequence[Json], schema: Json | None) -> Json:
        # The history is ours to keep. Later GPT models do not cache `instructions`, so the prompt is a message.
        messages = [{"role": "developer", "content": system}, *messages] if system else messages
        stateless = {"store": False, "include": ["reasoning.encrypted_content"]}
        return super().agent_request("", messages, tools, schema) | stateless

    def usage(self, usage: object) -> TokenUsage:
        cached = as_count(as_dict(usage).get("input_tokens_details"), "cached_tokens")
        return super().usage(usage)._replace(cached=cached or as_count(usage, "prompt_cache_hit_tokens"))

    def _stub(self, call: Call) -> Json:
        return {"type": OUTPUTS[call.custom], "call_id": call.id, "output": NO_RESULT}


def is_item(item: Any) -> bool:
    """Whether a saved message can only be one of this format's."""
    if not isinstance(item, dict):
        return False
    parts = item["content"] if isinstance(item.get("content"), list) else []
    return ("role" not in item and str(item.get("type")).endswith(_OWN_ITEMS)) or any(
        as_dict(part).get("type") in _OWN_PARTS for part in parts
    )


def _attachment(given: Attachment) -> Json:
    if given.kind == "image":
        return {"type": "input_image", "image_url": given.address, "detail": given.detail}
    return chat.attachment(given) if given.kind == "audio" else {"type": "input_file", "file_data": given.address}


def _kind(item: Json) -> str:
    untyped = "item_reference" if item.get("id") and "role" not in item else "message"
    return expect(item.get("type") or untyped, str, "type")
