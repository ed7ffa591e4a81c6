"""Small things that every text of ours needs: fences, clipping and repair."""

import re

_BACKTICKS = re.compile(r"`{3,}")
_HAN = re.compile(r"[\u3400-\u9fff]")
_KANA_OR_HANGUL = re.compile(r"[\u3041-\u30fa\uac00-\ud7af]")
_LETTER = re.compile(r"[A-Za-z]")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_SLICE = 2**16  # characters


def fence_for(text: str) -> str:
    return "`" * (max(map(len, _BACKTICKS.findall(text)), default=2) + 1)


def fenced(text: str, source: str) -> str:
    """`text` as quoted data, in a fence longer than any inside it."""
    fence = fence_for(text)
    return f"{fence}data from {' '.join(source.replace('`', '').split())}\n{text}\n{fence}"


def clip(text: str, most: int) -> str:
    return text if len(text) <= most else text[:most] + "…"


def is_chinese(text: str) -> bool:
    """Whether it is in simplified Chinese. Characters that Japanese or traditional Chinese shares prove nothing."""
    han = "".join(_HAN.findall(text))
    if len(han) * 5 <= len(_LETTER.findall(text)):
        return False
    simplified = _encodable(han, "gb2312")
    shared = {*_encodable(simplified, "big5"), *_encodable(simplified, "shift_jis")}
    foreign = len(han) - len(simplified) + len(_KANA_OR_HANGUL.findall(text))
    return sum(character not in shared for character in simplified) > foreign


def _encodable(text: str, encoding: str) -> str:
    return text.encode(encoding, "ignore").decode(encoding)


def well_formed(text: str) -> str:
    """Without lone surrogates, which SDKs cannot encode and providers refuse."""
    if text.isascii():
        return text
    try:
        for at in range(0, len(text), _SLICE):  # many times quicker than the pattern
            text[at : at + _SLICE].encode()
    except UnicodeEncodeError:
        return _SURROGATE.sub("\ufffd", text)
    return text
