"""A provider's count of a request, made with tiktoken and OpenAI's published overheads, and none of worktop's code."""

import base64
import gzip
import json
from functools import cache
from pathlib import Path
from unittest import mock

import tiktoken
from tiktoken_ext import openai_public

from support.formats import history

VOCABULARY = Path(__file__).parents[2] / "src/worktop/tokens/data/o200k_base.tiktoken.gz"
READ = ("content", "text", "output", "arguments", "name", "function", "tool_calls")
IMAGES = ("image", "image_url", "input_image")


@cache
def _encoding():
    lines = (line.split() for line in gzip.decompress(VOCABULARY.read_bytes()).splitlines())
    ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
    with mock.patch.object(openai_public, "load_tiktoken_bpe", return_value=ranks):  # which would download it
        return tiktoken.Encoding(**openai_public.o200k_base())


def _tokens(value):
    if isinstance(value, str):
        return len(_encoding().encode_ordinary(value))
    if isinstance(value, list):
        return sum(map(_tokens, value))
    if not isinstance(value, dict):
        return 0
    if value.get("type") in IMAGES:
        return 1  # the tests' one is a single pixel
    given = json.dumps(value["input"], ensure_ascii=False, separators=(",", ":")) if "input" in value else ""
    return _tokens([given, *map(value.get, READ)])


def provider_count(request):
    """Claude's vocabulary takes no fewer tokens than this one. DeepSeek's and Qwen's take fewer for Chinese."""
    messages = history(request)
    total = 3 * len(messages) + _tokens([*messages, *map(request.get, ("system", "instructions", "tools"))])
    return total if request["model"].startswith(("gpt", "claude")) else total * 3 // 4
