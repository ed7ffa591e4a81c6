"""What happened in one call. It is derived from the call's record, so a stored session explains itself later too."""

from collections.abc import Iterable

import msgspec

from worktop.context.caching import Bill
from worktop.context.inputs import size
from worktop.formats.base import TokenUsage
from worktop.log.log import Branch
from worktop.log.records import CallRecord, Record, SummaryRecord
from worktop.tokens import Model, model_facts

LAYERS = ("tools", "system", "pinned", "digest", "history", "notes", "instructions")


class Change(msgspec.Struct, frozen=True):
    action: str
    """One of: shrunk, mended, retracted, moved out, added, chosen."""
    subject: str
    """A handle, a range of handles, or the layer of what was added."""
    why: str


class Report(msgspec.Struct, frozen=True, kw_only=True):
    session: str | None = None
    call: int = 0
    """Its number within the session, from 1. Zero if the request passed through and nothing was stored."""
    model: str
    api: str
    window: int = 0
    reserve: int = 0
    margin: int = 0
    layers: dict[str, int] = {}
    """Tokens, in the order that the model reads them."""
    kept: int = 0
    """Messages of the history that are in the window."""
    changes: list[Change] = []
    rewrite: str | None = None
    """Why the window was rewritten, if it was."""
    cached_tokens: int = 0
    """The start of this request that the provider reads from its cache."""
    cached_through: str | None = None
    """The handle or layer at which that is expected to end."""
    written_tokens: int = 0
    """Written to the cache, where the provider charges for that."""
    cache_seconds: int = 0
    """How long what this call writes is meant to last. Zero if it writes nothing."""
    reported_tokens: int | None = None
    """The input by the provider's count. Where it is set, the cached and written tokens and the cost are as billed."""
    full_tokens: int = 0
    """Of the request as it was given."""
    cost_units: float = 0
    """Input cost in uncached tokens, by the model's cache prices. It includes `summary_cost_units`."""
    summary_tokens: int = 0
    """What the summariser has read and written since the session's last call."""
    summary_cost_units: float = 0
    full_cost_units: float = 0
    """The same for a client that sends everything and marks its last message."""
    price: float | None = None
    """USD for one uncached token, where known."""
    citations: dict[int, str] = {}
    """The document behind each passage number in the window."""
    remarks: list[str] = []

    @property
    def tokens(self) -> int:
        return sum(self.layers.values())

    @property
    def cost(self) -> float | None:
        """Input cost in USD."""
        return None if self.price is None else self.price * self.cost_units

    @property
    def full_cost(self) -> float | None:
        return None if self.price is None else self.price * self.full_cost_units

    def __str__(self) -> str:
        if not self.call:
            return " ".join(self.remarks)
        if self.price:
            cost = f"${self.cost:.4f} (everything: ${self.full_cost:.4f})"
        else:
            cost = f"{self.cost_units:,.0f} uncached tokens (everything: {self.full_cost_units:,.0f})"
        alike: dict[tuple[str, str], list[str]] = {}
        for change in self.changes:
            alike.setdefault((change.action, change.why), []).append(change.subject)
        lines = [
            f"call {self.call}: {self.tokens:,} of {self.window:,} tokens, from {self.full_tokens:,} "
            f"(reserve {self.reserve:,}, margin {self.margin:,})",
            "layers: " + ", ".join(f"{layer} {tokens:,}" for layer, tokens in self.layers.items() if tokens),
            f"cached: {self.cached_tokens:,} tokens"
            + (f", through {self.cached_through}" if self.cached_through else ""),
            f"cost: {cost}" + (", as billed" if self.reported_tokens else ""),
            *([f"summariser: {self.summary_tokens:,} tokens, in the cost"] if self.summary_tokens else []),
            *([f"rewrite: {self.rewrite}"] if self.rewrite else []),
            f"kept: {self.kept} messages",
            *(f"{action}: {', '.join(subjects)} ({why})" for (action, why), subjects in alike.items()),
            *self.remarks,
        ]
        return "\n  ".join(lines)


_SHRINKS = {
    "compacted",
    "repeat",
    "excerpted",
    "cleared",
    "flood collapsed",
    "attachments left out",
    "fields left out",
    "shaped",
}
_ADDED = {
    "pinned": "the application's rules",
    "memory": "memories",
    "passage": "passages from knowledge",
    "recall": "recalled turns",
    "attachments": "recalled attachments",
    "summary": "a model's summary",
    "digest": "stands for what moved out",
    "notes": "for this turn",
    "instructions": "for this call",
}
_CUT = "The server has cut longer prompts without an error, so the window is what it kept. Raise its context length."


