"""Reading a tool's definition in any of the formats."""

from collections.abc import Mapping
from typing import Any

from worktop.wire.base import Json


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


def _body(tool: Mapping[str, Any]) -> Any:
    return tool.get("function") or tool.get("custom") or tool
