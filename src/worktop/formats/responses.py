"""OpenAI Responses, where a turn is several items: reasoning, a message, calls."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any

from worktop.formats import built_in, chat, content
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
from worktop.formats.items import (
    ANSWERS,
    ARGUMENTS,
    BUILT_IN_CALLS,
    BUILT_IN_OUTPUTS,
    DIRECTIVES,
    HOSTED,
    OUTPUTS,
    PAIRED,
)
from worktop.formats.replies.responses import ResponsesReply
from worktop.formats.shapes import as_dict, as_json, as_list
from worktop.formats.standard import OpenAI
from worktop.formats.usage import usage_of

ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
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
        if kind in ARGUMENTS or kind in BUILT_IN_CALLS:
            return _view_of_call(message)
        if kind in OUTPUTS:
            text, attachments = content.read(message.get("output"), "output")
            alone = message.get("call_id") is None  # as for an event that no call asked for
            result = CallResult("" if alone else expect(message["call_id"], str, "call_id"), text)
            return View("tool", results=[result], attachments=attachments, hides_calls=alone)
        if kind in BUILT_IN_OUTPUTS:
            return View("tool", results=[built_in.result_of(message)])
        if kind in ANSWERS or kind.endswith(("_output", "_response")):
            return View("tool", sets=_settings(message))
        if kind in DIRECTIVES:  # each change of tools builds on those before it
            return View("system", anchored=bool(message.get("tools")), sets=_settings(message))
        approved = kind == "mcp_call" and bool(message.get("approval_request_id"))  # without it, the call runs again
        return View(
            "assistant",
            reasoning=kind == "reasoning",
            anchored=kind == "compaction",
            hides_calls=kind == "item_reference" or "call_id" in message,
            resumes=approved,
            sets=_settings(message),
            needs_reasoning=kind in PAIRED or approved,
        )

    def edit(self, message: Json, edit: MessageEdit) -> Json | None:
        kind, edited = _kind(message), dict(message)
        if edit.orphans or (edit.no_reasoning and kind == "reasoning"):
            return None
        # An item sent with its id needs the reasoning that led to it.
        if edit.no_reasoning and kind in HOSTED and not message.get("approval_request_id"):
            return _as_text(message)
        if edit.no_reasoning and (kind == "message" or kind.endswith("_call") or kind in PAIRED):
            edited.pop("id", None)
        if edit.ids:
            edited[built_in.id_field(message)] = edit.ids[0]
        if edit.arguments and kind in BUILT_IN_CALLS:
            return built_in.with_arguments(edited, edit.arguments[0])
        if edit.results and kind in BUILT_IN_OUTPUTS:
            return built_in.with_result(edited, edit.results[0])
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

    def is_mid_reasoning(self, earlier: Iterable[Json]) -> bool:
        turn = list(takewhile(lambda item: item.get("role") != "user", earlier))
        return bool(turn) and _kind(turn[0]).endswith("_output") and any(_kind(item) == "reasoning" for item in turn)

    def add_to_turn(self, result: Json, added: Json, instructions: bool) -> tuple[Json, list[Json]]:
        """A note is data, which must not speak as the developer."""
        return result, [added | {"role": "developer"} if instructions else added]

    def output_format(self, wanted: Json) -> Json:
        return {"text": {"format": {"type": "json_schema", **wanted}}}

    def agent_request(self, system: str, messages: Sequence[Json], tools: Sequence[Json], schema: Json | None) -> Json:
        # The history is ours to keep. Later GPT models do not cache `instructions`, so the prompt is a message.
        messages = [{"role": "developer", "content": system}, *messages] if system else messages
        stateless = {"store": False, "include": ["reasoning.encrypted_content"]}
        return super().agent_request("", messages, tools, schema) | stateless

    def usage(self, usage: object) -> TokenUsage:
        return usage_of(usage, "input_tokens", "output_tokens")

    def _stub(self, call: Call) -> Json:
        if call.built_in:
            return built_in.stub(call)
        return {"type": OUTPUTS[call.custom], "call_id": call.id, "output": NO_RESULT}


def is_item(item: Any) -> bool:
    """Whether a saved message can only be one of this format's."""
    if not isinstance(item, dict):
        return False
    parts = item["content"] if isinstance(item.get("content"), list) else []
    return ("role" not in item and str(item.get("type")).endswith(_OWN_ITEMS)) or any(
        as_dict(part).get("type") in _OWN_PARTS for part in parts
    )


def _view_of_call(item: Json) -> View:
    if (kind := item["type"]) in ARGUMENTS:
        call_id, name, arguments = (expect(item.get(f), str, f) for f in ("call_id", "name", ARGUMENTS[kind]))
        call = Call(call_id, name, arguments, custom=kind == "custom_tool_call")
    else:
        call = built_in.call_of(item)
    from_code = as_dict(item.get("caller")).get("type") == "program"
    running = [call.id] if item.get("async") else ()
    return View("assistant", calls=[call], resumes=from_code, running=running, from_code=from_code)


def _settings(item: Json) -> list[str]:
    match item.get("type"):
        case "configuration_update":
            reasoning = [f"reasoning {name}" for name in as_dict(item.get("reasoning"))]
            return [*reasoning, "text"] if item.get("text") else reasoning
        case "tool_search_output":
            return [f"tool {name}" for tool in as_list(item.get("tools")) for name in _names(as_dict(tool))]
        case "reasoning_deadline":
            return ["deadline"]
    return []


def _names(tool: Json) -> list[str]:
    """A namespace may be loaded a few tools at a time."""
    name = tool.get("name") or tool.get("server_label") or tool.get("type")
    return [f"{name}.{as_dict(inner).get('name')}" for inner in as_list(tool.get("tools"))] or [str(name)]


def _as_text(item: Json) -> Json:
    """A hosted call cannot go without its id, so the model is told what it held. `result` is an image."""
    told = {name: value for name, value in item.items() if value and name not in ("type", "id", "result")}
    return {"role": "assistant", "content": f"[Earlier {item['type']}: {as_json(told, compact=True)}]"}


def _attachment(given: Attachment) -> Json:
    if given.kind == "image":
        return {"type": "input_image", "image_url": given.address, "detail": given.detail}
    return chat.attachment(given) if given.kind == "audio" else {"type": "input_file", "file_data": given.address}


def _kind(item: Json) -> str:
    untyped = "item_reference" if item.get("id") and "role" not in item else "message"
    return expect(item.get("type") or untyped, str, "type")
