"""When to rewrite a window although the request fits."""

from worktop.context.compaction import tuning
from worktop.context.compaction.sizes import sizes_for, working_size
from worktop.context.extend import PreviousPlan, shows_reasoning
from worktop.context.history import end_of_turns, latest_request
from worktop.context.inputs import ContextItem, PlanInput, size
from worktop.context.protected import protected_spans, size_among

BY_TURNS = "it was due by the number of turns"
BY_FILL = "history reached the fill set for a rewrite"
BY_SIZE = "history outgrew its working size, and a rewrite pays"
LONGEST_HORIZON = 100  # calls


def due(inputs: PlanInput, previous: PreviousPlan, items: list[ContextItem], cached: bool) -> str | None:
    """Why to rewrite `items`. Unless they are `cached`, doing so costs nothing."""
    settings, entries, total = inputs.settings, inputs.entries, size(items)
    if not entries or len(entries) == previous.shared:  # a repeated call gets the same request
        return None
    if _would_void_reasoning(inputs, items):
        return None
    if (
        settings.rewrite_every
        and sum(entry.from_user for entry in entries[previous.rewritten_at :]) >= settings.rewrite_every
    ):
        return BY_TURNS
    full, working = total > inputs.room * settings.rewrite_at, working_size(inputs)
    if not full and total <= (working or total):
        return None
    movable = total - size_among(protected_spans(inputs), items)
    sizes = sizes_for(inputs, inputs.room - total + movable)
    after = sizes.fresh + sizes.recent
    if full and movable > after:
        return BY_FILL
    saves = after < movable * (1 - tuning.LEAST_SAVING)
    expired = inputs.cache is not None and inputs.cache.has_expired(inputs.model, inputs.now)
    if working and movable > working and saves and (not cached or expired or _pays(inputs, movable, after)):
        return BY_SIZE
    return None


def _would_void_reasoning(inputs: PlanInput, items: list[ContextItem]) -> bool:
    """Whether the model is in a tool loop whose reasoning is bound to the prefix."""
    if not inputs.model.binds_reasoning or inputs.entries[end_of_turns(inputs.entries) - 1].from_user:
        return False
    since = latest_request(inputs.entries) or 0
    return any(item.at >= since and shows_reasoning(inputs, item) for item in items)


def _pays(inputs: PlanInput, before: int, after: float) -> bool:
    """Whether reading less on the calls to come outweighs writing the cache again once.

    A conversation is expected to go on for about as long as it has lasted.
    """
    model, calls = inputs.model, min(len(inputs.entries) / 2, LONGEST_HORIZON)
    read = model.cache_read
    write = model.long_cache_write if inputs.cache and inputs.cache.lifetime == "long" else model.cache_write
    return (before - after) * read * calls > after * (write - read)
