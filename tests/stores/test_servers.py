"""What only a store on a server has to cope with."""

import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import CHAT, CLAUDE, RESPONSES, Conversation, check
from support.relay import Relay
from support.servers import Postgres, free_port
from worktop import NotFound, SettingsError, StoreError, StoreUnavailable
from worktop.stores import Cursor, Key
from worktop.stores.postgres import connection as postgres_module
from worktop.stores.postgres import store as postgres_store
from worktop.stores.redis import connection as redis_module


def say(engine, talk, text):
    return engine.fit(talk.user(text).request(), session="s", api=talk.api)


def keys_of(redis, url, pattern="*"):
    return redis.client.keys(f"{url.rpartition('=')[2]}:{pattern}")


@pytest.mark.parametrize(("api", "session"), [(CHAT, "s"), (RESPONSES, None), (CLAUDE, "s")])
def test_workers_in_turn_send_what_one_alone_would(server, workers, api, session):
    url, talk = server.new_url(), Conversation(api).chat(15)
    alone, pair, rewrites = workers("memory://"), [workers(url), workers(url)], 0
    sent = None
    for call in range(24):
        talk.advance(sent)
        request = talk.request()
        fitted = pair[call % 2].fit(request, session=session, api=api)
        check(sent := fitted.request, api)
        assert fitted.request == alone.fit(request, session=session, api=api).request
        rewrites += bool(fitted.report.rewrite)
    assert rewrites


@pytest.mark.parametrize("session", ["s", None])
def test_a_warm_call_makes_few_round_trips_and_moves_what_is_new(server, workers, session):
    with Relay(server.port) as relay:
        engine, talk = workers(relay.before(server.new_url()), window=100_000), Conversation().chat(100)
        if engine.index:
            engine.memory.of("ann").remember("seat", "By the window, " * 20, standing=True)
            for number in range(20):
                engine.memory.of("ann").remember(f"pet {number}", f"A dog called Number {number}")
        for turn in range(12):  # psycopg prepares a statement on its sixth use
            relay.round_trips = relay.bytes = 0
            fitted = engine.fit(talk.reply("Yes").user(f"Turn {turn}").request(), session=session, user="ann")
        assert ("By the window" in str(fitted.request)) == bool(engine.index)
        assert relay.round_trips == 1 + bool(engine.index) + (session is None)
        assert relay.bytes < 2_000 + 5_000 * bool(engine.index)  # the memories are read on every call


@pytest.mark.parametrize("count", [1, 2], ids=["new words", "after another worker"])
def test_a_search_of_the_documents_takes_three_round_trips(postgres, workers, count):
    with Relay(postgres.port) as relay:
        url, talk = relay.before(postgres.new_url()), Conversation().user("Hello")
        engines = [workers(url) for _ in range(count)]
        engines[0].knowledge.add("refunds", "A refund takes five days.")
        for turn in range(30):
            engine, relay.round_trips = engines[turn % count], 0
            asked = f"A refund for parcel{turn}?" if count == 1 else "A refund?"
            fitted = engine.fit(talk.reply("Yes").user(asked).request(), session="s", user="ann")
        assert (relay.round_trips, fitted.report.citations) == (3, {1: "refunds"})


@pytest.mark.parametrize("session", ["s", None])
def test_a_call_misses_no_change_by_another_worker(postgres, workers, session):
    url, talk = postgres.new_url(), Conversation().user("Hello")
    engine, other = workers(url), workers(url)

    def shown():
        text = str(engine.fit(talk.reply("Yes").user("A refund?").request(), session=session, user="ann").request)
        return [word for word in ("five", "nine", "Oslo") if word in text]

    other.knowledge.add("refunds", "A refund takes five days.")
    assert shown() == shown() == ["five"]
    other.memory.of("ann").remember("home city", "Oslo", standing=True)
    other.knowledge.add("refunds", "A refund takes nine days.")
    assert shown() == shown() == ["nine", "Oslo"]
    other.memory.of("ann").erase()
    assert shown() == ["nine"]


def test_an_expired_sessions_memory_is_not_shown(postgres, workers):
    now = [time.time()]
    engine = workers(postgres.new_url(), expire_after="1h", clock=lambda: now[0])
    engine.memory.of("ann", session="s").remember("seat", "By the window", scope="session", standing=True)
    request = Conversation().user("Hello").request()
    assert "By the window" in str(engine.fit(request, session="s", user="ann").request)
    now[0] += 7200
    assert "By the window" not in str(engine.fit(request, session="s", user="ann").request)


