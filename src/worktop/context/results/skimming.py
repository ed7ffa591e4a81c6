"""The lines worth ranking in a text that is too long to rank whole. Plain searches choose them, a block at a time."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import pairwise

from worktop.context.lines import LONGEST, segments

BLOCK = 16_000  # characters
BLOCKS_READ = 48
MOST_SOUGHT = 16  # of the request's words: each is a pass over the text


def skimmed(text: str, asked: Collection[str], trouble: Collection[str]) -> tuple[int, dict[int, str]]:
    """How many lines there are, and by their numbers those of the first, the last and the most promising blocks.

    A block that is passed over is not split, so the count of its lines is an estimate if they are long.
    """
    spans = list(pairwise(_edges(text)))
    sought = {*sorted(asked, key=lambda word: (-len(word), word))[:MOST_SOUGHT], *trouble}
    if text.isascii():
        sought = set(filter(str.isascii, sought))
    held = [sorted(filter(text[start:end].lower().__contains__, sought)) for start, end in spans]
    blocks_with = Counter(word for found in held for word in found)
    promise = [sum(math.log(len(spans) / blocks_with[word]) ** 2 for word in found) for found in held]
    # Among equals, those nearest to an end.
    best = sorted(range(len(spans)), key=lambda at: (-promise[at], min(at, len(spans) - 1 - at)))
    chosen = {0, max(len(spans) - 2, 0), len(spans) - 1, *best[:BLOCKS_READ]}

    total, lines = 0, dict[int, str]()
    for at, (start, end) in enumerate(spans):
        if at in chosen:
            lines.update(enumerate(own := segments(text[start:end]), total))
            total += len(own)
        else:
            total += max(text.count("\n", start, end), (end - start) // LONGEST)
    return total, lines


def _edges(text: str) -> Iterator[int]:
    """Where blocks start and end: after a line if there is one near, or else after a word."""
    at = 0
    while at < len(text) - BLOCK:
        yield at
        ends = (text.rfind(gap, at + BLOCK // 2, at + BLOCK) + 1 for gap in "\n。 ,")
        at = next(filter(None, ends), at + BLOCK)
    yield from (at, len(text))
