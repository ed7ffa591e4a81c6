"""Text to search terms, the same way for what is stored and for what is asked.

A term holds only letters and digits, so no backend can take one for search syntax.
"""

import re
import unicodedata
from functools import lru_cache

import snowballstemmer

from worktop.search.stopwords import IRREGULAR, STOPWORDS

_HAN = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0002fa1f"
_UNSPACED = _HAN + "\u3040-\u30fa\u30fc-\u30ff\uac00-\ud7af\u0e01-\u0e2e"  # with kana, Hangul and Thai
_LETTERS = rf"[^\W_{_UNSPACED}]+"
_RUN = re.compile(rf"[{_UNSPACED}]+")
_WORD = re.compile(rf"{_LETTERS}(?:[-_.']{_LETTERS})*")
_PART = re.compile(r"\d+|[A-Z]{2,}s?(?![a-z])|[A-Z]?[^\W\d_A-Z]+|[A-Z]")
_CLITIC = re.compile(r"(?:n't|'(?:s|m|d|re|ve|ll))$", re.IGNORECASE)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")  # in a terminal's output, it would run into the next word
_LONGEST_WORD = 80  # anything longer is a blob that nobody will type


def terms(text: str) -> list[str]:
    """Stems of words, the parts of names and ids as well as the whole, and Chinese words. Order means nothing."""
    text = unicodedata.normalize("NFKC", _COLOUR.sub("", text)).replace("’", "'")
    found = [term for word in _WORD.findall(text) if len(word) <= _LONGEST_WORD for term in _word_terms(word)]
    if not text.isascii():
        for run in _RUN.findall(text):
            found += _unspaced_terms(run)
    return found


@lru_cache(maxsize=50_000)
def _word_terms(word: str) -> tuple[str, ...]:
    if word.lower().endswith("n't"):
        return ()
    parts = list(map(_fold, _PART.findall(_CLITIC.sub("", word) if "'" in word else word)))
    kept = [IRREGULAR.get(part, part) for part in parts if part not in STOPWORDS]
    if len(parts) > 1:
        kept.append("".join(parts))  # "ORD-7731" is also found as "ord7731", and outranks other orders
    # A stemmer has state, so threads cannot share one.
    return tuple(snowballstemmer.stemmer("english").stemWords([part for part in kept if part]))


def _fold(word: str) -> str:
    """Without case or accents."""
    if word.isascii():
        return word.lower()
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", word.casefold())))


def _unspaced_terms(run: str) -> list[str]:
    """Dictionary words, and pairs of characters for the names that a dictionary splits differently each time."""
    import rjieba  # its dictionary takes a moment to load

    words = [word if word.isalnum() and word not in STOPWORDS else " " for word in rjieba.cut(run)]
    pairs = [part[at : at + 2] for part in "".join(words).split() for at in range(len(part) - 1)]
    return pairs + [word for word in words if word != " " and len(word) != 2]
