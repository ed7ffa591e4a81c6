"""Tools, their calls and results, and the approvals that a call may wait for."""

import dataclasses
import inspect
import json
import logging
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import pydantic
import pydantic_core

from worktop.agent.run_view import RunView
from worktop.errors import InvalidInput, SettingsError, WorktopError
from worktop.formats import FORMATS, Json

Allow = Callable[[RunView], object]

LONGEST_ERROR = 400  # characters
SHORTEST_SECRET = 8

logger = logging.getLogger("worktop.agent")


class ToolError(WorktopError):
    """Raise it in a tool or a tool wrapper to tell the model what to fix. It is not logged as a fault."""


@dataclass(frozen=True, eq=False)
class Tool:
    """Make one with `tool`, or directly from a JSON schema and a function of keyword arguments."""

    name: str
    description: str
    schema: Json
    function: Callable[..., Any]
    allow: Allow | None = None
    parse: Callable[[Json], Json] = dict
    """From the model's arguments to the function's. Raises `ToolError`."""
    run_parameter: str | None = None
    _definitions: dict[str, Json] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", self.name):
            raise SettingsError(f"Tool {self.name!r}: providers take names of 1 to 64 ASCII letters, digits, _ and -.")
        if inspect.iscoroutinefunction(self.allow):
            raise SettingsError(f"Tool {self.name!r}: allow must be a plain function. Put what it needs in context.")

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self.function(*arguments, **named)

    def definition(self, api: str) -> Json:
        if api not in self._definitions:
            self._definitions[api] = FORMATS[api].tool(self.name, self.description, self.schema)
        return self._definitions[api]

    def allowed(self, run: RunView) -> bool:
        return self.allow is None or permits(self.allow, run)


@dataclass(frozen=True, slots=True)
class Approval:
    """A tool call that waits for a person."""

    id: str
    tool: str
    arguments: Json
    place: int
    """Among the calls of its reply."""


@dataclass(frozen=True, slots=True)
class Decision:
    action: Literal["approve", "edit", "reject"]
    arguments: Json | None = None
    """With "edit": what to call the tool with instead."""
    reason: str = ""
    """With "reject": what the model is told."""

    def __post_init__(self) -> None:
        if self.action not in ("approve", "edit", "reject"):
            raise InvalidInput(f"A decision is approve, edit or reject, not {self.action!r}.")
        if (self.action == "edit") != isinstance(self.arguments, dict):
            raise InvalidInput('The decision "edit" needs arguments, and the others take none.')


@dataclass(frozen=True)
class Replaceable:
    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)


@dataclass(frozen=True)
class ToolCall(Replaceable):
    run: RunView = field(repr=False)
    id: str
    name: str
    arguments: Json
    tool: Tool | None = field(default=None, repr=False)
    """Wrappers see only calls that have one."""
    decision: Decision | None = None
    """If a person has approved or edited it."""


@dataclass(frozen=True)
class ToolResult(Replaceable):
    text: str
    """What the model is shown."""
    failed: bool = False
    value: Any = None
    """What the tool returned."""
    paused: bool = False
    """The call waits for a person's approval."""


def permits(allow: Allow, run: RunView) -> bool:
    """A rule that fails, as on a context without the key that it reads, permits nothing."""
    try:
        verdict = allow(run)
    except Exception as error:
        logger.warning("A tool is withheld, because its rule raised %r.", error)
        return False
    return bool(verdict) and not inspect.isawaitable(verdict)


def names_of(tools: Iterable[Tool | str]) -> frozenset[str]:
    given = [tools] if isinstance(tools, str | Tool) else tools
    return frozenset(
        one if isinstance(one, str) else one.name if isinstance(one, Tool) else one.__name__ for one in given
    )


def no_such_tool(name: str) -> ToolError:
    """The same words for a hidden tool as for one that does not exist."""
    return ToolError(f"There is no tool {name[:64]!r} for this request. Use one of those offered.")


def problems(error: pydantic.ValidationError) -> str:
    return "; ".join(f"{'.'.join(map(str, one['loc'])) or 'value'}: {one['msg']}" for one in error.errors()) + "."


def text_of(value: Any) -> str:
    if value is None or isinstance(value, str):
        return "Done." if value is None else value
    return json.dumps(pydantic_core.to_jsonable_python(value, fallback=str), ensure_ascii=False, separators=(",", ":"))


def one_line(error: Exception, context: Mapping[str, Any]) -> str:
    """An error as the model sees it. An unforeseen one may quote a key from the context, as in a URL."""
    text = str(error)
    if not isinstance(error, ToolError):
        text = f"{type(error).__name__}: {text}"
        for secret in sorted(_texts(context), key=len, reverse=True):
            text = text.replace(secret, "[hidden]")
    return "Error: " + " ".join(text.split())[:LONGEST_ERROR]


def _texts(value: Any) -> list[str]:
    if isinstance(value, Mapping | list | tuple):
        return [text for one in (value.values() if isinstance(value, Mapping) else value) for text in _texts(one)]
    return [value] if isinstance(value, str) and len(value) >= SHORTEST_SECRET else []
