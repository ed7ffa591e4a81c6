"""What every `Store` must do. Subclass `StoreContract` and provide an empty one as the fixture `store`."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import pytest

from worktop.stores import Copyable, Cursor, Key, Store
from worktop.stores.base import StoredCounters, StoredSession
from worktop.stores.parts import RecordWithParts

KEY = Key("tenant", "ann", "s")


def extend(store: Store, key: Key, *records: bytes, prefix_hashes: Sequence[bytes] = ()) -> Cursor:
    end = store.read(key, Cursor())[0]
    for record in records:
        moved = store.append(key, end, record, prefix_hashes)
        assert moved
        end = moved
    return end


class StoreContract:
    def test_records_with_parts_in_common_come_back_whole(self, store: Store) -> None:
        prompt, tools, other = b"\0prompt" * 200, b"\xfftools" * 200, KEY._replace(session="t")
        record = RecordWithParts.of(b"<" + prompt + b"|" + tools + b">", [tools, prompt, prompt[7:], b"absent" * 200])
        first = extend(store, KEY, record)
        assert store.append(KEY, Cursor(), record) == first
        assert (
            store.append(KEY, Cursor(), RecordWithParts.of(b"<" + tools + b"|" + prompt + b">", [tools, prompt]))
            is None
        )
        end = extend(store, KEY, b"plain", record)
        assert store.read(KEY, first) == (end, [b"plain", record])
        extend(store, other, record)
        assert store.delete(KEY)
        assert store.read(other, Cursor())[1] == [record]

    def test_a_session_that_was_never_written_is_empty(self, store: Store) -> None:
        assert store.read(KEY, Cursor()) == (Cursor(), [])
        assert (store.sessions(None, None), store.delete(KEY), store.find("tenant", "ann", [b"a"])) == ([], False, None)

    def test_records_come_back_exactly_and_in_order(self, store: Store) -> None:
        records = [bytes(range(256)), b"", b"\r\n", b"same", b"same", b"\0" * 2**21]
        end = extend(store, KEY, *records)
        assert end.epoch
        assert end.length == len(records)
        assert store.read(KEY, Cursor()) == (end, records)

    def test_a_read_brings_only_what_is_new(self, store: Store) -> None:
        seen, end = extend(store, KEY, b"1", b"2"), extend(store, KEY, b"3")
        assert [store.read(KEY, seen), store.read(KEY, end)] == [(end, [b"3"]), (end, [])]

    def test_a_stale_writer_changes_nothing(self, store: Store) -> None:
        stale, end = extend(store, KEY, b"1"), extend(store, KEY, b"2")
        for at in Cursor(), stale, end._replace(length=3), end._replace(epoch="other"):
            assert store.append(KEY, at, b"late", [b"prefix"]) is None
        assert store.read(KEY, Cursor()) == (end, [b"1", b"2"])
        assert store.find("tenant", "ann", [b"prefix"]) is None

    def test_an_append_can_be_repeated(self, store: Store) -> None:
        first, second, end = (extend(store, KEY, record) for record in (b"1", b"2", b"3"))
        assert [store.append(KEY, Cursor(), b"1"), store.append(KEY, first, b"2")] == [first, second]
        assert store.read(KEY, Cursor()) == (end, [b"1", b"2", b"3"])

    def test_one_of_many_racing_appends_wins(self, store: Store) -> None:
        with ThreadPoolExecutor(8) as pool:
            for length in range(1, 4):
                at = store.read(KEY, Cursor())[0]
                tries = [pool.submit(store.append, KEY, at, bytes([n])) for n in range(16)]
                (winner,) = [n for n, outcome in enumerate(tries) if outcome.result()]
                assert store.read(KEY, Cursor())[1][length - 1 :] == [bytes([winner])]

    def test_a_deleted_session_is_not_mistaken_for_its_successor(self, store: Store) -> None:
        first, old = extend(store, KEY, b"1"), extend(store, KEY, b"2")
        assert store.delete(KEY)
        assert (store.read(KEY, old), store.append(KEY, old, b"late")) == ((Cursor(), []), None)
        new = extend(store, KEY, b"1", b"2")
        assert new.epoch != old.epoch
        assert (store.append(KEY, old, b"late"), store.append(KEY, first, b"2")) == (None, None)
        assert store.read(KEY, old) == (new, [b"1", b"2"])

    def test_a_session_that_has_grown_survives_a_conditional_delete(self, store: Store) -> None:
        extend(store, KEY, b"1", b"2")
        assert [store.delete(KEY, 1), store.delete(KEY, 2), store.delete(KEY, 2)] == [False, True, False]

    def test_many_sessions_are_deleted_unless_they_have_grown(self, store: Store) -> None:
        if not hasattr(store, "delete_many"):
            pytest.skip("the store has no delete_many(), so expiry deletes one session at a time")
        keys = [Key("", "", "1"), Key("t", "用户", '"s"'), Key("t", "ann", "s")]
        for key in (*keys, KEY):
            extend(store, key, b"1")
        idle = store.sessions(None, None)
        extend(store, KEY, b"2")
        assert [sorted(store.delete_many(some)) for some in (idle, idle, [])] == [sorted(keys), [], []]
        assert [info.key for info in store.sessions(None, None)] == [KEY]

    def test_chosen_counters_are_dropped(self, store: Store) -> None:
        if not hasattr(store, "drop_counters"):
            pytest.skip("the store has no drop_counters(), so a user cannot be erased whole")
        for name in "a:* ann", "a:* bob":
            store.increment(name, {"calls": 1, "tokens": 2}, 60)
        assert [store.drop_counters(lambda name: name == "a:* ann") for _ in range(2)] == [1, 0]
        assert [len(store.increment(name, {}, 60)) for name in ("a:* ann", "a:* bob")] == [0, 2]

    def test_names_are_only_text(self, store: Store) -> None:
        names = ["a", "A", "a:b", "a}:{b", "*", "[a]", "%61", "a ", "'\"\\", "用户"]
        keys = {Key(*parts) for name in names for parts in ((name, "", "s"), ("", name, "s"), ("", "", name))}
        keys |= {Key("a", "b", "c"), Key("", "a", "b:c"), Key("", "a:b", "c")}
        for key in keys:
            extend(store, key, repr(key).encode())
        assert all(store.read(key, Cursor())[1] == [repr(key).encode()] for key in keys)
        for tenant, user in (None, None), (None, "*"), ("[a]", None), ("", ""), ("", "a}:{b"), ("", None):
            expected = [key for key in keys if tenant in (None, key.tenant) and user in (None, key.user)]
            assert sorted(info.key for info in store.sessions(tenant, user)) == sorted(expected)

    def test_sessions_are_listed_by_their_last_append(self, store: Store) -> None:
        for name in "aba":
            extend(store, KEY._replace(session=name), b"record")
            time.sleep(0.01)
        latest, earlier = store.sessions("tenant", "ann")
        assert [(info.key.session, info.records) for info in (latest, earlier)] == [("a", 2), ("b", 1)]
        assert abs(latest.updated - time.time()) < 60
        assert store.sessions(None, None, before=latest.updated) == [earlier]

    def test_the_last_known_prefix_hash_names_a_session_of_that_user(self, store: Store) -> None:
        extend(store, KEY, b"1", prefix_hashes=[b"\0\xff", b"moved"])
        extend(store, KEY._replace(session="t"), b"1", prefix_hashes=[b"moved", b"moved"])
        assert store.find("tenant", "ann", [b"moved", b"\0\xff", b"unknown"]) == "s"
        assert store.find("tenant", "ann", [b"\0\xff", b"moved"]) == "t"
        assert {store.find("tenant", "bob", [b"moved"]), store.find("", "ann", [b"moved"])} == {None}
        store.delete(KEY)
        assert [store.find("tenant", "ann", wanted) for wanted in ([b"\0\xff"], [b"moved"], [])] == [None, "t", None]

    def test_counters_add_up_under_a_race(self, store: Store) -> None:
        with ThreadPoolExecutor(8) as pool:
            seen = list(pool.map(lambda _: store.increment("t", {"calls": 1, "cost": 2**40}, 60), range(32)))
        assert sorted(totals["calls"] for totals in seen) == list(range(1, 33))
        assert store.increment("t", {"calls": -2, "new": 0}, 60) == {"calls": 30, "cost": 2**45, "new": 0}
        assert store.increment("other", {}, 60) == {}

    def test_counters_last_from_their_last_addition(self, store: Store) -> None:
        store.increment("kept", {"a": 1}, 30)
        store.increment("gone", {"a": 1}, 30)
        store.increment("gone", {"b": 1}, 0.05)
        store.increment("kept", {}, 0.05)
        time.sleep(0.1)
        assert [store.increment("gone", {}, 60), store.increment("kept", {}, 60)] == [{}, {"a": 1}]
        assert store.increment("gone", {"a": 5}, 60) == {"a": 5}

    def test_contents_can_be_restored(self, store: Store) -> None:
        if not isinstance(store, Copyable):
            pytest.skip("the store has no contents() and restore(), so it cannot be copied")
        end = extend(store, KEY, b"1", b"2", prefix_hashes=[b"prefix"])
        store.increment("t", {"a": 1}, 60)
        session, counters = store.contents()
        assert isinstance(session, StoredSession)
        assert isinstance(counters, StoredCounters)
        assert (counters[:2], 0 < counters.seconds <= 60) == (("t", {"a": 1}), True)
        assert not store.restore(session._replace(records=[b"other"]))
        store.delete(KEY)
        assert store.restore(session)
        assert (next(store.contents()), store.find("tenant", "ann", [b"prefix"])) == (session, "s")
        assert store.append(KEY, end, b"3")
        assert store.read(KEY, Cursor())[1] == [b"1", b"2", b"3"]
