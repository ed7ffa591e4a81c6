"""What the engine needs to know about a model: its limits, its prices and how its cache works."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

from worktop.tokens import catalogue, names


@dataclass(frozen=True, slots=True)
class Model:
    """The facts about one model. The defaults are those of an unknown one."""

    name: str
    window: int | None = None
    """Tokens of input and output together."""
    max_input: int | None = None
    """A cap on input alone, where it is lower than the window."""
    input_price: float | None = None
    """USD per token, at the lowest tier."""
    output_price: float | None = None
    """USD per token, at the lowest tier."""
    cache_read: float = 0.1
    """The price of a token read from the cache, as a multiple of the input price."""
    cache_write: float = 1.0
    """The price of a token written to the cache for its shortest lifetime, as a multiple of the input price."""
    cache_minimum: int = 1024
    """Tokens in the shortest prefix that is cached."""
    cache_marker: Literal["cache_control", "prompt_cache_breakpoint"] | None = None
    """The explicit cache marker that the model understands."""
    binds_reasoning: bool = False
    """Whether an edit of the prefix voids the reasoning that follows it."""
    cache_seconds: int = 600
    """How long an entry lasts after its last use. Where the provider does not say, it is a guess."""
    cache_step: int = 1
    """Tokens are read from the cache in multiples of this."""
    long_cache_seconds: int = 0
    """The longer lifetime that the provider sells, if any."""
    long_cache_write: float = 1.0
    """As `cache_write`, for that lifetime."""
    buys_long_cache: bool = False
    """Whether the engine may ask for it."""

    def input_units(self, tokens: float, cached: float, written: float, written_long: float = 0) -> float:
        """The cost of a prompt in uncached tokens. `tokens` includes the rest, and `written` the last."""
        premium = written * (self.cache_write - 1) + written_long * (self.long_cache_write - self.cache_write)
        return tokens - cached * (1 - self.cache_read) + premium


_HOUR = 3600

# OpenAI sets 128,000 tokens of these windows aside for output, whatever the request asks for.
_GPT_INPUT_CAPS = {400_000: 272_000, 1_050_000: 922_000}

# The shortest cached prefix, from each version on.
_CLAUDE_CACHE_MINIMUMS: dict[str, dict[names.Version, int]] = {
    "opus": {(0, 0): 1024, (4, 5): 4096, (4, 7): 2048, (4, 8): 1024, (5, 0): 512},
    "sonnet": {(0, 0): 1024, (5, 5): 512},
    "haiku": {(0, 0): 2048, (4, 5): 4096, (5, 5): 512},
    "fable": {(0, 0): 512},
    "mythos": {(0, 0): 512},
}


@lru_cache(maxsize=256)
def model_facts(name: str) -> Model:
    """The facts for a model name as any host spells it. What is not known is None or a default."""
    listing = catalogue.look_up(name)
    model = _with_family_rules(Model(name, window=listing.window))
    if listing.input is None:
        return model

    def multiple(price: float | None, default: float) -> float:
        return round(price / listing.input, 4) if price and listing.input else default

    return replace(
        model,
        input_price=listing.input / 1e6,
        output_price=None if listing.output is None else listing.output / 1e6,
        cache_read=multiple(listing.cache_read, model.cache_read),
        cache_write=multiple(listing.cache_write, model.cache_write),
    )


def _with_family_rules(model: Model) -> Model:
    name = names.bare(model.name)
    if claude := names.claude(name):
        tier, version = claude
        minimums = _CLAUDE_CACHE_MINIMUMS.get(tier, {(0, 0): 1024})
        return replace(
            model,
            cache_write=1.25,
            cache_minimum=names.in_force(minimums, version),
            cache_marker="cache_control",
            cache_seconds=300,
            long_cache_seconds=_HOUR,
            long_cache_write=2.0,
            buys_long_cache=version >= (4, 5),  # not every host has it for older models
            binds_reasoning=version >= ((5, 5) if tier in ("opus", "sonnet", "haiku") else (5, 1)),
        )
    if gpt := names.gpt(name):
        model = replace(model, max_input=_GPT_INPUT_CAPS.get(model.window or 0), binds_reasoning=gpt >= (6, 2))
        if gpt < (5, 6):
            return replace(model, cache_step=128, cache_seconds=24 * _HOUR if gpt >= (5, 0) else model.cache_seconds)
        return replace(
            model,
            cache_write=1.25,
            cache_marker="prompt_cache_breakpoint",
            cache_seconds=1800,
            long_cache_seconds=12 * _HOUR,
            long_cache_write=2.5,
        )
    if name.startswith("deepseek") and model.window:
        return replace(model, cache_seconds=3 * _HOUR)
    if name.startswith(("qwen", "qwq")):
        # DashScope's automatic cache. It also takes markers, but other servers of Qwen models do not.
        return replace(model, cache_read=0.2)
    return model
