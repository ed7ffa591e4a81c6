"""Parts that many records repeat, such as a system prompt. A store may keep each once, while any session has it."""

from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import NamedTuple, Self

SHORTEST_PART = 512  # bytes: a shorter one is not worth its bookkeeping


class RecordWithParts(bytes):
    """A whole record, which also says what it may have in common with others. A store is free to ignore that."""

    parts: Sequence[bytes]

    @classmethod
    def of(cls, record: bytes, parts: Iterable[bytes]) -> Self | bytes:
        if not (worthwhile := [part for part in parts if len(part) >= SHORTEST_PART]):
            return record
        marked = cls(record)
        marked.parts = worthwhile
        return marked


class Part(NamedTuple):
    offset: int
    """Where it starts in the whole record."""
    hash: bytes
    body: bytes


def split(record: bytes) -> tuple[bytes, list[Part]]:
    """What is left of a record without its parts, and those parts."""
    if not isinstance(record, RecordWithParts):
        return record, []
    rest, parts, end = [], [], 0
    for offset, body in sorted((record.find(body), body) for body in record.parts):
        if offset >= end:
            rest.append(record[end:offset])
            parts.append(Part(offset, sha256(body).digest(), body))
            end = offset + len(body)
    return b"".join([*rest, record[end:]]), parts


def joined(records: list[bytes], first: int, parts: Iterable[tuple[int, int, bytes]]) -> list[bytes]:
    """Records made whole again. They are numbered from `first`, and a part is a record's number, offset and body."""
    for number, offset, body in sorted(parts):
        record = records[number - first]
        records[number - first] = record[:offset] + body + record[offset:]
    return records
