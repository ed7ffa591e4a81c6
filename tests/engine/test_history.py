"""Histories as clients really send them."""

import copy
import json

import anthropic
import openai
import pytest

from support import CHAT, CLAUDE, RESPONSES, Conversation, Provider, Reply, ToolCall, blocks, check, history, words
from worktop import DoesNotFit, InvalidInput, count_tokens

MARKER = {"cache_control": {"type": "ephemeral"}}


def test_a_cut_never_lands_inside_a_parallel_batch(api, engine):
    talk = Conversation(api).user("Check them all.")
    for batch in range(25):
        talk.step(*(f"<{batch}.{at}> {talk.prose(20)}" for at in range(4)))
        fitted = engine.send(talk)
        assert [words(fitted.request).count(f"<{batch}.{at}>") for at in range(4)] == [1] * 4
    assert fitted.report.layers["digest"]


def test_an_orphaned_result_is_quoted_and_an_unanswered_call_gets_a_stub(api, engine):
    talk = Conversation(api).user("Go.").results(("gone", "stray A17"))
    talk.reply(calls=[ToolCall("lookup", {}, "c1")]).user("Well?")
    fitted = engine.send(talk)
    assert "stray A17" in words(fitted.request) and "No result was recorded" in words(fitted.request)
    assert [change.action for change in fitted.report.changes] == ["mended", "mended"]


def test_a_result_that_comes_late_replaces_its_stub(api, engine):
    talk = Conversation(api).user("Go.").reply(calls=[ToolCall("lookup", {}, "c1")])
    engine.send(talk)
    assert engine.send(talk.results(("c1", "here"))).request == talk.request()


def test_a_stub_stays_ahead_of_the_reply_that_followed_it(api, engine):
    talk = Conversation(api).user("Go.").reply(calls=[ToolCall("lookup", {}, "c1")])
    first = history(engine.send(talk).request)
    assert history(engine.send(talk.step("ok")).request)[: len(first)] == first


def test_reasoning_that_led_to_no_reply_is_left_out(engine):
    talk = Conversation(RESPONSES).user("Go.").reply(thinking="Out of tokens.").user("Well?")
    assert history(engine.send(talk).request) == [talk.messages[0], talk.messages[2]]


def test_a_result_may_answer_an_unfamiliar_kind_of_call(engine):
    talk = Conversation(RESPONSES).user("Go.")
    talk.messages.append({"type": "tool_search_call", "call_id": "c1", "arguments": {}})
    assert engine.fit(talk.results(("c1", "found")).request()).request == talk.request()


def test_a_server_tools_result_stays_with_its_call_from_an_earlier_reply(engines):
    talk = Conversation(CLAUDE).user("Go.")
    talk.step(talk.prose(3_000)).step("ok")
    talk.messages[1]["content"].insert(0, {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}})
    talk.messages[3]["content"].insert(0, {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []})
    fitted = engines().send(talk)
    assert fitted.report.rewrite and "server_tool_use" in words(fitted.request)


def test_a_reused_call_id_keeps_both_results(api, engine):
    talk = Conversation(api).user("Go.").step("first", id="call_0").step("second", id="call_0")
    assert {"first", "second"} <= set(words(engine.send(talk).request).split())


def test_a_wide_batch_is_seen_before_any_of_it_is_cleared(api, engines):
    talk = Conversation(api).user("Go.").chat(40)
    fitted = engines(tools={"lookup": {"keep_latest": 1}}).send(talk.step(*(f"result-{at}." for at in range(12))))
    assert fitted.report.rewrite
    assert all(f"result-{at}." in words(fitted.request) for at in range(12))


