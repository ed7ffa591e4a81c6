"""A call's use of the provider's cache, beside that of sending everything. It is stored in the call's record."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

from worktop.context.caching import CacheState, Observed, ProviderCache, best_lifetime, first_savings, savings_after
from worktop.context.inputs import ContextItem, PlanInput
from worktop.context.render import lasting_items, worth_marking
from worktop.formats import Json
from worktop.formats.markers import ClientMarkers, Lifetime, client_markers
from worktop.log.log import Log
from worktop.log.match import Match
from worktop.log.records import RequestConfig

_MATCHES_ANY_PREFIX = ClientMarkers({}, "short", 0, "short")


def last_cache_state(log: Log, match: Match) -> CacheState | None:
    """What the last call of this history left in the cache, corrected by any usage that was reported for it."""
    if match.base is None or (state := match.base.cache) is None:
        return None
    config = match.base.config
    return state.after(log.usage.get(state.call), config.system_tokens + config.tools_tokens, config.calibration.scale)


def markers_in(
    request: Mapping[str, Any],
    system: list[Any],
    given: Sequence[Json],
    items: Sequence[ContextItem],
    inputs: PlanInput,
) -> ClientMarkers:
    """The client's own markers that are in the window, by the places of its items."""
    if not inputs.model.cache_marker:
        return _MATCHES_ANY_PREFIX
    shown = [given[item.at] if item.text is None else {} for item in items]
    return client_markers(request, system, shown, inputs.model.cache_marker)


def cache_state(
    call: int,
    inputs: PlanInput,
    match: Match,
    config: RequestConfig,
    items: Sequence[ContextItem],
    cached: int | None,
    theirs: ClientMarkers,
) -> CacheState:
    """`cached` is how many of the items repeat the last call's, as in its record."""
    model, last, fixed, scale = inputs.model, inputs.cache, inputs.fixed_tokens, config.calibration.scale
    ends = [0, *accumulate([item.tokens for item in items])]
    gap, observed = (max(round(match.time - last.time), 0), last.observed) if last else (0, Observed())
    cache = ProviderCache(model, observed, last.entries if last else [], gap, None if cached is None else ends[cached])

    lifetime: Lifetime = theirs.lifetime or "short"
    savings: dict[Lifetime, int] = {}
    marks: list[int] = []
    if config.markers and not config.alternate and (fixed + ends[-1]) * scale >= model.cache_minimum:
        lasting = fixed + ends[lasting_items(items)]
        savings = first_savings(model, lasting)
        if last and last.savings:
            savings = savings_after(
                last, model, gap, lasting, 0 if cached is None else min(fixed + ends[cached], lasting)
            )
            lifetime = theirs.lifetime or best_lifetime(last, model, savings, gap, lasting)
        if lifetime != "none":
            marks = worth_marking(items, bisect_left(ends, cache.hit or 0), theirs, model)

    written = {ends[count]: lifetime for count in marks} | {ends[at + 1]: one for at, one in theirs.places.items()}
    if theirs.automatic and lifetime != "none":
        written[ends[-1]] = theirs.automatic
    bill, entries = cache.send(fixed, ends[-1], written, scale)

    history = inputs.history_tokens
    full_cache = ProviderCache(
        model, observed, last.full_entries if last else [], gap, _given_again(inputs, match, config)
    )
    own = theirs.automatic or (theirs.places[max(theirs.places)] if theirs.places else "short")
    full_bill, full_entries = full_cache.send(
        config.system_tokens + config.given_tools_tokens, history, {history: own}, scale
    )
    repeated = 0 if cache.longest is None else fixed + cache.longest
    return CacheState(
        call, match.time, gap, repeated, lifetime, marks, bill, entries, full_bill, full_entries, savings, observed
    )


def _given_again(inputs: PlanInput, match: Match, config: RequestConfig) -> int | None:
    """The tokens of history that repeat the client's last request. The engine's choice of tools plays no part."""
    before = match.base.config if match.base else None
    if not before or (before.model, before.system, before.given_tools) != (
        config.model,
        config.system,
        config.given_tools,
    ):
        return None
    return inputs.history_tokens - sum(map(inputs.tokens, match.entries[match.shared :]))
