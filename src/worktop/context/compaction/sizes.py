"""How deep a compaction cuts.

Whatever it writes is paid for at the cache's write price, and the more it keeps, the sooner the next one comes. So most
leave the timeline as it is, still cached, and append to it. Only when that fills its share is it written afresh.
"""

from itertools import islice
from typing import NamedTuple

from worktop.context.compaction import tuning
from worktop.context.history import exchanges_before
from worktop.context.inputs import PlanInput


class Sizes(NamedTuple):
    """Tokens, for each part of a compacted history."""

    space: int
    """What history may grow to before the next compaction."""
    most: int
    """The timeline and the recent exchanges together. The rest is left for the next calls to add to."""
    recent: int
    """The recent exchanges, the newest included."""
    fresh: int
    """A timeline that is written afresh."""
    with_additions: int
    addition: float
    """As a share of what it stands for."""


def working_size(inputs: PlanInput) -> int | None:
    chosen = inputs.settings.working_size
    return tuning.WORKING_SIZE if isinstance(chosen, str) else chosen or None


def sizes_for(inputs: PlanInput, room: int) -> Sizes:
    """`room` is what the protected messages, other than the newest exchange, leave."""
    available = max(room - int(inputs.room * (1 - inputs.settings.rewrite_at)), 1)
    space = min(available, working_size(inputs) or available)
    # How much of each call's bill a compaction cannot change.
    weight = max((inputs.fixed_tokens + inputs.room - room) / space + 0.75, 1)
    fresh, extra = min(tuning.TIMELINE * weight**tuning.PROMPT_EFFECT, tuning.LARGEST_TIMELINE), 0
    # When the user speaks, it is mostly in reply to what was just said.
    recent = int(space * (tuning.RECENT if inputs.entries[-1].from_user else tuning.RECENT_IN_A_LOOP))
    if space < available:
        recent = int(space * tuning.RECENT_WHEN_ROOMY)
        fresh = min(tuning.TIMELINE_WHEN_ROOMY, tuning.TIMELINE_OF_HISTORY * inputs.history_tokens / space)
    if space < available and inputs.settings.working_size == "auto":
        extra = min(max(_just_read(inputs) - recent, 0), available - space)
    share = inputs.settings.shares.digest
    return Sizes(
        space=space + extra,
        most=int(space * (1 - tuning.HEADROOM / weight)) + extra,
        recent=recent + extra,
        fresh=int(space * min(fresh, share)),
        with_additions=int(space * share),
        addition=min(tuning.ADDITION * weight, tuning.LARGEST_TIMELINE),
    )


def _just_read(inputs: PlanInput) -> int:
    """The tokens of the latest results, with an allowance for the calls between them."""
    spans = islice(exchanges_before(inputs.entries, len(inputs.entries)), tuning.RECENT_EXCHANGES)
    entries = [inputs.entries[at] for span in spans for at in span]
    results = sum(inputs.tokens(entry) for entry in entries if entry.view.results)
    return min(sum(map(inputs.tokens, entries)), results + results // 5)
