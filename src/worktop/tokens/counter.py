"""Counts a request in parts that add up: its frame, its tools and each of its messages.

The three wire formats use different names for their blocks, so one walk serves them all.
"""

import math
import os
from typing import Any

from worktop.tokens import estimates, media, schemas, vocabulary
from worktop.tokens.families import Api, family
from worktop.tokens.shapes import MAX_DEPTH, as_dict, as_json, as_list, as_str, from_json

_OWN_TOKENIZER_ERROR = 0.03  # the text is exact, but the chat template is still a guess

# Definitions that the provider holds and the request only names.
_BUILT_IN_TOOLS = {"bash": 325, "text_editor": 700, "computer": 1230}  # as Anthropic publishes them
_OTHER_BUILT_IN_TOOL = 1500
_REFERENCED_TOOL = 100  # a deferred tool, of typical size, enters the prompt where it is referred to
_ADDED_TOOLS = 80  # the preamble of tools that are declared in mid-conversation

# Options that bring instructions of their own. Each size rests on very few recordings.
_TASK_BUDGET = 40
_PRO_MODE = 1500

# Encrypted reasoning is decrypted into the prompt: base64 characters of envelope, and then for each token.
_OPENAI_SEAL = (900, 5.2)  # recordings range from 4.8 to 6.3; too low a count is the worse mistake
_ANTHROPIC_SEAL = (300, 4.7)

_TEXTS = ("text", "input_text", "output_text", "summary_text", "reasoning_text")
_BOOKKEEPING = frozenset({"type", "id", "call_id", "tool_use_id", "status", "cache_control", "prompt_cache_breakpoint"})
_BLOB_LENGTH = 256