def test_a_database_with_no_encoding_works(postgres, workers):
    postgres.run("CREATE DATABASE plain ENCODING 'SQL_ASCII' TEMPLATE template0")  # initdb's choice in the C locale
    engine = workers(postgres.url.removesuffix("postgres") + "plain")
    engine.knowledge.add("退款", "退款需要五天。")
    fitted = engine.fit(Conversation().user("退款要几天？").request(), session="会话")
    assert (fitted.report.citations, [session.id for session in engine.sessions()]) == ({1: "退款"}, ["会话"])


def test_an_append_whose_reply_is_lost_is_stored_once(server, workers):
    with Relay(server.port) as relay:
        engine, talk = workers(relay.before(server.new_url())), Conversation()
        say(engine, talk, "Hello")
        relay.lose_reply_to = b"Goodbye"
        assert say(engine, talk.reply("Hi"), "Goodbye").report.call == 2
        assert relay.lose_reply_to is None
        assert [info.records for info in engine.store.sessions(None, None)] == [2]


def test_an_increment_whose_reply_is_lost_is_not_sent_again(server, stores):
    with Relay(server.port) as relay:
        store = stores(relay.before(server.new_url()))
        store.increment("t", {"calls": 1}, 60)
        relay.lose_reply_to = b"calls"
        with pytest.raises(StoreUnavailable):
            store.increment("t", {"calls": 1}, 60)
        assert store.increment("t", {}, 60) == {"calls": 2}


def test_service_resumes_after_a_crash(server, workers):
    url, late_url, talk = server.new_url(), server.new_url(), Conversation()
    engine, idle = workers(url), workers(url)
    say(engine, talk, "Before")
    server.crash()
    try:
        late = workers(late_url)
        for one in engine, late:
            with pytest.raises(StoreUnavailable, match=str(server.port)):
                one.fit(talk.request(), session="s")
    finally:
        server.start()
    assert say(engine, talk.reply("Yes"), "After").report.call == 2
    assert idle.session("s").handles() == ["#1", "#2", "#3"]
    assert late.fit(talk.request(), session="s").report.call == 1


def test_a_server_that_stops_answering_is_given_up_on(server, stores, monkeypatch):
    monkeypatch.setattr(postgres_module, "REPLY_SECONDS", 0.5)
    monkeypatch.setattr(redis_module, "REPLY_SECONDS", 0.5)
    with Relay(server.port) as relay:
        store = stores(relay.before(server.new_url()))
        relay.silent = True
        with pytest.raises(StoreUnavailable):
            store.read(Key("", "", "s"), Cursor())
        relay.silent = False
        assert store.read(Key("", "", "s"), Cursor()) == (Cursor(), [])


def test_a_worker_notices_that_a_failover_lost_a_record(server, workers):
    url, talk = server.new_url(), Conversation()
    ahead = workers(url)
    say(ahead, talk, "Kept")
    (replica,) = ahead.store.contents()
    say(ahead, talk.reply("Yes"), "Lost")
    ahead.store.delete(replica.key)
    ahead.store.restore(replica)
    say(workers(url), Conversation().user("Kept").reply("Yes"), "In its place")
    say(ahead, talk.reply("Yes"), "Next")
    exported = workers(url).session("s").export()
    assert [one["content"] for one in exported["messages"][1:]] == ["Kept", "Yes", "Lost", "Yes", "Next"]
    assert [one["content"] for one in exported["worktop"]["other_branches"].values()] == ["In its place"]


@pytest.mark.parametrize("evicted", ["*:sessions", "*:records:s"])
def test_a_partly_evicted_session_is_reported(redis, workers, evicted):
    url, talk = redis.new_url(), Conversation()
    warm = workers(url)
    say(warm, talk, "Hello")
    assert redis.client.delete(*keys_of(redis, url, evicted)) == 1
    for engine in warm, workers(url):
        with pytest.raises(StoreError, match="evicted"):
            engine.fit(talk.request(), session="s")
    assert [info.key.session for info in warm.store.sessions(None, None)] == ["s"]
    assert warm.session("s").delete()
    assert warm.fit(talk.request(), session="s").report.call == 1


