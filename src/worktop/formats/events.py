"""Server-sent events: cutting a stream into them wherever its chunks happen to end, and writing them."""

import json
import re
from typing import Any

import msgspec

from worktop.formats.base import Json

_END = re.compile(rb"\n\r?\n|\r\r")
_DATA = re.compile(rb"(?:^|(?<=[\r\n]))data: ?([^\r\n]*)")


class Splitter:
    def __init__(self) -> None:
        self._waiting = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        """The events that `chunk` completes, byte for byte. An empty chunk ends the stream."""
        searched = max(len(self._waiting) - 2, 0)
        self._waiting += chunk
        ends = [found.end() for found in _END.finditer(self._waiting, searched)] if chunk else [len(self._waiting)]
        events = [bytes(self._waiting[start:end]) for start, end in zip([0, *ends], ends, strict=False) if end]
        del self._waiting[: ends[-1] if ends else 0]
        return events


def data_of(event: bytes) -> Json | None:
    """None for a comment, "[DONE]", or anything else that is not a JSON object."""
    return object_in(b"\n".join(_DATA.findall(event)))


def event_of(data: Json) -> bytes:
    kind = data.get("type")
    name = b"event: %s\n" % kind.encode() if isinstance(kind, str) and kind.isprintable() else b""
    return b"%sdata: %s\n\n" % (name, dumps(data))


def object_in(body: bytes) -> Json | None:
    try:
        value = loads(body)
    except ValueError, RecursionError:
        return None
    return value if isinstance(value, dict) else None


# msgspec is several times faster, but refuses the lone surrogates that JavaScript leaves when it cuts a text.


def loads(body: bytes) -> Any:
    try:
        return msgspec.json.decode(body)
    except ValueError:
        return json.loads(body)


def dumps(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return json.dumps(value).encode()
