"""Tools: typed functions, described to the model by their signature and docstring."""

import inspect
import json
import logging
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, get_type_hints, overload

import docstring_parser
import pydantic
import pydantic_core
from pydantic.json_schema import GenerateJsonSchema

from worktop.agent.run import Run, RunView
from worktop.errors import SettingsError, WorktopError
from worktop.wire import WIRES, Json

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
            self._definitions[api] = WIRES[api].tool(self.name, self.description, self.schema)
        return self._definitions[api]

    def allowed(self, run: RunView) -> bool:
        return self.allow is None or permits(self.allow, run)


def permits(allow: Allow, run: RunView) -> bool:
    """A rule that fails, as on a context without the key that it reads, permits nothing."""
    try:
        verdict = allow(run)
    except Exception as error:
        logger.warning("A tool is withheld, because its rule raised %r.", error)
        return False
    return bool(verdict) and not inspect.isawaitable(verdict)


@overload
def tool(function: Callable[..., Any], /, *, name: str | None = None, allow: Allow | None = None) -> Tool: ...
@overload
def tool(*, name: str | None = None, allow: Allow | None = None) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Callable[..., Any] | None = None, /, *, name: str | None = None, allow: Allow | None = None) -> Any:
    """Make a function a tool. A parameter of type `Run` is given the run, and hidden from the model.

    While `allow(run)` is false, the tool is neither shown nor run.
    """
    if function is None:
        return lambda function: tool(function, name=name, allow=allow)
    name, doc = name or function.__name__, docstring_parser.parse(inspect.getdoc(function) or "")
    hints, notes = get_type_hints(function, include_extras=True), {p.arg_name: p.description for p in doc.params}
    fields: dict[str, Any] = {}
    run_parameter = None
    for key, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise SettingsError(f"Tool {name!r}: a model passes arguments by name, so {parameter} cannot be one.")
        if hints.get(key, Run if key == "run" else None) is Run:
            run_parameter = key
            continue
        described: Json = {"description": notes[key]} if notes.get(key) else {}
        hint = Annotated[hints.get(key, Any), pydantic.Field(alias=key, **described)]  # type: ignore[valid-type]
        # Under an alias, a parameter may have a name that pydantic keeps for itself.
        fields[f"field_{key}"] = hint, ... if parameter.default is parameter.empty else parameter.default
    model = pydantic.create_model(name, __config__=pydantic.ConfigDict(extra="forbid"), **fields)

    def parse(arguments: Json) -> Json:
        try:
            return {key.removeprefix("field_"): value for key, value in model.model_validate(arguments)}
        except pydantic.ValidationError as error:
            raise ToolError(f"Fix the arguments and call {name} again. {problems(error)}") from None

    schema = model.model_json_schema(schema_generator=_Untitled)
    del schema["title"]
    return Tool(name, (doc.description or "").strip(), schema, function, allow, parse, run_parameter)


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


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
