"""Reads the token counts that a provider reports with its reply."""

from worktop.tokens.families import Api


def input_tokens(usage: object, api: Api) -> int | None:
    """The size of the whole prompt, cached parts included, or None if it was not reported."""
    if api == "anthropic":
        # Anthropic alone leaves cache reads and writes out of its input count.
        total = sum(
            _number(usage, key) for key in ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        )
        return total if total and _field(usage, "input_tokens") is not None else None
    # No prompt is empty: a zero comes from a server that does not count.
    return _number(usage, "prompt_tokens" if api == "openai-chat" else "input_tokens") or None


def cached_tokens(usage: object, api: Api) -> int:
    """The part of the prompt that was read from the provider's cache."""
    if api == "anthropic":
        return _number(usage, "cache_read_input_tokens")
    details = _field(usage, "prompt_tokens_details" if api == "openai-chat" else "input_tokens_details")
    return _number(details, "cached_tokens") or _number(usage, "prompt_cache_hit_tokens")  # the last is DeepSeek's


def output_tokens(usage: object) -> int:
    """The size of the reply, or zero if it was not reported."""
    return _number(usage, "completion_tokens") or _number(usage, "output_tokens")


def _field(usage: object, key: str) -> object:
    return usage.get(key) if isinstance(usage, dict) else None


def _number(usage: object, key: str) -> int:
    value = _field(usage, key)
    return value if type(value) is int and value > 0 else 0
