"""Counts a request in parts that add up: its frame, its tools and each of its messages.

The wire format says what there is to count, and the model's family says what each part takes.
"""

import math
import os
from collections.abc import Iterable
from typing import Any

from worktop.formats import format_named
from worktop.formats.countable import Countable, Larger, Markup, Media, Opaque, OutputSchema, ToolDefinition, ToolUse
from worktop.formats.shapes import as_json, as_list, as_str, from_json
from worktop.tokens import estimates, media, schemas, vocabulary
from worktop.tokens.families import family

_OWN_TOKENIZER_ERROR = 0.03  # the text is exact, but the chat template is still a guess


class Counter:
    """Counts for one model in one wire format. It is cheap to build, and threads can share it.

    `tokenizer` is the path of the model's own tokenizer.json, if there is one.
    """

    def __init__(self, model: str, api: str, tokenizer: str | os.PathLike[str] | None = None) -> None:
        self._fmt = format_named(api)
        self._family = family(model, self._fmt.brief_calls)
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
        return self._family.message + self._sum(self._fmt.countable_message(message))

    def tools(self, tools: list[dict[str, Any]]) -> int:
        """Tokens in the tools' definitions and the provider's instructions on using them."""
        return self._sum(self._fmt.countable_tools(tools))

    def overhead(self, request: dict[str, Any]) -> int:
        """Tokens in everything outside the messages and `tools`."""
        return self._family.request + self._sum(self._fmt.countable_options(request))

    def _sum(self, parts: Iterable[Countable]) -> int:
        return sum(map(self._tokens, parts))

    def _tokens(self, part: Countable) -> int:
        match part:
            case str():
                return self._text(part)
            case int():
                return part
            case Markup(name):
                return int(getattr(self._family, name))
            case ToolUse():
                return self._tool_use(part)
            case ToolDefinition():
                return self._definition(part)
            case OutputSchema():
                return self._output_schema(part)
            case Media():
                return self._media(part)
            case Opaque(source, tokens):
                if media.is_image(source):
                    return self._media(Media("image", source))
                return media.other_tokens(source) if tokens is None else tokens
            case Larger(one, other):
                return max(self._sum(one), self._sum(other))

    def _tool_use(self, call: ToolUse) -> int:
        layout, arguments = self._family, call.arguments
        name = self._text(call.name) + self._text(call.namespace)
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

    def _definition(self, tool: ToolDefinition) -> int:
        if self._family.style == "typescript":
            written = schemas.typescript(tool.name, tool.description, tool.schema)
        else:
            written = as_json({"name": tool.name, "description": tool.description, "parameters": tool.schema})
        return self._family.tool + self._text(written + tool.extras)

    def _output_schema(self, wanted: OutputSchema) -> int:
        written = schemas.output_format(*wanted) if self._family.style == "typescript" else as_json(wanted.schema)
        return self._family.output_schema + self._text(written)

    def _media(self, part: Media) -> int:
        if part.kind == "image":
            return self._family.image.tokens(media.image_size(part.source), part.detail)
        if part.kind == "audio":
            return math.ceil(self._family.audio_second * media.audio_seconds(part.source))
        return media.file_tokens(part.source, self._family.page, self._text)


def count_tokens(request: dict[str, Any], *, api: str, tokenizer: str | os.PathLike[str] | None = None) -> int:
    """An estimate of the input tokens that the provider will report for a request body."""
    fmt, counter = format_named(api), Counter(as_str(request.get("model")), api, tokenizer)
    given = request.get(fmt.field)
    messages = [fmt.user_message(given)] if isinstance(given, str) else as_list(given)
    return (
        counter.overhead(request) + counter.tools(as_list(request.get("tools"))) + sum(map(counter.message, messages))
    )


def input_tokens(usage: object, api: str) -> int | None:
    """The size of the whole prompt, cached parts included, or None if the provider did not report it."""
    return format_named(api).usage(usage).input


def cached_tokens(usage: object, api: str) -> int:
    """The part of the prompt that was read from the provider's cache."""
    return format_named(api).usage(usage).cached
