"""Conversations without a name: which session each call goes to, and what that costs."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from support import Conversation, words
from worktop.log import records
from worktop.log.records import CallRecord
from worktop.stores import Cursor, Key

FILE = "sqlite:///w.db"
MENU = (
    "Welcome to the help desk. I can track an order, change a booking, or put you through to a person. What will it be?"
)


def test_a_conversation_keeps_its_session_after_others_opened_alike_and_one_was_deleted(engine):
    for number in range(110):
        talk = Conversation().user("hello")
        first = engine.send(talk, None).session
        assert engine.send(talk.reply("Hi.").user(f"Order {number}?"), None).session.id == first.id
    first.delete()
    assert engine.send(Conversation().user("hello"), None).report.call == 1
    assert len(engine.sessions()) == 110


def test_the_name_from_a_shared_opening_never_reaches_a_stranger(engines):
    ann, bob = Conversation().user("hello"), Conversation().user("hello")
    openings = [engines(store=FILE).send(talk, None).session.id for talk in (ann, bob)]
    engine = engines(store=FILE)
    anns = engine.send(ann.reply("Hi.").user("I am Ann."), None).session
    assert len({*openings, anns.id}) == 3
    assert all("Ann" not in words(engine.session(name).export()) for name in openings)
    anns.delete()
    assert [engine.session(name).exists() for name in openings] == [True, True]


def test_openings_that_arrive_at_once_are_told_apart(engine, monkeypatch):
    together, append = threading.Barrier(3), engine.store.append

    def late(*arguments):
        together.wait(30)
        return append(*arguments)

    with monkeypatch.context() as patch, ThreadPoolExecutor(3) as pool:
        patch.setattr(engine.store, "append", late)
        names = list(pool.map(lambda _: engine.send(Conversation().user("hello"), None).session.id, range(3)))
    later = engine.send(Conversation().user("hello").reply("Hi.").user("I am Ann."), None).session.id
    assert len({*names, later}) == 4


def test_a_canned_reply_makes_no_one_an_owner(engine):
    engine.send(Conversation().user("hello"), None)
    names = {
        engine.send(Conversation().user("hello").reply(MENU).user(f"Order {n}"), None).session.id for n in range(5)
    }
    assert len(names) == 5


def test_deletion_reaches_what_a_retried_first_call_left(engine):
    talk = Conversation().user("My card is SECRET77, please block it.")
    for _ in range(3):
        engine.send(talk, None)
    engine.send(talk.reply("Done.").user("Thanks."), None).session.delete()
    assert engine.sessions() == []


def test_a_later_retry_or_edit_stays_in_its_session(api, engine):
    talk = Conversation(api).user("Go.")
    names = {engine.send(talk, None).session.id}
    for _ in range(3):
        names |= {engine.send(talk.chat(1), None).session.id, engine.send(talk, None).session.id}
    talk.messages[-1]["content"] = "On second thoughts, no."
    assert names == {engine.send(talk, None).session.id}


def test_a_system_prompt_tells_equal_openings_apart(engine):
    talks = [Conversation(system=f"You serve customer {number}.").user("hello") for number in range(3)]
    names = [engine.send(talk, None).session.id for talk in talks]
    assert [engine.send(talk.reply("Hi.").user("More."), None).session.id for talk in talks] == names
    assert len(set(names)) == 3


def test_trimmed_histories_that_have_become_alike_join_neither(engines):
    engine, ending = engines(), [("Anything else?", "no"), ("How did we do?", "5"), ("Thanks!", "bye")]
    talks, names = [Conversation().user(f"I am {name}.") for name in ("Ann", "Bob")], set()
    for talk in talks:
        engine.send(talk, None)
        for reply, answer in ending:
            names.add(engine.send(talk.reply(reply).user(answer), None).session.id)
    talks[0].reply("Bye.").user("Wait, I am still Ann.")
    talks[0].messages = talks[0].messages[-5:]
    assert len(names) == 2 and engine.send(talks[0], None).session.id not in names


@pytest.mark.parametrize("kind", ["prompts", "repeats", "examples"])
def test_a_call_does_no_more_work_after_other_peoples(engines, monkeypatch, kind):
    def call(engine, number):
        talk = Conversation(system=f"Document {number:04}." if kind == "prompts" else "Sort it.")
        if kind == "examples":
            talk.user("Example.").chat(4).reply("Next?")
        return engine.send(talk.user(f"Item {number:04}." if kind == "examples" else "Classify."), None)

    def work(number):
        """Trips to the store and records read, by a worker with nothing in memory."""
        engine, trips = engines(store=FILE), []

        def counted(method, *arguments):
            outcome = method(*arguments)
            trips.append((method.__name__, len(outcome[1]) if method.__name__ == "read" else 0))
            return outcome

        for name in ("find", "read", "append"):
            monkeypatch.setattr(engine.store, name, partial(counted, getattr(engine.store, name)))
        return call(engine, number).session.handles(), trips

    busy = engines(store=FILE)
    call(busy, 0)
    early = work(1)
    for number in range(2, 60):
        call(busy, number)
    assert work(60) == early
    assert [info.records for info in busy.store.sessions(None, None)] == [1] * 61


def test_each_expires_by_itself(engines):
    now = [0.0]
    engine = engines(expire_after="1h", clock=lambda: now[0])
    idle, active = (Conversation().user("Example.").chat(4).reply("Next?").user(name) for name in ("Ann", "Bob"))
    gone = engine.send(idle, None).session
    for _ in range(3):
        kept = engine.send(active.chat(1), None).session
        now[0] += 2_000
    assert (gone.exists(), kept.exists()) == (False, True)


def test_callers_move_out_of_a_log_that_an_earlier_version_shared(engines):
    old, engine, key = engines(), engines(), Key("", "", "~shared")
    talks = [Conversation().user("Example.").chat(4).reply("Next?").user(f"I am {name}.") for name in ("Ann", "Bob")]
    for talk in talks:
        old.send(talk)
        old.send(talk, None)
    hashes = [one for item in old.store.contents() for one in item.prefix_hashes]
    end = Cursor()
    for body in old.store.read(Key("", "", "s"), Cursor())[1]:
        assert isinstance(record := records.decode(body), CallRecord) and record.rivals is None
        end = engine.store.append(key, end, body, hashes)

    anns, bobs = (engine.send(talk.chat(1), None) for talk in talks)
    assert anns.report.cached_tokens == old.send(talks[0]).report.cached_tokens
    assert "Bob" not in words(engine.session(anns.session.id).export())
    anns.session.delete()
    assert "I am Bob." in words(bobs.session.messages()) and engine.session(key.session).exists()
