"""A scripted reply, written in each format: whole, and as a stream of events."""

import json
from dataclasses import dataclass, field
from typing import NamedTuple

from support.formats import CHAT, CLAUDE, RESPONSES, digest, history, seal


class ToolCall(NamedTuple):
    name: str
    arguments: dict
    id: str | None = None


@dataclass
class Reply:
    text: str = ""
    calls: list = field(default_factory=list)
    thinking: str = ""
    """Signed against the request that it answers."""
    stop: str | None = None
    """Why it stopped early, in the API's own word."""
    blocks: list = field(default_factory=list)
    """Calls to the provider's own tools, and their results."""


@dataclass
class Failure:
    status: int
    message: str = "scripted failure"
    code: str | None = None
    headers: dict = field(default_factory=dict)

    def body(self, api):
        kinds = {400: "invalid_request_error", 429: "rate_limit_error", 529: "overloaded_error"}
        error = {"type": kinds.get(self.status, "api_error"), "message": self.message}
        if api == CLAUDE:
            return {"type": "error", "error": error}
        return {"error": error | {"param": None, "code": self.code}}


def messages_of(reply, request, api, serial):
    """What a client appends to its history. `serial` keeps the ids of one reply apart from those of another."""
    calls = [call._replace(id=call.id or f"c{serial:05}x{at:02}") for at, call in enumerate(reply.calls)]

    def signature(text):
        return f"sealed.{digest(text)}.{seal(request, history(request))}"

    def function(call):
        return {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}

    if api == CHAT:
        message = {"role": "assistant", "content": reply.text or None}
        if reply.thinking:
            message["reasoning_content"] = reply.thinking
        if calls:
            message["tool_calls"] = [{"id": call.id, "type": "function", "function": function(call)} for call in calls]
        return [message]
    if api == CLAUDE:
        content = [{"type": "text", "text": reply.text}] if reply.text else []
        if reply.thinking:
            content.insert(0, {"type": "thinking", "thinking": reply.thinking, "signature": signature(reply.thinking)})
        content += reply.blocks
        content += [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in calls]
        return [{"role": "assistant", "content": content}]
    items, own = [], f"rs_{serial}"
    suffix = f"{serial}_after_{own}" if reply.thinking else serial
    if reply.thinking:
        summary = [{"type": "summary_text", "text": reply.thinking}]
        items.append({"type": "reasoning", "id": own, "summary": summary, "encrypted_content": signature(own)})
    items += [item | {"id": f"own_{at}_{suffix}"} for at, item in enumerate(reply.blocks)]
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        items.append(
            {"type": "message", "id": f"msg_{suffix}", "role": "assistant", "status": "completed", "content": content}
        )
    return items + [
        {"type": "function_call", "id": f"fc_{at}_{suffix}", "call_id": call.id, **function(call)}
        for at, call in enumerate(calls)
    ]


def body_of(reply, request, api, serial, tokens):
    messages, written = messages_of(reply, request, api, serial), len(reply.text) // 4 + 1
    body = {"id": f"reply_{serial}", "model": request["model"]}
    if api == CHAT:
        reason = reply.stop or ("tool_calls" if reply.calls else "stop")
        choice = {"index": 0, "message": messages[0], "finish_reason": reason}
        usage = {"prompt_tokens": tokens, "completion_tokens": written, "total_tokens": tokens + written}
        return body | {"object": "chat.completion", "created": 0, "choices": [choice], "usage": usage}
    usage = {"input_tokens": tokens, "output_tokens": written}
    if api == CLAUDE:
        stop = {"stop_reason": reply.stop or ("tool_use" if reply.calls else "end_turn"), "stop_sequence": None}
        return body | messages[0] | stop | {"type": "message", "usage": usage}
    usage |= {"total_tokens": tokens + written, "input_tokens_details": {"cached_tokens": 0}}
    body |= {"status": "completed"}
    if reply.stop:
        body |= {"status": "incomplete", "incomplete_details": {"reason": reply.stop}}
    return body | {"object": "response", "created_at": 0, "output": messages, "usage": usage}


def stream_of(body, request, api):
    """The body as server-sent events."""
    if api == CHAT:
        lines = [f"data: {json.dumps(chunk, ensure_ascii=False)}" for chunk in _chat_chunks(body, request)]
        lines.append("data: [DONE]")
    else:
        events = _anthropic_events(body)
        if api == RESPONSES:
            events = (event | {"sequence_number": at} for at, event in enumerate(_responses_events(body)))
        lines = [f"event: {event['type']}\ndata: {json.dumps(event, ensure_ascii=False)}" for event in events]
    return "".join(f"{line}\n\n" for line in lines).encode()


def _fragments(text):
    return [text[at : at + 7] for at in range(0, len(text or ""), 7)]


def _chat_chunks(body, request):
    (choice,), deltas = body["choices"], [{"role": "assistant"}]
    for name in ("reasoning_content", "content"):
        deltas += [{name: text} for text in _fragments(choice["message"].get(name))]
    for index, call in enumerate(choice["message"].get("tool_calls", [])):
        pieces = [{"function": {"arguments": text}} for text in _fragments(call["function"]["arguments"])]
        opening = call | {"function": call["function"] | {"arguments": ""}}
        deltas += [{"tool_calls": [piece | {"index": index}]} for piece in [opening, *pieces]]
    chunk = body | {"object": "chat.completion.chunk", "usage": None}
    for delta in [*deltas, {}]:
        reason = None if delta else choice["finish_reason"]
        yield chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
    if (request.get("stream_options") or {}).get("include_usage"):
        yield chunk | {"choices": [], "usage": body["usage"]}


def _responses_events(body):
    yield {"type": "response.created", "response": body | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(body["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        empty = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(item["type"])
        opening = item | (empty or {"encrypted_content": None})
        yield {"type": "response.output_item.added", "output_index": index, "item": opening}
        for part in item.get("content", []):
            inner = place | {"content_index": 0}
            yield {"type": "response.content_part.added", **inner, "part": part | {"text": ""}}
            for text in _fragments(part["text"]):
                yield {"type": "response.output_text.delta", **inner, "delta": text, "logprobs": []}
            yield {"type": "response.output_text.done", **inner, "text": part["text"], "logprobs": []}
            yield {"type": "response.content_part.done", **inner, "part": part}
        for text in _fragments(item.get("arguments")):
            yield {"type": "response.function_call_arguments.delta", **place, "delta": text}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{body['status']}", "response": body}


def _anthropic_events(body):
    opening = {"content": [], "stop_reason": None, "usage": body["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": body | opening}
    yield {"type": "ping"}
    for index, block in enumerate(body["content"]):
        kind = block["type"]
        if kind.endswith("tool_use"):
            empty, written = {"input": {}}, json.dumps(block["input"], ensure_ascii=False)
            deltas = [{"type": "input_json_delta", "partial_json": text} for text in _fragments(written)]
        elif kind not in block:
            empty, deltas = {}, []
        else:
            empty, deltas = {kind: ""}, [{"type": f"{kind}_delta", kind: text} for text in _fragments(block[kind])]
        if kind == "thinking":
            empty["signature"] = ""
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": body["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": stop, "usage": body["usage"]}
    yield {"type": "message_stop"}
