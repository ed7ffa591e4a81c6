"""How each family of models lays out a request. The layout follows the model, whichever API carries it."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

from worktop.tokens import estimates, names
from worktop.tokens.media import Patches, Tiles


@dataclass(frozen=True, slots=True)
class Family:
    """Overheads are in tokens. The defaults are those of a typical open model's chat template."""

    weights: estimates.Weights
    error: float
    """The share of a count to keep free in case it is too low."""
    style: Literal["typescript", "xml", "json"] = "json"
    """How tools and calls are written: OpenAI's way, Anthropic's, or as they were sent."""
    request: int = 4
    """The start of the prompt and the opening of the reply."""
    message: int = 5
    """A message's role and delimiters."""
    call: int = 18
    """The markup around a tool call and around its result."""
    argument: int = 0
    """The markup around each argument of a call."""
    parallel: int = 0
    """The wrapper around several calls in one message."""
    tools: int = 90
    """The instructions that come with any tools."""
    tool: int = 12
    """The markup around each tool's definition."""
    deferred_tools: int = 0
    """Further instructions when some tools are deferred."""
    forced_tool: int = 0
    """Further instructions when a tool must be called."""
    output_schema: int = 0
    """The instructions that come with an output schema."""
    thinking: int = 0
    """The instructions that turn on thinking with a budget."""
    image: Patches | Tiles = Patches(28, 2048, 2500)  # noqa: RUF009 (frozen)
    page: int = 1500
    """A PDF page: its text and its picture."""
    audio_second: int = 32

    @property
    def system(self) -> int:
        """The delimiters of a system prompt that stands outside the messages. Claude's has none."""
        return 1 if self.style == "xml" else self.message

    @property
    def system_with_tools(self) -> int:
        """OpenAI's shares a message with the tools."""
        return 1 if self.style == "typescript" else self.system


_GPT_4 = Family(
    estimates.O200K,
    error=0.005,
    style="typescript",
    request=3,
    message=4,
    call=5,
    parallel=14,
    tools=17,
    tool=-1,  # measured: a declaration costs one token less in the prompt than alone
    page=1000,
    audio_second=10,
)
# Reasoning models open the reply differently, and name a channel for each call and result.
_GPT_5 = replace(_GPT_4, request=2, call=11)

_CLAUDE = Family(
    estimates.CLAUDE,
    error=0.08,
    style="xml",
    request=3,
    message=4,
    call=40,
    argument=13,
    parallel=25,
    tool=4,
    output_schema=125,
    thinking=29,
    image=Patches(28, 1568, 1568),
    page=2300,
)
_CLAUDE_4_7 = replace(_CLAUDE, weights=estimates.CLAUDE_4_7, error=0.1, request=2, image=Patches(28, 2576, 4784))

# Anthropic's published sizes of its tool instructions, from each version on: when a call is optional, and when forced.
_CLAUDE_TOOLS: dict[names.Version, tuple[int, int]] = {
    (0, 0): (313, 315),
    (4, 5): (496, 588),
    (4, 7): (675, 804),
    (4, 8): (290, 410),
}
_SONNET_TOOLS = _CLAUDE_TOOLS | {(5, 0): (354, 474)}

_DEEPSEEK = Family(estimates.DEEPSEEK, error=0.08, message=2, call=35, tools=210)

# By a pattern in the name. The first match wins, so a distilled model goes by the base whose vocabulary it keeps.
_OTHERS = {
    "gpt-oss": replace(_GPT_5, error=0.05, request=66),  # its template has a system prompt of its own
    "qwen.*coder": Family(estimates.QWEN, error=0.08, tools=210),  # it is taught a longer form of call
    "qwen|qwq": Family(estimates.QWEN, error=0.08),
    "llama": Family(estimates.LLAMA, error=0.08),
    "deepseek-(v4|flash)": replace(_DEEPSEEK, request=82),  # thinking is on by default, and has a preamble
    "deepseek": _DEEPSEEK,
    "[sx]tral": Family(estimates.MISTRAL, error=0.1, message=2, tools=2),
    "glm|kimi|moonshot|minimax|doubao|ernie|hunyuan": Family(estimates.BILINGUAL, error=0.15),
    "gemini": Family(
        estimates.UNKNOWN, error=0.15, request=0, message=1, call=4, tools=0, tool=0, image=Tiles(1120, 0), page=560
    ),
}
_UNKNOWN = Family(estimates.UNKNOWN, error=0.2)


@lru_cache(maxsize=256)
def family(model: str, brief_calls: bool) -> Family:
    name = names.bare(model)
    if gpt := names.gpt(name):
        return _gpt(name, gpt, brief_calls)
    if claude := names.claude(name):
        return _claude(*claude)
    return next((found for pattern, found in _OTHERS.items() if re.search(pattern, name)), _UNKNOWN)


def _gpt(name: str, version: names.Version, brief_calls: bool) -> Family:
    reasons = version >= (5, 0)
    found = replace(_GPT_5 if reasons else _GPT_4, image=_gpt_image(name, version))
    if version <= (4, 0) and "4o" not in name:
        found = replace(found, weights=estimates.CL100K, error=0.06)
    if version >= (6, 0):
        found = replace(found, error=0.02)  # tiktoken does not say that o200k is still the vocabulary
    if brief_calls:
        # Responses writes calls more briefly, and older models' tools too.
        return replace(found, call=found.call - 2, tools=found.tools - (0 if reasons else 5))
    # Chat Completions gives reasoning models a longer preamble on tools.
    return replace(found, tools=found.tools + 81) if reasons else found


def _gpt_image(name: str, version: names.Version) -> Patches | Tiles:
    if version >= (5, 5):  # these keep an image's full size unless told otherwise
        edge, most = (65_535, 30_000) if version >= (5, 6) else (6000, 10_000)
        return Patches(32, edge, most, 1.2, (("low", 256), ("high", 2500)))
    if version >= (5, 2):
        return Patches(32, 2048, 2500, 1.2, (("original", 10_000),))
    if "4o-mini" in name:
        return Tiles(2833, 5667)
    if "mini" in name or "nano" in name:
        older = 2.46 if "nano" in name else 1.62
        return Patches(32, 2048, 1536, 1.2 if name.startswith("gpt-5") else older)
    if name.startswith("o"):
        return Tiles(75, 150)
    return Tiles(70, 140) if version >= (5, 0) else Tiles(85, 170)


def _claude(tier: str, version: names.Version) -> Family:
    sizes = _SONNET_TOOLS if tier == "sonnet" else _CLAUDE_TOOLS
    optional, forced = names.in_force(sizes, version)
    found = replace(_CLAUDE_4_7 if version >= (4, 7) else _CLAUDE, tools=optional, forced_tool=forced - optional)
    return replace(found, deferred_tools=88) if version >= (4, 8) else found
