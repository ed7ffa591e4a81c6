"""The SDK's items as a Chat Completions model gets them: all the items of one reply make one message."""

from collections.abc import Sequence
from itertools import groupby

from worktop.formats import Call, Json, content
from worktop.formats.base import Attachment, NeutralMessage, Reasoning
from worktop.integrations.edits import Edit

Items = list[Json]
MEDIA = {"input_image": "image", "input_audio": "audio"}


def grouped(items: Sequence[Json]) -> list[Items]:
    groups: list[Items] = []
    for replying, run in groupby(items, key=_is_reply):
        together = list(run)
        groups += [together] if replying else [[item] for item in together]
    return groups


class ChatItems:
    def read(self, items: Items) -> NeutralMessage:
        first = items[0]
        if not _is_reply(first):
            parts = content.parts_of(first.get("content") or first.get("output"))
            attachments = [_attachment(part) for part in parts if not content.is_text(part)]
            if "role" not in first:
                return NeutralMessage("tool", _text(parts), call_id=first.get("call_id", ""), attachments=attachments)
            return NeutralMessage(
                "user" if first["role"] == "user" else "system", _text(parts), attachments=attachments
            )
        return NeutralMessage(
            "assistant",
            _text([part for item in items if "role" in item for part in content.parts_of(item["content"])]),
            [Call(item["call_id"], item["name"], item["arguments"]) for item in items if _is_call(item)],
            reasoning=[_reasoning(item) for item in items if item.get("type") == "reasoning"],
        )

    def edited(self, items: Items | None, edit: Edit) -> Items:
        if edit.role == "assistant":
            return _edited_reply(items or [], edit)
        item, field = dict(items[0]) if items else {}, "output" if edit.answers else "content"
        if edit.answers:
            item |= {"type": "function_call_output", "call_id": edit.answers.id}
        item = item or {"role": edit.role}
        if edit.text is not None:
            item[field] = (
                [{"type": "input_text", "text": edit.text}, *edit.attachments] if edit.attachments else edit.text
            )
        if edit.marker and (parts := content.parts_of(item[field], "input_text")):
            item[field] = [*parts[:-1], parts[-1] | edit.marker]
        return [item]


def _is_reply(item: Json) -> bool:
    return item["role"] == "assistant" if "role" in item else not item.get("type", "").endswith("_output")


def _is_call(item: Json) -> bool:
    return item.get("type") == "function_call"


def _text(parts: Sequence[Json]) -> str:
    return "\n".join(part["text"] for part in parts if "text" in part)


def _attachment(part: Json) -> Attachment:
    address = part.get("image_url") or part.get("file_data") or part.get("input_audio", {}).get("data") or ""
    return Attachment(part, MEDIA.get(part["type"], "file"), address, part.get("detail"))


def _reasoning(item: Json) -> Reasoning:
    return Reasoning(_text(item.get("content") or item.get("summary") or ()), item.get("encrypted_content"))


def _edited_reply(items: Items, edit: Edit) -> Items:
    reasoning = [item for item in items if item.get("type") == "reasoning"]
    said = [item for item in items if item.get("type") != "reasoning" and not _is_call(item)]
    calls = [item for item in items if _is_call(item)]
    if edit.no_reasoning:  # DeepSeek insists on the field
        blank = {"summary": [{"type": "summary_text", "text": " "}], "content": None}
        reasoning = [item | blank for item in reasoning if not item.get("encrypted_content")]
    if edit.text is not None:
        part = {"type": "output_text", "text": edit.text, "annotations": []}
        said = [{"type": "message", "id": "", "role": "assistant", "status": "completed", "content": [part]}]
    if edit.calls is not None:
        calls = [
            old | {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
            for old, call in zip(calls or [{}] * len(edit.calls), edit.calls, strict=True)
        ]
    return reasoning + said + calls
