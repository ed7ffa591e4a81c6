"""Telling a turn that asks for something from one that mostly tells, with or without a question mark."""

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


def is_question(text: str) -> bool:
    if len(text) > LONGEST:
        return False
    return sum(len(sentence) for sentence in _SENTENCE.findall(text) if _ASKS.search(sentence)) > MOSTLY * len(text)
