"""The engine and the agent on each backend, and moving between them."""

import json
import resource
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from support import Conversation, words
from worktop import Agent, MissingExtra, SessionBusy, SettingsError, StoreError, StoreUnavailable
from worktop.agent import ScriptedModel
from worktop.cli import main

POLICIES = {"refunds": "A refund takes five days. 退款需要五天。", "bags": "Luggage may weigh 23 kg."}


def embed(texts):
    return [
        [float(any(word in text for word in pair)) for pair in (("refund", "money"), ("kg", "case"))] for text in texts
    ]


def test_redis_alone_has_no_knowledge_or_memory_and_makes_no_file(redis, workers):
    engine = workers(redis.new_url())
    engine.fit(Conversation().user("Hello").request(), session="s", user="ann")
    for use in lambda: engine.knowledge.add("a", "text"), lambda: engine.memory.of("ann").list():
        with pytest.raises(SettingsError, match="index="):
            use()
    with pytest.raises(SettingsError, match="Redis cannot hold"):
        workers("memory://", index=redis.new_url())
    assert not list(Path().iterdir())
    assert redis.password not in repr(engine.settings)


@pytest.mark.parametrize("kind", ["redis", "postgres"])
def test_workers_share_knowledge_and_memory_in_postgres(kind, new_url, workers):
    settings = {"store": new_url(kind), "index": new_url("postgres") if kind == "redis" else None, "embedder": embed}
    first, second = workers(**settings), workers(**settings)
    for name, text in POLICIES.items():
        first.knowledge.add(name, text)
    first.memory.of("ann").remember("language", "Welsh", standing=True)
    found = [second.knowledge.search(query, k=1)[0].document for query in ("怎么退款", "my money", "a suitcase")]
    assert found == ["refunds", "refunds", "bags"]

    talk = Conversation().user("How long does a refund take?")
    shown = words(second.fit(talk.request(), session="s", user="ann").request)
    assert "Welsh" in shown and "five days" in shown
    first.knowledge.remove("refunds")
    first.memory.of("ann").erase()
    shown = words(second.fit(talk.request(), session="s", user="ann").request)
    assert "Welsh" not in shown and "five days" not in shown


def test_a_stalled_agent_cannot_overwrite_its_successor(url, workers):
    engine, later = workers(url), workers(url, clock=lambda: time.time() + 60)

    def stall(request):
        Agent(ScriptedModel("New"), engine=later).run_sync("Second", session="s")
        return "Stale"

    with pytest.raises(SessionBusy, match="taken over"):
        Agent(ScriptedModel(stall), engine=engine).run_sync("First", session="s")
    assert [message["content"] for message in engine.session("s").messages()] == ["Second", "New"]


def everything(engine):
    sessions = [item[:2] if hasattr(item, "totals") else item for item in engine.store.contents()]
    items = [
        item._replace(passages=[(p, sorted(found_by)) for p, found_by in item.passages])
        if hasattr(item, "etag")
        else item
        for item in engine.index.contents()
    ]
    return sorted(map(repr, sessions + items))


def test_a_copy_round_every_backend_loses_nothing(new_url, workers, capsys):
    start, postgres, redis, index, end = map(new_url, ["sqlite", "postgres", "cluster", "postgres", "sqlite"])
    engine, talk = workers(start, embedder=embed), Conversation().chat(30).user("And my refund?")
    for name, text in POLICIES.items():
        engine.knowledge.add(name, text)
    engine.memory.of("ann").remember("language", "Welsh")
    engine.store.increment("limit", {"calls": 3}, 600)
    sent = engine.fit(talk.request(), session="s", user="ann", credential="key").request
    unnamed = engine.fit(Conversation().user("Hello").request()).report.session

    assert main(["store", "copy", start, redis]) == 1
    assert "--to-index" in capsys.readouterr().err
    for step in [start, postgres], [postgres, redis, "--to-index", index], [redis, end, "--from-index", index]:
        for _ in range(2):
            assert main(["store", "copy", *step]) == 0
            assert "sessions: 2, counters: 1, documents: 2, vectors: " in capsys.readouterr().out
    assert everything(workers(end)) == everything(engine)

    moved = workers(redis, index=index, embedder=embed)
    assert moved.fit(talk.request(), session="s", user="ann", credential="key").request == sent
    assert moved.fit(Conversation().user("Hello").reply("Hi").user("More").request()).report.session == unnamed
    assert main(["store", "copy", start, redis, "--to-index", index]) == 1
    assert "another version (2 in all)" in capsys.readouterr().err
    assert [info.records for info in moved.store.sessions(None, None)] == [2, 2]


