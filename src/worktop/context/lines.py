"""Text as lines, and the facts in a line: the ids, amounts, dates and names that a model must copy, not guess."""

import re

LONGEST = 200  # characters

_SEGMENT = re.compile(
    rf"""[^\n]{{0,{LONGEST}}}+(?:\n|\Z)                      # a whole line
       | [^\n]{{20,{LONGEST}}}?(?:[.!?;]\ |[。！？；]|\\n)   # or, of a longer one, a sentence
       | [^\n]{{20,{LONGEST}}}[\ ,，、]                      # or as many words as go
       | [^\n]{{1,{LONGEST}}}""",
    re.VERBOSE,
)
_FACT = re.compile(
    r"""\b(?: \d+(?:[.:/-]\d+)+                              # 12.50, 2027-01-02, 08:30
            | (?=\w{3})[A-Za-z]?+[a-z]*+[A-Z0-9_]\w*         # any word that is not plain: 4096, CA1831, getFare
        )""",
    re.VERBOSE | re.ASCII,
)
_CHINESE_AMOUNT = re.compile(
    r"[0-9零一二两三四五六七八九十百千万]{1,12}+[元块年月日号点天晚位人张岁折]|(?:周|星期)[一二三四五六日天]"
)
_ESCAPE = re.compile(r"\\[nrt]")
_UNSPACED = "\u3400-\u9fff\u3040-\u30ff\u0e00-\u0e7f"  # Chinese, Japanese and Thai
_PAIR = re.compile(rf"(?=([{_UNSPACED}]{{2}}))")
_LATIN = re.compile(r"[a-z0-9]{3,}")
_OTHER = re.compile(rf"[^\W\0-\x7f{_UNSPACED}]{{2,}}")
_NO_DIGITS = str.maketrans("", "", "0123456789")


def segments(text: str) -> list[str]:
    """Lines, with long ones split at sentence ends. Joined, they are `text` again."""
    return _SEGMENT.findall(text)[:-1]  # the last match is the empty one at the end


def facts(line: str) -> set[str]:
    found = set(_FACT.findall(_ESCAPE.sub(" ", line) if "\\" in line else line))
    return found if line.isascii() else found.union(_CHINESE_AMOUNT.findall(line))


def words(text: str) -> set[str]:
    """Terms for a rough match between two texts: words, and pairs of characters where there are no spaces."""
    text = text.lower()
    return {*_LATIN.findall(text), *(() if text.isascii() else [*_PAIR.findall(text), *_OTHER.findall(text)])}


def template(line: str) -> str:
    """What lines that differ only in their numbers have in common."""
    return line.translate(_NO_DIGITS)
