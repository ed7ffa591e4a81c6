"""What is deleted stays deleted, on each backend."""

import json

import pytest

from support import Conversation, words
from support.servers import wait_until
from worktop import Agent, InvalidInput, NotFound, SessionBusy
from worktop.agent import ScriptedModel, before_model
from worktop.agent.middleware import Limit, fallback, limits
from worktop.cli import main

HELLO = Conversation().user("I live in Oslo.").request()


@pytest.fixture
def settings(url, new_url):
    return {"store": url, "index": new_url("sqlite") if url.startswith("redis") else None}


@pytest.fixture
def engine(workers, settings):
    return workers(**settings)


def everything(engine):
    return repr([*engine.store.contents(), *engine.index.contents()])


@pytest.mark.parametrize("moment", ["hook", "model"])
@pytest.mark.parametrize("reused", [False, True])
def test_a_run_does_not_write_a_deleted_session_back(engine, workers, settings, moment, reused):
    other, spare = workers(**settings), ScriptedModel(default="Hi")
    Agent(ScriptedModel("Noted"), engine=engine).run_sync("PIN-5521", session="s")

    def delete(_):
        other.session("s").delete()
        if reused:
            other.fit(HELLO, session="s")
        return TimeoutError() if moment == "model" else None

    middleware = [fallback(spare), *([before_model(delete)] if moment == "hook" else [])]
    with pytest.raises(SessionBusy):
        Agent(ScriptedModel(delete), middleware=middleware, engine=engine).run_sync("More", session="s")
    assert "PIN-5521" not in everything(engine) and spare.requests == []
    assert engine.session("s").exists() == reused


@pytest.mark.parametrize("moment", ["before", "during"])
def test_a_tool_remembers_nothing_from_a_deleted_session(engine, workers, settings, moment, monkeypatch):
    delete, swap = workers(**settings).session("s", user="ann").delete, engine.index.swap_memories

    def note(run):
        if moment == "before":
            delete()
        monkeypatch.setattr(engine.index, "swap_memories", lambda *arguments: (delete(), swap(*arguments))[1])
        run.memory.remember("pin", "PIN-5521")

    with pytest.raises(SessionBusy):
        Agent(ScriptedModel(("note", {})), tools=[note], engine=engine).run_sync("Go", session="s", user="ann")
    assert "PIN-5521" not in everything(engine)


def test_the_ready_tool_remembers_nothing_from_a_deleted_session(engine):
    fitted = engine.fit(HELLO, session="s", user="ann")
    fitted.session.delete()
    assert "deleted" in fitted.answer("remember", {"attribute": "city", "value": "Oslo", "quote": "I live in Oslo"})
    assert "Oslo" not in everything(engine)
    with pytest.raises(NotFound):
        engine.memory.of("ann", session="s", exists=fitted.session.exists).remember("city", "Oslo")


def populate(engine, user):
    for name in "", "a 1 b":
        middleware = [limits(daily=Limit(model_calls=9), name=name)]
        Agent(ScriptedModel("Hi"), middleware=middleware, engine=engine).run_sync("Hello", session="s", user=user)
    engine.fit(HELLO, user=user)
    memories = engine.memory.of(user, session="expired", workflow="w")
    for scope in "user", "session", "workflow", "organisation":
        memories.remember("city", "Oslo", scope=scope)
    admin = engine.memory.of(admin=True)
    admin.review(memories.remember(f"desk {len(user)}", "Oslo", scope="organisation").id, approve=True)


def test_erasing_a_user_leaves_nothing_of_theirs_and_all_of_the_others(engine):
    populate(engine, "mary ann-4417")
    engine.fit(HELLO, session="s", user="ann-4417", credential="another tenant")

    def lasting():
        return sorted(map(repr, [*(item[:2] for item in engine.store.contents()), *engine.index.contents()]))

    before = lasting()
    populate(engine, "ann-4417")
    assert [engine.erase_user("ann-4417") for _ in range(2)] == [(2, 5, 2), (0, 0, 0)]
    assert lasting() == before
    assert engine.erase_user("ann-4417", credential="another tenant") == (1, 0, 0)
    assert engine.erase_user("mary ann-4417") == (2, 5, 2) and everything(engine) == "[]"


def test_a_run_under_way_does_not_bring_an_erased_user_back(engine):
    def erase(request):
        assert "Hello" in words(request) and engine.erase_user("ann").counters == 1
        return "Hi"

    agent = Agent(ScriptedModel(erase), middleware=[limits(daily=Limit(model_calls=9))], engine=engine)
    with pytest.raises(SessionBusy):
        agent.run_sync("Hello", user="ann")
    assert everything(engine) == "[]"


@pytest.mark.parametrize("user", [None, "", 7])
def test_erasing_needs_a_user(workers, user):
    with pytest.raises(InvalidInput, match="user"):
        workers("memory://").erase_user(user)


def test_the_command(engine, settings, monkeypatch, capsys):
    monkeypatch.setenv("WORKTOP_INDEX", settings["index"] or "")
    populate(engine, "ann")
    engine.fit(HELLO, session="s", user="ann", credential="key")
    erase = ["erase-user", "ann", "--store", settings["store"]]
    assert main([*erase, "--json"]) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out) == {"sessions": 2, "memories": 5, "counters": 2} and "Another tenant" in printed.err
    (left,) = engine.store.sessions(None, None)
    assert [main([*erase, "--tenant", start]) for start in ("z", left.key.tenant[:6])] == [1, 0]
    assert everything(engine) == "[]"


def test_redis_keeps_erased_text_until_it_rewrites_its_append_only_file(redis, workers):
    def on_disk():
        return any(b"ann-9083" in path.read_bytes() for path in redis.folder.rglob("*.aof"))

    engine = workers(redis.new_url())
    engine.fit(HELLO, session="s", user="ann-9083")
    assert engine.erase_user("ann-9083").sessions == 1 and on_disk()
    redis.client.bgrewriteaof()
    wait_until(lambda: not redis.client.info("persistence")["aof_rewrite_in_progress"])
    assert not on_disk()
