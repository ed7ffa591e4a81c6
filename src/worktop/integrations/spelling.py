"""What any framework's messages and tools come down to, and how each wire format spells that.

The spelling is what the engine counts, plans and logs. It is never sent: the framework writes its own request.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from worktop.tokens import Api
from worktop.wire import WIRES, Call, Json
from worktop.wire.base import Role


class Reasoning(NamedTuple):
    text: str
    signature: str | None = None


class Attachment(NamedTuple):
    source: Any
    """The framework's own part."""
    kind: str
    """Anything but "image" or "audio" is a file."""
    address: str
    """A URL, a `data:` URL or a file's id."""
    detail: str | None = None


class Said(msgspec.Struct):
    """One message. A tool's result is a message of its own, whose text is the result."""

    role: Role
    text: str = ""
    calls: Sequence[Call] = ()
    call_id: str = ""
    reasoning: Sequence[Reasoning] = ()
    attachments: Sequence[Attachment] = ()
    blocks: Sequence[Json] = ()
    """Whatever else the provider put in a reply, such as calls to its own tools, in its own spelling."""
    marked: bool = False
    """Carries a cache marker of the application's own."""


def data_url(media_type: str | None, base64: str) -> str:
    return f"data:{media_type or 'application/octet-stream'};base64,{base64}"


def spell(said: Said, api: Api) -> list[Json]:
    if api == "openai-responses":
        return _responses(said)
    return [_anthropic(said) if api == "anthropic" else _chat(said)]


def spell_tool(name: str, description: str | None, schema: Json, api: Api) -> Json:
    return WIRES[api].tool(name, description or "", schema)


def spell_options(api: Api, output_limit: int | None, schemas: Sequence[Any]) -> Json:
    options: Json = {}
    if output_limit:
        options["max_output_tokens" if api == "openai-responses" else "max_tokens"] = output_limit
    if schemas:
        wanted = {"type": "json_schema", "name": "output", "schema": {"anyOf": list(schemas)}}
        if api == "openai-chat":
            options["response_format"] = {"type": "json_schema", "json_schema": wanted}
        else:
            options["output_config" if api == "anthropic" else "text"] = {"format": wanted}
    return options


def _content(text: str, parts: list[Json], text_type: str = "text") -> str | list[Json]:
    return [*([{"type": text_type, "text": text}] if text else []), *parts] if parts else text


def _chat(said: Said) -> Json:
    parts = [*map(_chat_attachment, said.attachments), *said.blocks]
    message: Json = {"role": said.role, "content": _content(said.text, parts)}
    if said.role == "tool":
        message["tool_call_id"] = said.call_id
    if said.calls:
        message["tool_calls"] = list(map(WIRES["openai-chat"].call, said.calls))
    if any(one.signature for one in said.reasoning):
        message["reasoning_details"] = [_thinking(one) for one in said.reasoning]
    elif said.reasoning:
        message["reasoning_content"] = "\n".join(one.text for one in said.reasoning)
    return message


def _chat_attachment(attachment: Attachment) -> Json:
    if attachment.kind == "image":
        return {"type": "image_url", "image_url": {"url": attachment.address, "detail": attachment.detail}}
    if attachment.kind == "audio":
        return {"type": "input_audio", "input_audio": {"data": attachment.address}}
    return {"type": "file", "file": {"file_data": attachment.address}}


def _thinking(reasoning: Reasoning) -> Json:
    return {"type": "thinking", "thinking": reasoning.text, "signature": reasoning.signature or ""}


def _anthropic(said: Said) -> Json:
    content = _content(said.text, [*map(_anthropic_attachment, said.attachments), *said.blocks])
    if said.role == "tool":
        return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": said.call_id, "content": content}]}
    if said.reasoning or said.calls:
        content = [
            *map(_thinking, said.reasoning),
            *([{"type": "text", "text": said.text}] if said.text.strip() else []),
            *said.blocks,
            *map(WIRES["anthropic"].call, said.calls),
        ]
    return {"role": said.role, "content": content}


def _anthropic_attachment(attachment: Attachment) -> Json:
    source = {"type": "url", "url": attachment.address}
    if attachment.address.startswith("data:"):
        media_type, _, data = attachment.address.removeprefix("data:").partition(";base64,")
        source = {"type": "base64", "media_type": media_type, "data": data}
    return {"type": "image" if attachment.kind == "image" else "document", "source": source}


def _responses(said: Said) -> list[Json]:
    content = _content(said.text, [*map(_responses_attachment, said.attachments)], "input_text")
    if said.role == "tool":
        return [{"type": "function_call_output", "call_id": said.call_id, "output": content}]
    items = [
        *(
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": text}], "encrypted_content": signature}
            for text, signature in said.reasoning
        ),
        *said.blocks,
    ]
    if content or not (items or said.calls):
        items.append({"role": said.role, "content": content})
    return [*items, *map(WIRES["openai-responses"].call, said.calls)]


def _responses_attachment(attachment: Attachment) -> Json:
    if attachment.kind == "image":
        return {"type": "input_image", "image_url": attachment.address, "detail": attachment.detail}
    if attachment.kind == "audio":
        return _chat_attachment(attachment)
    return {"type": "input_file", "file_data": attachment.address}
