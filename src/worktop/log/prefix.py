"""What a request holds ahead of its history: system prompt, tools and options. Each is copied and counted once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from worktop.cache import Cache
from worktop.formats import Format, Message
from worktop.formats.message import encode, identity, plain_copy
from worktop.formats.tools import check_tools, without_secrets
from worktop.log.records import RequestConfig
from worktop.tokens import Counter

MOST_DERIVED = 64  # values kept with one blob
BLOB_OVERHEAD = 200  # bytes


@dataclass(slots=True, eq=False)
class Blob:
    value: Any
    hash: bytes
    _derived: dict[object, Any] = field(default_factory=dict)

    def derived[T](self, key: object, compute: Callable[[], T]) -> T:
        """Something that follows from this blob alone, computed once."""
        value: T | None = self._derived.get(key)
        if value is None:
            if len(self._derived) > MOST_DERIVED:
                self._derived.clear()
            value = self._derived[key] = compute()
        return value


class RequestPrefix(NamedTuple):
    system: Blob
    """The leading system messages, and the format's own field for a system prompt."""
    tools: Blob
    options: Blob

    def system_tokens(self, fmt: Format, counter: Counter, counted_by: str) -> int:
        """With the request's overhead and output schema."""
        messages, prompt = self.system.value
        request = self.options.value | {fmt.system_field or "system": prompt, "tools": self.tools.value}
        return self.system.derived(
            (counted_by, self.options.hash, bool(self.tools.value)),
            lambda: counter.overhead(request) + sum(map(counter.message, messages)),
        )

    def tools_tokens(self, counter: Counter, counted_by: str) -> int:
        return self.tools.derived(counted_by, lambda: counter.tools(self.tools.value))

    def blobs(self, known: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
        """The blobs that a session has yet to store."""
        return {
            blob.hash: encode([without_secrets(tool) for tool in blob.value] if blob is self.tools else blob.value)
            for blob in self
            if blob.hash not in known
        }


class PrefixCache:
    """Shares blobs between sessions, most of which have the same system prompt and tools."""

    def __init__(self, capacity: int) -> None:
        self._blobs = Cache[bytes, Blob](capacity)
        self._latest: dict[str, bytes] = {}
        """By name. A new session likely has these too, and comparing is far cheaper than copying and hashing."""

    def read(
        self, fmt: Format, request: Mapping[str, Any], system: list[Any], last: RequestConfig | None
    ) -> RequestPrefix:
        prompt = (request.get(fmt.system_field) if fmt.system_field else None) or None
        options = {
            name: request[name]
            for name in fmt.options
            if isinstance(request.get(name), str | float | int | dict | list)
        }

        def check_system(value: Any) -> None:
            for at, message in enumerate(value[0]):
                Message.copy_of(fmt, message, f"{fmt.field}[{at}]")
            fmt.system_text(value[1])

        return RequestPrefix(
            self._blob("system", [system, prompt], last.system if last else None, check_system),
            self._blob("tools", request.get("tools") or [], last.given_tools if last else None, check_tools),
            self._blob("options", options, last.options if last else None, lambda value: None),
        )

    def narrowed(self, prefix: RequestPrefix, places: Sequence[int], last: RequestConfig | None) -> RequestPrefix:
        """With only the tools at `places`."""
        tools = [prefix.tools.value[at] for at in places]
        return prefix._replace(tools=self._blob("chosen tools", tools, last.tools if last else None, check_tools))

    def extended(self, prefix: RequestPrefix, more: Sequence[Any], key: object) -> RequestPrefix:
        """With more tools, which `key` stands for."""
        given = prefix.tools
        tools = given.derived(key, lambda: self._blob("extended tools", [*given.value, *more], None, check_tools))
        return prefix._replace(tools=tools)

    def _blob(self, name: str, value: Any, last: bytes | None, check: Callable[[Any], None]) -> Blob:
        last = last or self._latest.get(name)
        if last and (blob := self._blobs.get(last)) and blob.value == value:
            return blob
        copy = plain_copy(value, name)
        check(copy)
        key = identity(copy)
        blob = self._blobs.get(key) or Blob(copy, key)
        blob.value = copy  # the latest spelling is the likeliest to come again
        self._blobs.put(key, blob, len(encode(copy)) + BLOB_OVERHEAD)
        self._latest[name] = key
        return blob
