"""Anthropic Messages, where calls, results and thinking are blocks inside a message."""

import json
from collections.abc import Container, Mapping, Sequence
from typing import Any

from worktop.errors import InvalidInput
from worktop.wire import content
from worktop.wire.base import Call, Form, Json, Result, Role, View, Wire, expect, role_of

ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "system": "system"}
THINKING = ("thinking", "redacted_thinking")
STRUCTURE = ("tool_use", "tool_result", *THINKING)
ANCHORS = ("compaction", "tool_addition", "tool_removal")
SPEAKERS = {"tool_use": "assistant", "tool_result": "user"}
EMPTY = "[empty]"


class Anthropic(Wire):
    api = "anthropic"
    system_field = "system"
    cache_markers = ("cache_control",)

    def _is_system_prompt(self, item: Any) -> bool:
        return False

    def held_by_provider(self, request: Mapping[str, Any]) -> str | None:
        return "thread" if request.get("thread") else None

    def view(self, message: Json) -> View:
        role = role_of(message, ROLES)
        text, attachments = content.read(message.get("content"), "content", STRUCTURE)
        blocks = content.parts_of(message.get("content"))
        kinds = [block.get("type", "") for block in blocks]
        calls, results = [], []
        for at, block in enumerate(blocks):
            if kinds[at] in SPEAKERS and role != SPEAKERS[kinds[at]]:
                raise InvalidInput(f"content[{at}]: a {kinds[at]} block cannot stand in a message of role {role!r}.")
            if kinds[at] == "tool_use":
                call_id, name = (expect(block.get(field), str, f"content[{at}].{field}") for field in ("id", "name"))
                calls.append(Call(call_id, name, json.dumps(block.get("input", {}), ensure_ascii=False)))
            elif kinds[at] == "tool_result":
                output, attached = content.read(block.get("content"), f"content[{at}].content")
                results.append(Result(expect(block.get("tool_use_id"), str, f"content[{at}].tool_use_id"), output))
                attachments |= attached
        called, answered = ([block.get(field) for block in blocks] for field in ("id", "tool_use_id"))
        return View(
            "tool" if results else role,
            text,
            calls,
            results,
            reasoning=any(kind in THINKING for kind in kinds),
            attachments=attachments,
            anchored=any(kind in ANCHORS for kind in kinds),
            awaits_server=any(b.get("type") == "server_tool_use" and b.get("id") not in answered for b in blocks),
            resumes=role == "assistant" and any(id and id not in called for id in answered),
            invalid=_tidy(blocks, role) != blocks,
        )

    def _edit(self, message: Json, form: Form) -> Json | None:
        given = content.rewrite(message.get("content"), form.text, form.no_attachments, structure=STRUCTURE)
        if isinstance(given, str) and given.strip():
            return message | {"content": given}
        blocks, at = [], 0  # a message has calls or results, never both, so one count serves
        for block in content.parts_of(given):
            kind = block.get("type")
            if kind in ("tool_use", "tool_result"):
                if at not in form.orphans:
                    blocks.append(_edit_call(block, form, at) if kind == "tool_use" else _edit_result(block, form, at))
                at += 1
            elif not (form.no_reasoning and kind in THINKING):
                blocks.append(block)
        if not blocks and form.orphans:
            return None
        return message | {"content": _tidy(blocks, message["role"])}

    def apply(self, message: Json, form: Form) -> list[Json]:
        """Stubs join the real results, which must all stand in one message."""
        applied = super().apply(message, form)
        said = [one for one in applied if one["role"] != "user"]
        answers = applied[len(said) :]
        if len(answers) < 2:
            return applied
        blocks = [block for answer in answers for block in content.parts_of(answer["content"])]
        return [*said, answers[0] | {"content": _tidy(blocks, "user")}]

    def tool(self, name: str, description: str, parameters: Json) -> Json:
        return {"name": name, "description": description, "input_schema": parameters}

    def call(self, call: Call) -> Json:
        return {"type": "tool_use", "id": call.id, "name": call.name, "input": call.as_object()}

    def results(self, results: Sequence[Result], failed: Container[int] = ()) -> list[Json]:
        blocks = [
            {"type": "tool_result", "tool_use_id": one.call_id, "content": one.text}
            | ({"is_error": True} if at in failed else {})
            for at, one in enumerate(results)
        ]
        return [{"role": "user", "content": blocks}] if blocks else []


def _edit_call(block: Json, form: Form, at: int) -> Json:
    edited = block | {"id": form.ids.get(at, block["id"])}
    if at in form.arguments:
        edited["input"] = json.loads(form.arguments[at])
    return edited


def _edit_result(block: Json, form: Form, at: int) -> Json:
    edited = block | {"tool_use_id": form.ids.get(at, block["tool_use_id"])}
    if at in form.results or (form.no_attachments and block.get("content")):
        edited["content"] = content.rewrite(block.get("content"), form.results.get(at), form.no_attachments)
    return edited


def _tidy(blocks: list[Json], role: str) -> list[Json]:
    """Results first, no blank text, and no empty turn: the API refuses anything else."""
    kept = _without_blanks(blocks)
    if not kept and role != "system":
        return [{"type": "text", "text": EMPTY}]
    return sorted(kept, key=lambda block: block.get("type") != "tool_result")


def _without_blanks(blocks: list[Json]) -> list[Json]:
    kept = [block for block in blocks if not content.is_text(block) or block["text"].strip()]
    for at, block in enumerate(kept):
        if block.get("type") == "tool_result" and isinstance(inner := block.get("content"), list) and inner:
            kept[at] = block | {"content": [p for p in inner if not content.is_text(p) or p["text"].strip()] or ""}
    return kept
