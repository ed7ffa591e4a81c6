"""What in a request takes tokens. A format lists these parts, and `tokens.Counter` prices them for a model."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple


class Markup(NamedTuple):
    """Delimiters or instructions that the provider adds. Each name is a size in `tokens.families.Family`."""

    name: Literal[
        "message", "parallel", "tools", "deferred_tools", "forced_tool", "thinking", "system", "system_with_tools"
    ]


class ToolUse(NamedTuple):
    name: str
    arguments: Any
    """An object, or the text that the model wrote."""
    namespace: str = ""


class ToolDefinition(NamedTuple):
    name: str
    description: str
    schema: dict[str, Any]
    extras: str = ""


class OutputSchema(NamedTuple):
    name: str
    description: str
    schema: Any


class Media(NamedTuple):
    kind: Literal["image", "audio", "file"]
    source: str
    """Base64, or an address."""
    detail: str = ""


class Opaque(NamedTuple):
    """Base64 in an unfamiliar field. It counts as an image if it is one."""

    source: str
    tokens: int | None
    """What it takes otherwise. None for some other medium."""


class Larger(NamedTuple):
    """Two readings of the same thing, of which the larger counts."""

    one: Sequence[Countable]
    other: Sequence[Countable]


type Countable = str | int | Markup | ToolUse | ToolDefinition | OutputSchema | Media | Opaque | Larger
"""A string is text, and a number is that many tokens."""
