"""The part of a long text that is most worth a given number of tokens, by its kind and by what was asked.

What is shown is word for word, in its own order, with a mark wherever something is missing.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import NamedTuple

from worktop.context.lines import facts, segments, template, words
from worktop.context.results.skimming import skimmed
from worktop.context.results.unwrap import readable
from worktop.formats import Message
from worktop.text import well_formed

GAP_TOKENS = 5
MOST_CANDIDATES = 5_000
MOST_PASSED_OVER = 50_000
"""Tokens of lines that did not fit, after which the search for one that does is given up."""
MOST_RANKED = 6_000_000
"""Characters. Of a longer text, only the most promising blocks are split into lines and ranked."""

# What a line is worth for being the first or last, matching the request best, and what it holds.
OPENING, CLOSING, ASKED, TROUBLE, DEFINITION, NEW_FACT = 2, 1.5, 3, 2, 0.7, 0.3
# The shares of that which go to a line that repeats another, and to a line's neighbours.
REPEATED, FOLLOWING, PRECEDING = 0.3, 0.7, 0.5

_TROUBLE = re.compile(r"error|exception|fail|fatal|panic|denied|caused by|错误|异常|失败")
_FRAME = re.compile(r'\s+(?:File ".*", line \d|at \S+.*:\d)')
_DEFINITION = re.compile(r"[\s\d:]*(?:#{1,4} |(?:export |pub |async )*(?:def|class|func|fn|function|interface) )")


class _Ranking(NamedTuple):
    """What an excerpt of any size is chosen from. However long the text, it holds a bounded number of lines."""

    total: int
    order: list[int]
    """The numbers of the candidates, the most useful first."""
    lines: dict[int, str]
    parents: dict[int, int | None]


def excerpt(
    text: str, limit: int, count: Callable[[str], int], asked: str, original: str, holder: Message | None = None
) -> str:
    """`text` within `limit` tokens. `original` says where the whole of it is.

    `holder` is the message that the text came in. With it, the text is ranked once, however often it is cut.
    """
    if len(text) < 20 * limit and count(text) <= limit:
        return text
    rank: Callable[[str], _Ranking] = partial(_ranked, text)
    if holder:  # only the last ranking is kept, since each edit of the request asks something new
        rank = holder.derived(("ranking", len(text), hash(text)), partial(lru_cache(maxsize=1), rank))
    ranking = rank(asked)
    budget = limit - count(_mark(ranking.total, ranking.total, original))
    while True:
        chosen = _choose(ranking, budget, count)
        shown = "".join(_with_gaps(ranking, chosen)) + _mark(len(chosen), ranking.total, original)
        if not chosen or (over := count(shown) - limit) <= 0:
            return shown
        budget -= over + budget // 50


def _ranked(text: str, asked: str) -> _Ranking:
    if len(text) > MOST_RANKED:
        total, found = skimmed(text, words(asked), _TROUBLE.pattern.split("|"))
        numbers = list(found)
        order = [numbers[at] for at in _by_worth(list(found.values()), asked)]
        return _Ranking(total, order, {at: found[at] for at in order}, dict.fromkeys(order))
    lines, parents = _lines(text)
    ranking = _Ranking(len(lines), _by_worth(lines, asked), {}, {})
    at: int | None
    for at in ranking.order:
        while at is not None and at not in ranking.lines:
            ranking.lines[at], ranking.parents[at] = lines[at], parents[at]
            at = parents[at]
    return ranking


def _mark(shown: int, total: int, original: str) -> str:
    return f"[Excerpt: {shown} of {total} lines; {original}]"


def _lines(text: str) -> tuple[list[str], list[int | None]]:
    """The lines, and for each the line that it needs beside it."""
    rows = readable(text)
    if rows is None:
        lines = segments(text)
        return lines, [None] * len(lines)
    lines, parents, starts = [], list[int | None](), []
    for row in rows:
        starts.append(len(lines))
        for at, segment in enumerate(segments(well_formed(row.text) + "\n")):
            lines.append(segment)
            parents.append(starts[-1] if at else None if row.parent is None else starts[row.parent])
    return lines, parents


def _by_worth(lines: list[str], asked: str) -> list[int]:
    """Line numbers, the most useful first."""
    wanted = words(asked)
    matches = [wanted.intersection(words(line)) for line in lines]
    lines_with = Counter(term for terms in matches for term in terms)
    rarity = {term: math.log(len(lines) / n) ** 2 for term, n in lines_with.items()}
    relevance = [sum([rarity[term] for term in terms]) for terms in matches]
    best = max(relevance, default=0) or 1

    worth, kinds_seen, known = [], set(), set[str]()
    for at, line in enumerate(lines):
        from_end = len(lines) - 1 - at
        value = OPENING / (1 + at / 20) + CLOSING / (1 + from_end / 5) + ASKED * relevance[at] / best
        kind = template(line)
        if kind in kinds_seen:  # a log says the same thing many times over
            value *= REPEATED if relevance[at] < best else 1
        elif _is_trouble(line):
            value += TROUBLE
        elif _DEFINITION.match(line):
            value += DEFINITION
        if new := facts(line) - known:
            value += NEW_FACT
            known |= new
        kinds_seen.add(kind)
        worth.append(value)
    _favour_causes(lines, worth)
    # A line is read with its neighbours, so they share in its worth.
    for at in range(1, len(worth)):
        worth[at] = max(worth[at], worth[at - 1] * FOLLOWING)
    for at in range(len(worth) - 2, -1, -1):
        worth[at] = max(worth[at], worth[at + 1] * PRECEDING)
    return sorted(range(len(lines)), key=worth.__getitem__, reverse=True)[:MOST_CANDIDATES]


def _is_trouble(line: str) -> bool:
    return bool(_TROUBLE.search(line.lower()))  # a pattern that ignores case is several times slower


def _favour_causes(lines: list[str], worth: list[float]) -> None:
    """Of a stack trace, only the frames next to an error's own line are worth much."""
    frames = [at for at, line in enumerate(lines) if _FRAME.match(line)]
    for at in frames if len(frames) > 4 else ():
        near_cause = any(_is_trouble(line) and not line[0].isspace() for line in lines[max(at - 2, 0) : at + 4])
        for own in range(at, min(at + 2, len(lines))):  # Python prints the source line under its frame
            if lines[own][0].isspace():
                worth[own] = worth[own] + TROUBLE if near_cause else 0


def _choose(ranking: _Ranking, budget: int, count: Callable[[str], int]) -> set[int]:
    _, order, lines, parents = ranking
    chosen, passed_over = set[int](), 0
    for at in order:
        if budget <= GAP_TOKENS or passed_over > MOST_PASSED_OVER:
            break
        needed = [] if at in chosen else [at]
        while needed and (parent := parents[needed[-1]]) is not None and parent not in chosen:
            needed.append(parent)
        gaps = sum(1 - (one - 1 in chosen or one == 0) - (one + 1 in chosen) for one in needed)
        if (cost := sum(count(lines[one]) for one in needed) + gaps * GAP_TOKENS) <= budget:
            chosen.update(needed)
            budget -= cost
        else:
            passed_over += cost
    return chosen


def _with_gaps(ranking: _Ranking, chosen: set[int]) -> Iterator[str]:
    total, _, lines, _ = ranking
    last, ends_line = -1, True
    for at in [*sorted(chosen), total] if chosen else ():
        if not ends_line and (at > last + 1 or at == total):
            yield "\n"
        if at > last + 1:
            yield f"[…{at - last - 1}]\n"
        if at < total:
            yield lines[at]
            last, ends_line = at, lines[at].endswith("\n")