def test_a_command_does_not_delete_a_session_and_leave_its_memories(new_url, workers, monkeypatch, capsys):
    url, index = new_url("redis"), new_url("sqlite")
    engine = workers(url, index=index)
    engine.fit(Conversation().user("I live in Oslo.").request(), session="s", user="ann")
    engine.memory.of("ann", session="s").remember("home city", "Oslo")
    delete = ["sessions", "delete", "s", "--user", "ann", "--store", url]
    assert main(delete) == 1 and "WORKTOP_INDEX" in capsys.readouterr().err
    monkeypatch.setenv("WORKTOP_INDEX", index)
    assert main(delete) == 0 and engine.memory.of("ann").list() == []


def test_a_retraction_reaches_the_sqlite_file_itself_at_once(workers, tmp_path):
    engine = workers(f"sqlite:///{tmp_path}/w.db")
    engine.fit(Conversation().user("My PIN is 9917.").request(), session="s").session.retract("#1", correction="None")
    copy = tmp_path / "without-its-log.db"
    copy.write_bytes((tmp_path / "w.db").read_bytes())
    assert workers(f"sqlite:///{copy}").session("s").read("#1") == "None"


def test_a_copy_from_nowhere_makes_no_store(capsys):
    assert main(["store", "copy", "sqlite:///typo.db", "sqlite:///new.db"]) == 1
    assert "no store at typo.db" in capsys.readouterr().err
    assert not list(Path().iterdir())


def test_a_replay_leaves_the_configured_index_alone(monkeypatch):
    monkeypatch.setenv("WORKTOP_INDEX", "sqlite:///index.db")
    Path("chat.json").write_text(json.dumps(Conversation().user("Hello").request()))
    assert main(["replay", "chat.json"]) == 0
    assert not Path("index.db").exists()


def test_the_gateway_refuses_a_bad_index_before_it_listens(monkeypatch, capsys):
    monkeypatch.setenv("WORKTOP_INDEX", "redis://127.0.0.1:1")
    monkeypatch.setattr("uvicorn.run", lambda *_, **__: pytest.fail("it would have listened"))
    assert main(["serve", "--upstream", "http://127.0.0.1:1", "--store", "memory://"]) == 1
    assert "Redis cannot hold" in capsys.readouterr().err


def test_a_full_disk_under_sqlite_is_an_error_and_leaves_the_file_intact(workers):
    engine, talk = workers("sqlite:///w.db", window=100_000), Conversation()
    engine.fit(talk.user("Hello").request(), session="s")
    talk.reply("Hi").user("Room for this? " * 10_000)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))  # no file can grow past this
    try:
        with pytest.raises(StoreUnavailable, match=r"w\.db.*full"):
            engine.fit(talk.request(), session="s")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with closing(sqlite3.connect("w.db")) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert workers("sqlite:///w.db").session("s").handles() == ["#1"]
    assert engine.fit(talk.request(), session="s").report.call == 2


def test_a_newer_sqlite_file_is_refused(workers):
    workers("sqlite:///w.db")
    with closing(sqlite3.connect("w.db")) as db, db:
        db.execute("UPDATE formats SET version = 99 WHERE part = 'index'")
    with pytest.raises(StoreError, match="index format 99"):
        workers("sqlite:///w.db")


@pytest.mark.parametrize(("scheme", "extra"), [("redis", "redis"), ("postgresql", "postgres")])
def test_a_missing_extra_is_named(workers, monkeypatch, scheme, extra):
    monkeypatch.setitem(sys.modules, f"worktop.stores.{extra}.connection", None)
    with pytest.raises(MissingExtra, match=rf"\[{extra}\]"):
        workers(f"{scheme}://127.0.0.1:1")
