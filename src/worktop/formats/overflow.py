"""Recognising a provider's refusal of a request that is too long, and reading its numbers."""

import re
from typing import NamedTuple

_SIGNS = re.compile(
    r"context_length_exceeded|exceed_context_size_error|maximum context length|exceeds the context window"
    r"|prompt is too long|exceed context limit|Range of input length|exceeds the maximum number of tokens allowed"
    r"|exceeds the available context size"
    r"|exceeded model token limit"  # Kimi
    r"|Prompt exceeds max length|tokens in request more than max tokens allowed"  # GLM
    r"|context window exceeds limit"  # MiniMax
    r"|maximum prompt length is"  # xAI
    r"|[Ii]nput is too long for requested model"  # Bedrock
    r"|is longer than the model's context length"  # Together
    r"|greater than the context length"  # LM Studio
    r"|prompt too long; exceeded"  # Ollama
)
_WINDOW = re.compile(
    r'"n_ctx": ?(\d+)|maximum context length (?:is|of) (\d+)|\d (?:tokens )?> (\d+)|should be \[1, ?(\d+)'
    r"|tokens allowed \((\d+)|available context size \((\d+)|configured limit of (\d+)"
    r"|model token limit: (\d+)|maximum prompt length is (\d+)|context length \((\d+) tokens|n_ctx: (\d+)"
    r"|model with (\d+) maximum"
)
_TOKENS = re.compile(
    r'"n_prompt_tokens": ?(\d+)|(\d+) in the messages|too long: (\d+)|context limit: (\d+)|input token count \((\d+)'
    r"|messages resulted in (\d+)"
    r"|request contains (\d+) tokens|[Tt]he input \((\d+) tokens|Prompt contains (\d+) tokens"
)


class Overflow(NamedTuple):
    window: int | None
    tokens: int | None
    """Of the input, by the provider's count."""


def overflow_in(error: bytes) -> Overflow | None:
    """`error` is a body or an event. Providers wrap it in many ways, so it is read as text."""
    text = error[:10_000].decode(errors="replace").replace("\\u003e", ">").replace("\\u0027", "'")
    if not _SIGNS.search(text):
        return None
    return Overflow(_number(_WINDOW, text), _number(_TOKENS, text))


def _number(wordings: re.Pattern[str], text: str) -> int | None:
    """From whichever of the wordings matches. A zero says nothing."""
    found = wordings.search(text)
    return (int(found[found.lastindex or 0]) or None) if found else None
