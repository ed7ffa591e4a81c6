"""Sessions: isolation, races, pins, retraction, export and deletion."""

import json
import multiprocessing
import sqlite3
import stat
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from support import CLAUDE, RESPONSES, Conversation, ToolCall, history, words
from worktop import Engine, InvalidInput, NotFound, StoreError
from worktop.stores import Cursor, Key

FILE = "sqlite:///w.db"


def test_strangers_who_open_alike_share_nothing(api, engine):
    ann = Conversation(api, system="You serve Ann.").user("hello")
    bob = Conversation(api, system="You serve Bob.").user("hello")
    engine.send(ann, None, notes=["Ann's card ends in 4471."], instructions="Greet Ann.")
    bobs = engine.send(bob, None)
    engine.send(ann.reply("Hi.").user("I am Ann."), None)
    later = engine.send(bob.reply("Hi.").user("I am Bob."), None)
    for fitted in (bobs, later):
        assert "Ann" not in words([fitted.request, fitted.session.messages(), fitted.session.export()])
    with pytest.raises(NotFound):
        bobs.session.read("#3")
    with pytest.raises(InvalidInput, match="named session"):
        bobs.session.pin("#1")


def test_an_unnamed_conversation_is_found_again_after_an_edit(api, engines):
    engine, talk = engines(store=FILE), Conversation(api).user("Go.").chat(10)
    first = engine.send(talk, None).session.id
    for worker in (engine, engine, engines(store=FILE)):
        engine.send(talk.step("a", "b", "c").step("d", "e", "f"), None)
        talk.messages[-3 if api == CLAUDE else -5]["edited"] = True
        assert worker.send(talk, None).session.id == first


def test_a_retry_stores_nothing_twice(api, engine):
    talk = Conversation(api).user("yes").reply("Sure?").user("yes")
    first, second = engine.send(talk), engine.send(talk)
    assert first.request == second.request and second.session.handles() == ["#1", "#2", "#3"]


def turn(number):
    return Conversation().user("Go.").chat(40).reply("And?").user(f"turn-{number}").request()


def race(store, worker, engine=None):
    engine = engine or Engine(window=3_000, store=store)
    for number in range(worker * 5, worker * 5 + 5):
        assert f"turn-{number}" in words(engine.fit(turn(number), session="s").request)
    return [engine.fit(turn(0), session=session).request for session in ("t", None)]


@pytest.mark.parametrize("kind", ["threads", "engines", "processes"])
def test_racing_workers_lose_no_turn_and_agree(engines, tmp_path, kind):
    store = f"sqlite:///{tmp_path}/w.db"
    if kind == "processes":
        with ProcessPoolExecutor(3, multiprocessing.get_context("spawn")) as pool:
            sent = list(pool.map(race, [store] * 3, range(3)))
    else:
        workers = [engines(store=store)] * 3 if kind == "threads" else [engines(store=store) for _ in range(3)]
        with ThreadPoolExecutor(3) as pool:
            sent = list(pool.map(race, [store] * 3, range(3), workers))
    assert sent[0] == sent[1] == sent[2]
    exported = words(engines(store=store).session("s").export()).split()
    assert [exported.count(f"turn-{number}") for number in range(15)] == [1] * 15


def test_a_worker_adopts_a_decision_that_it_would_not_have_made(engines):
    talk, behind = Conversation().user("Go."), engines(store=FILE)
    behind.send(talk)
    winner = engines(store=FILE, shares={"digest": 0.1}).send(talk.chat(40))
    assert behind.send(talk).request == winner.request


def test_a_pin_brings_a_message_back_and_holds_it(api, engine):
    talk = Conversation(api).user("Go.")
    pinned = talk.prose(150)
    session = engine.send(talk.step(pinned).chat(60)).session
    assert pinned not in words(engine.send(talk).request)
    session.pin(call_id="c00000x00")
    assert engine.send(talk).report.rewrite == "a message was pinned"
    assert pinned in words(engine.send(talk.chat(40)).request)
    session.unpin("#3")
    assert pinned not in words(engine.send(talk.chat(40)).request)


SECRETS = {
    "request": lambda talk: talk.reply("Yes?").user("It is SECRET77.", talk.image()).reply("Noted."),
    "reply": lambda talk: talk.reply("It is SECRET77.", thinking="Say SECRET77."),
    "call": lambda talk: talk.reply(calls=[ToolCall("lookup", {"q": "SECRET77"}, "c")]).results(("c", "ok")),
    "result": lambda talk: talk.step("It is SECRET77.", "beside it"),
}


@pytest.mark.parametrize("kind", SECRETS)
@pytest.mark.parametrize("seed", [0, 1])
def test_a_retracted_message_reaches_no_later_window(api, engines, kind, seed):
    engine, talk = engines(store=FILE), Conversation(api, seed, tools=())
    SECRETS[kind](talk.user("Go.")).user("Next.")
    early = talk.request()
    session = engine.send(talk).session
    engine.send(talk.chat(40))
    handle = [handle for handle in session.handles() if "SECRET77" in session.read(handle)][-1]
    engines(store=FILE).session("s").retract(handle)

    assert "SECRET77" not in words(engine.send(talk).request)
    assert "SECRET77" not in words(engine.fit(early, session="s", api=api).request)
    talk.messages = history(early)[api == "openai-chat" :]
    talk.messages[0]["content"] = "Go, on another branch."
    assert "SECRET77" not in words(engine.send(talk).request)
    with pytest.raises(NotFound, match="retracted"):
        session.read(handle)