@pytest.mark.parametrize("huge", ["result", "paste", "task"])
def test_one_huge_message_does_not_overflow_later_turns(api, engine, huge):
    talk = Conversation(api)
    text = talk.prose(20_000)
    if huge == "task":
        talk.user(text)
    elif huge == "paste":
        talk.user("Go.").reply("Yes?").user(text)
    else:
        talk.user("Go.").step(text)
    assert "Excerpt" in words(engine.send(talk).request)
    for _ in range(5):
        sent = engine.send(talk.chat(1)).request
        assert count_tokens(sent, api=api) <= 2_800 and talk.asked[-1][1] in words(sent)


def test_the_task_outlasts_forty_tool_steps(api, engine):
    talk = Conversation(api).user("Fix the flaky test in billing.")
    for _ in range(40):
        fitted = engine.send(talk.step(talk.prose(150)))
        assert blocks(history(fitted.request))[api == CHAT] == ("user", "Fix the flaky test in billing.")
    assert fitted.report.layers["digest"]


def test_a_changing_system_prompt_does_not_start_a_new_history(api, engine):
    talk = Conversation(api).user("Go.")
    for minute in range(4):
        talk.system = f"It is 12:0{minute}."
        fitted = engine.send(talk.chat(1))
        assert talk.system in words(fitted.request)
    assert fitted.report.rewrite == "the system prompt changed"
    assert fitted.session.export()["worktop"]["other_branches"] == {}


def test_moving_cache_markers_does_not_start_a_new_history(engine):
    talk = Conversation(CLAUDE).user("Go.")
    for _ in range(6):
        request = talk.chat(1).request()
        last = request["messages"][-1]
        last["content"] = [{"type": "text", "text": last["content"], **MARKER}]
        fitted = engine.fit(request, session="s")
        assert fitted.report.rewrite is None and fitted.request == request
    assert fitted.session.handles() == [f"#{number}" for number in range(1, 14)]


def test_a_closing_system_message_may_move_on_every_call(engine):
    talk = Conversation(CHAT).user("Where is A17?")
    for number in range(3):
        request = talk.request()
        request["messages"].append({"role": "system", "content": "Be brief."})
        sent = engine.fit(request, session="s", notes=[f"note {number}"], instructions="In French.").request
        assert all(text in words(sent) for _, text in talk.asked) and sent["messages"][-1]["content"] == "Be brief."
        talk.chat(1)


def test_a_history_may_hold_the_sdks_own_objects(api, engines):
    engine = engines(cache_markers=False)
    talk = Conversation(api, seed=1 if api != CHAT else 0).user("Go.")
    request = talk.request()
    with Provider(Reply("Looking.", [ToolCall("lookup", {"query": "a"}, "c1")], "Hm."), "Done.") as provider:
        gpt = openai.OpenAI(base_url=provider.url + "/v1", api_key="test")
        claude = anthropic.Anthropic(base_url=provider.url, api_key="test")
        create = {CHAT: gpt.chat.completions, RESPONSES: gpt.responses, CLAUDE: claude.messages}[api].create
        reply = create(**engine.fit(request, session="s").request)
        if api == CHAT:
            history(request).append(reply.choices[0].message)
        elif api == RESPONSES:
            history(request).extend(reply.output)
        else:
            history(request).append({"role": "assistant", "content": reply.content})
        history(request).append(talk.results(("c1", "found")).messages[-1])
        fitted = engine.fit(request, session="s")
        create(**fitted.request)
        create(**request)
    assert provider.received[1].body == provider.received[2].body
    assert fitted.session.messages() == history(provider.received[2].body)
    assert count_tokens(request) == fitted.report.tokens


@pytest.mark.parametrize("session", ["s", None])
@pytest.mark.parametrize("seed", range(4))
def test_fitted_messages_may_be_fed_back(api, engines, session, seed):
    engine, talk, held = engines(reminder="Be brief."), Conversation(api, seed, every_kind=seed > 1), []
    field, sent = "input" if api == RESPONSES else "messages", None
    for _ in range(40):
        known = len(history(talk.request())) if sent else 0
        talk.advance(sent)
        request = talk.request()
        fitted = engine.fit(request | {field: held + history(request)[known:]}, session=session, api=api)
        sent, held = fitted.request, copy.deepcopy(history(fitted.request))
        check(sent, api, 3_000, lambda body: count_tokens(body, api=api))
    if session and "mistral" not in talk.model:
        assert blocks(fitted.session.messages()) == blocks(history(talk.request()))


