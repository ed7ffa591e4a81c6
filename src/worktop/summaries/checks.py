"""Reading a model's answer as a summary, and holding it to what the model was given."""

import re
from collections.abc import Iterable, Sequence

from worktop.search.guard import without_reasoning
from worktop.search.terms import terms
from worktop.text import well_formed
from worktop.window.summary import CHINESE_HEADINGS, DONE, HEADINGS, OPEN, PREFERENCES, Sections

LONGEST_ANSWER = 50_000  # characters
FEWEST_HEADINGS = 3
RESTORED_STEPS = 3

_PLACES = {name.casefold(): at for names in (HEADINGS, CHINESE_HEADINGS) for at, name in enumerate(names)}
_HEADING = re.compile(rf"(?i)[-#*\d.)、\s]*+({'|'.join(_PLACES)})[*\s]*+(?:$|[:：][*\s]*+(.*))")
_BULLET = re.compile(r"^(?:[-*•]|\d{1,2}[.)])\s+")
_NOTHING = re.compile(r"(?i)\W*(?:none|nothing|n/a|暂?无)?\W*")
_WORD = re.compile(r"[A-Za-z0-9]++(?:[-_][A-Za-z0-9]++)*+")
_QUANTITY = re.compile(r"[\d-]++(?:[a-z]{1,9}|[A-Z]{2,3})?")  # 2027-01-02, 23kg, 3-night, 1200USD
_LONG_NUMBER = re.compile(r"\d{4,}")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")
_RULE = re.compile(r"(?i)\b(?:must|never|always|do not|don.t|forbidden)\b|必须|不得|不许|禁止|务必|一律")
_REPORTING = "user customer prefers wants likes asked said needs must 用户 客户 偏好 希望 要求 喜欢 需要 必须"


class Unusable(Exception):
    """Says what is wrong with an answer, and quotes none of it: the text goes into reports."""


def parsed(answer: str) -> Sections:
    """The fixed headings tell a summary from an error message, and the last of them from one that broke off."""
    answer = well_formed(without_reasoning(answer))
    if not answer:
        raise Unusable("it held no answer")
    if len(answer) > LONGEST_ANSWER:
        raise Unusable("it was far too long")
    found: dict[int, list[str]] = {}
    lines: list[str] = []  # what comes before the first heading is dropped
    for line in map(str.strip, answer.splitlines()):
        if heading := _HEADING.match(line):
            lines, line = found.setdefault(_PLACES[heading[1].casefold()], []), heading[2] or ""
        if line and not line.startswith("```"):
            lines.append(_BULLET.sub("", line))
    if len(found) < FEWEST_HEADINGS or not found.get(OPEN):
        raise Unusable("it lacked the headings, or broke off")
    sections = [[line for line in found.get(at, ()) if not _NOTHING.fullmatch(line)] for at in range(len(HEADINGS))]
    if not any(sections):
        raise Unusable("it was empty")
    return sections


def check_ids(sections: Sections, source: str) -> None:
    known = f"{source}\n{_THOUSANDS.sub('', source)}".casefold()
    if any(not re.search(rf"(?<!\d){id}(?!\d)", known) for lines in sections for id in _ids(lines)):
        raise Unusable("it stated an id or number that is not in its source")


def _ids(lines: Iterable[str]) -> set[str]:
    """Words with a digit in them. Dates and amounts may be respelt, so of those only the long numbers count."""
    ids = set[str]()
    for word in _WORD.findall(_THOUSANDS.sub("", "\n".join(lines))):
        if _QUANTITY.fullmatch(word):
            ids.update(_LONG_NUMBER.findall(word))
        elif len(word) > 3 and any(map(str.isdigit, word)):
            ids.add(word.casefold())
    return ids


def without_invented_rules(sections: Sections, by_user: Iterable[str], by_others: Iterable[str]) -> Sections:
    """A preference needs half of its terms in one thing that a user said; any other rule, in one thing anyone said."""
    reporting = set(terms(_REPORTING))
    users = [set(terms(text)) for text in by_user]
    anyone = users + [set(terms(text)) for text in by_others]

    def stands(at: int, line: str) -> bool:
        if at != PREFERENCES and not _RULE.search(line):
            return True
        stated = set(terms(line)) - reporting
        return any(2 * len(stated & said) >= len(stated) for said in (users if at == PREFERENCES else anyone))

    return [[line for line in lines if stands(at, line)] for at, lines in enumerate(sections)]


def with_finished_work(sections: Sections, finished: Sequence[str]) -> Sections:
    """`finished` is what the last summary had as done, and the calls answered since.

    They return to a summary that has nothing as done, or that holds their id open and says no more of it.
    """
    held_open = _ids(sections[OPEN]) - _ids(sections[DONE])
    lost = [line for line in finished if held_open & _ids([line])] or ([] if sections[DONE] else finished)
    return [[*lines, *lost[-RESTORED_STEPS:]] if at == DONE else lines for at, lines in enumerate(sections)]
