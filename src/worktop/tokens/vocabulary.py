"""Counts plain text with a real vocabulary: the bundled o200k, or a model's own tokenizer.json."""

import os
import re
import threading
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from worktop.cache import Cache
from worktop.errors import MissingExtra, SettingsError, WorktopError

Count = Callable[[str], int]

_O200K_FILE = os.path.join(os.path.dirname(__file__), "data", "o200k_base.tiktoken.gz")
_O200K_SHA256 = "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d"  # as tiktoken publishes it
# How o200k splits text into words before merging. It is part of the encoding's definition (see data/LICENSE).
_LEAD, _SUFFIX = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_O200K_WORDS = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+{_SUFFIX}|{_LEAD}{_UPPER}+{_LOWER}*{_SUFFIX}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

# Encoders go quadratic or overflow their stack on one very long word, so long text is counted in pieces.
_PIECE = 4096
# No token spans the end of a word or number, so a cut there changes nothing.
_WORD_END = re.compile(r'[^\W_](?=[ \n\r\t,.:;"()，。、])')
HUGE = 2**20  # characters
EXACT_TOKENS = 2_200_000
"""More than nearly any window holds. Past so many tokens in one text, the rest is estimated from samples."""
_SAMPLES, _SAMPLING_MARGIN = 256, 1.02

_huge_counts = Cache[tuple[Count, int, int], int](64)  # a call counts one text as a message, as a part and so on
_loading = threading.Lock()


def o200k(text: str) -> int:
    """Tokens in OpenAI's vocabulary. The names of special tokens are ordinary text, as they are to the API."""
    if len(text) > _PIECE:
        return in_pieces(o200k, text)
    return len(_encode(text))


def _encode(text: str) -> list[int]:
    with _loading:  # or threads that start together would each load it
        encode = _load_o200k(_O200K_FILE)
    return encode(text)


@cache
def _load_o200k(path: str) -> Callable[[str], list[int]]:
    import binascii
    import hashlib
    from compression import zlib

    import tiktoken

    try:
        with open(path, "rb") as file:
            table = zlib.decompress(file.read(), wbits=31)
        if hashlib.sha256(table).hexdigest() != _O200K_SHA256:
            raise ValueError("its hash is wrong")
    except (OSError, ValueError, zlib.error) as error:
        raise WorktopError(f"The vocabulary {path} is damaged ({error}). Install worktop again.") from error
    tokens = table.split()[::2]  # each line is a token in base64, then its rank, which is the line's number
    ranks = dict(zip(map(binascii.a2b_base64, tokens), range(len(tokens)), strict=True))
    encoding = tiktoken.Encoding("o200k", pat_str=_O200K_WORDS, mergeable_ranks=ranks, special_tokens={})
    ranks.clear()  # the encoder has its own copy, and would keep this one alive for nothing
    return encoding.encode_ordinary


def in_pieces(count: Count, text: str) -> int:
    if len(text) <= HUGE:
        return _sum_of_pieces(count, text)
    key = count, len(text), hash(text)
    if (total := _huge_counts.get(key)) is None:
        total = _sum_of_pieces(lru_cache(_SAMPLES)(count), text)  # a flood repeats its pieces, and is slow to encode
        _huge_counts.put(key, total)
    return total


def _sum_of_pieces(count: Count, text: str) -> int:
    total = start = 0
    while (left := len(text) - start) > _PIECE:
        if total > EXACT_TOKENS and left > _SAMPLES * _PIECE:
            places = (start + left * number // _SAMPLES for number in range(_SAMPLES))
            sampled = sum(count(text[at : at + _PIECE]) for at in places)
            return total + round(sampled * left / (_SAMPLES * _PIECE) * _SAMPLING_MARGIN)
        limit = start + _PIECE
        word_end = _WORD_END.search(text, start + _PIECE // 2, limit)
        end = word_end.end() if word_end else limit
        total += count(text[start:end]) + (word_end is None)  # a cut inside a word can shift the count by one
        start = end
    return total + count(text[start:])


def from_file(path: str | os.PathLike[str]) -> Count:
    """A counter for a Hugging Face tokenizer.json. The file is read again only if it changes."""
    try:
        return _load_file(os.path.abspath(path), os.stat(path).st_mtime_ns)
    except MissingExtra:
        raise
    except Exception as error:  # tokenizers raises plain Exception
        raise SettingsError(
            f"tokenizer: cannot load {str(path)!r} ({error}). Give the path of the model's tokenizer.json."
        ) from error


@lru_cache(maxsize=4)
def _load_file(path: str, modified: int) -> Count:
    try:
        from tokenizers import Tokenizer
    except ImportError as error:
        raise MissingExtra("Counting with a tokenizer.json", "tokenizers") from error

    tokenizer: Any = Tokenizer.from_file(path)
    # A file may ask for every text to be cut or padded to one length, which would hide its size.
    if hasattr(tokenizer, "compile"):  # tokenizers 1.0 and later
        tokenizer.truncation = tokenizer.padding = None
        tokenizer = tokenizer.compile()
    else:
        tokenizer.no_truncation()
        tokenizer.no_padding()

    def count(text: str) -> int:
        if len(text) > _PIECE:
            return in_pieces(count, text)
        if not text.isascii():
            text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # it refuses lone surrogates
        return len(tokenizer.encode(text, add_special_tokens=False).ids)

    return count
