"""Reading and editing LangChain's messages, whose blocks come in a provider's format or in LangChain's own."""

import json
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from worktop.formats import Call, Json
from worktop.formats.base import Attachment, NeutralMessage, Reasoning, Role
from worktop.formats.content import data_url, is_text
from worktop.integrations.edits import Edit

REASONING = ("thinking", "redacted_thinking", "reasoning", "reasoning_content")
CALLS = ("tool_use", "function_call", "custom_tool_call", "tool_call", "invalid_tool_call")
KINDS: dict[type, Role] = {AIMessage: "assistant", SystemMessage: "system", ToolMessage: "tool"}
ROLES: dict[str, Role] = {"system": "system", "developer": "system", "assistant": "assistant", "ai": "assistant"}


class LangChainMessages:
    def read(self, message: BaseMessage) -> NeutralMessage:
        blocks = blocks_of(message)
        text = "\n".join(block.get("text") or "" for block in blocks if is_text(block))
        neutral = NeutralMessage(_role(message), text, marked=is_marked(message))
        others = [block for block in blocks if not is_text(block)]
        if isinstance(message, AIMessage):
            neutral.calls = _calls(message)
            neutral.reasoning = [_reasoning(block) for block in others if block.get("type") in REASONING]
            if not neutral.reasoning and (thought := message.additional_kwargs.get("reasoning_content")):
                neutral.reasoning = [Reasoning(str(thought))]
            neutral.blocks = [_unwrapped(block) for block in others if block.get("type") not in (*REASONING, *CALLS)]
        else:
            neutral.call_id = getattr(message, "tool_call_id", "")
            neutral.attachments = [_attachment(block) for block in others]
        return neutral

    def edited(self, message: BaseMessage | None, edit: Edit) -> BaseMessage:
        message = message or _blank(edit)
        if isinstance(message, AIMessage):
            return _edited_reply(message, edit)
        update: Json = {"tool_call_id": edit.answers.id} if edit.answers else {}
        if edit.text is not None:
            text = [{"type": "text", "text": edit.text}] if edit.text else []
            update["content"] = [*text, *edit.attachments] if edit.attachments else edit.text
        return marked(message.model_copy(update=update), edit.marker)


def blocks_of(message: BaseMessage) -> list[Json]:
    content = [message.content] if isinstance(message.content, str) else message.content
    return [{"type": "text", "text": block} if isinstance(block, str) else block for block in content if block]


def is_marked(message: BaseMessage) -> bool:
    return any("cache_control" in block or "cache_control" in block.get("extras", ()) for block in blocks_of(message))


def marked(message: BaseMessage, marker: Json | None) -> BaseMessage:
    if not marker or not (blocks := blocks_of(message)):
        return message
    if isinstance(message, ToolMessage) and isinstance(message.content, str) and "cache_control" in marker:
        # Written out, because the result must stay a string: signed reasoning covers it.
        result = {"type": "tool_result", "tool_use_id": message.tool_call_id, "is_error": message.status == "error"}
        return message.model_copy(update={"content": [result | {"content": message.content} | marker]})
    # LangChain drops unknown fields when it translates a media block, and so the marker goes on the last text.
    at = max((at for at, block in enumerate(blocks) if is_text(block)), default=-1)
    blocks[at] = blocks[at] | marker
    return message.model_copy(update={"content": blocks})


def _role(message: BaseMessage) -> Role:
    for kind, role in KINDS.items():
        if isinstance(message, kind):
            return role
    return ROLES.get(getattr(message, "role", ""), "user")  # a ChatMessage


def _calls(message: AIMessage) -> list[Call]:
    return [
        *(
            Call(call["id"] or "", call["name"], json.dumps(call["args"], ensure_ascii=False, default=str))
            for call in message.tool_calls
        ),
        *(Call(call["id"] or "", call["name"] or "", call["args"] or "") for call in message.invalid_tool_calls),
    ]


