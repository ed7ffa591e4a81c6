"""Telling a turn that asks for something from one that only tells, with or without a question mark."""

import re

LONGEST = 2_000  # characters: a longer turn is mostly a paste

_SENTENCE = re.compile(r"[^\n。！？]+?(?:[.!?]+(?=\s)|[。！？\n]|\Z)")
_ASKS = re.compile(
    r"""(?ix) [?？]\s*$
    | ^\W*(?:(?:and|so|please)\W+)?
      (?:what|which|who|whose|when|where|why|how|did|remind\ me|tell\ me|recall|repeat|list)\b[^!]*$
    | \b(?:to\ know|wonder(?:ing)?|forgot(?:ten)?|(?:can.?t|don.t|you)\ (?:remember|recall))\b
    | [吗呢]\W*$ | 什么|哪|谁|多少|怎么|是否|来着|告诉我|想知道|忘了|记得"""
)
_REQUESTS = re.compile(r"(?i)[?？]|\bplease\b|let me know|\bI(?:.ll| will)? need\b|请|麻烦|需要您|需要你")


def awaits_answer(reply: str) -> bool:
    """Whether a model's reply asks the user for anything."""
    return bool(_REQUESTS.search(reply[-LONGEST:]))


def question_in(text: str) -> str:
    """The sentences of a user's turn that ask something."""
    sentences = _SENTENCE.findall(text) if len(text) <= LONGEST else ()
    return " ".join(sentence.strip() for sentence in sentences if _ASKS.search(sentence))
