"""Reading a tool's definition in any of the formats."""

from collections.abc import Iterable, Mapping
from typing import Any

from worktop.errors import InvalidInput
from worktop.formats.base import Json, expect

_SECRET_FIELDS = ("authorization", "headers")  # of a remote MCP server


def tool_name(tool: Any) -> str | None:
    name = _body(tool).get("name") if isinstance(tool, Mapping) else None
    return name if isinstance(name, str) else None


def tool_parts(tool: Json) -> tuple[str, str, Any]:
    """Its name, its description and the schema of its parameters."""
    body = _body(tool)
    schema = body.get("parameters") or body.get("input_schema")
    return str(body.get("name") or ""), str(body.get("description") or ""), schema


def is_built_in(tool: Json) -> bool:
    """Whether the provider defines it, and not the application."""
    return tool.get("type") not in (None, "function", "custom")


def is_deferred(tool: Json) -> bool:
    """Whether the provider loads it only once the model has searched for it."""
    return bool(tool.get("defer_loading"))


def deferred(tool: Json) -> Json:
    return tool | {"defer_loading": True}


def allowed_tools(names: Iterable[str]) -> Json:
    """A `tool_choice`."""
    return {"type": "allowed_tools", "tools": [{"name": name} for name in names]}


def check_tools(tools: Any) -> None:
    for at, tool in enumerate(expect(tools, list, "tools")):
        for kind in ("function", "custom"):
            if not isinstance(expect(tool, dict, f"tools[{at}]").get(kind) or {}, dict):
                raise InvalidInput(f"tools[{at}].{kind}: expected an object.")


def without_secrets(tool: Json) -> Json:
    return tool | {name: "[not stored]" for name in _SECRET_FIELDS if name in tool}


def _body(tool: Mapping[str, Any]) -> Any:
    return tool.get("function") or tool.get("custom") or tool
