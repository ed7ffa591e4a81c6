"""How much of what recall has found a user's turn deserves. A note costs tokens on every call until the next rewrite.

That depends on a ratio: the score of the best match that the window lacks, over that of the best which it shows.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from worktop.selection.questions import question_in
from worktop.selection.recall import quoted
from worktop.window.scene import Piece, Ref, Scene, size

if TYPE_CHECKING:
    from worktop.search.recall import Recalled

MOST_RECALLED = 1_600  # tokens
LABEL_TOKENS = 5
"""For who spoke, and as many again for when, which neighbours share."""
MUCH_HIDDEN = 10_000  # tokens
"""Where less has left the window, the digest holds most of it already, and less is recalled."""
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


def recall_query(scene: Scene, turn: str) -> RecallQuery:
    """A question needs a lower ratio, since the window often names its subject without holding the answer."""
    from worktop.search.terms import terms

    question = question_in(turn)
    if len(question) > MOSTLY * len(turn):
        return RecallQuery(turn)
    if len(terms(question)) >= LEAST_TERMS and scene.history_tokens > MUCH_HIDDEN:
        return RecallQuery(question)
    return RecallQuery(turn, least_ratio=1, clear_ratio=SURE_RATIO, share=0.25)


def is_partial(pieces: Sequence[Piece]) -> bool:
    """Whether the window lacks any of the history."""
    return any(piece.layer == "digest" or (piece.form and not piece.form.whole) for piece in pieces)


def recall_note(
    scene: Scene, found: Sequence[Recalled], pieces: Sequence[Piece], limit: int, query: RecallQuery, by_meaning: bool
) -> list[Piece]:
    """A note of the passages that the window lacks, as long as the score ratio deserves."""
    if not found:
        return []
    whole = {piece.at for piece in pieces if piece.whole}
    said = "\n".join(piece.text for piece in pieces if piece.text)
    best = next((passage for passage in found if passage.at not in whole and passage.text not in said), None)
    if best is None:
        return []
    noted = "\n".join(piece.text for piece in pieces if piece.text and piece.layer == "notes")
    shown = next((passage for passage in found if passage.at in whole or passage.text in noted), None)
    power = BY_MEANING if by_meaning else 1
    ratio = (best.score / shown.score) ** power if shown else math.inf
    one_of_many = len(found) > CROWD and (best.score / found[CROWD].score) ** power < STANDING_OUT
    if ratio <= query.least_ratio or (one_of_many and ratio < SURE_RATIO):
        return []

    cap = min(scene.room * scene.settings.shares.recall, MOST_RECALLED)
    hidden = min(max(scene.history_tokens - size(pieces), 0) / MUCH_HIDDEN, 1)
    sureness = min((ratio - query.least_ratio) / (query.clear_ratio - query.least_ratio), 1)
    deserved = cap * query.share * hidden**2 * sureness
    framing = scene.said("notes", 0, quoted(scene.entries, [])).tokens
    if ratio >= SURE_RATIO:
        deserved = max(deserved, framing + scene.text_tokens(best.at, best.text) + 4 * LABEL_TOKENS)
    elif hidden * sureness < 1:  # not worth a rewrite
        deserved = min(deserved, (scene.room - size(pieces)) // 2)
    outside = [passage for passage in found if passage.at not in whole]
    return _note(scene, outside, said, int(min(limit, cap, deserved)), framing)


def _note(scene: Scene, outside: Sequence[Recalled], said: str, limit: int, framing: int) -> list[Piece]:
    """The best passages that are not yet `said`, within `limit` tokens."""
    chosen, near, left = [], set[int](), limit - framing
    for passage in outside:
        if left <= LABEL_TOKENS:
            break
        tokens = scene.text_tokens(passage.at, passage.text) + LABEL_TOKENS * (1 if passage.at in near else 2)
        if tokens <= left and passage.text not in said:
            chosen.append(passage)
            near.update(range(passage.at - 1, passage.at + 2))
            left -= tokens
    while chosen:
        places = tuple(sorted({passage.at for passage in chosen}))
        note = scene.said("notes", len(scene.entries) - 1, quoted(scene.entries, chosen), places, (Ref("recall"),))
        if note.tokens <= limit:
            return [note]
        chosen.pop()
    return []
