"""The eight promises, over seeded conversations. `SEEDS=200 pytest tests/engine/test_promises.py` digs deeper."""

import contextlib
import copy
import json
import os
import random
import re
import socket
from itertools import dropwhile
from typing import NamedTuple

import pytest

from support import APIS, CLAUDE, Conversation, blocks, check, history, kinds, provider_count, words
from support.formats import binds_reasoning
from worktop import DoesNotFit, Engine, Fitted, InvalidInput, NotFound, count_tokens
from worktop.retrieval.recall_index import READ_PER_SEARCH

SEEDS = range(int(os.environ.get("SEEDS", "4")))
CALLS = 40
OPTIONS = [
    {},
    {"working_size": 700, "reminder": "Answer briefly."},
    {"tools": {"search": {"keep_latest": 1}}, "rewrite_every": 4, "label_results": True},
    {"keep_turns": 2, "rewrite_at": 0.8, "collapse_floods": True},
    {"compact_json": False, "shares": {"digest": 0.7}},
]


class Call(NamedTuple):
    given: dict
    untouched: dict
    fitted: Fitted
    alone: dict
    """What one engine that never restarted made of the same request."""
    grew: bool
    asked: list
    passing: str | None
    """How the text begins that was for this call only."""
    logged: list


class Run(NamedTuple):
    api: str
    window: int
    session: str | None
    engine: Engine
    talk: Conversation
    calls: list


@pytest.fixture(
    scope="module",
    params=[(api, seed, session) for api in APIS for seed in SEEDS for session in ("s", None)],
    ids=lambda case: "-".join(map(str, case)),
)
def run(request, tmp_path_factory):
    """A conversation served by two workers that share a file and sometimes restart, with the network cut."""
    api, seed, session = request.param
    talk = Conversation(api, seed, messy=True, every_kind=seed % 4 > 1)
    dice, window = talk.random, talk.random.choice([1_800, 2_500, 4_000, 9_000])
    if dice.random() < 0.3:
        talk.tools += ("recall",)
    settings = {"window": window, **dice.choice(OPTIONS)}
    store = f"sqlite:///{tmp_path_factory.mktemp('run')}/w.db"
    workers, alone = [Engine(store=store, **settings) for _ in "ab"], Engine(store="memory://", **settings)
    calls, sent = [], None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "socket", None)
        for number in range(CALLS):
            grew = talk.advance(sent, edits=True)
            if dice.random() < 0.03:
                talk.system += " Be kind."
            if dice.random() < 0.1:
                workers.pop(0).close()
                workers.append(Engine(store=store, **settings))
            options = {"session": session, "user": "u", "api": api}
            may_add = session or not binds_reasoning(talk.model)
            if may_add and dice.random() < 0.1:
                options["notes"] = [talk.prose(20)]
            if may_add and dice.random() < 0.1:
                options["instructions"] = f"Instruction {number}."
            given = talk.request()
            fitted = dice.choice(workers).fit(given, **options)
            sent, passing = fitted.request, None
            if "notes" in options and not session:
                passing = "```data from the application"
            elif "instructions" in options or "reminder" in settings:
                passing = "[Instructions for"
            same = alone.fit(talk.request(), **options).request
            logged = fitted.session.messages()
            calls.append(Call(given, talk.request(), fitted, same, grew, list(talk.asked), passing, logged))
    yield Run(api, window, session, workers[0], talk, calls)
    for engine in (*workers, alone):
        engine.close()


def test_it_fits(run):
    for call in run.calls:
        check(call.fitted.request, run.api, run.window, provider_count)


def test_it_is_valid(run):
    for call in run.calls:
        check(call.fitted.request, run.api)
        assert call.given == call.untouched
        around = call.given.keys() - {"messages", "input", "system"}
        assert {key: call.fitted.request[key] for key in around} == {key: call.given[key] for key in around}


def test_settings_last_and_programs_read_their_results_as_given(run):
    for call in run.calls:
        given, sent = history(call.given), history(call.fitted.request)
        assert kinds.effort(sent) == kinds.effort(given)
        if any(one.get("caller") for one in kinds.everything(given[-2:])):
            assert blocks(given[-1:])[0][1] in [block for _, block in blocks(sent)]


