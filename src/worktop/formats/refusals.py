"""Recognising the errors that a changed request can get past. Providers wrap them in many ways, so they are text."""

import re

_SCHEMA = re.compile(r"(?i)response_format|json_schema|json_object|output_config\.format|text\.format|output format")


def refuses_output_format(error: str) -> bool:
    return bool(_SCHEMA.search(error[:10_000]))
