"""The parts of a request around its history: system prompt, tools and options. Each is copied and counted once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from worktop.cache import Cache
from worktop.errors import InvalidInput
from worktop.log.records import Frame
from worktop.tokens import Counter
from worktop.wire import Message, Wire, content
from worktop.wire.base import expect
from worktop.wire.message import encode, identity, plain_copy

# The options that shape a reply or take tokens. Others may hold secrets, so they pass through but are not stored.
OPTIONS = (
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "temperature", "top_p", "stop", "stop_sequences"),
    *("tool_choice", "parallel_tool_calls", "functions", "thinking", "reasoning", "reasoning_effort"),
    *("response_format", "text", "output_config", "output_format"),
)
SECRET_TOOL_FIELDS = ("authorization", "headers")  # of a remote MCP server


@dataclass(slots=True, eq=False)
class Part:
    value: Any
    digest: bytes
    tokens: dict[object, int] = field(default_factory=dict)

    def count(self, key: object, compute: Callable[[], int]) -> int:
        if key not in self.tokens:
            if len(self.tokens) > 64:
                self.tokens.clear()
            self.tokens[key] = compute()
        return self.tokens.get(key) or 0


class Envelope(NamedTuple):
    system: Part
    """The leading system messages, and the format's own field for a system prompt."""
    tools: Part
    options: Part

    def system_tokens(self, wire: Wire, counter: Counter, counted_by: str) -> int:
        """With the request's overhead and output schema."""
        messages, prompt = self.system.value
        request = self.options.value | {wire.system_field or "system": prompt, "tools": self.tools.value}
        return self.system.count(
            (counted_by, self.options.digest, bool(self.tools.value)),
            lambda: counter.frame(request) + sum(map(counter.message, messages)),
        )

    def tools_tokens(self, counter: Counter, counted_by: str) -> int:
        return self.tools.count(counted_by, lambda: counter.tools(self.tools.value))

    def blobs(self, known: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
        """The parts that a session has yet to store."""
        return {
            part.digest: encode([_without_secrets(tool) for tool in part.value] if part is self.tools else part.value)
            for part in self
            if part.digest not in known
        }


class Envelopes:
    """Shares parts between sessions, most of which have the same system prompt and tools."""

    def __init__(self, capacity: int) -> None:
        self._parts = Cache[bytes, Part](capacity)
        self._latest: dict[str, bytes] = {}

    def read(self, wire: Wire, request: Mapping[str, Any], system: list[Any], last: Frame | None) -> Envelope:
        prompt = (request.get(wire.system_field) if wire.system_field else None) or None
        options = {
            name: request[name] for name in OPTIONS if isinstance(request.get(name), str | float | int | dict | list)
        }

        def check_system(value: Any) -> None:
            for at, message in enumerate(value[0]):
                Message.copy_of(wire, message, f"{wire.field}[{at}]")
            content.read(value[1], wire.system_field or "")

        return Envelope(
            self._part("system", [system, prompt], last.system if last else None, check_system),
            self._part("tools", request.get("tools") or [], last.tools if last else None, _check_tools),
            self._part("options", options, last.options if last else None, lambda value: None),
        )

    def _part(self, name: str, value: Any, last: bytes | None, check: Callable[[Any], None]) -> Part:
        for digest in (last, self._latest.get(name)):
            if digest and (part := self._parts.get(digest)) and part.value == value:
                return part
        copy = plain_copy(value, name)
        check(copy)
        digest = self._latest[name] = identity(copy)
        part = self._parts.get(digest) or Part(copy, digest)
        part.value = copy  # the latest spelling is the likeliest to come again
        self._parts.put(digest, part, len(encode(copy)) + 200)
        return part


def _check_tools(tools: Any) -> None:
    for at, tool in enumerate(expect(tools, list, "tools")):
        for kind in ("function", "custom"):
            if not isinstance(expect(tool, dict, f"tools[{at}]").get(kind) or {}, dict):
                raise InvalidInput(f"tools[{at}].{kind}: expected an object.")


def _without_secrets(tool: dict[str, Any]) -> dict[str, Any]:
    return tool | {name: "[not stored]" for name in SECRET_TOOL_FIELDS if name in tool}
