"""Anthropic Messages, where calls, results and thinking are blocks inside a message."""

import json
import re
from collections import Counter
from collections.abc import Awaitable, Container, Mapping, Sequence
from typing import Any

from worktop.errors import InvalidInput
from worktop.formats import content
from worktop.formats.base import (
    Attachment,
    Call,
    CallResult,
    Json,
    MessageEdit,
    NeutralMessage,
    Reasoning,
    Role,
    TokenUsage,
    View,
    expect,
    role_of,
)
from worktop.formats.replies.anthropic import AnthropicReply
from worktop.formats.shapes import as_count, as_dict, as_list, as_str, has_count
from worktop.formats.standard import Standard, key_for

ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "system": "system"}
THINKING = ("thinking", "redacted_thinking")
STRUCTURE = ("tool_use", "tool_result", *THINKING)
ANCHORS = ("compaction", "tool_addition", "tool_removal")
SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
SPEAKERS = {"tool_use": "assistant", "tool_result": "user"}
EMPTY = "[empty]"


class Anthropic(Standard):
    api = "anthropic"
    fetching_options = ("mcp_servers",)
    system_field = "system"
    needs_limit = split_turns = strict_ids = brief_calls = True
    cache_markers = ("cache_control",)
    assumed_model = "claude-sonnet-4-5"
    route = "/v1/messages"
    count_route = "/v1/messages/count_tokens"
    version_header = b"anthropic-version"
    reader = AnthropicReply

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
                results.append(CallResult(expect(block.get("tool_use_id"), str, f"content[{at}].tool_use_id"), output))
                attachments |= attached
        called, answered = ([block.get(field) for block in blocks] for field in ("id", "tool_use_id"))
        callers = [caller for block in blocks if (caller := as_dict(block.get("caller")).get("tool_id"))]
        started = [block.get("id") for block in blocks if block.get("type") in SERVER_CALLS]
        running = (block for block in blocks if block.get("type") == "tool_result" and block.get("status") == "running")
        return View(
            "tool" if results else role,
            text,
            calls,
            results,
            reasoning=any(kind in THINKING for kind in kinds),
            attachments=attachments,
            anchored=any(kind in ANCHORS for kind in kinds),
            awaits_server=any(id not in answered for id in started + callers),
            resumes=role == "assistant" and any(id and id not in called for id in answered + callers),
            invalid=_tidy(blocks, role) != blocks,
            sets=_settings(message, blocks),
            running=[block["tool_use_id"] for block in running],
            from_code=bool(calls and callers),
        )

    def attachments(self, message: Json, result: int | None) -> list[Json]:
        results = [block for block in content.parts_of(message.get("content")) if block.get("type") == "tool_result"]
        return content.media(message if result is None else results[result])

    def edit(self, message: Json, edit: MessageEdit) -> Json | None:
        given, kept = message.get("content"), list(STRUCTURE)
        if edit.no_attachments and isinstance(given, list) and message["role"] == "assistant":
            given = _without_server_data(given)
            kept += (block["type"] for block in given if _server_id(block))
        given = content.rewrite(given, edit.text, edit.no_attachments, structure=kept)
        if isinstance(given, str) and given.strip():
            return message | {"content": given}
        blocks, at = [], 0  # a message has calls or results, never both, so one count serves
        for block in content.parts_of(given):
            kind = block.get("type")
            if kind in ("tool_use", "tool_result"):
                if at not in edit.orphans:
                    blocks.append(_edit_call(block, edit, at) if kind == "tool_use" else _edit_result(block, edit, at))
                at += 1
            elif not (edit.no_reasoning and kind in THINKING):
                blocks.append(block)
        if not blocks and edit.orphans:
            return None
        return message | {"content": _tidy(blocks, message["role"])}

    def apply(self, message: Json, edit: MessageEdit) -> list[Json]:
        """Stubs join the real results, which must all stand in one message."""
        applied = super().apply(message, edit)
        said = [one for one in applied if one["role"] != "user"]
        answers = applied[len(said) :]
        if len(answers) < 2:
            return applied
        blocks = [block for answer in answers for block in content.parts_of(answer["content"])]
        return [*said, answers[0] | {"content": _tidy(blocks, "user")}]

    def tool(self, name: str, description: str, parameters: Json) -> Json:
        return {"name": name, "description": description, "input_schema": parameters}

    def serialize(self, message: NeutralMessage) -> list[Json]:
        given = content.with_parts(message.text, [*map(_attachment, message.attachments), *message.blocks])
        if message.role == "tool":
            result = {"type": "tool_result", "tool_use_id": message.call_id, "content": given}
            return [{"role": "user", "content": [result]}]
        if message.reasoning or message.calls:
            given = [
                *map(thinking_block, message.reasoning),
                *content.parts_of(message.text if message.text.strip() else ""),
                *message.blocks,
                *({"type": "tool_use", "id": c.id, "name": c.name, "input": c.as_object()} for c in message.calls),
            ]
        return [{"role": message.role, "content": given}]

    def reply(self, text: str, calls: Sequence[Call] = ()) -> list[Json]:
        return [message | {"content": content.parts_of(message["content"])} for message in super().reply(text, calls)]

    def results(self, results: Sequence[CallResult], failed: Container[int] = ()) -> list[Json]:
        blocks = [
            {"type": "tool_result", "tool_use_id": one.call_id, "content": one.text}
            | ({"is_error": True} if at in failed else {})
            for at, one in enumerate(results)
        ]
        return [{"role": "user", "content": blocks}] if blocks else []

    def join(self, messages: list[Json], following: list[Json]) -> list[Json]:
        """The results of all of a reply's calls must stand in one message."""
        if following and messages[-1]["role"] == following[0]["role"] == "user":
            blocks = messages[-1]["content"] + content.parts_of(following[0].get("content"))
            return [*messages[:-1], following[0] | {"content": blocks}]
        return messages + following

    def valid_id(self, call_id: str) -> str:
        return re.sub(r"[^a-zA-Z0-9_-]", "_", call_id)

    def output_format(self, wanted: Json) -> Json:
        return {"output_config": {"format": {"type": "json_schema", **wanted}}}

    def usage(self, usage: object) -> TokenUsage:
        """Anthropic alone leaves cache reads and writes out of its input count."""
        cached, written = as_count(usage, "cache_read_input_tokens"), as_count(usage, "cache_creation_input_tokens")
        total = as_count(usage, "input_tokens") + cached + written
        reported = total and as_dict(usage).get("input_tokens") is not None
        lifetimes = as_dict(usage).get("cache_creation")
        return TokenUsage(
            total if reported else None,
            as_count(usage, "output_tokens"),
            cached,
            written,
            as_count(lifetimes, "ephemeral_1h_input_tokens") if lifetimes else None,
            has_count(usage, "cache_read_input_tokens", "cache_creation_input_tokens"),
            as_count(as_dict(usage).get("output_tokens_details"), "thinking_tokens"),
        )

    def key_header(self, key: str) -> tuple[str, str]:
        return "x-api-key", key

    def error(self, kind: str, message: str, code: str | None) -> Json:
        return {"type": "error", "error": {"type": kind, "message": message}}

    def agent_request(self, system: str, messages: Sequence[Json], tools: Sequence[Json], schema: Json | None) -> Json:
        if not schema:
            return self.request(system, messages, tools)
        from anthropic import transform_schema

        return self.request(system, messages, tools) | self.output_format({"schema": transform_schema(schema)})

    def connect(self, api_key: str | None, base_url: str | None) -> Any:
        import anthropic

        key = key_for(api_key, "ANTHROPIC_API_KEY", base_url)
        url = base_url and base_url.rstrip("/").removesuffix("/v1")  # this SDK adds it
        return anthropic.AsyncAnthropic(api_key=key, base_url=url, http_client=anthropic.DefaultAsyncHttpxClient())

    def post(self, client: Any, request: Json, stream: bool) -> Awaitable[Any]:
        from anthropic import AsyncStream

        body = request | {"stream": True} if stream else dict(request)  # the clients for Bedrock and Vertex edit it
        posted: Awaitable[Any] = client.post(
            self.route, body=body, cast_to=object, stream=stream, stream_cls=AsyncStream[object]
        )
        return posted


