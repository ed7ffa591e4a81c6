"""Recognising the errors that a changed request can get past. Providers wrap them in many ways, so they are text."""

import re

_SCHEMA = re.compile(r"(?i)response_format|json_schema|json_object|output_config\.format|text\.format|output format")
_SIGNATURE = re.compile(r"(?i)bound to a different conversation|invalid\W+signature\W+in\W+(redacted_)?thinking")


def refuses_reasoning(error: str) -> bool:
    """Whether the request had reasoning that was signed over something other than what stands ahead of it."""
    return bool(_SIGNATURE.search(error[:10_000]))


def refuses_output_format(error: str) -> bool:
    return bool(_SCHEMA.search(error[:10_000]))