def report_of(session: str, call: int, record: CallRecord, branch: Branch, usage: TokenUsage | None = None) -> Report:
    """`branch` is as `record` left it, and `usage` is what the provider reported for the call."""
    config, items = branch.config, branch.items
    model, scale = model_facts(config.model), config.calibration.scale
    layers = dict.fromkeys(LAYERS, 0) | {"tools": config.tools_tokens, "system": config.system_tokens}
    for item in items:
        layers[item.layer] += item.tokens
    layers = {layer: round(tokens * scale) for layer, tokens in layers.items()}

    expected, full = (record.cache.bill, record.cache.full_bill) if record.cache else _bills(model, record, branch)
    bill, full_scale = _scaled(expected, sum(layers.values())), scale
    if usage and usage.input:
        long = usage.written * bool(expected.written_long) if usage.written_long is None else usage.written_long
        bill = Bill(usage.input, usage.cached, usage.written, long)
        if 1 / 2 < usage.input / max(expected.tokens, 1) < 2:  # both sides of a saving go by the same count
            full_scale = usage.input / expected.tokens
    through = expected.cached
    if record.cache and through:  # a provider may read in steps
        through = min(through + model.cache_step - 1, record.cache.repeated)
    cut = config.calibration.cutoff.window(record.time) == config.window
    summarising = round(sum(_summary_cost(model, work) for work in branch.summarised), 1)
    return Report(
        session=session,
        call=call,
        model=config.model,
        api=config.api,
        window=config.window,
        reserve=config.reserve,
        margin=config.margin,
        layers=layers,
        kept=sum([item.text is None for item in items]),
        changes=_changes(branch),
        rewrite=record.rewrite,
        cached_tokens=bill.cached,
        cached_through=_cached_through(branch, through) if bill.cached else None,
        written_tokens=bill.written if model.cache_write > 1 else 0,
        cache_seconds=_lifetime(model, record),
        reported_tokens=usage.input if usage else None,
        full_tokens=round(full.tokens * scale),
        cost_units=round(model.input_units(*bill) + summarising, 1),
        summary_tokens=sum(work.read + work.wrote for work in branch.summarised),
        summary_cost_units=summarising,
        full_cost_units=round(model.input_units(*_scaled(full, round(full.tokens * full_scale))), 1),
        price=model.input_price,
        citations={ref.number: ref.id.split("|", 2)[2] for item in items for ref in item.refs if ref.number},
        remarks=[
            *record.remarks,
            *([_CUT] if cut else []),
            *dict.fromkeys(work.failure for work in branch.summarised if work.failure),
        ],
    )


def usage_in(records: Iterable[Record]) -> dict[int, TokenUsage]:
    """What the provider reported, by call."""
    return {call: usage for one in records if isinstance(one, CallRecord) for call, usage in one.usage.items()}


def _scaled(bill: Bill, tokens: int) -> Bill:
    return Bill(*(round(count * tokens / max(bill.tokens, 1)) for count in bill))


def _bills(model: Model, record: CallRecord, branch: Branch) -> tuple[Bill, Bill]:
    """For a record that does not say what was in the cache: all that repeats the last call is taken to be."""

    def bill(tools: int, history: int, repeated: int) -> Bill:
        fixed = branch.config.system_tokens + tools
        if fixed + history < model.cache_minimum:
            return Bill(fixed + history)
        cached = fixed + repeated if record.cached is not None and fixed + repeated >= model.cache_minimum else 0
        return Bill(fixed + history, cached, fixed + history - cached)

    return (
        bill(branch.config.tools_tokens, size(branch.items), size(branch.items[: record.cached])),
        bill(branch.config.given_tools_tokens, branch.tokens, branch.shared_tokens),
    )


def _cached_through(branch: Branch, cached: int) -> str | None:
    left, last = cached - branch.config.system_tokens - branch.config.tools_tokens, None
    for item in branch.items:
        if left <= 0:
            break
        left, last = left - item.tokens, item
    if last is None:
        return "system" if cached else None
    return last.layer if last.text else branch.entries[last.at].handle()


def _lifetime(model: Model, record: CallRecord) -> int:
    used = [entry for entry in record.cache.entries if not entry.idle] if record.cache else []
    return 0 if not used else model.long_cache_seconds if used[-1].long else model.cache_seconds


def _summary_cost(model: Model, work: SummaryRecord) -> float:
    """A summariser whose prices are not known is taken to cost what `model` does."""
    if work.cost is not None and model.input_price:
        return work.cost / model.input_price
    output = model.output_price / model.input_price if model.output_price and model.input_price else 1
    return work.read + work.wrote * output


def _changes(branch: Branch) -> list[Change]:
    changes, following = [], 0
    if choice := branch.config.choice:
        changes.append(
            Change("chosen", "tools", f"{len(choice.names)} of {choice.catalogue_size}: {', '.join(choice.names)}")
        )
    for item in branch.items:
        if item.text is not None:
            changes.append(Change("added", item.layer, _ADDED[item.refs[0].kind if item.refs else item.layer]))
            continue
        entry = branch.entries[item.at]
        if item.at > following:
            first, last = branch.entries[following].handle(), branch.entries[item.at - 1].handle()
            changes.append(
                Change("moved out", first if first == last else f"{first}-{last}", "older than the recent exchanges")
            )
        following = item.at + 1
        if entry.number in branch.retractions:
            changes.append(
                Change("retracted", entry.handle(), "withdrawn" if branch.retractions[entry.number] else "corrected")
            )
        if edit := item.edit:
            action = "mended" if _SHRINKS.isdisjoint(edit.why) else "shrunk"
            changes.append(Change(action, entry.handle(), ", ".join(dict.fromkeys(edit.why))))
    return changes
