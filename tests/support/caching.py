"""A prompt cache that keeps to the providers' documented rules, and the bill that follows from it.

Claude and GPT-5.6 keep an entry only where a request wrote one. The others match any prefix.
"""

from itertools import accumulate
from typing import NamedTuple

from support.formats import CHAT, CLAUDE, blocks, digest, history, parts, unmarked

LOOK_BACK = 20  # blocks on Claude, and messages on GPT
SECONDS = {"5m": 300, "1h": 3_600, "30m": 1_800, "12h": 43_200}
WRITE_PRICES = {"5m": 1.25, "1h": 2, "30m": 1.25, "12h": 2.5, None: 1}


class Rules(NamedTuple):
    marker: str | None
    minimum: int
    read_price: float
    seconds: int = 0
    """For a cache without markers."""
    step: int = 1


RULES = {
    "claude-sonnet-4-6": Rules("cache_control", 1_024, 0.1),
    "claude-opus-4-6": Rules("cache_control", 4_096, 0.1),
    "claude-opus-5-5": Rules("cache_control", 512, 0.05),
    "gpt-5.6": Rules("prompt_cache_breakpoint", 1_024, 0.1),
    "gpt-4o": Rules(None, 1_024, 0.5, seconds=600, step=128),
}


class Bill(NamedTuple):
    tokens: int
    cached: int
    written: dict
    """By lifetime."""
    units: float
    """The cost, in uncached tokens."""

    def usage(self, api):
        """The fields of a reply's usage that concern the input."""
        written = sum(tokens for ttl, tokens in self.written.items() if ttl)
        if api == CLAUDE:
            return {
                "input_tokens": self.tokens - self.cached - written,
                "cache_read_input_tokens": self.cached,
                "cache_creation_input_tokens": written,
                "cache_creation": {f"ephemeral_{ttl}_input_tokens": self.written.get(ttl, 0) for ttl in ("5m", "1h")},
            }
        name = "prompt_tokens" if api == CHAT else "input_tokens"
        return {name: self.tokens, f"{name}_details": {"cached_tokens": self.cached, "cache_write_tokens": written}}


class PromptCache:
    """`count` gives the tokens of a request. With `lasts`, entries live so many seconds whatever was asked for."""

    def __init__(self, count, clock, lasts=None):
        self.count, self.clock, self.lasts = count, clock, lasts
        self.bills = []
        self._entries, self._sizes = {}, {}

    def bill(self, request):
        rules, now = RULES[request["model"]], self.clock()
        keys, ends = self._prefixes(request)
        marks = {at: ttl for at, ttl in _marks(request, rules).items() if ends[at] >= rules.minimum}
        alive = [at for at, key in enumerate(keys) if key in self._entries and now <= self._entries[key][0]]
        hit = max((at for at in alive if any(_reaches(request, rules, mark, at) for mark in marks)), default=None)
        cached = 0
        if hit is not None:
            cached, seconds = ends[hit] // rules.step * rules.step, self._entries[keys[hit]][1]
            self._entries[keys[hit]] = now + seconds, seconds
        written, paid = {}, cached
        for at, ttl in sorted(marks.items()):
            seconds = self.lasts or SECONDS.get(ttl, rules.seconds)
            self._entries[keys[at]] = now + seconds, seconds
            written[ttl], paid = written.get(ttl, 0) + max(ends[at] - paid, 0), max(ends[at], paid)
        units = cached * rules.read_price + sum(WRITE_PRICES[ttl] * n for ttl, n in written.items()) + ends[-1] - paid
        self.bills.append(Bill(ends[-1], cached, written, units))
        return self.bills[-1]

    def _prefixes(self, request):
        """The key and the size of the request up to its first message, and up to the end of each."""
        field = "messages" if "messages" in request else "input"
        ahead = [request["model"], unmarked(request.get("tools")), request.get("instructions")]
        keys = [digest([ahead, blocks([{"content": request.get("system")}])])]
        sizes, empty = [self.count(request | {field: []})], {"model": request["model"], field: []}
        for message in history(request):
            if (own := digest(blocks([message]))) not in self._sizes:
                self._sizes[own] = self.count(empty | {field: [message]}) - self.count(empty)
            keys.append(digest([keys[-1], own]))
            sizes.append(self._sizes[own])
        return keys, list(accumulate(sizes))


def _marks(request, rules):
    """The lifetime of each entry that a request writes, by the number of messages that it covers."""
    messages = history(request)
    if rules.marker is None:
        return dict.fromkeys(range(len(messages) + 1))
    contents = [request.get("system"), *(one.get("content") or one.get("output") for one in messages)]
    marks = {at: part[rules.marker] for at, one in enumerate(contents) for part in parts(one) if rules.marker in part}
    if rules.marker == "cache_control":
        marks |= {len(messages): request["cache_control"]} if "cache_control" in request else {}
        return {at: marker.get("ttl", "5m") for at, marker in marks.items()}
    options = request.get("prompt_cache_options", {})
    places = [*marks, *([] if options.get("mode") == "explicit" else [len(messages)])]
    return dict.fromkeys(places[-4:], options.get("ttl", "30m"))


def _reaches(request, rules, mark, entry):
    if entry >= mark:
        return entry == mark
    between = history(request)[entry:mark]
    return (
        rules.marker is not None and len(blocks(between) if rules.marker == "cache_control" else between) <= LOOK_BACK
    )
