"""The usage of OpenAI's two formats, with the fields that other servers add to it."""

from worktop.formats.base import TokenUsage
from worktop.formats.shapes import as_count, as_dict, has_count


def usage_of(usage: object, input_field: str, output_field: str) -> TokenUsage:
    read, details = as_count(usage, input_field), as_dict(as_dict(usage).get(f"{input_field}_details"))
    output = as_count(usage, output_field) or as_count(usage, "output_tokens")
    # Gemini leaves its thinking out of the output, and has it only in the total.
    unlisted = max(as_count(usage, "total_tokens") - read - output, 0) if read else 0
    lifetimes = details.get("cache_write_tokens_details")
    return TokenUsage(
        read or None,  # no prompt is empty: a zero comes from a server that does not count
        output + unlisted,
        as_count(details, "cached_tokens") or as_count(usage, "prompt_cache_hit_tokens"),  # DeepSeek's
        as_count(details, "cache_write_tokens") or as_count(usage, "cache_creation_input_tokens"),  # a router's
        as_count(lifetimes, "ttl_12h_tokens") if lifetimes else None,
        has_count(details, "cached_tokens", "cache_write_tokens")
        or has_count(usage, "prompt_cache_hit_tokens", "cache_creation_input_tokens"),
        as_count(as_dict(usage).get(f"{output_field}_details"), "reasoning_tokens") or unlisted,
    )