def test_a_retracted_message_does_not_return_with_fitted_messages(api, engine):
    talk = Conversation(api).user("Go.").step("It is SECRET77.").reply("OK.").user("Next.")
    fitted = engine.send(talk, notes=["A note."])
    fitted.session.retract("#3")
    talk.messages = history(fitted.request)[api == "openai-chat" :]
    fitted = engine.send(talk.chat(1))
    assert "SECRET77" not in words(fitted.request) and "A note." not in words(fitted.session.messages())


def test_a_retracted_fact_does_not_return_in_a_digest_that_is_fed_back(api, engine):
    talk = Conversation(api).user("Go.").reply("Yes?").user("It is SECRET77.")
    fitted = engine.send(talk.step(talk.prose(1_500)).step(talk.prose(1_500)).reply("So?").user("And SECRET88."))
    assert "SECRET77" in words(fitted.request) and fitted.report.layers["digest"]
    fitted.session.retract("#3")
    fitted.session.retract("#9")
    talk.messages = history(fitted.request)[api == "openai-chat" :]
    assert "SECRET" not in words(engine.send(talk.chat(1)).request)


def test_fitted_messages_are_known_to_a_worker_that_is_behind(engines):
    talk, behind = Conversation().user("Go."), engines(store=FILE)
    behind.send(talk)
    fitted = engines(store=FILE).send(talk.chat(40))
    assert behind.fit(fitted.request, session="s").session.messages() == history(talk.request())


def test_one_result_of_a_batch_can_be_corrected(api, engine):
    talk = Conversation(api).user("Go.").step("fee: 900", "seat: 4A")
    session = engine.send(talk).session
    session.retract(call_id="c00000x00", correction="fee: 90.")
    fitted = engine.send(talk)
    assert "fee: 900" not in words(fitted.request) and {"fee: 90.", "seat: 4A"} <= set(
        words(fitted.request).split("\n")
    )
    assert "retracted" in [change.action for change in fitted.report.changes]
    assert session.messages() == history(talk.request())


def test_a_message_can_be_named_by_itself(engine):
    talk = Conversation().user("Go.").reply("Wrong.").user("Next.")
    engine.send(talk).session.retract(talk.messages[1])
    assert "Wrong." not in words(engine.send(talk).request)


@pytest.mark.parametrize("handle", ["#9", "#1.4", "#1-#9", "twelve", "#1.0"])
def test_a_bad_handle_is_a_typed_error(engine, handle):
    with pytest.raises((NotFound, InvalidInput)):
        engine.send(Conversation(RESPONSES).user("Go.")).session.read(handle)


def test_an_export_is_the_request_again_without_secrets(api, engine):
    talk = Conversation(api).user("Go.").step("ok")
    request = talk.request(metadata={"key": "hush"})
    request["tools"].append({"type": "mcp", "authorization": "hush"})
    exported = engine.fit(request, session="s", api=api, credential="hush").session.export()
    assert "hush" not in json.dumps(exported)
    assert engine.fit(exported | {"tools": talk.request()["tools"]}, api=api).report.tokens == (
        engine.send(talk).report.tokens
    )


def test_deletion_leaves_no_trace_on_disk_or_in_another_worker(engines, tmp_path):
    engine, other = engines(store=FILE), engines(store=FILE)
    talk = Conversation().user("It is SECRET77.").chat(40)
    other.send(talk, user="u")
    engine.send(Conversation().user("Another."), "t", user="u")
    assert [session.id for session in engine.sessions(user="u")] == ["t", "s"]
    assert engine.session("s", user="u").delete() and not engine.session("s", user="u").delete()
    assert all(b"SECRET77" not in path.read_bytes() for path in tmp_path.iterdir())
    assert other.send(Conversation().user("Afresh."), user="u").report.call == 1


def test_the_default_store_is_private_and_ignores_itself(engines):
    engines(store=None).send(Conversation().user("Go."))
    assert Path(".worktop/.gitignore").read_text() == "*\n"
    assert {stat.S_IMODE(path.stat().st_mode) for path in Path(".worktop").glob("worktop.db*")} == {0o600}


def test_a_newer_schema_or_a_foreign_file_is_refused(engines):
    engines(store=FILE)
    with closing(sqlite3.connect("w.db")) as db, db:
        db.execute("UPDATE formats SET version = version + 1")
    with pytest.raises(StoreError, match="Upgrade worktop"):
        engines(store=FILE)
    Path("notes.txt").write_text("Not a database. " * 100)
    with pytest.raises(StoreError, match=r"notes\.txt"):
        engines(store="sqlite:///notes.txt")


def test_memory_stays_bounded_and_an_evicted_session_goes_on(engines):
    engine, talk = engines(window=100_000, store=FILE, cache_mb=1), Conversation().user("Go.").step("word " * 10_000)
    first = engine.send(talk)
    tracemalloc.start()
    for number in range(120):
        engine.fit(talk.request(), session=f"other-{number}")
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 3 * 2**20
    assert engine.send(talk.chat(1)).report.cached_tokens == first.report.tokens // 128 * 128


def test_a_damaged_record_fails_every_call_and_leaves_nothing_half_read():
    key, messages = Key("", "", "s"), [{"role": "user", "content": "Hi"}]
    with Engine(window=8_000, store="memory://") as writer:
        reader = Engine(window=8_000, store=writer.store)
        for engine in reader, writer:
            engine.fit({"model": "gpt-4.1", "messages": messages}, session="s")
        writer.store.append(key, writer.store.read(key, Cursor())[0], b"\xc1")
        for _ in range(2):
            with pytest.raises(StoreError, match="damaged"):
                reader.fit({"model": "gpt-4.1", "messages": messages}, session="s")
        writer.store.delete(key)
        assert reader.fit({"model": "gpt-4.1", "messages": messages}, session="s").report.call == 1
