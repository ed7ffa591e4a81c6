"""Telling a turn that asks for something from one that only tells, with or without a question mark."""

import re

LONGEST = 2_000  # characters: a longer turn is mostly a paste
MOSTLY = 0.6

_SENTENCE = re.compile(r"[^\n。！？]+?(?:[.!?]+(?=\s)|[。！？\n]|\Z)")
_ASKS = re.compile(
    r"""(?ix) [?？]\s*$
    | ^\W*(?:(?:and|so|please)\W+)?
      (?:what|which|who|whose|when|where|why|how|did|remind\ me|tell\ me|recall|repeat|list)\b[^!]*$
    | [吗呢]\W*$ | 什么|哪|谁|多少|怎么|是否|来着|告诉我"""
)
_REQUESTS = re.compile(r"(?i)[?？]|\bplease\b|let me know|\bI(?:.ll| will)? need\b|请|麻烦|需要您|需要你")


def awaits_answer(reply: str) -> bool:
    """Whether a model's reply asks the user for anything."""
    return bool(_REQUESTS.search(reply[-LONGEST:]))


def is_question(text: str) -> bool:
    """Whether a user's turn is mostly one."""
    if len(text) > LONGEST:
        return False
    return sum(len(sentence) for sentence in _SENTENCE.findall(text) if _ASKS.search(sentence)) > MOSTLY * len(text)
