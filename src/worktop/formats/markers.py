"""Cache markers: Claude caches nothing without them, and later GPT models only up to the last message."""

from collections.abc import Iterable, Iterator
from typing import Any

from worktop.formats import content
from worktop.formats.anthropic import THINKING
from worktop.formats.base import Json
from worktop.formats.items import OUTPUTS

MOST = 4
EPHEMERAL = {"type": "ephemeral"}
AUTOMATIC = {"cache_control": EPHEMERAL}
"""The option that leaves the markers to the provider."""


def add_markers(request: Json, ends: Iterable[int], prompts: int) -> None:
    """Mark the system prompt and the messages at `ends`, the most valuable first. `request` is the engine's own.

    Routers take the same markers in Chat Completions, where the system prompt is the first `prompts` messages.
    A client's markers stay, and ours then go only after them: a short-lived one may not precede a longer-lived one.
    """
    if request.get("cache_control"):
        return
    messages = request["messages"]
    in_messages = [at for at, message in enumerate(messages) for _ in _markers([message])]
    theirs = len(in_messages) + sum(1 for field in ("tools", "system") for _ in _markers(request.get(field)))
    ends = [at for at in dict.fromkeys(ends) if at > max(in_messages, default=-1)][: max(MOST - (theirs or 1), 0)]
    if not theirs and request.get("system"):
        request["system"] = _marked(request["system"])
    elif not theirs and prompts:
        ends.append(prompts - 1)
    for at in ends:
        if messages[at].get("content"):
            messages[at] = messages[at] | {"content": _marked(messages[at]["content"])}


def add_breakpoint(messages: list[Json], at: int, text_type: str) -> None:
    """Have OpenAI cache up to a user message or result, because what follows it will not be sent again."""
    message = messages[at]
    field = "output" if "output" in message else "content"
    takes_parts = message.get("type") in (None, "message", *OUTPUTS)
    if takes_parts and message.get("role") != "assistant" and isinstance(message.get(field), str | list):
        parts = content.parts_of(message[field], text_type)
        if parts and parts[-1].get("type") == text_type:
            parts[-1] = {"prompt_cache_breakpoint": {"mode": "explicit"}} | parts[-1]
            messages[at] = message | {field: parts}


def _markers(blocks: Any) -> Iterator[Json]:
    for block in blocks if isinstance(blocks, list | tuple) else ():
        if isinstance(block, dict):
            function = block.get("function")  # of a tool in Chat Completions
            if block.get("cache_control") or (isinstance(function, dict) and function.get("cache_control")):
                yield block
            yield from _markers(block.get("content"))
            yield from _markers(block.get("tool_calls"))


def _marked(given: Any) -> list[Json]:
    blocks = content.parts_of(given)
    if blocks and blocks[-1].get("type") not in THINKING:  # thinking cannot carry a marker
        blocks[-1] = blocks[-1] | {"cache_control": dict(EPHEMERAL)}
    return blocks
