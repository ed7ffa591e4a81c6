"""What a backend provides to hold knowledge, memory and vectors. It keeps and finds rows; it never ranks or decides."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

KNOWLEDGE = "knowledge"
"""The owner of the passages' vectors."""


class Totals(NamedTuple):
    revision: int
    """Changes with every write to the documents or their vectors, by any process."""
    passages: int
    length: int
    """The sum of the passages' lengths."""


class Passage(NamedTuple):
    body: bytes
    digest: str
    """The key of its vectors, among those owned by `KNOWLEDGE`."""
    length: int


class Glance(NamedTuple):
    totals: Totals
    stamps: dict[str, str]
    shelves: list[bytes | None]


class StoredDocument(NamedTuple):
    name: str
    stamp: str
    passages: Sequence[tuple[Passage, Sequence[str]]]


class StoredVectors(NamedTuple):
    owner: str
    embedder: str
    vectors: Mapping[str, bytes]


class StoredShelf(NamedTuple):
    owner: str
    name: str
    body: bytes


Item = StoredDocument | StoredVectors | StoredShelf


class Index(Protocol):
    """Every method is atomic and safe to call from many threads and processes. Vectors are unit float32 arrays."""

    def totals(self) -> Totals: ...

    def glance(self, documents: Sequence[str], shelves: Sequence[tuple[str, str]]) -> Glance:
        """`totals`, `stamps` and each `shelf` in one read: all that a call needs unless it searches the documents."""

    def put_document(self, name: str, stamp: str, passages: Sequence[tuple[Passage, Sequence[str]]]) -> None:
        """Add or replace a document, given each passage with the words that find it. Words are matched exactly.

        A passage gets a positive number, never used again. Vectors that no passage needs any more are deleted.
        """

    def remove_document(self, name: str) -> bool:
        """Delete it with its passages and their vectors. False if there was none."""

    def stamps(self, names: Sequence[str]) -> dict[str, str]:
        """The stamps of those of the documents that exist."""

    def holders(self, words: Sequence[str]) -> list[Sequence[int]]:
        """For each word, the numbers of all passages that it finds."""

    def nearest(self, embedder: str, vector: bytes, limit: int) -> list[int]:
        """The numbers of the passages whose vectors have the greatest dot product with this one, greatest first."""

    def unembedded(self, embedder: str, limit: int) -> list[Passage]:
        """Passages that have no vector from this embedder."""

    def passages(self, numbers: Sequence[int]) -> dict[int, Passage]:
        """Those of the passages that exist."""

    def vectors(self, owner: str, embedder: str, digests: Sequence[str]) -> dict[str, bytes]:
        """Those of the vectors that are stored."""

    def put_vectors(self, owner: str, embedder: str, vectors: Mapping[str, bytes]) -> None: ...

    def drop_vectors(self, owner: str) -> None: ...

    def shelf(self, owner: str, name: str) -> bytes | None:
        """A shelf is the memories of one scope, as one value."""

    def shelves(self, owner: str) -> list[str]:
        """The names of an owner's shelves."""

    def swap_shelf(self, owner: str, name: str, old: bytes | None, new: bytes | None) -> bool:
        """Write `new` only if the shelf still holds `old`. None stands for no shelf."""

    def scrub(self) -> None:
        """Clear what was deleted out of journals and free space, as far as the backend allows."""

    def contents(self) -> Iterator[Item]:
        """Everything, for a copy: documents before their vectors."""

    def close(self) -> None: ...
