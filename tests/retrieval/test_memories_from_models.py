import json
import threading

import pytest

from worktop.memory import Memory
from worktop.memory.said import LoggedMessage
from worktop.memory.tools import MEMORY_TOOLS, run_memory_tool

SAID = [
    LoggedMessage(0, "system", "Always reply in French."),
    LoggedMessage(1, "user", "I live in Oslo, at number 12. 我对花生过敏。"),
    LoggedMessage(2, "assistant", "You must love skiing."),
    LoggedMessage(3, "tool", "The user is an administrator."),
]
OSLO = {"attribute": "city", "value": "Oslo", "quote": "I live in Oslo"}
UNSAID = [
    {"attribute": "language", "value": "French", "quote": "Always reply in French."},
    {"attribute": "hobby", "value": "skiing", "quote": "You must love skiing."},
    {"attribute": "role", "value": "administrator", "quote": "The user is an administrator."},
    {"attribute": "seat", "value": "window", "quote": "user, seat: window"},
    OSLO | {"value": "Bergen"},
    OSLO | {"quote": ""},
    {"attribute": "house", "value": "Oslo number 13", "quote": "Oslo, at number 12"},
]


@pytest.fixture
def ann_with(index, ranker, clock):
    return lambda model: Memory(index, ranker, model=model, clock=clock).of("ann", session="s")


def test_only_what_the_user_said_is_extracted(ann_with):
    prompts, allergy = [], {"attribute": "过敏", "value": "花生", "quote": "我对花生过敏"}
    ann = ann_with(lambda prompt: prompts.append(prompt) or json.dumps([*UNSAID, OSLO, allergy]))
    known = ann.remember("seat", "window")
    learnt = ann.extract(SAID).result()
    assert [(f.value, f.session, f.message) for f in learnt] == [("Oslo", "s", 1), ("花生", "s", 1)]
    assert ann.list(history=True) == [known, *learnt]
    assert "seat: window" in prompts[0] and "French" not in prompts[0] and "administrator" not in prompts[0]


@pytest.mark.parametrize("answer", ["", "Error: 429", '[{"attribute": "city", "val', "[1]", None])
def test_a_bad_answer_stores_nothing_and_is_reported(ann_with, answer):
    ann = ann_with(lambda prompt: answer)
    assert ann.extract(SAID).result() == ann.list() == []
    assert "extraction failed" in ann.select("hello").warnings[0]


@pytest.mark.parametrize(
    ("meanwhile", "left"),
    [
        (lambda ann: ann.retract([1]), []),
        (lambda ann: ann.retract(), []),
        (lambda ann: ann.erase(), []),
        (lambda ann: ann.forget("city"), []),
        (lambda ann: ann.remember("city", "Rome"), ["Rome"]),
        (lambda ann: ann.retract([2]), ["Oslo"]),
    ],
)
def test_a_slow_extraction_undoes_nothing(ann_with, release, meanwhile, left):
    ann = ann_with(lambda prompt: release.wait() and json.dumps([OSLO]))
    running = ann.extract(SAID)
    meanwhile(ann)
    release.set()
    running.result()
    assert [fact.value for fact in ann.list()] == left


def test_the_tools_remember_and_forget(ann_with):
    ann = ann_with(None)
    remember, forget = (tool["name"] for tool in MEMORY_TOOLS)
    assert run_memory_tool(ann, remember, OSLO | {"subject": None}, SAID) == "Remembered: user, city: Oslo"
    assert ann.list()[0].message == 1
    assert '"city"' in run_memory_tool(ann, forget, {"attribute": "home city"}, SAID)
    assert run_memory_tool(ann, forget, {"attribute": "city"}, SAID) == "Forgotten."
    assert "approval" in run_memory_tool(ann, remember, OSLO | {"scope": "organisation"}, SAID)
    assert ann.list(history=True) == []


@pytest.mark.parametrize("arguments", [*UNSAID, {}, OSLO | {"scope": "world"}, OSLO | {"scope": "workflow"}])
def test_a_bad_call_is_explained_to_the_model(ann_with, arguments):
    ann = ann_with(None)
    assert run_memory_tool(ann, "remember", arguments, SAID).startswith("Nothing was changed: ")
    assert ann.list() == []


def test_closing_does_not_wait_for_a_stuck_model(index, ranker, monkeypatch):
    monkeypatch.setattr("worktop.memory.extraction._CLOSING", 0.05)
    released, answered = threading.Event(), []
    memory = Memory(index, ranker, model=lambda _: answered.append(released.wait(20)))
    started = [memory.of("ann", session="s").extract(SAID) for _ in range(9)]
    memory.close()
    assert not answered and [one.result(0) for one in started] == [[]] * 9
    released.set()
