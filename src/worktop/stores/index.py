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
    hash: str
    """The key of its vectors, among those owned by `KNOWLEDGE`."""
    length: int


class IndexSnapshot(NamedTuple):
    totals: Totals
    etags: dict[str, str]
    memories: list[bytes | None]


class StoredDocument(NamedTuple):
    name: str
    etag: str
    passages: Sequence[tuple[Passage, Sequence[str]]]


class StoredVectors(NamedTuple):
    owner: str
    embedder: str
    vectors: Mapping[str, bytes]


class StoredMemories(NamedTuple):
    owner: str
    name: str
    body: bytes


Item = StoredDocument | StoredVectors | StoredMemories


class DocumentIndex(Protocol):
    """Documents, their passages, and the words that find those."""

    def totals(self) -> Totals: ...

    def put_document(self, name: str, etag: str, passages: Sequence[tuple[Passage, Sequence[str]]]) -> None:
        """Add or replace a document, given each passage with the words that find it. Words are matched exactly.

        A passage gets a positive number, never used again. Vectors that no passage needs any more are deleted.
        """

    def remove_document(self, name: str) -> bool:
        """Delete it with its passages and their vectors. False if there was none."""

    def etags(self, names: Sequence[str]) -> dict[str, str]:
        """Of those of the documents that exist. An etag changes whenever its document does."""

    def postings(self, words: Sequence[str]) -> list[Sequence[int]]:
        """For each word, the numbers of all passages that it finds."""

    def passages(self, numbers: Sequence[int]) -> dict[int, Passage]:
        """Those of the passages that exist."""


class VectorIndex(Protocol):
    """Unit float32 arrays, by owner, embedder and the hash of their text."""

    def vectors(self, owner: str, embedder: str, hashes: Sequence[str]) -> dict[str, bytes]:
        """Those of the vectors that are stored."""

    def put_vectors(self, owner: str, embedder: str, vectors: Mapping[str, bytes]) -> None: ...

    def drop_vectors(self, *owners: str) -> None: ...

    def nearest(self, embedder: str, vector: bytes, limit: int) -> list[int]:
        """The numbers of the passages whose vectors have the greatest dot product with this one, greatest first."""

    def unembedded(self, embedder: str, limit: int) -> list[Passage]:
        """Passages that have no vector from this embedder."""


class MemoryIndex(Protocol):
    """A namespace, which is an owner and a name, holds the memories of one scope as one value."""

    def memories(self, owner: str, name: str) -> bytes | None: ...

    def namespaces(self, owner: str) -> list[str]: ...

    def swap_memories(self, owner: str, name: str, old: bytes | None, new: bytes | None) -> bool:
        """Write `new` only if the namespace still holds `old`. None stands for nothing."""


class Index(DocumentIndex, VectorIndex, MemoryIndex, Protocol):
    """Every method is atomic and safe to call from many threads and processes."""

    def snapshot(self, documents: Sequence[str], namespaces: Sequence[tuple[str, str]]) -> IndexSnapshot:
        """`totals`, `etags` and `memories` in one read: all that a call needs unless it searches the documents."""

    def scrub(self) -> None:
        """Clear what was deleted out of journals and free space, as far as the backend allows."""

    def contents(self) -> Iterator[Item]:
        """Everything, for a copy: documents before their vectors."""

    def close(self) -> None: ...