def test_nothing_is_lost(run):
    for call in run.calls:
        assert blocks(call.logged) == blocks(history(call.given))
    last = run.calls[-1]
    session = run.engine.session(last.fitted.session.id, user="u")
    shown, handles = words(history(last.fitted.request)), session.handles()
    marked = set(re.findall(r"#\d+", shown))
    for first, end in re.findall(r"(#\d+)[-–](#\d+)", shown):
        marked.update(handles[handles.index(first) : handles.index(end) + 1])
    assert marked <= set(handles)
    for handle, message in zip(handles, run.talk.messages, strict=True):
        original = session.read(handle, size=10**7)
        if message.get("type") != "reasoning":
            for fact in re.findall(r"(?:ID|K)\d+", words(without_reasoning(message))):
                assert fact in original
                assert fact in shown or handle in marked


def without_reasoning(message):
    message = {key: value for key, value in message.items() if key != "reasoning_content"}
    if isinstance(message.get("content"), list):
        message["content"] = [block for block in message["content"] if block["type"] != "thinking"]
    return message


def test_what_matters_stays(run):
    for call in run.calls:
        shown = words(call.fitted.request)
        assert "You are a support agent." in shown
        task, latest = call.asked[0][1], call.asked[-1][1]
        if len(latest) < 1000:
            assert latest in shown
            assert task in shown
        newest = history(call.given)[-1]
        if len(json.dumps(history(call.given)[-6:])) < 2000:
            assert all(fact in shown for fact in re.findall(r"(?:ID|K)\d+", words(without_reasoning(newest))))