def thinking_block(reasoning: Reasoning) -> Json:
    return {"type": "thinking", "thinking": reasoning.text, "signature": reasoning.signature or ""}


def _settings(message: Json, blocks: list[Json]) -> list[str]:
    """The effort, and the deferred tools that a search has loaded."""
    found = (block.get("content") for block in blocks if str(block.get("type")).endswith("tool_result"))
    parts = (as_dict(part) for one in found for part in as_list(as_dict(one).get("tool_references") or one))
    tools = [f"tool {part.get('tool_name')}" for part in parts if part.get("type") == "tool_reference"]
    return [*as_dict(message.get("output_config")), *tools]


def _server_id(block: Json) -> str:
    """Of the call to one of the provider's own tools that a block of a reply makes or answers."""
    kind = block.get("type", "")
    if kind in SERVER_CALLS:
        return as_str(block.get("id"))
    return as_str(block.get("tool_use_id")) if kind.endswith("_tool_result") else ""


def _without_server_data(blocks: list[Json]) -> list[Json]:
    """A call or result whose other half is in another reply has to keep its place, and is left blank."""
    halves = Counter(map(_server_id, blocks))
    return [
        _blank(one) if _server_id(one) else one for one in blocks if not _server_id(one) or halves[_server_id(one)] == 1
    ]


def _blank(block: Json) -> Json:
    if block["type"] in SERVER_CALLS:
        return block | {"input": {}}
    error = {"type": f"{block['type']}_error", "error_code": "unavailable"}
    return block | {"content": EMPTY if block["type"] == "mcp_tool_result" else error}


def _attachment(given: Attachment) -> Json:
    source = {"type": "url", "url": given.address}
    if given.address.startswith("data:"):
        media_type, _, data = given.address.removeprefix("data:").partition(";base64,")
        source = {"type": "base64", "media_type": media_type, "data": data}
    return {"type": "image" if given.kind == "image" else "document", "source": source}


def _edit_call(block: Json, edit: MessageEdit, at: int) -> Json:
    edited = block | {"id": edit.ids.get(at, block["id"])}
    if at in edit.arguments:
        edited["input"] = json.loads(edit.arguments[at])
    return edited


def _edit_result(block: Json, edit: MessageEdit, at: int) -> Json:
    edited = block | {"tool_use_id": edit.ids.get(at, block["tool_use_id"])}
    bare = edit.no_attachments or at in edit.bare_results
    if at in edit.results or (bare and block.get("content")):
        edited["content"] = content.rewrite(block.get("content"), edit.results.get(at), bare)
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
