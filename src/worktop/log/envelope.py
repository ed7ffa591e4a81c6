"""The parts of a request around its history: system prompt, tools and options. Each is copied and counted once."""

from collections.abc import Callable, Mapping, Sequence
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
MOST_DERIVED = 64  # values kept with one part
PART_OVERHEAD = 200  # bytes


@dataclass(slots=True, eq=False)
class Part:
    value: Any
    digest: bytes
    _derived: dict[object, Any] = field(default_factory=dict)

    def derived[T](self, key: object, compute: Callable[[], T]) -> T:
        """Something that follows from this part alone, computed once."""
        value: T | None = self._derived.get(key)
        if value is None:
            if len(self._derived) > MOST_DERIVED:
                self._derived.clear()
            value = self._derived[key] = compute()
        return value


class Envelope(NamedTuple):
    system: Part
    """The leading system messages, and the format's own field for a system prompt."""
    tools: Part
    options: Part

    def system_tokens(self, wire: Wire, counter: Counter, counted_by: str) -> int:
        """With the request's overhead and output schema."""
        messages, prompt = self.system.value
        request = self.options.value | {wire.system_field or "system": prompt, "tools": self.tools.value}
        return self.system.derived(
            (counted_by, self.options.digest, bool(self.tools.value)),
            lambda: counter.frame(request) + sum(map(counter.message, messages)),
        )

    def tools_tokens(self, counter: Counter, counted_by: str) -> int:
        return self.tools.derived(counted_by, lambda: counter.tools(self.tools.value))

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

        offered = (last.choice.catalogue if last.choice else last.tools) if last else None
        offered = last.added.given if last and last.added else offered
        return Envelope(
            self._part("system", [system, prompt], last.system if last else None, check_system),
            self._part("tools", request.get("tools") or [], offered, _check_tools),
            self._part("options", options, last.options if last else None, lambda value: None),
        )

    def narrowed(self, envelope: Envelope, places: Sequence[int], last: Frame | None) -> Envelope:
        """With only the tools at `places`."""
        tools = [envelope.tools.value[at] for at in places]
        return envelope._replace(tools=self._part("chosen tools", tools, last.tools if last else None, _check_tools))

    def extended(self, envelope: Envelope, more: Sequence[Any], key: object) -> Envelope:
        """With more tools, which `key` stands for."""
        given = envelope.tools
        tools = given.derived(key, lambda: self._part("extended tools", [*given.value, *more], None, _check_tools))
        return envelope._replace(tools=tools)

    def _part(self, name: str, value: Any, last: bytes | None, check: Callable[[Any], None]) -> Part:
        for digest in (last, self._latest.get(name)):
            if digest and (part := self._parts.get(digest)) and part.value == value:
                return part
        copy = plain_copy(value, name)
        check(copy)
        digest = self._latest[name] = identity(copy)
        part = self._parts.get(digest) or Part(copy, digest)
        part.value = copy  # the latest spelling is the likeliest to come again
        self._parts.put(digest, part, len(encode(copy)) + PART_OVERHEAD)
        return part


def _check_tools(tools: Any) -> None:
    for at, tool in enumerate(expect(tools, list, "tools")):
        for kind in ("function", "custom"):
            if not isinstance(expect(tool, dict, f"tools[{at}]").get(kind) or {}, dict):
                raise InvalidInput(f"tools[{at}].{kind}: expected an object.")


def _without_secrets(tool: dict[str, Any]) -> dict[str, Any]:
    return tool | {name: "[not stored]" for name in SECRET_TOOL_FIELDS if name in tool}
