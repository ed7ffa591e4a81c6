"""What every `Index` must do. Subclass `IndexContract` and provide an empty one as the fixture `index`."""

import struct
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from worktop.stores.index import KNOWLEDGE, Index, Passage, StoredDocument, StoredMemories, StoredVectors


def passage(text: str) -> tuple[Passage, list[str]]:
    return Passage(text.encode(), f"hash of {text}", len(text.split())), text.split()


def vector(*numbers: float) -> bytes:
    return struct.pack(f"{len(numbers)}f", *numbers)


def bodies(index: Index, numbers: Sequence[int]) -> list[str]:
    found = index.passages(list(numbers))
    return [found[number].body.decode() for number in numbers]


class IndexContract:
    def test_words_are_matched_exactly(self, index: Index) -> None:
        index.put_document("a", "1", [passage("refund 退款 refund×2"), passage("refunds OR")])
        for word in "refund", "退款", "refund×2":
            assert bodies(index, index.postings([word])[0]) == ["refund 退款 refund×2"]
        assert bodies(index, index.postings(["OR"])[0]) == ["refunds OR"]
        assert not any(len(index.postings([word])[0]) for word in ["ref", "退", "2", "NOT"])

    def test_replacing_leaves_nothing_old_and_reuses_no_number(self, index: Index) -> None:
        index.put_document("a", "1", [passage("old one"), passage("old two")])
        old = list(index.postings(["old"])[0])
        index.put_document("a", "2", [passage("new")])
        assert (len(old), len(index.postings(["old"])[0]), index.passages(old)) == (2, 0, {})
        assert index.etags(["a", "b"]) == {"a": "2"}
        assert index.totals()[1:] == (1, 1)

    def test_removing(self, index: Index) -> None:
        index.put_document("a", "1", [passage("word")])
        assert [index.remove_document("a"), index.remove_document("a")] == [True, False]
        assert (index.totals()[1:], index.etags(["a"]), len(index.postings(["word"])[0])) == ((0, 0), {}, 0)

    def test_every_write_to_knowledge_is_a_new_revision(self, index: Index) -> None:
        writes: list[Callable[[], object]] = [
            lambda: index.put_document("a", "1", [passage("x")]),
            lambda: index.put_vectors(KNOWLEDGE, "e", {"hash of x": vector(1)}),
            lambda: index.drop_vectors(KNOWLEDGE),
            lambda: index.remove_document("a"),
        ]
        revisions = {index.totals().revision}
        for write in writes:
            write()
            revisions.add(index.totals().revision)
        assert len(revisions) == 5

    def test_nearest_uses_one_embedders_vectors(self, index: Index) -> None:
        index.put_document("a", "1", [passage("x"), passage("y"), passage("z")])
        index.put_vectors(KNOWLEDGE, "e", {"hash of x": vector(1, 0), "hash of y": vector(0.6, 0.8)})
        index.put_vectors(KNOWLEDGE, "other", {"hash of z": vector(0, 1, 0)})
        assert bodies(index, index.nearest("e", vector(0, 1), 5)) == ["y", "x"]
        assert [p.body for p in index.unembedded("e", 5)] == [b"z"]
        index.put_vectors(KNOWLEDGE, "e", {"hash of z": vector(0, 1)})
        assert bodies(index, index.nearest("e", vector(0, 1), 1)) == ["z"]
        assert index.nearest("unknown", vector(0, 1), 1) == []

    def test_a_vector_goes_with_the_last_passage_that_needs_it(self, index: Index) -> None:
        index.put_document("a", "1", [passage("shared"), passage("kept"), passage("gone")])
        index.put_document("b", "1", [passage("shared")])
        hashes = ["hash of shared", "hash of kept", "hash of gone"]
        index.put_vectors(KNOWLEDGE, "e", dict.fromkeys(hashes, vector(1)))
        index.put_document("a", "2", [passage("kept")])
        assert set(index.vectors(KNOWLEDGE, "e", hashes)) == set(hashes[:2])

    def test_vectors_belong_to_an_owner(self, index: Index) -> None:
        for owner in "ann", "bob", "bob":
            index.put_vectors(owner, "e", {"d": vector(1)})
        index.drop_vectors("ann")
        assert [index.vectors(owner, "e", ["d"]) for owner in ("ann", "bob")] == [{}, {"d": vector(1)}]
        index.drop_vectors("ann", "bob")
        assert index.vectors("bob", "e", ["d"]) == {}

    def test_memories_change_only_from_what_is_stored(self, index: Index) -> None:
        assert index.swap_memories("ann", "user", None, b"1")
        assert not index.swap_memories("ann", "user", None, b"2")
        assert not index.swap_memories("ann", "user", b"0", None)
        assert (index.memories("ann", "user"), index.namespaces("ann"), index.namespaces("bob")) == (b"1", ["user"], [])
        assert index.swap_memories("ann", "user", b"1", None)
        index.scrub()
        assert (index.memories("ann", "user"), index.namespaces("ann")) == (None, [])

    def test_one_of_many_racing_swaps_wins(self, index: Index) -> None:
        with ThreadPoolExecutor(8) as pool:
            assert sum(pool.map(lambda n: index.swap_memories("ann", "user", None, bytes([n])), range(32))) == 1

    def test_many_words_are_looked_up_at_once(self, index: Index) -> None:
        index.put_document("a", "1", [passage("one two"), passage("two")])
        assert [len(numbers) for numbers in index.postings(["two", "none", "one"])] == [2, 0, 1]
        assert index.postings([]) == []

    def test_a_snapshot_agrees_with_the_separate_reads(self, index: Index) -> None:
        assert index.snapshot([], []) == (index.totals(), {}, [])
        index.put_document("文档", "1", [passage("x")])
        places = [("bob", "user"), ("ann", "user")]
        for old, new in (None, b"1"), (b"1", b"1"), (b"1", b"2"), (b"2", None):
            assert index.swap_memories("ann", "user", old, new)
            assert index.snapshot(["b", "文档"], places) == (index.totals(), {"文档": "1"}, [None, new])

    def test_racing_writers_keep_the_totals_true(self, index: Index) -> None:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda n: index.put_document(f"文档 {n % 4}", str(n), [passage("a b")]), range(32)))
        assert (index.totals()[1:], len(index.postings(["a"])[0])) == ((4, 8), 4)

    def test_contents_are_all_that_was_put(self, index: Index) -> None:
        index.put_document("a", "1", [passage("x y"), passage("z")])
        index.put_vectors(KNOWLEDGE, "e", {"hash of z": vector(0.6, 0.8)})
        index.swap_memories("ann", "user", None, b"1")
        assert list(index.contents()) == [
            StoredDocument("a", "1", [passage("x y"), passage("z")]),
            StoredVectors(KNOWLEDGE, "e", {"hash of z": vector(0.6, 0.8)}),
            StoredMemories("ann", "user", b"1"),
        ]
