"""Writes tool and output schemas as OpenAI's models read them, so that the result can be counted."""

from typing import Any

from worktop.formats.shapes import MAX_DEPTH, as_dict, as_json, as_list, as_str

# Definitions are written out at each use. The limit stops those that refer to each other from multiplying for ever.
_MAX_REFERENCES = 200


def typescript(name: str, description: str, schema: dict[str, Any]) -> str:
    """One function, as a TypeScript declaration with its descriptions as comments."""
    parameters = f"_: {_Types(schema).write(schema, ())}" if schema.get("properties") else ""
    return f"{_comment(description)}type {name} = ({parameters}) => any;\n\n"


def output_format(name: str, description: str, schema: object) -> str:
    """An output schema, as a section of the system prompt."""
    return f"# Response Formats\n\n## {name}\n\n{_comment(description)}{as_json(_shown(schema, 0), compact=True)}"


def _shown(schema: object, depth: int) -> object:
    """A schema without the keywords that only constrain decoding."""
    if depth < MAX_DEPTH and isinstance(schema, dict):
        return {k: _shown(v, depth + 1) for k, v in schema.items() if k not in ("required", "additionalProperties")}
    if depth < MAX_DEPTH and isinstance(schema, list):
        return [_shown(item, depth + 1) for item in schema]
    return schema


def _comment(text: object) -> str:
    return f"// {text}\n" if as_str(text) else ""


class _Types:
    """Writes the types of one schema. `path` holds a step for each level: a definition's name, or nothing."""

    def __init__(self, root: dict[str, Any]) -> None:
        self._definitions = as_dict(root.get("definitions")) | as_dict(root.get("$defs"))
        self._references_left = _MAX_REFERENCES

    def write(self, value: object, path: tuple[str, ...]) -> str:
        schema, inner = as_dict(value), (*path, "")
        if len(path) > MAX_DEPTH:
            return as_json(schema)
        if name := as_str(schema.get("$ref")).rpartition("/")[2]:
            if name in path or not self._references_left:
                return name
            self._references_left -= 1
            return self.write(self._definitions.get(name), (*path, name))
        if values := [schema["const"]] if "const" in schema else as_list(schema.get("enum")):
            return " | ".join(map(as_json, values))
        if choices := as_list(schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")):
            return " | ".join(self.write(choice, inner) for choice in choices)
        kinds = as_list(schema.get("type")) or [schema.get("type")]
        if schema.get("properties"):
            return self._object(schema, inner)
        if "array" in kinds:
            return self.write(schema.get("items"), inner) + "[]"
        return " | ".join("number" if kind == "integer" else as_str(kind) or "any" for kind in kinds)

    def _object(self, schema: dict[str, Any], path: tuple[str, ...]) -> str:
        required = set(map(as_str, as_list(schema.get("required"))))
        lines = [_comment(schema.get("title")), _comment(schema.get("description")), "{\n"]
        for name, value in as_dict(schema["properties"]).items():
            field = as_dict(value)
            default = f" // default: {as_json(field['default'])}" if "default" in field else ""
            if not field.get("properties"):  # an object writes its own
                title = _comment(field.get("title"))
                lines += [title, "//\n" if title else "", _comment(field.get("description"))]
            lines.append(f"{name}{'' if name in required else '?'}: {self.write(field, path)},{default}\n")
        return "".join(lines) + "}"
