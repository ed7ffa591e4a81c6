"""Small things that every text of ours needs: fences, marks and clipping."""

import re

from worktop.wire import Call

_BACKTICKS = re.compile(r"`{3,}")
_HAN = re.compile(r"[\u3400-\u9fff]")
_LETTER = re.compile(r"[A-Za-z]")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_EMOJI = r"[\U0001f000-\U0001faff\u2600-\u27bf][\ufe0f\u200d]*"
_FLOODS = (re.compile(rf"((?:{_EMOJI}){{4}})(?:{_EMOJI}){{8,}}+"), re.compile(r"(([^\s\d])\2{3})\2{16,}"))


def fence_for(text: str) -> str:
    return "`" * (max(map(len, _BACKTICKS.findall(text)), default=2) + 1)


def fenced(text: str, source: str) -> str:
    """`text` as quoted data, in a fence longer than any inside it."""
    fence = fence_for(text)
    return f"{fence}data from {' '.join(source.replace('`', '').split())}\n{text}\n{fence}"


def original_at(handle: str, reader: str | None) -> str:
    return f"{reader} opens {handle}" if reader else f"original: {handle}"


def clip(text: str, most: int) -> str:
    return text if len(text) <= most else text[:most] + "…"


def call_label(call: Call, most: int = 120) -> str:
    return well_formed(f"{call.name} {' '.join(clip(call.arguments, most).split())}".strip())


def is_chinese(text: str) -> bool:
    return len(_HAN.findall(text)) * 5 > len(_LETTER.findall(text))


def well_formed(text: str) -> str:
    """Without lone surrogates, which SDKs cannot encode and providers refuse."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def without_floods(text: str, handle: str) -> str:
    for flood in _FLOODS:
        text = flood.sub(lambda run: f"{run[1]}[{len(run[0]) - len(run[1])} more: {handle}]", text)
    return text
