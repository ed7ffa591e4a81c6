"""How deep a rewrite cuts. The figures were chosen by replaying recorded runs.

Whatever a rewrite writes is paid for at the cache's write price, and the more it keeps, the sooner the next one comes.
So most rewrites leave the digest as it is, still cached, and add a short sequel for the messages that leave now. Only
when the sequels fill the digest's share is it drawn afresh.
"""

from typing import NamedTuple

from worktop.window.scene import Scene

LEAST_WORKING_SIZE, MOST_WORKING_SIZE = 10_800, 30_000
WORKING_SIZE_GROWTH = 0.16  # for each token of the conversation

# Shares of history's space.
FRESH_DIGEST, SEQUEL, HEADROOM = 0.29, 0.23, 0.15
FRESH_DIGEST_WHEN_ROOMY, DIGESTS_WHEN_ROOMY = 0.28, 0.45
RECENT_WHEN_ROOMY, RECENT_WHEN_ASKED, RECENT_IN_A_LOOP = 0.17, 0.23, 0.04


class Depth(NamedTuple):
    """Tokens, for each part of a rewritten history."""

    space: int
    """What history may grow to before the next rewrite."""
    most: int
    """The digests and the recent exchanges together. The rest is left for the next calls to add to."""
    recent: int
    """The recent exchanges, the newest included."""
    fresh_digest: int
    all_digests: int
    sequel: float
    """A sequel's size, as a share of what it stands for."""


def working_size(scene: Scene) -> int | None:
    """Left to itself, it grows with the conversation, which has ever more to remember."""
    if isinstance(chosen := scene.settings.working_size, str):
        return min(LEAST_WORKING_SIZE + int(scene.history_tokens * WORKING_SIZE_GROWTH), MOST_WORKING_SIZE)
    return chosen or None


def depth(scene: Scene, room: int) -> Depth:
    """`room` is what the essentials, other than the newest exchange, leave."""
    available = max(room - int(scene.room * (1 - scene.settings.rewrite_at)), 1)
    space = min(available, working_size(scene) or available)
    # Beside a long system prompt a rewrite is a small part of the bill, so it can afford to keep more.
    weight = max((scene.fixed_tokens + scene.room - room) / space + 0.75, 1)
    if space < available:  # no shortage of room: keep more exchanges whole, and leave them space to grow
        recent, fresh, digests = RECENT_WHEN_ROOMY, FRESH_DIGEST_WHEN_ROOMY, DIGESTS_WHEN_ROOMY
    else:  # when the user speaks, it is mostly in reply to what was just said
        recent = RECENT_WHEN_ASKED if scene.entries[-1].asks else RECENT_IN_A_LOOP
        fresh, digests = min(FRESH_DIGEST * weight**0.6, 0.6), 0.8 * weight**0.1
    digests = min(digests, scene.settings.shares.digest)
    return Depth(
        space=space,
        most=int(space * (1 - HEADROOM / weight)),
        recent=int(space * recent),
        fresh_digest=int(space * min(fresh, digests)),
        all_digests=int(space * digests),
        sequel=min(SEQUEL * weight, 0.6),
    )
