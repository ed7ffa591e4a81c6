"""Writing each wire format: requests and replies. `worktop.wire` reads them."""

from collections.abc import Sequence
from itertools import groupby

from worktop.wire import WIRES, Call, Json, Wire

CHAT, ANTHROPIC = "openai-chat", "anthropic"


def request(api: str, system: str, messages: Sequence[Json], tools: list[Json], schema: Json | None) -> Json:
    body: Json = {"tools": tools} if tools else {}
    if api == ANTHROPIC:
        if schema:
            from anthropic import transform_schema

            body["output_config"] = {"format": {"type": "json_schema", "schema": transform_schema(schema)}}
        return body | ({"system": system} if system else {}) | {"messages": messages}
    named = {"name": "answer", "schema": schema, "strict": False}
    if api == CHAT:
        body |= {"response_format": {"type": "json_schema", "json_schema": named}} if schema else {}
        return body | {"messages": [{"role": "system", "content": system}, *messages] if system else messages}
    body |= {"text": {"format": {"type": "json_schema", **named}}} if schema else {}
    # The history is ours to keep. Later GPT models do not cache `instructions`, so the prompt is a message.
    body |= {"store": False, "include": ["reasoning.encrypted_content"]}
    return body | {"input": [{"role": "developer", "content": system}, *messages] if system else messages}


def reply(api: str, text: str, calls: Sequence[Call] = ()) -> list[Json]:
    if not text and not calls:
        return []
    made = list(map(WIRES[api].call, calls))
    if api == ANTHROPIC:
        return [{"role": "assistant", "content": [{"type": "text", "text": text}, *made] if text else made}]
    if api == CHAT:
        return [{"role": "assistant", "content": text or None} | ({"tool_calls": made} if made else {})]
    return [{"role": "assistant", "content": text}, *made] if text else made


def open_calls(wire: Wire, messages: Sequence[Json]) -> list[Call]:
    """The calls of the reply that ends a history."""
    calls: list[Call] = []
    for message in reversed(messages):
        if (view := wire.view(message)).role != "assistant":
            break
        calls[:0] = view.calls
    return calls


def translate(messages: Sequence[Json], source: str, target: str) -> Sequence[Json]:
    """For a model of another API. Text, calls and results carry over; reasoning and attachments cannot."""
    if source == target:
        return messages
    translated = []
    for role, group in groupby(map(WIRES[source].view, messages), lambda view: view.role):
        views = list(group)
        texts = [view.text for view in views if view.text]
        if role == "assistant":
            translated += reply(target, "\n".join(texts), [call for view in views for call in view.calls])
        else:
            translated += WIRES[target].results([result for view in views for result in view.results])
            translated += map(WIRES[target].user_message, texts)
    return translated