def _reasoning(block: Json) -> Reasoning:
    fields = {**block, **block.get("extras", {}), **block.get("reasoning_content", {})}
    summary = "\n".join(part.get("text", "") for part in block.get("summary") or ())
    text = fields.get("thinking") or fields.get("reasoning") or fields.get("text") or summary
    return Reasoning(text, fields.get("signature") or fields.get("encrypted_content") or fields.get("data"))


def _unwrapped(block: Json) -> Json:
    unwrapped: Json = block["value"] if block.get("type") == "non_standard" else block
    return unwrapped


def _attachment(block: Json) -> Attachment:
    standard: Json = dict(HumanMessage([block]).content_blocks[0])
    address = standard.get("url") or standard.get("file_id") or block.get("image_url")
    if standard.get("base64"):
        address = data_url(standard.get("mime_type"), standard["base64"])
    kind = "image" if "image" in block.get("type", "") else standard["type"]
    return Attachment(block, kind, str(address or ""), standard.get("extras", {}).get("detail"))


def _blank(edit: Edit) -> BaseMessage:
    if edit.answers:
        return ToolMessage("", tool_call_id=edit.answers.id, name=edit.answers.name)
    return AIMessage("") if edit.role == "assistant" else HumanMessage("")


def _edited_reply(message: AIMessage, edit: Edit) -> AIMessage:
    blocks, update = blocks_of(message), dict[str, Any]()
    if edit.text is not None:
        blocks = _with_text(blocks, edit.text)
    if edit.no_blocks:
        blocks = [block for block in blocks if is_text(block) or block.get("type") in (*REASONING, *CALLS)]
    if edit.no_reasoning:
        blocks = [_without_item_id(block) for block in blocks if block.get("type") not in REASONING]
        if "reasoning_content" in message.additional_kwargs:  # DeepSeek insists on the field
            update["additional_kwargs"] = message.additional_kwargs | {"reasoning_content": " "}
    if edit.calls is not None:
        calls = {old.id: new for old, new in zip(_calls(message), edit.calls, strict=False)}
        blocks = [_with_call(block, calls) if block.get("type") in CALLS else block for block in blocks]
        update["invalid_tool_calls"] = []
        update["tool_calls"] = [
            {"type": "tool_call", "id": call.id, "name": call.name, "args": call.as_object()} for call in edit.calls
        ]
    update["content"] = "".join(block["text"] for block in blocks) if isinstance(message.content, str) else blocks
    return message.model_copy(update=update)


def _with_text(blocks: list[Json], text: str) -> list[Json]:
    """All the text becomes one block, where the first one stood or else before the calls."""
    at = next((at for at, block in enumerate(blocks) if is_text(block) or block.get("type") in CALLS), len(blocks))
    old = blocks[at] if at < len(blocks) and is_text(blocks[at]) else {}
    new = {"type": "text", "text": text} | {name: old[name] for name in ("id", "phase") if name in old}
    return [*blocks[:at], new, *(block for block in blocks[at:] if not is_text(block))]


def _without_item_id(block: Json) -> Json:
    """In Responses, an item that is sent with its id needs the reasoning that led to it."""
    if is_text(block) or "call_id" in block:
        return {name: value for name, value in block.items() if name != "id"}
    if "item_id" in block.get("extras", ()):
        return block | {"extras": {name: value for name, value in block["extras"].items() if name != "item_id"}}
    return block


def _with_call(block: Json, calls: dict[str, Call]) -> Json:
    """A block repeats what `tool_calls` says."""
    id_field = "call_id" if "call_id" in block else "id"
    if (call := calls.get(block.get(id_field, ""))) is None:
        return block
    arguments = call.as_object()
    fields = {"arguments": call.arguments, "partial_json": call.arguments, "args": arguments, "input": arguments}
    if block["type"] == "custom_tool_call":
        fields["input"] = next(iter(arguments.values()), "")
    return block | {id_field: call.id} | {name: value for name, value in fields.items() if name in block}
