"""What a provider's cache holds of a conversation, and so what a call is billed.

A provider with markers keeps an entry only where a request wrote one; the others match any prefix. Entries expire, and
reading one renews it. An entry is known here by the tokens of history that it covers, after the tools and the system
prompt. All counts are our own, before calibration.
"""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from worktop.formats.base import TokenUsage
from worktop.formats.markers import Lifetime
from worktop.tokens import Model

PAUSE = 60  # seconds
"""A miss after a shorter gap says nothing about expiry."""
OLDEST_ENTRIES, LATEST_ENTRIES = 3, 4
"""How many are remembered: those that a rewrite goes back to, and those that an edit does."""
MOST_SAVING = 2
"""Times the request. The past counts for no more, so a change of pace shows within a few calls."""
SURE_HIT = 0.9
"""The share of a repeated start that has to be read to show that its entry was alive."""
EARLIER = 0.8
"""Of the gap after which an entry was gone: the next gap of about that length is expected to miss too."""


class CacheEntry(NamedTuple):
    tokens: int
    idle: int
    """Seconds since it was last used."""
    long: bool


class Bill(NamedTuple):
    """A request's tokens, by how they are priced."""

    tokens: int
    cached: int = 0
    written: int = 0
    written_long: int = 0
    """Of those written."""


class Observed(NamedTuple):
    """What reported usage has shown about expiry, in seconds."""

    hit_after: int = 0
    missed_after: int | None = None

    def is_alive(self, model: Model, idle: int, long: bool) -> bool:
        missed = self.missed_after is not None and idle >= self.missed_after
        return not missed and idle <= max(model.long_cache_seconds if long else model.cache_seconds, self.hit_after)


class CacheState(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """A call's use of the cache, and what it left there."""

    call: int
    time: float
    gap: int
    """Seconds since the last call."""
    repeated: int
    """The tokens that an entry from earlier calls covers, whether or not it has expired."""
    lifetime: Lifetime
    """Of the entries that the engine asked for."""
    marks: list[int]
    """The counts of items after which it put a marker."""
    bill: Bill
    entries: list[CacheEntry]
    full_bill: Bill
    """For a client that sends everything and marks its last message."""
    full_entries: list[CacheEntry]
    savings: dict[Lifetime, int]
    """What each other lifetime would lately have saved against the short one, in uncached tokens."""
    observed: Observed

    def after(self, usage: TokenUsage | None, fixed: int, scale: float) -> CacheState:
        """With what the provider reported for this call. Other sessions may keep the `fixed` tokens alive."""
        if not (usage and usage.reports_cache and self.repeated > fixed):
            return self
        read, observed = usage.cached / scale, self.observed
        if read >= fixed + (self.repeated - fixed) * SURE_HIT:
            explained = self.bill.cached >= self.repeated * SURE_HIT
            observed = Observed(observed.hit_after if explained else max(observed.hit_after, round(self.gap / EARLIER)))
        elif self.bill.cached > fixed and read <= fixed + (self.repeated - fixed) * (1 - SURE_HIT):
            observed = Observed(0, int(self.gap * EARLIER))
        return msgspec.structs.replace(self, observed=observed)

    def has_expired(self, model: Model, now: float) -> bool:
        gap = round(now - self.time)
        long = bool(self.entries) and self.entries[-1].long
        return gap >= PAUSE and not self.observed.is_alive(model, gap, long)


class ProviderCache:
    """The entries that one request can find."""

    def __init__(
        self, model: Model, observed: Observed, entries: list[CacheEntry], gap: int, repeated: int | None
    ) -> None:
        """`repeated` is the tokens of history that repeat the last request; None if not even what precedes it does."""
        self._model = model
        if repeated is None:
            entries = []
        elif model.cache_marker:
            entries = [entry for entry in entries if entry.tokens <= repeated]
        else:
            entries = [entry._replace(tokens=min(entry.tokens, repeated)) for entry in entries[-1:]]
        self.longest = entries[-1].tokens if entries else None
        """Expired or not."""
        aged = (CacheEntry(tokens, idle + gap, long) for tokens, idle, long in entries)
        self._alive = {entry.tokens: entry for entry in aged if observed.is_alive(model, entry.idle, entry.long)}
        self.hit = max(self._alive, default=None)

    def send(
        self, fixed: int, history: int, marks: Mapping[int, Lifetime], scale: float
    ) -> tuple[Bill, list[CacheEntry]]:
        """The bill for a request with markers after these tokens of history, and the entries that it leaves."""
        least, step = self._model.cache_minimum / scale, self._model.cache_step
        marks = {tokens: lifetime for tokens, lifetime in marks.items() if fixed + tokens >= least}
        alive, cached = dict(self._alive), 0
        if self.hit is not None and least <= fixed + self.hit and self.hit <= max(marks, default=-1):
            cached = (fixed + self.hit) // step * step
            alive[self.hit] = alive[self.hit]._replace(idle=0)
        alive |= {tokens: CacheEntry(tokens, 0, lifetime == "long") for tokens, lifetime in marks.items()}
        written = max((fixed + tokens - cached for tokens in marks), default=0)
        long = max((fixed + tokens - cached for tokens in marks if marks[tokens] == "long"), default=0)
        entries = sorted(alive.values())
        del entries[OLDEST_ENTRIES:-LATEST_ENTRIES]
        return Bill(fixed + history, cached, written, max(long, 0)), entries


def savings_after(last: CacheState, model: Model, gap: int, tokens: int, repeated: int) -> dict[Lifetime, int]:
    """Adds what a call would cost with each lifetime, had the last call used that too."""

    def cost(long: bool) -> float:
        cached = repeated if last.observed.is_alive(model, gap, long) else 0
        return model.input_units(tokens, cached, tokens - cached, (tokens - cached) * long)

    costs: dict[Lifetime, float] = {"none": tokens, "long": cost(long=True)}
    most, short = MOST_SAVING * tokens, cost(long=False)
    return {name: round(max(min(last.savings.get(name, 0) + short - one, most), -most)) for name, one in costs.items()}


def first_savings(model: Model, tokens: int) -> dict[Lifetime, int]:
    premium = model.long_cache_write - model.cache_write
    return {"none": round((model.cache_write - 1) * tokens), "long": -round(premium * tokens)}


def best_lifetime(last: CacheState, model: Model, savings: Mapping[Lifetime, int], gap: int, tokens: int) -> Lifetime:
    """The short one, unless another would have saved more than it loses if the pace changes now."""
    warm = last.lifetime == "long" and last.observed.is_alive(model, gap, long=True)
    at_risk: dict[Lifetime, float] = {}
    if model.buys_long_cache:
        at_risk["long"] = 0 if warm else (model.long_cache_write - model.cache_write) * tokens
    if gap > model.cache_seconds:
        at_risk["none"] = (1 - model.cache_read) * tokens
    worthwhile = [lifetime for lifetime, risk in at_risk.items() if savings[lifetime] > risk]
    return max(worthwhile, key=savings.__getitem__, default="short")