class Counter:
    """Counts for one model in one wire format. It is cheap to build, and threads can share it.

    `tokenizer` is the path of the model's own tokenizer.json, if there is one.
    """

    def __init__(self, model: str, api: Api, tokenizer: str | os.PathLike[str] | None = None) -> None:
        self._family = family(model, api)
        self.error: float = self._family.error
        """The share of a count to keep free in case it is too low."""
        if tokenizer is None:
            self._text = estimates.estimator(self._family.weights)
        else:
            self._text = vocabulary.from_file(tokenizer)
            self.error = min(self.error, _OWN_TOKENIZER_ERROR)

    def text(self, text: str) -> int:
        """Tokens in plain text."""
        return self._text(text)

    def message(self, message: dict[str, Any]) -> int:
        """Tokens in one element of `messages` or `input`, wherever it stands."""
        if not isinstance(message, dict) or message.get("type") not in (None, "message"):
            return self._family.message + self._content(message, 0)
        content, calls = message.get("content"), as_list(message.get("tool_calls"))
        total = self._family.message + self._content(content, 0) + self._beside_content(message)
        for call in map(as_dict, calls):
            total += self._call(as_dict(call.get("function") or call.get("custom")) or call)
        uses = sum(as_dict(block).get("type") == "tool_use" for block in as_list(content))
        return total + (self._family.parallel if len(calls) + uses > 1 else 0)

    def tools(self, tools: list[dict[str, Any]]) -> int:
        """Tokens in the tools' definitions and the provider's instructions on using them."""
        listed = as_list(tools)
        if not listed:
            return 0
        loaded = [tool for tool in listed if not as_dict(tool).get("defer_loading")]
        instructions = self._family.tools + (self._family.deferred_tools if len(loaded) < len(listed) else 0)
        return instructions + sum(self._tool(tool, 0) for tool in loaded)

    def frame(self, request: dict[str, Any]) -> int:
        """Tokens in everything outside the messages and `tools`."""
        layout = self._family
        total = layout.request + self._output_schema(request) + self.tools(as_list(request.get("functions")))
        if system := request.get("system") or request.get("instructions"):
            # Claude's system prompt has no delimiters, and OpenAI's shares a message with the tools.
            shares = layout.style == "xml" or (layout.style == "typescript" and request.get("tools"))
            total += self._content(system, 0) + (1 if shares else layout.message)
        choice = request.get("tool_choice")
        if as_dict(choice).get("type", choice) in ("any", "tool", "required", "function"):
            total += layout.forced_tool
        if as_dict(request.get("thinking")).get("type") == "enabled":
            total += layout.thinking
        if as_dict(request.get("output_config")).get("task_budget"):
            total += _TASK_BUDGET
        if as_dict(request.get("reasoning")).get("mode") == "pro":
            total += _PRO_MODE
        return total

    def _beside_content(self, message: dict[str, Any]) -> int:
        """The other fields of a Chat Completions message that reach the model."""
        total = self._content(message.get("refusal"), 0)
        # A result is always headed by its tool's name, which is counted with the call.
        if (name := as_str(message.get("name"))) and message.get("role") != "tool":
            total += 1 + self._text(name)
        if call := as_dict(message.get("function_call")):
            total += self._call(call)
        # Hosts return the same reasoning under several names at once.
        reasoning = message.get("reasoning_content") or message.get("reasoning") or message.get("reasoning_details")
        return total + self._content(reasoning, 0)

    def _content(self, content: object, depth: int) -> int:
        if isinstance(content, str):
            return self._text(content)
        if content is None:
            return 0
        if depth > MAX_DEPTH or not isinstance(content, dict | list | tuple):
            return self._text(as_json(content))
        if isinstance(content, dict):
            return self._block(content, depth + 1)
        texts, total = [], 0
        for part in content:
            if isinstance(part, dict) and part.get("type") in _TEXTS and isinstance(part.get("text"), str):
                texts.append(part["text"])
            else:
                total += self._content(part, depth + 1)
        return total + self._text("\n".join(texts))

    def _block(self, block: dict[str, Any], depth: int) -> int:
        layout = self._family
        match block.get("type"):
            case "tool_use" | "server_tool_use" | "mcp_tool_use" | "function_call" | "custom_tool_call":
                return self._call(block)
            case "tool_result" | "function_call_output" | "custom_tool_call_output":
                return self._content(block.get("content") or block.get("output"), depth)
            case "thinking":  # the text may be a summary, or left out; the signature holds the whole
                return max(
                    self._content(block.get("thinking"), depth), _sealed(block.get("signature"), _ANTHROPIC_SEAL)
                )
            case "redacted_thinking":
                return _sealed(block.get("data"), _ANTHROPIC_SEAL)
            case "reasoning":
                sealed = _sealed(block.get("encrypted_content"), _OPENAI_SEAL)
                return sealed or self._content(block.get("content") or block.get("summary"), depth)
            case "image" | "image_url" | "input_image" | "computer_screenshot":
                detail = as_str(block.get("detail") or as_dict(block.get("image_url")).get("detail"))
                return layout.image.tokens(media.image_size(_source(block)), detail)
            case "input_audio" | "audio" | "audio_url":
                return math.ceil(layout.audio_second * media.audio_seconds(_source(block)))
            case "document" | "file" | "input_file" | "document_url":
                return self._file(block, depth)
            case "tool_reference" | "tool_addition":
                return _REFERENCED_TOOL
            case "additional_tools":
                return _ADDED_TOOLS + self.tools(as_list(block.get("tools")))
        return self._unknown(block, depth)

    def _call(self, call: dict[str, Any]) -> int:
        layout, arguments = self._family, call.get("arguments", call.get("input"))
        name = self._text(as_str(call.get("name"))) + self._text(as_str(call.get("namespace")))
        if layout.style == "xml":
            fields = from_json(arguments) if isinstance(arguments, str) else arguments
            if isinstance(fields, dict):
                written = (
                    f"{key} {value if isinstance(value, str) else as_json(value)}" for key, value in fields.items()
                )
                return layout.call + name + sum(layout.argument + self._text(field) for field in written)
        if layout.style == "typescript":
            name *= 2  # it heads the result too, whose own message does not say it
        return layout.call + name + self._text(arguments if isinstance(arguments, str) else as_json(arguments))

    def _file(self, block: dict[str, Any], depth: int) -> int:
        source = as_dict(block.get("source"))
        labels = self._content([block.get("title"), block.get("context")], depth)
        if source.get("type") in ("text", "content"):
            return labels + self._content(source.get("data") or source.get("content"), depth)
        return labels + media.file_tokens(_source(block), self._family.page, self._text)

    def _unknown(self, block: dict[str, Any], depth: int) -> int:
        """An unfamiliar block is taken to be shown field by field, except for what is plainly not text."""
        total = 0
        for key, value in block.items():
            if key in _BOOKKEEPING or value is None or "signature" in str(key):
                continue
            if not isinstance(value, str) or not _is_blob(str(key), value):
                total += 1 + self._text(str(key)) + self._content(value, depth)
            elif media.is_image(value):
                total += self._family.image.tokens(media.image_size(value), "")
            elif value.startswith("data:") or "media_type" in block or "mime_type" in block:
                total += media.other_tokens(value)
            else:
                total += _sealed(value, _ANTHROPIC_SEAL)
        return total

    def _tool(self, entry: object, depth: int) -> int:
        outer = as_dict(entry)
        tool = as_dict(outer.get("function") or outer.get("custom")) or outer
        name, description = as_str(tool.get("name")), as_str(tool.get("description"))
        kind = as_str(outer.get("type"))
        if kind == "namespace" and depth == 0:
            return self._text(f"{name} {description}") + sum(self._tool(t, 1) for t in as_list(tool.get("tools")))
        schema = as_dict(tool.get("parameters") or tool.get("input_schema"))
        if not schema and kind not in ("", "function", "custom"):
            return next((size for k, size in _BUILT_IN_TOOLS.items() if kind.startswith(k)), _OTHER_BUILT_IN_TOOL)
        if self._family.style == "typescript":
            written = schemas.typescript(name, description, schema)
        else:
            written = as_json({"name": name, "description": description, "parameters": schema})
        extras = "".join(as_json(tool[key]) for key in ("input_examples", "format") if tool.get(key))
        return self._family.tool + self._text(written + extras)

    def _output_schema(self, request: dict[str, Any]) -> int:
        wanted = as_dict(
            as_dict(request.get("response_format")).get("json_schema")
            or as_dict(request.get("text")).get("format")
            or as_dict(request.get("output_config")).get("format")
            or request.get("output_format")
        )
        if not (schema := wanted.get("schema")):
            return 0
        if self._family.style == "typescript":
            written = schemas.output_format(as_str(wanted.get("name")), as_str(wanted.get("description")), schema)
        else:
            written = as_json(schema)
        return self._family.output_schema + self._text(written)


