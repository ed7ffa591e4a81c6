"""Counts the parts of a request."""

import json
import os
from typing import Any

from worktop.tokens import vocabulary
from worktop.tokens.families import Api, family


class Counter:
    """Counts for one model in one wire format."""

    def __init__(self, model: str, api: Api, tokenizer: str | os.PathLike[str] | None = None) -> None:
        self._family = family(model, api)
        self._count = vocabulary.o200k if tokenizer is None else vocabulary.from_file(tokenizer)
        self._scale = self._family.scale if tokenizer is None else 1.0
        self.error = self._family.error

    def text(self, text: str) -> int:
        return round(self._count(text) * self._scale)

    def message(self, message: dict[str, Any]) -> int:
        return self._family.message + self._content(message)

    def tools(self, tools: list[dict[str, Any]]) -> int:
        return self._family.tools + self.text(json.dumps(tools, separators=(",", ":"))) if tools else 0

    def frame(self, request: dict[str, Any]) -> int:
        return self._family.request + self._content([request.get("system"), request.get("instructions")])

    def _content(self, value: object) -> int:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list):
            return sum(map(self._content, value))
        if not isinstance(value, dict):
            return 0
        if value.get("type") in ("image", "image_url", "input_image", "file", "input_file", "document"):
            return 1000
        keys = ("content", "text", "thinking", "output", "tool_calls", "function", "name", "arguments")
        total = sum(self._content(value.get(key)) for key in keys)
        if "input" in value:
            total += self.text(json.dumps(value["input"], ensure_ascii=False))
        return total + (self._family.call if "arguments" in value or "input" in value else 0)


def count_tokens(request: dict[str, Any], *, api: Api, tokenizer: str | os.PathLike[str] | None = None) -> int:
    """The input tokens that the provider will report for a request body."""
    counter = Counter(str(request.get("model") or ""), api, tokenizer)
    messages = request.get("input" if api == "openai-responses" else "messages") or []
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    return counter.frame(request) + counter.tools(request.get("tools") or []) + sum(map(counter.message, messages))
