"""Reads JSON of any shape without raising: a count must be possible for whatever a provider might accept."""

import json
from typing import Any

MAX_DEPTH = 48
"""How far nested content is followed. Real requests stay far short of it."""


def as_dict(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else []


def as_str(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_count(holder: object, key: str) -> int:
    value = as_dict(holder).get(key)
    return value if type(value) is int and value > 0 else 0


def has_count(holder: object, *keys: str) -> bool:
    """Whether any of them is given, if only as zero."""
    return any(type(as_dict(holder).get(key)) is int for key in keys)


def as_json(value: object, *, compact: bool = False) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":") if compact else None, default=str)
    except TypeError, ValueError, RecursionError:  # not JSON, so it cannot be sent either
        return ""


def from_json(text: str) -> object:
    """The value in a JSON text, or the text itself if it is not JSON."""
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return text
