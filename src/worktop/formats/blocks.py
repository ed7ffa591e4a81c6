"""The countable parts of OpenAI's and Anthropic's blocks and tools.

Routers and frameworks pass one API's blocks through another, and their names do not clash, so one walk reads them all.
"""

from collections.abc import Iterator

from worktop.formats.base import Json
from worktop.formats.countable import Countable, Larger, Markup, Media, Opaque, ToolDefinition, ToolUse
from worktop.formats.shapes import MAX_DEPTH, as_dict, as_json, as_list, as_str
from worktop.formats.tools import is_deferred

# Definitions that the provider holds and the request only names.
_BUILT_IN_TOOLS = {"bash": 325, "text_editor": 700, "computer": 1230}  # as Anthropic publishes them
_OTHER_BUILT_IN_TOOL = 1500
_REFERENCED_TOOL = 100  # a deferred tool, of typical size, enters the prompt where it is referred to
_ADDED_TOOLS = 80  # the preamble of tools that are declared in mid-conversation

# Encrypted reasoning is decrypted into the prompt: base64 characters of overhead, and then for each token.
_OPENAI_ENCRYPTION = (900, 5.2)  # recordings range from 4.8 to 6.3; too low a count is the worse mistake
_ANTHROPIC_ENCRYPTION = (300, 4.7)

_TEXTS = ("text", "input_text", "output_text", "summary_text", "reasoning_text")
_BOOKKEEPING = frozenset({"type", "id", "call_id", "tool_use_id", "status", "cache_control", "prompt_cache_breakpoint"})
_OPAQUE_LENGTH = 256


def in_content(content: object, depth: int = 0) -> Iterator[Countable]:
    """`content` is a text, a block or a list of them."""
    if content is None:
        return
    if isinstance(content, str):
        yield content
    elif depth > MAX_DEPTH or not isinstance(content, dict | list | tuple):
        yield as_json(content)
    elif isinstance(content, dict):
        yield from _in_block(content, depth + 1)
    else:
        texts = []
        for part in content:
            if isinstance(part, dict) and part.get("type") in _TEXTS and isinstance(part.get("text"), str):
                texts.append(part["text"])
            else:
                yield from in_content(part, depth + 1)
        yield "\n".join(texts)


def tool_use(call: Json) -> ToolUse:
    return ToolUse(as_str(call.get("name")), call.get("arguments", call.get("input")), as_str(call.get("namespace")))


def in_tools(tools: object) -> Iterator[Countable]:
    listed = as_list(tools)
    loaded = [tool for tool in listed if not is_deferred(as_dict(tool))]
    if listed:
        yield Markup("tools")
    if len(loaded) < len(listed):
        yield Markup("deferred_tools")
    for tool in loaded:
        yield from _in_tool(as_dict(tool), 0)


def _in_block(block: Json, depth: int) -> Iterator[Countable]:
    match block.get("type"):
        case "tool_use" | "server_tool_use" | "mcp_tool_use" | "function_call" | "custom_tool_call":
            yield tool_use(block)
        case "tool_result" | "function_call_output" | "custom_tool_call_output":
            yield from in_content(block.get("content") or block.get("output"), depth)
        case "thinking":  # the text may be a summary, or left out; the signature holds the whole
            whole = _decrypted(block.get("signature"), _ANTHROPIC_ENCRYPTION)
            yield Larger(list(in_content(block.get("thinking"), depth)), [whole])
        case "redacted_thinking":
            yield _decrypted(block.get("data"), _ANTHROPIC_ENCRYPTION)
        case "reasoning":
            whole = _decrypted(block.get("encrypted_content"), _OPENAI_ENCRYPTION)
            yield from [whole] if whole else in_content(block.get("content") or block.get("summary"), depth)
        case "image" | "image_url" | "input_image" | "computer_screenshot":
            detail = as_str(block.get("detail") or as_dict(block.get("image_url")).get("detail"))
            yield Media("image", _source(block), detail)
        case "input_audio" | "audio" | "audio_url":
            yield Media("audio", _source(block))
        case "document" | "file" | "input_file" | "document_url":
            yield from _in_file(block, depth)
        case "tool_reference" | "tool_addition":
            yield _REFERENCED_TOOL
        case "additional_tools":
            yield _ADDED_TOOLS
            yield from in_tools(block.get("tools"))
        case _:
            yield from _in_unknown(block, depth)


def _in_file(block: Json, depth: int) -> Iterator[Countable]:
    source = as_dict(block.get("source"))
    yield from in_content([block.get("title"), block.get("context")], depth)
    if source.get("type") in ("text", "content"):
        yield from in_content(source.get("data") or source.get("content"), depth)
    else:
        yield Media("file", _source(block))


def _in_unknown(block: Json, depth: int) -> Iterator[Countable]:
    """An unfamiliar block is taken to be shown field by field, except for what is plainly not text."""
    for key, value in block.items():
        if key in _BOOKKEEPING or value is None or "signature" in str(key):
            continue
        if not isinstance(value, str) or not _is_opaque(str(key), value):
            yield from (1, str(key), *in_content(value, depth))
        elif value.startswith("data:") or "media_type" in block or "mime_type" in block:
            yield Opaque(value, None)
        else:
            yield Opaque(value, _decrypted(value, _ANTHROPIC_ENCRYPTION))


def _in_tool(outer: Json, depth: int) -> Iterator[Countable]:
    tool = as_dict(outer.get("function") or outer.get("custom")) or outer
    name, description = as_str(tool.get("name")), as_str(tool.get("description"))
    kind, schema = as_str(outer.get("type")), as_dict(tool.get("parameters") or tool.get("input_schema"))
    if kind == "namespace" and depth == 0:
        yield f"{name} {description}"
        for inner in as_list(tool.get("tools")):
            yield from _in_tool(as_dict(inner), 1)
    elif not schema and kind not in ("", "function", "custom"):
        yield next((size for start, size in _BUILT_IN_TOOLS.items() if kind.startswith(start)), _OTHER_BUILT_IN_TOOL)
    else:
        extras = "".join(as_json(tool[key]) for key in ("input_examples", "format") if tool.get(key))
        yield ToolDefinition(name, description, schema, extras)


def _decrypted(encrypted: object, encryption: tuple[int, float]) -> int:
    overhead, per_token = encryption
    return max(0, round((len(as_str(encrypted)) - overhead) / per_token))


def _is_opaque(key: str, value: str) -> bool:
    if len(value) < _OPAQUE_LENGTH:
        return False
    start = value[:_OPAQUE_LENGTH]
    return key.startswith("encrypted") or (start.isascii() and not any(mark in start for mark in ' \n"{'))


def _source(block: Json) -> str:
    """The base64 or address in a media block, wherever its format keeps it."""
    holder = block.get("source") or block.get(as_str(block.get("type"))) or block.get("image_url") or block
    if isinstance(holder, dict):
        holder = holder.get("data") or holder.get("file_data") or holder.get("url")
    return as_str(holder)