def test_an_edit_is_a_branch_and_going_back_finds_the_first(api, engine):
    first = Conversation(api).user("Go.").reply("Where?").user("To Oslo.")
    second = Conversation(api).user("Go.").reply("Where?").user("To Lima.")
    engine.send(first)
    session = engine.send(second).session
    assert session.messages() == history(second.request()) and session.read("#3") == "To Oslo."
    assert engine.send(first.chat(1)).session.handles() == ["#1", "#2", "#3", "#5", "#6"]


def test_an_edit_leaves_nothing_of_the_old_branch_in_the_digest(api, engine):
    talk = Conversation(api).user("Go.").reply("Where?").user("To gate ZX9917.")
    talk.step(talk.prose(1_500)).step(talk.prose(1_500)).chat(1)
    assert "ZX9917" in words(engine.send(talk).request)
    talk.messages[2]["content"] = "To the lounge."
    assert "ZX9917" not in words(engine.send(talk).request)


def test_history_held_by_the_provider_passes_through(engine):
    request = Conversation(RESPONSES).results(("c1", "ok")).request(previous_response_id="resp_1")
    fitted = engine.fit(request, session="s")
    assert fitted.request == request and "previous_response_id" in str(fitted.report) and engine.sessions() == []
    with pytest.raises(InvalidInput, match="takes no notes or instructions"):
        engine.fit(request, instructions="Never quote a price.")


def test_pinned_replies_still_alternate(engine):
    talk = Conversation(CHAT, model="mistral-nemo").user("Go.").chat(40)
    session = engine.send(talk).session
    session.pin("#2")
    session.pin("#4")
    assert talk.messages[3]["content"] in words(engine.send(talk).request)


def test_a_pinned_reply_keeps_its_system_message_in_place(engine):
    talk = Conversation(CLAUDE, model="claude-opus-4-8").user("Go.").chat(2)
    talk.messages.append({"role": "system", "content": "Be brief."})
    session = engine.send(talk.chat(40)).session
    session.pin("#2")
    session.pin("#7")
    assert "Be brief." in words(engine.send(talk).request)


def test_chinese_tools_and_images_are_counted_for_what_they_are(api):
    def tokens(text, *parts, tools=()):
        return count_tokens(Conversation(api, tools=tools).user(text, *parts).request(), api=api)

    assert tokens("请帮我查询订单的退款进度。" * 100) > 700
    assert tokens("hi", tools=[f"tool_{at}" for at in range(30)]) > tokens("hi") + 400
    image = Conversation(api).image()
    padded = json.loads(json.dumps(image).replace("ggg==", "gg" + "A" * 400_003))
    assert tokens("hi", padded) == tokens("hi", image) > tokens("hi")


def test_special_tokens_and_lone_surrogates_do_not_raise(api, engine):
    talk = Conversation(api).user("<|endoftext|> \ud83d").step('{"a": "\ud83d"} <|endoftext|>')
    fitted = engine.send(talk)
    assert "<|endoftext|> \ufffd" in words(fitted.request) and fitted.session.messages() == history(talk.request())


def test_a_rewrite_settles_the_matter(api, engines):
    """The trigger and the exit check agree, at any size of window."""
    talk = Conversation(api).user("Go.").chat(12).step(*["word " * 300] * 2)
    fitted = None
    for window in range(500, 3_000, 125):
        engine = engines(window=window)
        try:
            fitted = engine.send(talk)
        except DoesNotFit:
            assert fitted is None
            continue
        again = engine.send(talk)
        assert count_tokens(fitted.request, api=api) + 200 <= window
        assert (again.request, again.report.rewrite) == (fitted.request, None)
    assert fitted
