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
_CONSTRAINT = re.compile(
    r"(?i)\b(?:must|never|always|only|don.t|do not|can.?t|cannot|no longer|instead|prefer|allerg|at most|at least"
    r"|remember|actually|budget|deadline|make sure|avoid|my name)"
    r"|必须|不要|不能|不许|不得|不吃|不坐|不想|千万|只要|只能|只用|一定|务必|记住|改成|改为|换成|过敏|预算|不超过|至少|最多|喜欢|偏好|我叫"
)
_ESCAPE = re.compile(r"\\[nrt]")
_HAN_PAIR = re.compile(r"(?=([\u3400-\u9fff]{2}))")
_LATIN = re.compile(r"[a-z0-9]{3,}")
_NO_DIGITS = str.maketrans("", "", "0123456789")


def segments(text: str) -> list[str]:
    """Lines, with long ones split at sentence ends. Joined, they are `text` again."""
    return _SEGMENT.findall(text)[:-1]  # the last match is the empty one at the end


def facts(line: str) -> set[str]:
    found = set(_FACT.findall(_ESCAPE.sub(" ", line) if "\\" in line else line))
    return found if line.isascii() else found.union(_CHINESE_AMOUNT.findall(line))


def is_constraint(line: str) -> bool:
    return bool(_CONSTRAINT.search(line))


def words(text: str) -> set[str]:
    """Terms for a rough match between two texts: words, and pairs of Chinese characters."""
    return {*_LATIN.findall(text.lower()), *(() if text.isascii() else _HAN_PAIR.findall(text))}


def template(line: str) -> str:
    """What lines that differ only in their numbers have in common."""
    return line.translate(_NO_DIGITS)