def count_tokens(request: dict[str, Any], *, api: Api, tokenizer: str | os.PathLike[str] | None = None) -> int:
    """An estimate of the input tokens that the provider will report for a request body."""
    counter = Counter(as_str(request.get("model")), api, tokenizer)
    given = request.get("input" if api == "openai-responses" else "messages")
    messages = [{"role": "user", "content": given}] if isinstance(given, str) else as_list(given)
    return counter.frame(request) + counter.tools(as_list(request.get("tools"))) + sum(map(counter.message, messages))


def _sealed(blob: object, seal: tuple[int, float]) -> int:
    envelope, per_token = seal
    return max(0, round((len(as_str(blob)) - envelope) / per_token))


def _is_blob(key: str, value: str) -> bool:
    if len(value) < _BLOB_LENGTH:
        return False
    start = value[:_BLOB_LENGTH]
    return key.startswith("encrypted") or (start.isascii() and not any(mark in start for mark in ' \n"{'))


def _source(block: dict[str, Any]) -> str:
    """The base64 or address in a media block, wherever its wire format keeps it."""
    holder = block.get("source") or block.get(as_str(block.get("type"))) or block.get("image_url") or block
    if isinstance(holder, dict):
        holder = holder.get("data") or holder.get("file_data") or holder.get("url")
    return as_str(holder)
