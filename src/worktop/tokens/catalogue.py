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
# From the same map: where genai-prices is out of date, and where a snapshot differs from its model.
_WINDOWS = {
    **dict.fromkeys(("deepseek-chat", "deepseek-reasoner"), 131_072),
    **dict.fromkeys(("gemini-pro-latest", "mistral-large-latest"), 1_048_576),
    **dict.fromkeys(("qwen-plus-2025-01-25", "qwen-plus-2025-04-28", "qwen-plus-2025-07-14"), 129_024),
    **dict.fromkeys(("qwen-turbo-2024-11-01", "qwen-turbo-2025-04-28", "qwen-turbo-latest"), 1_000_000),
}
# And where genai-prices has no window.
_UNLISTED_WINDOWS = {
    r"gemini-(?:(?:2\.5|3|3\.\d)-)?(?:pro|flash|flash-lite)(?:-latest|-preview(?:-customtools|[-\d]*))?": 1_048_576,
    r"(?:mistral-(?:medium|small)|magistral-(?:medium|small)|ministral-(?:3|8|14)b)-latest": 262_144,
    r"mistral-medium(?:-3|-3\.5|-2604)?|mistral-large-3": 262_144,
    r"devstral-(?:small-|medium-)?latest": 256_000,
    r"pixtral-large-latest|open-mistral-nemo": 128_000,
    r"glm-(?:4\.6|4\.7-flash|5-code|5v-turbo)": 200_000,
    r"glm-4\.5(?:v|-x|-airx?|-flash)?": 128_000,
}
# A fixed moment keeps decisions repeatable: later than any listed price change, and outside peak hours.
_PRICED_AT = datetime(2100, 1, 1, 12, tzinfo=UTC)


def look_up(name: str) -> Listing:
    """What is listed for a model, by its maker if possible. An unknown model has an empty listing."""
    if names.is_local(name):  # its window is whatever its server was started with
        return Listing()
    bare = names.bare(name)
    undated = re.sub(r"(?:-(?:\d{4}-\d\d-\d\d|\d{8}|latest))?(?:-v\d)?$", "", bare, count=1)
    window = _WINDOWS.get(bare)
    if listing := _DASHSCOPE.get(undated.removesuffix("-preview")):
        return replace(listing, window=window or listing.window)
    spellings = [bare, undated]
    if claude := names.claude(bare):
        tier, (major, minor) = claude
        spellings += [f"claude-{tier}-{major}-{minor}", f"claude-{major}-{minor}-{tier}"]
    listing = next(filter(None, map(_listed, spellings)), Listing())
    unlisted = (size for pattern, size in _UNLISTED_WINDOWS.items() if re.fullmatch(pattern, bare))
    return replace(listing, window=window or listing.window or next(unlisted, None))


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
