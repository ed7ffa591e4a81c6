"""Async tools, programs, the providers' own tools, and settings in mid-history."""

import re

import pytest

from support import CHAT, CLAUDE, RESPONSES, Conversation, ToolCall, blocks, history, kinds, words
from worktop import DoesNotFit

both = pytest.mark.parametrize("api", [RESPONSES, CLAUDE])


@both
@pytest.mark.parametrize("turns", [1, 40])
def test_a_running_call_waits_for_its_result(api, turns, engine):
    talk = Conversation(api).user("Go.")
    kinds.start_async(talk)
    engine.send(talk.chat(turns))
    kinds.finish_async(talk, text="It has passed.")
    sent = history(engine.send(talk).request)
    assert blocks(sent[-1:]) == blocks(talk.messages[-1:])
    assert "No result" not in words(sent)


@both
def test_a_late_result_is_quoted_once_its_call_has_left(api, engine):
    talk = Conversation(api).user("Go.")
    for _ in range(12):
        kinds.start_async(talk)
    engine.send(talk.chat(40))
    kinds.finish_async(talk, text="It has passed.")
    assert re.search(r"late result of lookup.*\nIt has passed", words(engine.send(talk).request))


@both
def test_a_program_keeps_its_code_and_reads_its_latest_result_whole(api, engines):
    engine, talk = engines(label_results=True), Conversation(api).user("Go.")
    program = kinds.start_program(talk)
    for _ in range(12):
        kinds.call_from_code(talk, program, rows=20)
        sent = history(engine.send(talk, instructions="Be brief.").request)
        assert blocks(talk.messages[-1:])[0] in blocks(sent)
    kinds.call_from_code(talk, program, rows=2_000)
    with pytest.raises(DoesNotFit):
        engine.send(talk)


def test_shell_output_is_cut_quoted_recalled_and_retracted(engine):
    talk = Conversation(RESPONSES).user("Go.")
    kinds.shell(talk, lines=2_000)
    fact = re.findall(r"ID\d+", words(talk.messages[-1]))[1_000]
    cut = history(engine.send(talk).request)[-1]
    assert [chunk["outcome"]["exit_code"] for chunk in cut["output"]] == [0, 3] and fact not in words(cut)
    kinds.patch(talk)
    fitted = engine.send(talk.chat(30))
    assert fact in fitted.answer("recall", {"query": fact})
    for handle in ("#2", "#3", "#4", "#5"):
        fitted.session.retract(handle)
        fitted.session.pin(handle)
    assert not re.search("cat today|notes.txt", words(engine.send(talk).request))


@pytest.mark.parametrize("step", [kinds.shell, kinds.patch])
def test_a_built_in_call_gets_a_stub_of_its_own_kind(step, engine):
    talk = Conversation(RESPONSES).user("Go.")
    step(talk)
    kind = talk.messages.pop()["type"]
    assert history(engine.send(talk.user("Stop.")).request)[-2]["type"] == kind


def test_an_output_with_no_call_id_stays_an_output_and_can_be_cut(engine):
    talk = Conversation(RESPONSES).user("Go.")
    kinds.event(talk, words=20_000)
    assert history(engine.send(talk).request)[-1].keys() == {"type", "name", "output"}


def test_a_rewrite_leaves_no_hosted_call_without_its_reasoning(engine):
    talk = Conversation(RESPONSES, model="gpt-6.2-astra").user("Go.").chat(40)
    search = {"type": "web_search_call", "status": "completed", "action": {"query": "tides"}}
    talk.reply(calls=[ToolCall("lookup", {}, "c0")], thinking="Search.", blocks=[search]).results(("c0", "Done."))
    sent = history(engine.send(talk).request)
    assert "tides" in words(sent) and "Search." not in words(sent)

    click = {"type": "computer_call", "call_id": "c1", "pending_safety_checks": [], "status": "completed"}
    talk.reply(thinking="Click.", blocks=[click])
    talk.messages.append({"type": "computer_call_output", "call_id": "c1", "output": {"type": "computer_screenshot"}})
    assert history(engine.send(talk, session="t").request)[-3:] == talk.messages[-3:]


def test_changes_of_tools_outlast_a_rewrite_and_do_not_stop_a_result_being_cut(engine):
    removed = {"type": "configuration_update", "tools": {"remove": [{"type": "function", "name": "search"}]}}
    loaded = {"type": "tool_search_output", "call_id": "t1", "tools": [{"type": "function", "name": "refund"}]}
    talk = Conversation(RESPONSES).user("Go.")
    talk.messages += [{"type": "tool_search_call", "call_id": "t1", "arguments": {}}, loaded, removed]
    sent = history(engine.send(talk.step(talk.prose(9_000)).chat(40)).request)
    assert sent.index(loaded) < sent.index(removed)


@both
def test_only_the_latest_effort_has_to_stay(api, engine):
    talk = Conversation(api).user("Go.")
    for _ in range(200):
        kinds.change_setting(talk)
    sent = history(engine.send(talk.chat(40)).request)
    assert [kinds.effort([one]) for one in sent if kinds.effort([one])] == [kinds.effort(talk.messages)]


@pytest.mark.parametrize(("api", "role"), [(CHAT, "tool"), (RESPONSES, "developer")])
def test_instructions_do_not_end_a_turn_that_has_reasoning(api, role, engine):
    talk = Conversation(api).user("Go.")
    for step in range(3):
        sent = history(engine.send(talk.step("Seen.", thinking="Look."), instructions=f"Step {step}.").request)
        assert sent[-1]["role"] == role and f"Step {step}." in words(sent[-1])
        assert [one.get("role") for one in sent].count("user") == 1 and words(sent).count("Step") == 1