def test_redis_keys_never_expire_and_go_with_their_session(redis, workers):
    engine = workers(url := redis.new_url())
    session = engine.fit(Conversation().user("Hello").request()).session
    assert [redis.client.ttl(key) for key in keys_of(redis, url, "{*")] == [-1] * 4
    session.delete()
    assert keys_of(redis, url, "{*") == []


def test_a_full_redis_refuses_a_call_whole(redis, workers):
    engine, talk = workers(redis.new_url()), Conversation()
    say(engine, talk, "Hello")
    redis.client.config_set("maxmemory", 1)
    try:
        with pytest.raises(StoreUnavailable, match="memory"):
            say(engine, talk.reply("Hi"), "More")
    finally:
        redis.client.config_set("maxmemory", 0)
    assert engine.fit(talk.request(), session="s").report.call == 2


def test_a_newer_format_is_refused(server, stores):
    stores(url := server.new_url())
    if isinstance(server, Postgres):
        server.run("UPDATE worktop_formats SET version = 99", url)
    else:
        server.client.set(*keys_of(server, url, "format"), 99)
    latest = len(postgres_store.MIGRATIONS) if isinstance(server, Postgres) else 1
    with pytest.raises(StoreError, match=f"sessions format 99, and this worktop reads up to {latest}"):
        stores(url)


def test_workers_that_start_together_migrate_once_and_in_order(postgres, stores, monkeypatch):
    url = postgres.new_url()
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(stores, [url] * 6))
        later = [["CREATE TABLE later (n integer)"], ["INSERT INTO later VALUES (1)"]]
        monkeypatch.setattr(postgres_store, "MIGRATIONS", postgres_store.MIGRATIONS + later)
        list(pool.map(stores, [url] * 6))
    assert postgres.run("SELECT n, version FROM later, worktop_formats", url) == [(1, len(postgres_store.MIGRATIONS))]


def test_a_migration_that_fails_leaves_nothing(postgres, stores, monkeypatch):
    url = postgres.new_url()
    monkeypatch.setattr(postgres_store, "MIGRATIONS", [*postgres_store.MIGRATIONS, ["SELECT FROM missing"]])
    with pytest.raises(StoreError, match="missing"):
        stores(url)
    assert postgres.run("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()", url) == []


def test_looking_for_a_store_does_not_create_it(server, stores):
    url = server.new_url()
    for _ in range(2):
        with pytest.raises(NotFound):
            stores(url, create=False)
    stores(url)
    assert stores(url, create=False).sessions(None, None) == []


@pytest.mark.parametrize(
    ("url", "kind"),
    [
        ("{scheme}://worktop:{secret}@127.0.0.1:{port}", StoreError),
        ("{scheme}://worktop@127.0.0.1:{port}?password={secret}", StoreError),
        ("{scheme}://worktop:{secret}@127.0.0.1:{closed}", StoreUnavailable),
        ("{scheme}://worktop:{secret}@127.0.0.1:{port}?unknown=1", SettingsError),
        ("{scheme}://worktop:{secret}/x@127.0.0.1:{port}", SettingsError),
        ("{scheme}://worktop:1#{secret}@127.0.0.1:{port}", SettingsError),
        ("{scheme}://worktop:x@{secret}@127.0.0.1:{port}", SettingsError),
        ("{scheme}://worktop:{secret}%zz@127.0.0.1:{port}", (SettingsError, StoreError)),
        ("{scheme}:/worktop:{secret}@127.0.0.1:{port}", SettingsError),
        ("host=127.0.0.1 password={secret}", SettingsError),
    ],
)
def test_no_error_shows_a_password(server, stores, caplog, url, kind):
    secret, scheme = "hunter" + "2", server.new_url().partition(":")[0]
    caplog.set_level("DEBUG")
    with pytest.raises(kind) as raised:
        stores(url.format(scheme=scheme, secret=secret, port=server.port, closed=free_port())).sessions("", "")
    assert isinstance(raised.value, StoreUnavailable) == (kind is StoreUnavailable)
    assert secret not in "".join(traceback.format_exception(raised.value)) + caplog.text


def test_a_redis_user_needs_no_dangerous_command(redis, workers):
    redis.client.execute_command("ACL SETUSER app on", f">{redis.password}", "~*", "+@all", "-@dangerous")
    engine = workers(redis.new_url().replace("//:", "//app:"))
    say(engine, Conversation(), "Hello")
    assert [session.delete() for session in engine.sessions()] == [True]
