"""JSON as labelled text and tables, with nothing lost.

    order: A17
    address: {city: Hangzhou, zip: "310000"}
    items (2 rows): sku|price|options.colour
    K-1|12.50|red
    K-2|8.00|blue

Numbers keep their digits. A string is quoted only where it could be misread.
"""

import json
import re
from collections.abc import Collection
from typing import Any, NamedTuple

INLINE_WIDTH = 200
MAX_DEPTH = 40

_MISREAD = re.compile(
    r"""^$ | ^[\s"-] | [\s:]$                                         # an edge that would be lost
      | [\x00-\x1f\x85\u2028\u2029|{}\[\]] | [,:]\                    # our own punctuation
      | ^(?:true|false|null|NaN|Infinity|\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)$  # another type""",
    re.VERBOSE,
)
_CONSTANTS = {True: "true", False: "false", None: "null"}
_quoted = json.JSONEncoder(ensure_ascii=False).encode


class Row(NamedTuple):
    text: str
    parent: int | None
    """The row that this one means little without: its table's header, or the key above it."""
    tabular: bool = False


class _Literal(str):
    """A number, as it was written."""


def rows_of(text: str, omit: Collection[str] = ()) -> list[Row] | None:
    """None unless `text` is a JSON object or array. Fields named in `omit` are left out, at any depth."""
    if text.lstrip()[:1] not in ("{", "["):
        return None
    rows: list[Row] = []
    try:
        value = _parse(text)
        _write(rows, "", _without(value, omit) if omit else value, 0, None)
    except ValueError, RecursionError:
        return None
    return rows


def fields_of(text: str) -> dict[str, Any]:
    """Empty unless `text` is a JSON object."""
    try:
        value = _parse(text)
    except ValueError, RecursionError:
        return {}
    return value if isinstance(value, dict) else {}


def _without(value: Any, omit: Collection[str]) -> Any:
    if isinstance(value, dict):
        return {key: _without(child, omit) for key, child in value.items() if key not in omit}
    return [_without(child, omit) for child in value] if isinstance(value, list) else value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("a repeated key would be lost")
    return fields


_parse = json.JSONDecoder(
    parse_int=_Literal, parse_float=_Literal, parse_constant=_Literal, object_pairs_hook=_object
).decode


def _write(rows: list[Row], label: str, value: Any, depth: int, parent: int | None) -> None:
    if depth > MAX_DEPTH:
        raise ValueError("too deep to read as text")
    indent = " " * max(depth - 1, 0)
    if table := _table(value):
        header, lines = table
        rows.append(Row(f"{indent}{label} {header}" if label else header, parent))
        parent = len(rows) - 1
        rows.extend(Row(indent + line, parent, tabular=True) for line in lines)
        return
    lead = indent + {"": "", "-": "- "}.get(label, f"{label}: ")
    flat = _is_flat(value)
    if flat or (len(value) < INLINE_WIDTH // 4 and (label or isinstance(value, list))):
        inline = _inline(value)
        if flat or len(inline) <= INLINE_WIDTH:
            rows.append(Row(lead + inline, parent))
            return
    if label:
        rows.append(Row(lead.rstrip(), parent))
        parent = len(rows) - 1
    for key, child in value.items() if isinstance(value, dict) else ((None, child) for child in value):
        _write(rows, "-" if key is None else _key(key), child, depth + 1, parent)


def _inline(value: Any) -> str:
    if isinstance(value, str):
        plain = isinstance(value, _Literal) or not _MISREAD.search(value)
        return value if plain else _quoted(value)
    if isinstance(value, dict):
        return f"{{{', '.join([f'{_key(key)}: {_inline(child)}' for key, child in value.items()])}}}"
    return f"[{', '.join(map(_inline, value))}]" if isinstance(value, list) else _CONSTANTS[value]


def _is_flat(value: Any) -> bool:
    """A plain value or a list of them, which stays on one line however long it is."""
    return not value or not any(
        isinstance(child, dict | list) for child in (value if isinstance(value, list) else [value])
    )


def _key(key: str) -> str:
    """A key is always a string, so digits need no quotes. A dot does: it joins a table's nested columns."""
    return key if key.isalnum() or key.isidentifier() or not ("." in key or _MISREAD.search(key)) else _quoted(key)


def _table(value: Any) -> tuple[str, list[str]] | None:
    """A header and lines, if `value` is a list, a map or a list of lists of objects that all have the same keys."""
    records = list(value.values()) if isinstance(value, dict) else value
    grouped = isinstance(value, list) and all(isinstance(group, list) and group for group in value)
    if grouped:
        records = [record for group in value for record in group]
    if not isinstance(records, list) or len(records) < 2 or not _uniform(records):
        return None
    columns, shape = _columns(records), f"{len(records)} rows"
    if grouped:
        shape += f" in {len(value)} groups"
        columns = [("group", [str(number) for number, group in enumerate(value, 1) for _ in group]), *columns]
    if isinstance(value, dict):
        keys = [_inline(key) for key in value]
        keyed_by = next((name for name, cells in columns if cells == keys and name != "key"), None)
        shape += f" by {keyed_by or 'key'}"
        columns = columns if keyed_by else [("key", keys), *columns]
    header = f"({shape}): {'|'.join(name for name, _ in columns)}"
    return header, ["|".join(cells) for cells in zip(*(cells for _, cells in columns), strict=True)]


def _uniform(records: list[Any]) -> bool:
    return all(isinstance(record, dict) and record and record.keys() == records[0].keys() for record in records)


def _columns(records: list[dict[str, Any]], prefix: str = "") -> list[tuple[str, list[str]]]:
    columns = []
    for key in records[0]:
        cells = [record[key] for record in records]
        if _uniform(cells) and len(prefix) + len(key) <= INLINE_WIDTH:  # each column would repeat a long key
            columns += _columns(cells, f"{prefix}{_key(key)}.")
        else:
            columns.append((prefix + _key(key), [_inline(cell) for cell in cells]))
    return columns
