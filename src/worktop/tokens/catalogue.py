"""Windows and prices: from genai-prices, with its known gaps filled."""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from worktop.tokens import names


@dataclass(frozen=True, slots=True)
class Listing:
    """A model's window, and its prices in USD per million tokens."""

    window: int | None = None
    input: float | None = None
    output: float | None = None
    cache_read: float | None = None
    cache_write: float | None = None


# genai-prices has no DashScope. These are the input limits and lowest price tiers in LiteLLM 1.115's model map.
_DASHSCOPE = {
    "qwen-flash": Listing(997_952, 0.05, 0.4),
    "qwen-turbo": Listing(129_024, 0.05, 0.2),
    "qwen-plus": Listing(997_952, 0.4, 1.2),
    "qwen-max": Listing(30_720, 1.6, 6.4),
    "qwen3-max": Listing(258_048, 1.2, 6.0),
    "qwen3-coder-flash": Listing(997_952, 0.3, 1.5),
    "qwen3-coder-plus": Listing(997_952, 1.0, 5.0),
    "qwen3-vl-plus": Listing(260_096, 0.2, 1.6),
    "qwen3.5-flash": Listing(991_808, 0.1, 0.4),
    "qwen3.5-plus": Listing(991_808, 0.4, 2.4),
    "qwen3.6-flash": Listing(991_808, 0.25, 1.5),
    "qwen3.6-plus": Listing(991_808, 0.5, 3.0),
    "qwen3.7-flash": Listing(991_808, 0.03, 0.13),
    "qwen3.7-plus": Listing(991_808, 0.4, 1.6),
    "qwen3.7-max": Listing(991_808, 2.5, 7.5),
    "qwen3.8-flash": Listing(991_808, 0.15, 0.47),
    "qwen3.8-max": Listing(991_808, 2.0, 6.0),
    "qwen4-max": Listing(991_808, 1.5, 4.5),
    "qwq-plus": Listing(98_304, 0.8, 2.4),
}
# genai-prices still has these at 64,000; the same map has the present limit.
_WINDOWS = {"deepseek-chat": 131_072, "deepseek-reasoner": 131_072}
# A fixed moment keeps decisions repeatable: later than any listed price change, and outside peak hours.
_PRICED_AT = datetime(2100, 1, 1, 12, tzinfo=UTC)


def look_up(name: str) -> Listing:
    """What is listed for a model, by its maker if possible. An unknown model has an empty listing."""
    if re.search(r":\d[\d.]{0,4}b\b", name):  # a size tag, as in deepseek-r1:7b, marks a model run locally
        return Listing()
    bare = names.bare(name)
    if listing := _DASHSCOPE.get(bare.removesuffix("-latest")):
        return listing
    undated = re.sub(r"(?:-(?:\d{4}-\d\d-\d\d|\d{8}|latest))?(?:-v\d)?$", "", bare, count=1)
    spellings = [bare, undated]
    if claude := names.claude(bare):
        tier, (major, minor) = claude
        spellings += [f"claude-{tier}-{major}-{minor}", f"claude-{major}-{minor}-{tier}"]
    for spelling in spellings:
        if listing := _listed(spelling):
            return replace(listing, window=_WINDOWS.get(bare, listing.window))
    return Listing()


def _listed(name: str) -> Listing | None:
    from genai_prices.data import providers
    from genai_prices.types import TieredPrices

    # Only the model's maker is asked: an open model's window and price depend on who serves it.
    makers = (p for p in providers if p.model_match and p.model_match.is_match(name))
    model = next(filter(None, (maker.find_model(name, all_providers=providers) for maker in makers)), None)
    if model is None:
        return None
    prices = model.get_prices(_PRICED_AT)

    def price(kind: str) -> float | None:
        value = getattr(prices, f"{kind}_mtok", None)
        return None if value is None else float(value.base if isinstance(value, TieredPrices) else value)

    return Listing(model.context_window, price("input"), price("output"), price("cache_read"), price("cache_write"))
