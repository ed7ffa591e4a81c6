"""A private copy of one message, with its identity. The limits on size and nesting are enforced here."""

import json
from collections.abc import Callable, Iterator, Mapping
from hashlib import blake2b
from typing import Any

import msgspec

from worktop.errors import InvalidInput, LimitExceeded
from worktop.formats.base import Json, View, kind_of
from worktop.formats.content import MARKERS, NESTED, is_text
from worktop.formats.format import Format
from worktop.text import well_formed

MAX_MESSAGES = 200_000
MAX_MESSAGE_BYTES = 64 * 2**20
MAX_DEPTH = 100
_SLICE = 2**20  # characters


_IMMUTABLE = {str, int, float, bool, type(None)}


class Message(msgspec.Struct, eq=False, gc=False):
    """A long session has too many for the collector to follow, so nothing derived from one may refer back to it."""

    fmt: Format
    raw: Json
    hash: bytes
    _view: View | None = None
    _derived: dict[object, Any] = {}

    @classmethod
    def copy_of(cls, fmt: Format, given: Any, path: str) -> Message:
        """Check and copy a caller's message, which may be an SDK's object. Errors start with `path`."""
        raw = plain_copy(given, path)
        if not isinstance(raw, dict):
            raise InvalidInput(f"{path}: expected a message object, got {kind_of(raw)}.")
        message = cls(fmt, raw, identity(raw))
        try:
            message._view = fmt.view(raw)
        except InvalidInput as error:
            raise InvalidInput(f"{path}.{error}") from None
        names = [name for call in message.view.calls for name in call[:2]]
        if any(well_formed(name) != name for name in names):
            raise InvalidInput(f"{path}: a call's id or name holds a lone surrogate.")
        return message

    @property
    def view(self) -> View:
        if self._view is None:
            self._view = self.fmt.view(self.raw)
        return self._view

    def has_derived(self, key: object) -> bool:
        return key in self._derived

    def derived[T](self, key: object, compute: Callable[[], T]) -> T:
        """Something that follows from this message alone, computed once."""
        if key not in self._derived:
            self._derived[key] = compute()
        value: T = self._derived[key]
        return value


def _from_sdk(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "model_dump") and not isinstance(value, type):  # as the SDKs themselves would send it
        hidden = getattr(value, "__api_exclude__", None)
        return value.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude=hidden)
    raise TypeError(f"{kind_of(value)} is not JSON")


_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_from_sdk).encode
_to_sorted_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True).encode


def encode(value: Any) -> bytes:
    """JSON that `json.loads` reads back exactly, lone surrogates included."""
    return b"".join(_encoded(value, _to_json))


def _encoded(value: Any, to_json: Callable[[Any], str]) -> Iterator[bytes]:
    """In slices, where it holds a huge text. One emoji makes each whole copy of that four times its size in UTF-8."""
    if not _holds_huge_text(value):
        yield to_json(value).encode("utf-8", "surrogatepass")
    elif type(value) is str:
        yield b'"'
        for at in range(0, len(value), _SLICE):
            yield to_json(value[at : at + _SLICE])[1:-1].encode("utf-8", "surrogatepass")
        yield b'"'
    elif type(value) is list:
        for at, child in enumerate(value):
            yield b"," if at else b"["
            yield from _encoded(child, to_json)
        yield b"]"
    else:
        for at, key in enumerate(sorted(value) if to_json is _to_sorted_json else value):
            yield (b"," if at else b"{") + encode({key: 0})[1:-2]
            yield from _encoded(value[key], to_json)
        yield b"}"


def _holds_huge_text(value: Any) -> bool:
    kind = type(value)
    if kind is str:
        return len(value) > _SLICE
    return (kind is dict or kind is list) and any(map(_holds_huge_text, value.values() if kind is dict else value))


def plain_copy(value: Any, path: str) -> Any:
    """As plain JSON values. It shares its strings with `value`, so that comparing the two later is quick."""
    try:
        size = sum(map(len, _encoded(value, _to_json)))
        if size <= MAX_MESSAGE_BYTES:
            return _copied(value, MAX_DEPTH)
    except RecursionError:
        raise LimitExceeded(f"{path}: nested more than {MAX_DEPTH} levels deep.") from None
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"{path}: {error}.") from error
    raise LimitExceeded(f"{path}: {size:,} bytes is over the limit of {MAX_MESSAGE_BYTES:,}.")


def _copied(value: Any, depth: int) -> Any:
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if depth == 0:
        raise RecursionError
    if kind is list:
        return [_copied(child, depth - 1) for child in value]
    if kind is dict and set(map(type, value)) <= {str}:
        return {key: _copied(child, depth - 1) for key, child in value.items()}
    return _copied(json.loads(encode(value)), depth)  # an SDK's object, a tuple, an enum


def deeper_than(value: Any, depth: int) -> bool:
    level = [value]
    for _ in range(depth + 1):
        level = [node for node in level if isinstance(node, dict | list)]
        if not level:
            return False
        level = [child for node in level for child in (node.values() if isinstance(node, dict) else node)]
    return True


def identity(raw: Any) -> bytes:
    """A hash that stays the same when a client moves its cache markers or respells a text as one text part."""
    digest = blake2b(digest_size=12)
    for piece in _encoded(_essence(raw), _to_sorted_json):
        digest.update(piece)
    return digest.digest()


def _essence(node: Any) -> Any:
    if isinstance(node, list):
        parts = [_essence(part) for part in node]
        lone_text = len(parts) == 1 and isinstance(parts[0], dict) and is_text(parts[0]) and len(parts[0]) == 2
        return parts[0].get("text", parts) if lone_text else parts
    if isinstance(node, dict):
        return {
            field: _essence(value) if field in NESTED else value
            for field, value in node.items()
            if value is not None and field not in MARKERS
        }
    return node
