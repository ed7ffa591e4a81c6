"""Finding what a request uses of the things that OpenAI or Anthropic has stored: files, containers, items."""

from worktop.formats.base import Json

_IDS = frozenset({"file_id", "file_ids", "vector_store_ids", "container_id"})
_HANDLES = frozenset({"container", "audio"})  # an id, an object with one, or just options
_DATA = frozenset({"input", "arguments", "parameters", "input_schema", "output_schema", "input_examples", "schema"})
"""A tool of the application's may well take a `file_id` of its own."""
_UNREAD = _DATA | {"metadata", "annotations", "citations", "results"}


def stored_part(request: Json) -> str | None:
    """The field by which a request uses something that the provider has stored, if it does."""
    items = request.get("input")
    if isinstance(items, list) and any(isinstance(item, dict) and _is_reference(item) for item in items):
        return "An item's id"
    nodes: list[object] = [items, request]
    while nodes:
        node = nodes.pop()
        if isinstance(node, list):
            nodes += node
        elif isinstance(node, dict):
            for name, value in node.items():
                if value and _names_stored(node, name):
                    return str(name)
                if name == "variables" and isinstance(value, dict):  # a prompt's, which may have any name
                    nodes += value.values()
                elif isinstance(value, dict | list) and name not in _UNREAD:
                    nodes.append(value)
    return None


def _is_reference(item: Json) -> bool:
    if item.get("type") == "reasoning":
        return not (item.get("encrypted_content") or item.get("content"))
    if "id" in item and {name for name, value in item.items() if value is not None} <= {"id", "type", "status"}:
        return True
    return item.get("type") == "item_reference" or ("id" in item and not item.get("type") and "role" not in item)


def _names_stored(node: Json, name: str) -> bool:
    if name in _HANDLES:
        return isinstance(node[name], str) or (isinstance(node[name], dict) and bool(node[name].get("id")))
    return name in _IDS and not str(node.get("type")).endswith("code_execution_output")  # only a listing
