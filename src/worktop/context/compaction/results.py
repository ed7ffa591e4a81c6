"""What a tool's result shows: its kind, its outcome in a line, and the parts of it that can be quoted."""

import re
from collections.abc import Collection
from functools import cached_property
from typing import Any, Literal

from worktop.context.compaction import tuning
from worktop.context.compaction.parts import LONGEST, Part, blocks, records
from worktop.context.marks import without_noise
from worktop.context.results.tables import Row, fields_of, rows_of
from worktop.context.results.unwrap import mcp_text, unwrapped
from worktop.text import clip, well_formed

Kind = Literal["short", "code", "log", "data", "text"]

ID_FIELD = re.compile(r"(?i:(?:^|_)(?:id|no|number))$|[a-z]I[dD]$")
SAMPLE = 200  # lines that decide a kind

# Some tools wrap their output in tags: <exit_code>1</exit_code> <output>...</output>
_TAGGED = re.compile(r"(?s)((?:<(\w+)>[^<\n]{1,40}</\2>\s*)*)<(\w+)>\n(.*?)\n?</\3>\s*")
_TAG = re.compile(r"<(\w+)>([^<]*)</\1>\s*")
# Empty fields, and quotes around digits.
_PADDING = re.compile(r'(?:^ *|, )\w{1,60}+: (?:null|\[\]|\{\}|"")(?=$|[,}])|^`{3,}$|"([\d.]+)"')
_CAUSE = re.compile(
    r"""^(?:E\ +)?[\w.]*(?:Error|Exception)\b(?::|$)      # the last line of a traceback
      | ^\W{0,3}(?i:error|fatal|panic|fail(?:ed|ure)?|错误|失败)\b
      | ^\S+:?\ (?i:error|fatal)\b[\w\ ]{0,10}:           # a compiler's
      | ^[\w./-]+:\ .*(?:not\ found|No\ such\ file|denied)""",
    re.VERBOSE,
)
_CODE = re.compile(
    r"""^\s*\d*[\t→] | ^\ {2,}\S | [;{}(\[,:]$ | \ =\                # numbered, indented, or punctuated as code
      | ^\s*(?:\#(?!\#*\ [A-Z]) | // | /\* | @\w | import\  | from\ \S+\ import | [+-]{3}\ )""",
    re.VERBOSE,
)
_PROSE = re.compile(r"[.!?:。！？：]$|^\s*(?:#+|[-*]|\d+\.) \S+ \S|[^\0-\x7f]{12}")
_FIELD = re.compile(r"\s*(?:- )?[\w\"' ]+: \S")
_LOG = re.compile(
    r"""\d\d:\d\d:\d\d | \d\.\d+\.\d | \d\ ?(?:%|[kMG]i?B\b|ms\b)    # times, versions, sizes
      | \b[0-9a-f]{16,}\b | ^\s+(?:File\ "|at\ ) | \.\.\.[ ]         # trace ids, stack frames, progress""",
    re.VERBOSE,
)


class Output:
    """It is cached with its message, and reads no more of the text than is asked for."""

    def __init__(self, text: str, from_file: bool, omit: Collection[str]) -> None:
        self._from_file, self._omit = from_file, omit
        self.status, self.text = "", well_formed(text)
        if len(text) > LONGEST:
            self.text = f"{self.text[: LONGEST // 2]}\n{self.text[-LONGEST // 2 :]}"
        self._complete = len(text) <= LONGEST
        if tagged := _TAGGED.fullmatch(self.text):
            self.status, self.text = _TAG.sub(r"\1 \2, ", tagged[1]).rstrip(", "), tagged[4]
        self.text, self._failed = mcp_text(self.text)
        if self._failed:
            self.status = "error"
        if not from_file:
            self.text = without_noise(self.text)

    @cached_property
    def _rows(self) -> list[Row] | None:
        if self._from_file and not self._omit:
            return None
        text = self.text.strip()
        rows = rows_of(text, self._omit) if self._omit else unwrapped(text)
        kept = (row._replace(text=_PADDING.sub(r"\1", row.text)) for row in rows or ())
        return list(kept) or None

    @cached_property
    def _lines(self) -> list[str]:
        text = "\n".join(row.text for row in self._rows) if self._rows else self.text
        return [line.rstrip() for line in text.split("\n") if line.strip()]

    @cached_property
    def fields(self) -> dict[str, Any]:
        """Of a result that is one JSON object."""
        fields = fields_of(self.text) if self.text.startswith("{") else {}
        return {key: value for key, value in fields.items() if key not in self._omit}

    @cached_property
    def cause(self) -> str:
        """The line that says what went wrong, if one does."""
        lines = self._lines
        if self._from_file and len(lines) > 5 and not self._failed:  # the file speaks of errors
            return ""
        ends = [*lines[:-SAMPLE:-1], *lines[:3]]
        causes = [line for line in ends if _CAUSE.match(line[:300])]
        return next(
            (line for line in causes if "Error:" in line), causes[0] if causes else "".join(lines[: self._failed])
        )

    @cached_property
    def kind(self) -> Kind:
        if sum(map(len, self._lines)) <= tuning.OUTCOME:
            return "short"
        sample = self._lines[:SAMPLE]

        def share(pattern: re.Pattern[str]) -> float:
            return sum(bool(pattern.search(line[:300])) for line in sample) / len(sample)

        if self._rows:
            return "data"
        if self._from_file and not self.cause and share(_CODE) > 0.3:
            return "code"
        if self.cause or share(_LOG) > 0.4:
            return "log"
        return "code" if share(_CODE) > 0.5 > share(_FIELD) else "text"

    @property
    def is_file(self) -> bool:
        return self._from_file or self.kind == "code"

    @property
    def is_prose(self) -> bool:
        """Whether it is mostly sentences or a Markdown document, and no listing."""
        sample = self._lines[:SAMPLE]
        return 2 * sum(bool(_PROSE.search(line)) for line in sample) > len(sample)

    @cached_property
    def outcome(self) -> str:
        """A short result itself. Of another, the cause of its failure or how it ended, and never a scrap of code."""
        lines = self._lines
        if self.kind == "short":
            said = " ⏎ ".join(map(str.strip, lines)) or ("" if self.status else '""')
        elif not self.cause and self.kind == "text" and self.is_prose and not self._from_file:  # its title
            said = f"{clip(lines[0].strip(), tuning.OUTCOME // 2)} […{len(lines)}]"
        elif self.cause or self.kind == "log" or (self.kind == "text" and not self._from_file):
            said = f"{'… ' * (len(lines) > 1)}{clip((self.cause or lines[-1]).strip(), tuning.OUTCOME)}"
        else:
            said = f"[…{len(lines)}]"
        return ": ".join(filter(None, [self.status, said]))

    @cached_property
    def parts(self) -> list[Part]:
        if self.kind == "short" or not self._complete:
            return []
        if self.kind in ("code", "log") or (self._from_file and not self._rows):
            return blocks(self.text)
        return records(self._rows or [Row(self.text, None)], structured=bool(self._rows))

    @cached_property
    def facts(self) -> frozenset[str]:
        return frozenset().union(*(part.facts for part in self.parts))
