"""The marks that a window leaves where it shows less than was said."""

import re

from worktop.formats import Call
from worktop.text import clip, well_formed

_EMOJI = r"[\U0001f000-\U0001faff\u2600-\u27bf][\ufe0f\u200d]*"
_LONG_RUNS = (re.compile(rf"((?:{_EMOJI}){{4}})(?:{_EMOJI}){{8,}}+"), re.compile(r"(([^\s\d])\2{3})\2{16,}"))
_COLOUR = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_REDRAWN = re.compile(r"(?:(?<=[\r\n])|\A)[^\r\n%]*+%[^\r\n]*+\r(?=[^\r\n])")


def without_noise(text: str) -> str:
    """As a terminal would show it: no colour codes, and only the last state of a progress bar."""
    text = _COLOUR.sub("", text) if "\x1b" in text else text
    return _REDRAWN.sub("", text) if "\r" in text else text


def original_at(handle: str, recall_tool: str | None) -> str:
    return f"{recall_tool} opens {handle}" if recall_tool else f"original: {handle}"


def call_label(call: Call, most: int = 120) -> str:
    return well_formed(f"{call.name} {' '.join(clip(call.arguments, most).split())}".strip())


def without_long_runs(text: str, handle: str) -> str:
    for pattern in _LONG_RUNS:
        text = pattern.sub(lambda run: f"{run[1]}[{len(run[0]) - len(run[1])} more: {handle}]", text)
    return text
