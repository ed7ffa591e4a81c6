"""Reading a model's answer as a summary, and holding it to what the model was given."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from worktop.context.compaction.summary import DONE, ENTITIES, HEADINGS, OPEN, Sections
from worktop.search.guard import without_reasoning
from worktop.search.terms import terms
from worktop.text import well_formed

LONGEST_ANSWER = 50_000  # characters
FEWEST_HEADINGS = 3
STATEMENT_BYTES, FOUNDED = 24, 0.25
"""A line longer than this, about four words in any script, needs this share of its terms in its source."""

_PLACES = {name.casefold(): at for at, name in enumerate(HEADINGS)}
_NAMED = re.compile(rf"(?i)[-#*\d.)、\s]*+({'|'.join(_PLACES)})[*\s]*+(?:$|[:：][*\s]*+(.*))")
_TITLED = re.compile(r"(?![-*•] )([#*\d.)、\s]*+)[^:：]{1,60}(?:$|([:：])[*\s]*+(.*))")
_BULLET = re.compile(r"^(?:[-*•]|\d{1,2}[.)])\s+")
_NOTHING = re.compile(r"(?i)\W*(?:none|nothing|n/a)?\W*")
_WORD = re.compile(r"[A-Za-z0-9]++(?:[-_][A-Za-z0-9]++)*+")
_QUANTITY = re.compile(r"[\d-]++(?:[a-z]{1,9}|[A-Z]{2,3})?")  # 2027-01-02, 23kg, 3-night, 1200USD
_LONG_NUMBER = re.compile(r"\d{4,}")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")


class Unusable(Exception):
    """Says what is wrong with an answer, and quotes none of it: the text goes into reports."""


class _Heading(NamedTuple):
    section: int
    rest: str
    """What follows it on its line."""


def parsed(answer: str) -> Sections:
    """The five headings tell a summary from an error message, and the last of them from one that broke off."""
    answer = well_formed(without_reasoning(answer))
    if not answer:
        raise Unusable("it held no answer")
    if len(answer) > LONGEST_ANSWER:
        raise Unusable("it was far too long")
    given = [line for line in map(str.strip, answer.splitlines()) if line and not line.startswith("```")]
    headings = _by_name(given) or _by_layout(given)
    sections: Sections = [[] for _ in HEADINGS]
    lines: list[str] = []  # what comes before the first heading is dropped
    for at, line in enumerate(given):
        if at in headings:
            lines, line = sections[headings[at].section], headings[at].rest
        if line:
            lines.append(_BULLET.sub("", line))
    if not sections[OPEN]:
        raise Unusable("it lacked the headings, or broke off")
    sections = [[line for line in lines if not _says_nothing(line, sections)] for lines in sections]
    if not any(sections):
        raise Unusable("it was empty")
    return sections


def _by_name(lines: Sequence[str]) -> dict[int, _Heading]:
    """By line: the prompt's own headings, of which some may be missing."""
    matches = {at: found for at, line in enumerate(lines) if (found := _NAMED.match(line))}
    headings = {at: _Heading(_PLACES[found[1].casefold()], found[2] or "") for at, found in matches.items()}
    return headings if len({one.section for one in headings.values()}) >= FEWEST_HEADINGS else {}


def _by_layout(lines: Sequence[str]) -> dict[int, _Heading]:
    """By line: headings in any other words. They are five lines laid out alike, in the prompt's order."""
    alike: dict[str, dict[int, str]] = {}
    for at, (line, following) in enumerate(zip(lines, [*lines[1:], ""], strict=True)):
        if found := _TITLED.match(line):
            opening, colon, rest = re.sub(r"\d+", "0", found[1]), found[2], found[3] or ""
            if colon or opening.startswith(("#", "*")) or following.startswith(("- ", "* ", "• ")):
                alike.setdefault(opening, {})[at] = rest
    for rests in alike.values():
        places = list(rests)
        while not rests[places[0]] and places[0] + 1 in rests:  # a title, or "Here it is:"
            del places[0]
        if len(places) == len(HEADINGS):
            return {at: _Heading(section, rests[at]) for section, at in enumerate(places)}
    return {}


def _says_nothing(line: str, sections: Sections) -> bool:
    """The prompt's "none" in another language is a word that is all of several sections."""
    one_word = len(line) <= 4 or len(terms(line)) == 1
    return bool(_NOTHING.fullmatch(line)) or (one_word and sections.count([line]) > 1)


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


def without_inventions(sections: Sections, source: str) -> Sections:
    """For the sections that are shown in the model's own words. The window turns the others into quotes."""
    known = set(terms(source))

    def stands(line: str) -> bool:
        stated = set(terms(line))
        return len(line.encode()) <= STATEMENT_BYTES or len(stated & known) >= FOUNDED * len(stated)

    return [list(filter(stands, lines)) if at in (ENTITIES, DONE) else lines for at, lines in enumerate(sections)]
