"""Reading and editing Pydantic AI's responses, and the parts of its requests."""

from dataclasses import replace
from typing import Any

from pydantic_ai import messages as m

from worktop.formats import Call, Json
from worktop.formats.base import Attachment, NeutralMessage, Reasoning
from worktop.formats.content import data_url
from worktop.integrations.edits import Edit
from worktop.integrations.pydantic_ai.history import Unit


class PydanticMessages:
    def read(self, unit: Unit) -> NeutralMessage:
        value = unit.value
        if isinstance(value, m.ModelResponse):
            return _read_response(value)
        if isinstance(value, m.ToolReturnPart):
            text, files = value.model_response_str(wrap_if_error=False), [_attachment(file) for file in value.files]
            return NeutralMessage("tool", text, call_id=value.tool_call_id, attachments=files)
        if isinstance(value, m.SystemPromptPart):
            return NeutralMessage("system", value.content)
        if not isinstance(value, m.UserPromptPart):  # asks the model to try again
            call_id = value.tool_call_id if getattr(value, "tool_name", None) else ""
            return NeutralMessage("tool" if call_id else "user", value.model_response(), call_id=call_id)
        content = [value.content] if isinstance(value.content, str) else value.content
        texts = [_text(item) for item in content if isinstance(item, str | m.TextContent | m.StructuredContent)]
        files = [_attachment(item) for item in content if isinstance(item, m.MULTI_MODAL_CONTENT_TYPES)]
        marked = any(isinstance(item, m.CachePoint) for item in content)
        return NeutralMessage("user", "\n".join(texts), attachments=files, marked=marked)

    def edited(self, unit: Unit | None, edit: Edit) -> Unit:
        unit = unit or Unit(None)
        if edit.role == "assistant":
            return replace(unit, value=_edited_response(unit.value or m.ModelResponse([]), edit))
        value = unit.value if edit.text is None else _with_content(unit.value, edit)
        if edit.answers and value.tool_call_id != edit.answers.id:
            value = replace(value, tool_call_id=edit.answers.id)
        return replace(unit, value=value, cache_point="cache_control" in (edit.marker or ()))


def _text(item: str | m.TextContent | m.StructuredContent) -> str:
    return item if isinstance(item, str) else item.render() if isinstance(item, m.StructuredContent) else item.content


def _attachment(file: Any) -> Attachment:
    detail = (file.vendor_metadata or {}).get("detail")
    if isinstance(file, m.BinaryContent):
        return Attachment(file, file.media_type.partition("/")[0], data_url(file.media_type, file.base64), detail)
    return Attachment(file, file.kind.removesuffix("-url"), getattr(file, "url", None) or file.file_id, detail)


def _with_content(part: Any, edit: Edit) -> Any:
    content: Any = [edit.text, *edit.attachments] if edit.attachments else edit.text
    if isinstance(part, m.ToolSearchReturnPart | m.LoadCapabilityReturnPart):  # the framework reads these itself
        return part
    if type(part) in (m.UserPromptPart, m.SystemPromptPart, m.ToolReturnPart):
        return replace(part, content=content)
    return m.ToolReturnPart(edit.answers.name, content, edit.answers.id) if edit.answers else m.UserPromptPart(content)


def _read_response(response: m.ModelResponse) -> NeutralMessage:
    neutral, blocks = NeutralMessage("assistant"), list[Json]()
    neutral.text = "\n".join(part.content for part in response.parts if isinstance(part, m.TextPart))
    neutral.calls = [Call(call.tool_call_id, call.tool_name, call.args_as_json_str()) for call in response.tool_calls]
    neutral.reasoning = [
        Reasoning(one.content, one.signature) for one in response.parts if isinstance(one, m.ThinkingPart)
    ]
    for part in response.parts:
        if isinstance(part, m.NativeToolCallPart):
            blocks.append({"type": "native_call", "name": part.tool_name, "input": part.args_as_json_str()})
        elif isinstance(part, m.NativeToolReturnPart):
            blocks.append({"type": "native_result", "result": part.model_response_str()})
        elif isinstance(part, m.CompactionPart):
            blocks.append({"type": "compaction", "content": part.content, "encrypted_content": part.encrypted_content})
    neutral.blocks = blocks
    return neutral


def _edited_response(response: m.ModelResponse, edit: Edit) -> m.ModelResponse:
    parts, text, calls = list[Any](), edit.text, iter(edit.calls or ())
    for part in response.parts:
        if isinstance(part, m.ThinkingPart):
            if not edit.no_reasoning:
                parts.append(part)
            elif part.id == "reasoning_content":  # DeepSeek insists on the field
                parts.append(replace(part, content=" "))
        elif isinstance(part, m.TextPart | m.ToolCallPart):
            if edit.no_reasoning:  # in Responses, an item that is sent with its id needs the reasoning that led to it
                part = replace(part, id=None)
            if isinstance(part, m.ToolCallPart):
                call = next(calls, None)
                parts.append(replace(part, tool_call_id=call.id, args=call.arguments) if call else part)
            elif edit.text is None or text is not None:
                parts.append(part if text is None else replace(part, content=text, citations=None))
                text = None
        elif not edit.no_blocks:
            parts.append(part)
    added = [m.ToolCallPart(call.name, call.arguments, call.id) for call in calls]
    return replace(response, parts=[*parts, *([m.TextPart(text)] if text else []), *added])
