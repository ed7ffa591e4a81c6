"""Estimates text in the vocabularies that are not bundled.

Vocabularies agree on most text and differ in a few habits: one splits numbers into digits, another knows more
Chinese words. So an estimate is the o200k count, scaled, plus a weight for each character of a telling class.
The weights are least-squares fits to each vocabulary, on the mix of texts that docs/counting.md describes.
"""

import string
from dataclasses import dataclass
from functools import cache

from worktop.tokens.vocabulary import HUGE, Count, in_pieces, o200k


@dataclass(frozen=True, slots=True)
class Weights:
    """Tokens for each o200k token (`scale`), and further tokens for each character of a class."""

    scale: float = 1.0
    lower: float = 0.0
    upper: float = 0.0
    digit: float = 0.0
    punctuation: float = 0.0
    newline: float = 0.0
    han: float = 0.0
    foreign: float = 0.0
    """Every other character outside ASCII."""


O200K = Weights()
CL100K = Weights(han=0.46, foreign=0.32)
CLAUDE = Weights(1.09, digit=-0.02, newline=1.08, han=0.29, foreign=0.19)
CLAUDE_4_7 = Weights(1.13, lower=0.08, upper=0.51, digit=-0.14, punctuation=0.11, newline=0.86, han=0.26, foreign=0.19)
QWEN = Weights(digit=0.53, han=-0.17, foreign=0.15)
DEEPSEEK = Weights(1.02, upper=0.04, newline=0.2, han=-0.22)
LLAMA = Weights(1.01, han=0.04)
MISTRAL = Weights(1.02, digit=0.53, newline=0.07, han=0.15)
# These two are not fits: they lie between the vocabularies above that they are likely to resemble.
BILINGUAL = Weights(1.02, digit=0.3, han=-0.12, foreign=0.1)
UNKNOWN = Weights(1.02, digit=0.4, newline=0.2, han=0.05, foreign=0.1)

_ZERO = 100  # a table holds hundredths of a token in a byte, offset so that they can be negative


@cache
def estimator(weights: Weights) -> Count:
    """A function that counts text by these weights."""
    if weights == O200K:
        return o200k
    scale, table = weights.scale, _table(weights)

    def count(text: str) -> int:
        if not text:
            return 0
        if len(text) > HUGE:
            return in_pieces(count, text)
        data = text.encode("utf-8", "surrogatepass")
        hundredths = sum(data.translate(table)) - _ZERO * len(data)
        return max(1, round(scale * o200k(text) + hundredths / 100))

    return count


def _table(weights: Weights) -> bytes:
    """The weight of each byte. The first byte of a UTF-8 character tells its class, and the rest weigh nothing."""
    table = bytearray([_ZERO]) * 256
    for members, weight in (
        (string.ascii_lowercase.encode(), weights.lower),
        (string.ascii_uppercase.encode(), weights.upper),
        (string.digits.encode(), weights.digit),
        (string.punctuation.encode(), weights.punctuation),
        (b"\n", weights.newline),
        (bytes(range(0xC2, 0xF5)), weights.foreign),
        (bytes(range(0xE4, 0xEA)), weights.han),  # U+4000 to U+9FFF
    ):
        for byte in members:
            table[byte] = _ZERO + round(100 * weight)
    return bytes(table)
