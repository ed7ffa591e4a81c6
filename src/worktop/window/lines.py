"""Text as lines, and the facts in a line: the ids, amounts, dates and names that a model must copy, not guess."""

import re

LONGEST = 200  # characters

_SEGMENT = re.compile(
    rf"""[^\n]{{0,{LONGEST}}}(?:\n|\Z)                          # a whole line
       | [^\n]{{20,{LONGEST}}}?(?:[.!?;]\ |[。！？；]|\\n)      # or, of a longer one, a sentence
       | [^\n]{{20,{LONGEST}}}[\ ,，、]                         # or as many words as go
       | [^\n]{{1,{LONGEST}}}""",
    re.VERBOSE,
)
_TOKEN = re.compile(r"[0-9]+(?:[.:/-][0-9]+)+|[A-Za-z0-9_]+")
_CHINESE_AMOUNT = re.compile(
    r"[0-9零一二两三四五六七八九十百千万]+[元块年月日号点天晚位人张岁折]|(?:周|星期)[一二三四五六日天]"
)
_ESCAPE = re.compile(r"\\+[nrt]")
_HAN_PAIR = re.compile(r"(?=([\u3400-\u9fff]{2}))")
_LATIN = re.compile(r"[a-z0-9]{3,}")


def segments(text: str) -> list[str]:
    """Lines, with long ones split at sentence ends. Joined, they are `text` again."""
    return _SEGMENT.findall(text)[:-1]  # the last match is the empty one at the end


def facts(line: str) -> set[str]:
    if "\\" in line:
        line = _ESCAPE.sub(" ", line)
    found = {
        token
        for token in _TOKEN.findall(line)
        if len(token) > 2 and not (token.isalpha() and (token.islower() or token.istitle()))
    }
    return found if line.isascii() else found.union(_CHINESE_AMOUNT.findall(line))


def words(text: str) -> set[str]:
    """Terms for a rough match between two texts: words, and pairs of Chinese characters."""
    return {*_LATIN.findall(text.lower()), *(() if text.isascii() else _HAN_PAIR.findall(text))}
