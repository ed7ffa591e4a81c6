"""Cache markers: Claude caches nothing without them, and later GPT models only up to the last message."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from worktop.formats import content
from worktop.formats.anthropic import THINKING
from worktop.formats.base import Json
from worktop.formats.items import OUTPUTS
from worktop.formats.shapes import as_dict, as_list

Lifetime = Literal["none", "short", "long"]
"""Of cache entries: none are written, the provider's usual one, or the longer one that it sells."""

MOST = 4
_LONG = ("1h", "12h")

# Options for requests that a framework sends, and of which the engine sees only a likeness.
FRAMEWORK_MARKS = {"cache_control": {"type": "framework"}}
"""It places markers that the engine cannot see, so the engine adds none."""
FRAMEWORK_LIFETIME: Json = {"prompt_cache_options": {}}
"""It may not pass on a choice of lifetime."""


class ClientMarkers(NamedTuple):
    """What a request says about caching before the engine adds to it."""

    places: dict[int, Lifetime]
    """By the place of each marked message. The tools and the system prompt are at -1."""
    automatic: Lifetime | None
    """Of the entry that the provider writes at the end of the request, if it does."""
    free: int
    """How many more markers it can take."""
    lifetime: Lifetime | None
    """What any more have to have. None leaves the choice to the engine."""


def client_markers(
    request: Mapping[str, Any], prompts: Sequence[Json], messages: Sequence[Json], name: str
) -> ClientMarkers:
    """`name` is the marker that the model understands, and `prompts` are the leading system messages."""
    ahead = [*as_list(request.get("tools")), *as_list(request.get("system")), *prompts]
    found = [(-1, marker) for marker in _markers(ahead, name)]
    if _markers(messages, name):
        found += [(at, marker) for at, message in enumerate(messages) for marker in _markers([message], name)]
    chosen = "prompt_cache_options" in request
    if name == "prompt_cache_breakpoint":
        options = as_dict(request.get("prompt_cache_options"))
        lifetime = _lifetime(options)
        automatic = None if options.get("mode") == "explicit" else lifetime
        places = {at: lifetime for at, _ in found}
        return ClientMarkers(places, automatic, MOST - 1, lifetime if chosen or found else None)
    places = {at: _lifetime(marker) for at, marker in found}
    if top := request.get("cache_control"):
        free = 0 if top == FRAMEWORK_MARKS["cache_control"] else max(MOST - 1 - len(found), 0)
        return ClientMarkers(places, _lifetime(top), free, _lifetime(top))
    return ClientMarkers(places, None, max(MOST - len(found), 0), "short" if chosen or found else None)


def add_markers(request: Json, ends: Iterable[int], prompts: int, lifetime: Lifetime) -> None:
    """Mark the messages at `ends`, where `prompts - 1` is the end of the system prompt. `request` is the engine's own.

    Routers take the same markers in Chat Completions, where the system prompt is the first `prompts` messages.
    """
    marker = {"type": "ephemeral"} | ({"ttl": "1h"} if lifetime == "long" else {})
    messages = request["messages"]
    for end in ends:
        if end < prompts and request.get("system"):
            request["system"] = _marked(request["system"], marker)
        elif (at := next((at for at in range(end, -1, -1) if _takes_marker(messages[at])), None)) is not None:
            messages[at] = messages[at] | {"content": _marked(messages[at]["content"], marker)}


def add_breakpoints(request: Json, messages: list[Json], ends: Iterable[int], text_type: str, write: bool) -> None:
    """Have OpenAI cache up to some user messages or results. Unless it is to `write`, have it cache nothing."""
    if not write:
        request["prompt_cache_options"] = {"mode": "explicit"}
    for at in ends:
        message = messages[at]
        field = "output" if "output" in message else "content"
        takes_parts = message.get("type") in (None, "message", *OUTPUTS)
        if takes_parts and message.get("role") != "assistant" and isinstance(message.get(field), str | list):
            parts = content.parts_of(message[field], text_type)
            if known := [i for i, part in enumerate(parts) if part.get("type") in (text_type, *content.MEDIA_TYPES)]:
                parts[known[-1]] = {"prompt_cache_breakpoint": {"mode": "explicit"}} | parts[known[-1]]
                messages[at] = message | {field: parts}


def _markers(blocks: Sequence[Any], name: str) -> list[Any]:
    found = []
    for block in blocks:
        if isinstance(block, dict):
            function = block.get("function")  # of a tool in Chat Completions
            if marker := block.get(name) or (isinstance(function, dict) and function.get(name)):
                found.append(marker)
            for field in ("content", "output", "tool_calls"):
                if field in block and isinstance(block[field], list | tuple):
                    found += _markers(block[field], name)
    return found


def _lifetime(marker: object) -> Lifetime:
    return "long" if as_dict(marker).get("ttl") in _LONG else "short"


def _takes_marker(message: Json) -> bool:
    """Thinking cannot carry one, nor can a system message that is shown for one turn or only sets the effort."""
    blocks = content.parts_of(message.get("content"))
    return bool(blocks) and blocks[-1].get("type") not in THINKING and message.get("clear_at") in (None, "never")


def _marked(given: Any, marker: Json) -> list[Json]:
    blocks = content.parts_of(given)
    return [*blocks[:-1], {"cache_control": dict(marker)} | blocks[-1]]
