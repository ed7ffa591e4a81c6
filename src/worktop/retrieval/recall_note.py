"""How much of what recall has found a user's turn deserves. A note costs tokens on every call until the next rewrite.

That depends on a ratio: the score of the best match that the window lacks, over that of the best which it shows.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from worktop.context.inputs import ContextItem, PlanInput, Ref, size
from worktop.retrieval.questions import question_in
from worktop.retrieval.recall import quoted

if TYPE_CHECKING:
    from worktop.retrieval.recall_index import Recalled

MOST_RECALLED = 1_600  # tokens
LABEL_TOKENS = 5
"""For who spoke, and as many again for when, which neighbours share."""
MUCH_HIDDEN = 10_000  # tokens
"""Where less has left the window, the timeline holds most of it already, and less is recalled."""
SURE_RATIO = 1.5
"""A match this far ahead of any in the window is recalled however little has left it."""
CROWD, STANDING_OUT = 30, 1.25
"""A match that is not this far ahead of so many others only has the form of the request, as each new order does."""
BY_MEANING = 3
"""An embedder finds some likeness in every turn, which narrows any ratio. This power widens it again."""
MOSTLY, LEAST_TERMS = 0.6, 3
"""A turn counts as a question if this share of it asks, or if what asks has this many words to search for."""


class RecallQuery(NamedTuple):
    """What to search for, and the score ratios at which it earns nothing and its whole share."""

    text: str
    least_ratio: float = 0.5
    clear_ratio: float = 0.75
    share: float = 1
    """Of the most that may be recalled."""


def recall_query(inputs: PlanInput, turn: str) -> RecallQuery:
    """A question needs a lower ratio, since the window often names its subject without holding the answer."""
    from worktop.search.terms import terms

    question = question_in(turn)
    if len(question) > MOSTLY * len(turn):
        return RecallQuery(turn)
    if len(terms(question)) >= LEAST_TERMS and inputs.history_tokens > MUCH_HIDDEN:
        return RecallQuery(question)
    return RecallQuery(turn, least_ratio=1, clear_ratio=SURE_RATIO, share=0.25)


def is_partial(items: Sequence[ContextItem]) -> bool:
    """Whether the window lacks any of the history."""
    return any(item.layer == "digest" or (item.edit and not item.edit.whole) for item in items)


def recall_note(
    inputs: PlanInput,
    found: Sequence[Recalled],
    items: Sequence[ContextItem],
    limit: int,
    query: RecallQuery,
    by_meaning: bool,
) -> list[ContextItem]:
    """A note of the passages that the window lacks, as long as the score ratio deserves."""
    if not found:
        return []
    whole = {item.at for item in items if item.whole}
    said = "\n".join(item.text for item in items if item.text)
    best = next((passage for passage in found if passage.at not in whole and passage.text not in said), None)
    if best is None:
        return []
    noted = "\n".join(item.text for item in items if item.text and item.layer == "notes")
    shown = next((passage for passage in found if passage.at in whole or passage.text in noted), None)
    power = BY_MEANING if by_meaning else 1
    ratio = (best.score / shown.score) ** power if shown else math.inf
    one_of_many = len(found) > CROWD and (best.score / found[CROWD].score) ** power < STANDING_OUT
    if ratio <= query.least_ratio or (one_of_many and ratio < SURE_RATIO):
        return []

    cap = min(inputs.room * inputs.settings.shares.recall, MOST_RECALLED)
    hidden = min(max(inputs.history_tokens - size(items), 0) / MUCH_HIDDEN, 1)
    sureness = min((ratio - query.least_ratio) / (query.clear_ratio - query.least_ratio), 1)
    deserved = cap * query.share * hidden**2 * sureness
    framing = inputs.text_item("notes", 0, quoted(inputs.entries, [])).tokens
    if ratio >= SURE_RATIO:
        deserved = max(deserved, framing + inputs.text_tokens(best.at, best.text) + 4 * LABEL_TOKENS)
    elif hidden * sureness < 1:  # not worth a rewrite
        deserved = min(deserved, (inputs.room - size(items)) // 2)
    outside = [passage for passage in found if passage.at not in whole]
    return _note(inputs, outside, said, int(min(limit, cap, deserved)), framing)


def _note(inputs: PlanInput, outside: Sequence[Recalled], said: str, limit: int, framing: int) -> list[ContextItem]:
    """The best passages that are not yet `said`, within `limit` tokens."""
    chosen, near, left = [], set[int](), limit - framing
    for passage in outside:
        if left <= LABEL_TOKENS:
            break
        tokens = inputs.text_tokens(passage.at, passage.text) + LABEL_TOKENS * (1 if passage.at in near else 2)
        if tokens <= left and passage.text not in said:
            chosen.append(passage)
            near.update(range(passage.at - 1, passage.at + 2))
            left -= tokens
    while chosen:
        places = tuple(sorted({passage.at for passage in chosen}))
        note = inputs.text_item(
            "notes", len(inputs.entries) - 1, quoted(inputs.entries, chosen), places, (Ref("recall"),)
        )
        if note.tokens <= limit:
            return [note]
        chosen.pop()
    return []
