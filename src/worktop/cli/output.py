"""Everything that the commands print goes through here, so that users' text is never taken for markup or escapes."""

import json
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console

# Control characters but tab and newline; marks that reorder text; lone surrogates, which UTF-8 cannot hold.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The escapes are JSON's, so JSON stays valid and means the same."""
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def say(text: str = "", style: str | None = None) -> None:
    text = printable(text.replace("\r\n", "\n"))
    if style:
        _console().print(text, style=style, soft_wrap=True)
    else:
        print(text)


def warn(text: str) -> None:
    print("worktop:", printable(" ".join(text.splitlines())), file=sys.stderr)


def print_json(value: Any) -> None:
    """As UTF-8, whatever the terminal's encoding."""
    sys.stdout.flush()
    sys.stdout.buffer.write(printable(json.dumps(value, ensure_ascii=False, indent=2)).encode() + b"\n")
    sys.stdout.buffer.flush()


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], left: Collection[str] = ()) -> None:
    """Columns are aligned to the right, as numbers are, except those in `left`."""
    from rich.cells import cell_len  # a Rich table takes a millisecond a row, and cuts digits short to fit a terminal

    table = [list(map(printable, row)) for row in (headings, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]

    def padded(text: str, heading: str, width: int) -> str:
        gap = " " * (width - cell_len(text))
        return text + gap if heading in left else gap + text

    for at, row in enumerate(table):
        say("  ".join(map(padded, row, headings, widths, strict=False)).rstrip(), None if at else "bold")


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[], None]]:
    """A bar on standard error, if that is a terminal. Yields the function that advances it by one."""
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.progress import Progress

    with Progress(console=_console(stderr=True), transient=True) as bar:
        task = bar.add_task(description, total=total)
        yield lambda: bar.advance(task)


def _console(**options: Any) -> Console:
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False, **options)
