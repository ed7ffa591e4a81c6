"""Making a tool of a typed function, which its signature and docstring describe to the model."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_type_hints, overload

import docstring_parser
import pydantic
from pydantic.json_schema import GenerateJsonSchema

from worktop.agent.run import Run
from worktop.agent.tools import Allow, Tool, ToolError, problems
from worktop.errors import SettingsError
from worktop.formats import Json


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
