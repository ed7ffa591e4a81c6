"""Small things that every text of ours needs: fences, clipping and repair."""

import re

_BACKTICKS = re.compile(r"`{3,}")
_HAN = re.compile(r"[\u3400-\u9fff]")
_LETTER = re.compile(r"[A-Za-z]")
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def fence_for(text: str) -> str:
    return "`" * (max(map(len, _BACKTICKS.findall(text)), default=2) + 1)


def fenced(text: str, source: str) -> str:
    """`text` as quoted data, in a fence longer than any inside it."""
    fence = fence_for(text)
    return f"{fence}data from {' '.join(source.replace('`', '').split())}\n{text}\n{fence}"


def clip(text: str, most: int) -> str:
    return text if len(text) <= most else text[:most] + "…"


def is_chinese(text: str) -> bool:
    return len(_HAN.findall(text)) * 5 > len(_LETTER.findall(text))


def well_formed(text: str) -> str:
    """Without lone surrogates, which SDKs cannot encode and providers refuse."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
