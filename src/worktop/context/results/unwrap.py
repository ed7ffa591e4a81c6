"""Results that arrive wrapped in strings: JSON inside JSON, or a program's printout of its result object.

Each wrapping escapes every newline and quote once more. Unwrapped, the same text is shorter and easier to read.
"""

import re

from worktop.context.results.tables import Row, rows_of
from worktop.text import fence_for

WORTH_UNWRAPPING = 100  # characters
MOST_WRAPPINGS = 4

# A tool that clips its own output leaves the last string open.
# An escaped quote opens none: in a string that never closes, each would be another scan to the end of the line.
_STRING = re.compile(r""""(?<!\\")((?:[^"\\\n]++|\\.)*+)(?:"|\\?\Z)|'(?<!\\')((?:[^'\\\n]++|\\.)*+)(?:'|\\?\Z)""")
_PRINTOUT = re.compile(r"\w+[=(]|[\[{]")
# As JSON, or as Python prints it.
_MCP_RESULT = re.compile(r"""\W*(?:_?meta\W+\w+\W+)?content\W+(?:TextContent\()?type\W+text\W+text"?[:=] ?(?=["'])""")
_MCP_BLOCK = re.compile(r"type\W{1,6}(?:text|image|audio|resource)\b")
_MCP_ERROR = re.compile(r"isError\W+[Tt]rue")
_LABEL = re.compile(r"([^\n{\[]{1,80}:)\s*+(?=[{\[])")
_ESCAPE = re.compile(r"""\\(?:u[0-9a-fA-F]{4}|U000[0-9a-f]{5}|x[0-9a-fA-F]{2}|[bfnrt\\"'/])""")
_ESCAPED = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}


def readable(text: str) -> list[Row] | None:
    """The rows of a one-line result that has a more readable form. Longer texts may be files, and stay as they are."""
    return None if "\n" in text.strip() else unwrapped(text.strip())


def mcp_text(text: str) -> tuple[str, bool]:
    """The text inside an MCP result that has only one block, and whether it is marked as an error."""
    failed = False
    for _ in range(MOST_WRAPPINGS):
        opening = _MCP_RESULT.match(text)
        string = opening and _STRING.match(text, opening.end())
        if not string or _MCP_BLOCK.search(rest := text[string.end() :]):
            break
        text, failed = _contents(string), failed or bool(_MCP_ERROR.search(rest))
    return text, failed


def unwrapped(text: str, depth: int = 0) -> list[Row] | None:
    """None unless `text` is JSON, or consists mostly of wrapped strings."""
    if depth > MOST_WRAPPINGS:
        return None
    outer = rows_of(text)
    if outer is None:
        wrapped = (
            sum(len(string[0]) for string in _STRING.finditer(text) if _wraps(string)) if _PRINTOUT.match(text) else 0
        )
        if wrapped * 2 <= len(text):
            return None
    if outer is not None and all(row.tabular or len(row.text) <= WORTH_UNWRAPPING for row in outer):
        return outer
    rows: list[Row] = []
    places: list[int] = []
    for row in outer or [Row(text, None)]:
        places.append(len(rows))
        parent, done = None if row.parent is None else places[row.parent], 0
        for string in filter(_wraps, () if row.tabular else _STRING.finditer(row.text)):
            nested = _inside(_contents(string), depth + 1)
            fence = fence_for("\n".join(one.text for one in nested))
            rows.append(Row(row.text[done : string.start()] + fence, parent))
            start, done = len(rows), string.end()
            rows += _moved(nested, start)
            rows.append(Row(fence, None))
        if done < len(row.text):
            rows.append(row._replace(text=row.text[done:], parent=parent))
    return rows


def _contents(string: re.Match[str]) -> str:
    inner = _ESCAPE.sub(_unescaped, string[1] or string[2] or "")
    return inner.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # joins an emoji's two escapes


def _inside(text: str, depth: int) -> list[Row]:
    """The rows of a string's contents. JSON may follow a label, as in "Error: {...}"."""
    label = _LABEL.match(text)
    if label and (rows := unwrapped(text[label.end() :].strip(), depth)):
        return [Row(label[1], None), *_moved(rows, 1)]
    return unwrapped(text.strip(), depth) or [Row(text, None)]


def _moved(rows: list[Row], start: int) -> list[Row]:
    return [row._replace(parent=None if row.parent is None else start + row.parent) for row in rows]


def _wraps(string: re.Match[str]) -> bool:
    body = string[1] or string[2] or ""
    return len(body) > WORTH_UNWRAPPING and ("\\n" in body or body[0] in "[{")


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[0][1:]
    return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPED.get(code, code)