def test_the_cache_holds(run):
    held, longest = 0, 0
    for before, call in zip(run.calls, run.calls[1:], strict=False):
        # A new worker indexes a longer history bit by bit, so it may recall other turns. It must still keep the prefix.
        longest = max(longest, len(words(call.given)))
        assert call.fitted.request == call.alone or longest > READ_PER_SEARCH
        if call.grew and not call.fitted.report.rewrite:
            old, new = (read(one.fitted.request) for one in (before, call))
            if before.passing and not new.startswith(old):
                old = old[: old.rindex(before.passing)].rstrip()
            assert new.startswith(old)
            held += 1
    assert held >= (2 if binds_reasoning(run.talk.model) else CALLS // 5)


def read(request):
    """The prompt as one text, since a chat template that needs alternation has its messages joined."""
    shown = (block if isinstance(block, str) else words(block) for _, block in blocks(history(request)))
    return re.sub(r"\s+", " ", " ".join(shown)).strip()


def test_no_one_sees_anothers_context(run):
    mine = run.calls[-1].fitted.session
    for stranger in ({"user": "other"}, {}, {"user": "u", "credential": "key"}):
        assert run.engine.sessions(**stranger) == []
        with pytest.raises(NotFound):
            run.engine.session(mine.id, **stranger).read("#1")

    # Someone who opens the same way is sent what a new engine would send, and can reach no more than that.
    opening = copy.deepcopy(run.calls[0].given)
    with Engine(store="memory://", window=run.window, **other_settings(run.engine)) as fresh:
        expected = fresh.fit(opening, api=run.api).request
    fitted = run.engine.fit(opening, session=run.session and "t", user="u", api=run.api)
    assert re.sub(r"#\d+", "#", words(fitted.request)) == re.sub(r"#\d+", "#", words(expected))
    (own,) = fitted.session.handles()
    for number in range(1, CALLS):
        if f"#{number}" != own:
            with pytest.raises(NotFound):
                fitted.session.read(f"#{number}")


def other_settings(engine):
    return {name: getattr(engine.settings, name) for option in OPTIONS for name in option}


def test_it_explains_itself(run):
    for call in run.calls:
        report, counted = call.fitted.report, count_tokens(call.fitted.request, api=run.api)
        assert counted <= report.tokens <= counted * (1.25 if joined(report) else 1)
        assert report.cached_tokens <= report.tokens and report.cost_units > 0
        given = list(dropwhile(lambda message: message.get("role") == "system", history(call.given)))
        assert (report.kept < len(given)) == any(change.action == "moved out" for change in report.changes)
        assert (report.kept < len(given)) == bool(report.layers["digest"])
        assert report.changes or blocks(history(call.fitted.request)) == blocks(history(call.given)) or joined(report)
        assert all(change.why in str(report) for change in report.changes)


def joined(report):
    """Its template needs roles to alternate, or notes to join a result so that its reasoning still shows."""
    return "mistral" in report.model or "deepseek" in report.model


def test_it_needs_no_model_and_no_network(run):
    assert [call.fitted.report.call > 0 for call in run.calls] == [True] * CALLS  # `run` made them without sockets


@pytest.mark.parametrize("seed", SEEDS)
def test_pins_retractions_and_tight_windows_keep_it_valid(api, seed, engines):
    talk, sent, withdrawn = Conversation(api, seed, messy=True, every_kind=seed % 4 > 1), None, set()
    engine, dice = engines(**OPTIONS[seed % len(OPTIONS)]), talk.random
    for _ in range(CALLS):
        talk.advance(sent, edits=True)
        window = dice.choice([1_300, 1_600, *[3_000] * 6])
        try:
            fitted = engine.send(talk, window=window, notes=[talk.prose(60)] * (dice.random() < 0.2))
        except DoesNotFit:
            fitted = engine.send(talk, window=(window := 20_000))
        sent, session = fitted.request, fitted.session
        assert count_tokens(sent, api=api) + 200 <= window
        assert withdrawn.isdisjoint(re.findall(r"ID\d+", words(sent)))
        handle = dice.choice(session.handles())
        if dice.random() < 0.1:
            session.pin(handle)
        elif dice.random() < 0.2:
            with contextlib.suppress(NotFound, InvalidInput):  # it is retracted already, or has nothing to retract
                facts = re.findall(r"ID\d+", session.read(handle, size=10**7))
                session.retract(handle)
                withdrawn.update(facts)


def opening(api, kind):
    """What a crowd of strangers all say. Only a greeting or a script reaches the engine call by call."""
    talk = Conversation(api, tools=()).user("hello")
    if kind == "examples":
        talk.chat(5).reply("And yours?")
    return talk


@pytest.mark.parametrize("kind", ["greeting", "examples", "script"])
@pytest.mark.parametrize("seed", SEEDS)
def test_strangers_without_names_each_have_their_own_session(api, kind, seed, engines):
    dice, store = random.Random(seed), "sqlite:///w.db"
    workers = [engines(store=store, window=20_000) for _ in "ab"]

    def calls(person):
        talk = opening(api, kind)
        for step in range({"greeting": 1, "examples": 0, "script": 6}[kind]):
            yield talk
            talk.reply(f"Step {step} of the form, which reads the same for everyone who fills it in. " * 2)
            if step < 5 and kind == "script":
                talk.user(f"Option {step}.")
        for turn in range(4):
            yield talk.user(f"PERSON{person} says {turn}. " + "And goes on about it. " * 5)
            talk.reply(f"Noted, PERSON{person}.")

    waiting, names, latest = {person: calls(person) for person in range(6)}, {}, {}
    while waiting:
        person = dice.choice(list(waiting))
        if (talk := next(waiting[person], None)) is None:
            del waiting[person]
            continue
        latest[person] = dice.choice(workers).send(talk, None).session
        names.setdefault(person, set()).add(latest[person].id)

    for person, own in names.items():
        seen = words([workers[0].session(name).export() for name in own])
        assert set(re.findall(r"PERSON\d", seen)) == {f"PERSON{person}"}
    for person in range(6):
        assert len(re.findall(f"PERSON{person} says", words(latest[person].messages()))) == 4
        assert latest[person].delete()
        assert f"PERSON{person}" not in words([session.export() for session in workers[1].sessions()])


CUTS = {
    "window": lambda messages, turn: messages[-7:],
    "batches": lambda messages, turn: messages[max(turn // 5 * 10 - 4, 0) :],
    "task and window": lambda messages, turn: [*messages[:-5][:1], *messages[-5:]],
    "summary": lambda messages, turn: (
        [{"role": "user", "content": f"So far there were {turn} turns."}, *messages[-4:]] if turn > 3 else messages
    ),
}


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("seed", SEEDS)
def test_a_trimmed_history_continues_its_conversation(api, cut, seed, engines):
    dice, workers = random.Random(seed), [engines(store="sqlite:///w.db", window=20_000) for _ in "ab"]
    talks, names = [Conversation(api, seed * 3 + person, tools=()) for person in range(3)], [set(), set(), set()]
    for turn in range(15):
        for person, talk in enumerate(talks):
            sent = copy.copy(talk.user(f"PERSON{person} {talk.prose(30)}" if turn % 4 < 3 else "yes"))
            sent.messages = CUTS[cut](talk.messages, turn)
            names[person].add(dice.choice(workers).send(sent, None).session.id)
            talk.reply(f"PERSON{person} {talk.prose(30)}")

    assert len(workers[0].sessions()) == 3
    for person, (name,) in enumerate(names):
        exported = workers[0].session(name).export()
        assert re.findall(r"PERSON\d", words(exported)) == [f"PERSON{person}"] * (12 + 14)


def respelt(message, dice):
    if message.get("role") != "assistant" or dice.random() < 0.5:
        return message
    return message | dice.choice([{"annotations": []}, {"refusal": ""}, {"status": "completed"}])


@pytest.mark.parametrize("seed", SEEDS)
def test_a_retraction_holds_in_any_spelling_and_format(api, seed, engines):
    dice, workers = random.Random(seed), [engines(store="sqlite:///w.db", window=20_000) for _ in "ab"]

    def spoken(api):
        talk = Conversation(api).user("Go.")
        for turn in range(4):
            talk.step(f"FACT{turn}1", f"FACT{turn}2").reply(f"FACT{turn}3").user(f"FACT{turn}4")
        return talk

    def send(api):
        talk = spoken(api)
        talk.messages = [respelt(message, dice) for message in talk.messages]
        return dice.choice(workers).fit(talk.request(), session="s", api=api)

    facts = set(re.findall(r"FACT\d+", words(send(api).request)))
    for fact in dice.sample(sorted(facts), 6):
        session = send(dice.choice([api, api, *APIS])).session
        for handle, view in zip(session.handles(), session.views(), strict=True):
            texts = [result.text for result in view.results]
            if fact in (view.text, *texts):
                session.retract(f"{handle}.{texts.index(fact) + 1}" if texts else handle)
        facts.remove(fact)
        assert set(re.findall(r"FACT\d+", words(send(dice.choice(APIS)).request))) == facts


@pytest.mark.parametrize("seed", SEEDS)
def test_a_retraction_strikes_no_other_message_with_the_same_text(api, seed, engines):
    dice, workers = random.Random(seed), [engines(store="sqlite:///w.db", window=20_000) for _ in "ab"]
    talk, struck, start = Conversation(api, tools=()), set(), 0
    for turn in range(25):
        sent = copy.copy(talk.user(dice.choice(["yes", "yes", "no"])))
        start = dice.randint(start, max(turn - 2, start))
        sent.messages = talk.messages[2 * start :]
        fitted = dice.choice(workers).send(sent)
        shown = [words(message) for message in history(fitted.request) if message.get("role") == "user"]
        assert ["Retracted" in text for text in shown] == [at in struck for at in range(start, turn + 1)]
        if dice.random() < 0.4:
            struck.add(at := dice.randint(start, turn))
            fitted.session.retract(fitted.session.handles()[2 * (at - start)])
        talk.reply(f"Question {turn}?")


@pytest.mark.parametrize("correction", [None, "No chart."])
@pytest.mark.parametrize("place", [0, 1])
def test_a_retracted_result_takes_its_own_image_and_no_other(engine, place, correction):
    talk = Conversation(CLAUDE).user("Go.")
    talk.step(*([{"type": "text", "text": name}, talk.image()] for name in ("first", "second")))
    engine.send(talk).session.retract(f"#3.{place + 1}", correction=correction)
    results = history(engine.send(talk).request)[-1]["content"]
    assert ["image" in json.dumps(result) for result in results] == [at != place for at in (0, 1)]
