"""Cutting text into passages at heading and sentence ends. Every passage is a slice of the original."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

_SENTENCE_END = re.compile(r"[。！？；]+[”’」』）]*\s*|[.!?](?<![.!?]{2})[.!?]*+[\"')\]”’]*\s+|\n\s*")
_HEADING = re.compile(r"^(?:(```|~~~).*|(#{1,6})[ \t]+(\S.*))$", re.MULTILINE)
_OVERLAP = 0.15


class Section(NamedTuple):
    heading: str
    """The Markdown headings that it stands under, outermost first."""
    text: str


def size(text: str) -> float:
    """Roughly tokens, without a tokeniser: a Chinese character counts one and a Latin letter a quarter."""
    extra_bytes = len(text.encode(errors="replace")) - len(text)
    return len(text) / 4 + extra_bytes * 3 / 8


def chunks(text: str, limit: int) -> list[str]:
    """Passages of at most `limit` in `size`, each opening with the last sentences of the one before."""
    if len(text) <= 4 * limit and size(text) <= limit:
        return [text.strip()] if text.strip() else []
    passages: list[str] = []
    held: list[str] = []
    filled = 0.0
    for sentence in _sentences(text, limit):
        needed = size(sentence)
        if filled + needed > limit:
            passages.append("".join(held))
            while held and filled > min(limit * _OVERLAP, limit - needed):
                filled -= size(held.pop(0))
        held.append(sentence)
        filled += needed
    passages.append("".join(held))
    return [passage.strip() for passage in passages if passage.strip()]


def sections(text: str) -> Iterator[Section]:
    """Split before each Markdown heading that follows some prose. A comment in fenced code is no heading."""
    path: dict[int, str] = {}
    start = body = 0
    fence = None
    for line in _HEADING.finditer(text):
        marker, hashes, title = line.groups()
        if fence or marker:
            fence = None if marker == fence else fence or marker
            continue
        if text[body : line.start()].strip():
            yield Section(" > ".join(path.values()), text[start : line.start()])
            start = line.start()
        path = {depth: name for depth, name in path.items() if depth < len(hashes)} | {len(hashes): title.strip()}
        body = line.end()
    yield Section(" > ".join(path.values()), text[start:])


def _sentences(text: str, limit: int) -> Iterator[str]:
    start = 0
    for end in chain((match.end() for match in _SENTENCE_END.finditer(text)), [len(text)]):
        while size(text[start : min(end, start + 4 * limit + 1)]) > limit:
            cut = start + _clause_length(text[start : start + 4 * limit], limit)
            yield text[start:cut]
            start = cut
        yield text[start:end]
        start = end


def _clause_length(text: str, limit: int) -> int:
    """How much of an overlong sentence to take: up to its last comma or space that fits, or else all that fits."""
    while (filled := size(text)) > limit:
        text = text[: max(1, int(len(text) * limit / filled))] if len(text) > 1 else ""
    pause = max(text.rfind(mark) for mark in "，、, ") + 1
    return pause if pause > len(text) / 2 else max(len(text), 1)
