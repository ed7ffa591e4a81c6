"""Splitting a text into the parts that the timeline shows whole or not at all: sentences, code blocks and records."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate

import msgspec

from worktop.context.compaction import tuning
from worktop.context.lines import facts, segments
from worktop.context.results.tables import Row

LONGEST = 200_000  # characters: the rest of a longer text is left to recall

_BLOCK = re.compile(r"(?ms)^ *(`{3,})[^`\n]*\n.*?(?:^ *\1`* *$\n?|\Z)|[^\n]+\n?")
_SENTENCE = re.compile(
    r"""(?>`[^`\n]{1,200}`|[^。！？])+?    # a code span is never split
        (?: (?<!\d)[.!?؟।]+["'”)*]*\s+ | (?<=\w\d)\.\s+ | [。！？]+[”）]?\s* | \Z )
      | .+""",
    re.VERBOSE | re.DOTALL,
)
_LIST_ITEM = re.compile(r"\s*(?:[-*•+]\s|\d{1,3}[.)、]|\|)")
_HEADING = re.compile(r"#{1,6} |\*\*[^*]+\*\*:?\s*$")
_LINE_NUMBER = re.compile(r"(?m)^ *\d+[\t→]")
_DEFINITION = re.compile(
    r"\s*(?:(?:export|pub|async|public|private|static) )*(?:def|class|func|fn|function|interface) "
)
COLUMNS = re.compile(r"(?m)(?<=\d rows)([\w ]{0,60}\)): ([^\n|]{0,200}+\|.*)$")
"""In a table's header: the end of its shape, and its columns."""
_KEY = re.compile(r"\b[A-Za-z_][\w.]*+: ")
_DEEPEST = 8  # levels of nesting
_LONGEST_LINE = 5_000  # characters: a longer one is split without regard to code spans


class Part(msgspec.Struct, gc=False):
    text: str
    """With the space or newline that follows it."""
    parent: int | None = None
    """The part that it would mislead without: its heading, its table's header, the function that it is in."""
    facts: frozenset[str] = frozenset()
    code: bool = False
    listed: bool = False
    """An item of a list."""

    @property
    def tokens(self) -> float:
        """Near enough to rank by. What is chosen is then counted."""
        return len(self.text.encode()) / 3.8 + 1

    @property
    def lines(self) -> set[str]:
        """Without indents or line numbers, to tell what another part has shown already."""
        return {line.lstrip("0123456789 \t→") for line in self.text.split("\n")} - {""}


def whole(text: str) -> Part:
    return Part(text.rstrip("\n") + "\n", None, frozenset(facts(text)))


def blocks(code: str) -> list[Part]:
    """Code, to the last space. A function is one part unless it is long. Then it is split at its blank lines, as all
    other code is, and each piece hangs on its signature."""
    lines = code.rstrip("\n").split("\n")
    bare = [_LINE_NUMBER.sub("", line) for line in lines]
    parts: list[Part] = []
    scopes: list[tuple[int, int]] = []  # indent and place
    start = 0
    while start < len(lines):
        scopes = [scope for scope in scopes if scope[0] < _indent(bare[start])][:_DEEPEST]
        parent = scopes[-1][1] if scopes else None
        if not _DEFINITION.match(bare[start]):
            stop = _end_of_block(bare, start)
        elif (stop := _end_of_function(bare, start)) == start:
            stop = start + 1
            scopes.append((_indent(bare[start]), len(parts)))
        found = frozenset(facts("\n".join(bare[start:stop])))
        parts.append(Part("\n".join(lines[start:stop]) + "\n", parent, found, code=True))
        start = stop
    return parts


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _end_of_function(lines: Sequence[str], start: int) -> int:
    """`start` if it is too long to be one part."""
    size = 0
    for at in range(start + 1, len(lines)):
        line = lines[at].strip()
        if line and _indent(lines[at]) <= _indent(lines[start]) and not line.startswith((")", "}", "]", "{", "end")):
            return at
        if (size := size + len(lines[at])) > tuning.FUNCTION:
            return start
    return len(lines)


def _end_of_block(lines: Sequence[str], start: int) -> int:
    size = 0
    for at in range(start + 1, len(lines)):
        size += len(lines[at - 1])
        after_blank = size >= tuning.BLOCK and not lines[at - 1].strip()
        if lines[at].strip() and (after_blank or size >= tuning.FUNCTION or _DEFINITION.match(lines[at])):
            return at
    return len(lines)


def sentences(text: str) -> list[Part]:
    """What a user or a model wrote. A list's items and a code block hang on the line that introduces them."""
    parts: list[Part] = []
    lead = section = None
    items: list[tuple[int, int]] = []  # the open list items: indent and place
    for block in _BLOCK.finditer(text):
        line = block[0].rstrip() + "\n"
        if not line.strip():
            continue
        indent = len(line) - len(line.lstrip())
        if block[1]:
            parts.append(Part(line, items[-1][1] if items else lead, code=True))
        elif _LIST_ITEM.match(line) or (indent and items):
            items = [item for item in items if item[0] < indent][:_DEEPEST]
            parts.append(Part(line, items[-1][1] if items else lead, listed=True))
            items.append((indent, len(parts) - 1))
            if line.startswith("|") and not (lead is not None and parts[lead].text.startswith("|")):
                lead = len(parts) - 1  # a table's header
        elif _HEADING.match(line):
            parts.append(Part(line))
            lead = section = len(parts) - 1
            items = []
        else:
            parts += (Part(sentence, section) for sentence in _sentences_of(line))
            lead, items = len(parts) - 1, []
    for part in parts:
        part.facts = frozenset(facts(part.text))
    return parts


def _sentences_of(line: str) -> Iterator[str]:
    held = ""
    for sentence in _SENTENCE.findall(line) if len(line) < _LONGEST_LINE else segments(line):
        held += sentence
        if len(held.encode()) >= tuning.SHORTEST_SENTENCE:  # "Perfect!" says nothing by itself
            yield held
            held = ""
    if held:
        yield held


def records(rows: Sequence[Row], structured: bool) -> list[Part]:
    """A result's rows, as whole records where they are `structured`, and else as passages.

    What is too large to be one record is split at the next level down, and each piece hangs on what opens it.
    """
    rows = list(_nested(rows))
    ends, sizes = list(range(1, len(rows) + 1)), [0, *accumulate(len(row.text) + 1 for row in rows)]
    for at in reversed(range(len(rows))):
        if (parent := rows[at].parent) is not None:
            ends[parent] = max(ends[parent], ends[at])
    most = tuning.RECORD if structured else tuning.PASSAGE
    if sizes[-1] <= most:
        return [_record(rows, None)] if rows else []

    parts: list[Part] = []
    places: dict[int | None, int] = {}
    at, last = 0, None
    while at < len(rows):
        row = rows[at]
        is_whole = sizes[ends[at]] - sizes[at] <= most
        stop = ends[at] if is_whole else at + 1
        # The fields that open an object say which one it is.
        is_field = structured and bool(_KEY.match(row.text)) and bool(parts)
        part = _record(rows[at:stop], places.get(row.parent, 0 if is_field else None))
        if last and is_whole and _belong_together(last, row, stop - at) and len(parts[-1].text + part.text) <= most:
            parts[-1].text += part.text
            parts[-1].facts |= part.facts
        else:
            parts.append(part)
        places[at] = len(parts) - 1
        at, last = stop, row if is_whole else None
    return parts


def without_repeated_columns(text: str, seen: set[str], mark: str) -> str:
    """`text` with `mark` for the columns of each table that has those of one in `seen`, which it adds to."""

    def header(found: re.Match[str]) -> str:
        if found[2] in seen:
            return f"{found[1]}: {mark}"
        seen.add(found[2])
        return found[0]

    return COLUMNS.sub(header, text) if " rows" in text else text


def _record(rows: Sequence[Row], parent: int | None) -> Part:
    data = "\n".join(row.text for row in rows if not COLUMNS.search(row.text))
    text = "".join(row.text + "\n" for row in rows)
    return Part(text, parent, frozenset(facts(_KEY.sub(" ", data))))  # keys and columns are the shape of the data


def _belong_together(last: Row, row: Row, length: int) -> bool:
    """Fields and lines do, and so do a table's rows that begin alike, as the legs of one journey do."""
    if row.parent != last.parent:
        return False
    if row.tabular:
        return (
            row.text.partition("|")[0] == last.text.partition("|")[0] and row.text.partition("|")[0].strip().isdigit()
        )
    return length == 1 and row.text.strip() != "-"


def _cells(line: str) -> int:
    """How many cells it has if it is a row of CSV or of a Markdown table, and else 0."""
    cells = max(line.count(",") - line.count(", "), line.count("|"), line.count("\t"))
    return cells if cells >= 2 else 0


def _nested(rows: Sequence[Row]) -> Iterator[Row]:
    """One row for each line. A line of text belongs to the heading, or the less indented line, above it."""
    places: list[int] = []
    count = 0
    for text, parent, tabular in rows:
        places.append(count)
        owner = None if parent is None else places[parent]
        above: list[tuple[float, int]] = []
        columns = 0
        for line in filter(str.strip, text.split("\n")):
            depth: float = len(line) - len(line.lstrip())
            if _HEADING.match(line):
                depth = -1
            elif _LIST_ITEM.match(line):
                depth += 0.5
            if (cells := _cells(line)) and cells == columns:
                depth += 0.25  # a row of a table in text, under the first line that had its shape
            columns = cells
            above = [one for one in above if one[0] < depth][:_DEEPEST]
            first = count
            for segment in [line] if tabular or len(line) <= tuning.RECORD or COLUMNS.search(line) else segments(line):
                yield Row(segment.rstrip(), first if count > first else above[-1][1] if above else owner, tabular)
                count += 1
            above.append((depth, first))
        if count == places[-1]:
            places[-1] = max(count - 1, 0)
