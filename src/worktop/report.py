"""What happened in one call. It is derived from the call's record, so a stored session explains itself later too."""

import msgspec

from worktop.context.inputs import size
from worktop.log.log import Branch
from worktop.log.records import CallRecord, SummaryRecord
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
    """The start of this request that repeats the last one, if it is long enough for the provider to cache."""
    cached_through: str | None = None
    """The handle or layer at which that ends."""
    full_tokens: int = 0
    """Of the request as it was given."""
    cost_units: float = 0
    """Input cost in uncached tokens, by the model's cache prices. It includes `summary_cost_units`."""
    summary_tokens: int = 0
    """What the summariser has read and written since the session's last call."""
    summary_cost_units: float = 0
    full_cost_units: float = 0
    """The same for sending everything."""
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
            f"cost: {cost}",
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


def report_of(session: str, call: int, record: CallRecord, branch: Branch) -> Report:
    """`branch` is as `record` left it."""
    config, items = branch.config, branch.items
    model, scale = model_facts(config.model), config.calibration.scale
    layers = dict.fromkeys(LAYERS, 0) | {"tools": config.tools_tokens, "system": config.system_tokens}
    for item in items:
        layers[item.layer] += item.tokens
    layers = {layer: round(tokens * scale) for layer, tokens in layers.items()}

    fixed, cached, full_cached, through = config.system_tokens + config.tools_tokens, 0, 0, None
    if record.cached is not None:
        cached, through = fixed + size(items[: record.cached]), "system"
        full_cached = fixed + branch.shared_tokens
        if record.cached:
            last = items[record.cached - 1]
            through = last.layer if last.text else branch.entries[last.at].handle()
    unchosen = config.choice.catalogue_tokens - config.tools_tokens if config.choice else 0
    full_cached += unchosen if full_cached else 0
    tokens, full = sum(layers.values()), round((fixed + unchosen + branch.tokens) * scale)
    cached = min(round(cached * scale), tokens) if cached >= model.cache_minimum else 0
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
        cached_tokens=cached,
        cached_through=through if cached else None,
        full_tokens=full,
        cost_units=_cost(model, tokens, cached) + summarising,
        summary_tokens=sum(work.read + work.wrote for work in branch.summarised),
        summary_cost_units=summarising,
        full_cost_units=_cost(model, full, min(round(full_cached * scale), full)),
        price=model.input_price,
        citations={ref.number: ref.id.split("|", 2)[2] for item in items for ref in item.refs if ref.number},
        remarks=[*record.remarks, *dict.fromkeys(work.failure for work in branch.summarised if work.failure)],
    )


def _cost(model: Model, tokens: int, cached: int) -> float:
    if tokens < model.cache_minimum:
        return tokens
    cached = cached if cached >= model.cache_minimum else 0
    return round(cached * model.cache_read + (tokens - cached) * model.cache_write, 1)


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
