"""When the window is rewritten, what is added to it, and how the cache and reasoning fare."""

import asyncio
import json

import pytest

from support import CHAT, CLAUDE, RESPONSES, Conversation, blocks, check, history, words
from worktop import DoesNotFit, InvalidInput, SettingsError, count_tokens


def reports(engine, talk, calls, length=40):
    return [engine.send(talk.chat(1, length)).report for _ in range(calls)]


def extends(before, after):
    old = blocks(history(before.request))
    return blocks(history(after.request))[: len(old)] == old


def test_a_long_tool_loop_rewrites_seldom(api, engines):
    engine, talk = engines(window=8_000), Conversation(api).user("Go.")
    rewrites = [engine.send(talk.step(talk.prose(100))).report.rewrite for _ in range(120)]
    assert 1 <= sum(map(bool, rewrites)) <= 12


def test_history_past_its_working_size_is_rewritten_unless_that_is_off(engines):
    large = reports(engines(window=100_000, working_size=2_000), Conversation().user("Go."), 60)
    assert any("working size" in (report.rewrite or "") for report in large)
    assert max(report.tokens for report in large) < 3_000 and large[-1].cost_units < large[-1].full_cost_units
    assert not any(r.rewrite for r in reports(engines(window=100_000, working_size=0), Conversation().user("Go."), 60))


def test_cheap_cache_reads_put_a_rewrite_off(engines):
    def first_rewrite(model):
        talk, engine = Conversation(CHAT, model=model, tools=()).user("Go."), engines(window=10**5, working_size=2_000)
        return next(report.full_tokens for report in reports(engine, talk, 30, 300) if report.rewrite)

    assert first_rewrite("deepseek-v4-pro") > 1.5 * first_rewrite("gpt-4o")


def test_rewrite_at_sets_the_fill(engines):
    made = reports(engines(window=6_000, rewrite_at=0.5), Conversation().user("Go."), 60)
    assert any(report.rewrite for report in made) and 2_500 < max(report.tokens for report in made) < 3_100


def test_rewrite_every_and_keep_turns(api, engines):
    engine, talk = engines(window=20_000, rewrite_every=10, keep_turns=3), Conversation(api).user("Go.")
    made = [report for report in reports(engine, talk, 30, 200) if report.rewrite]
    assert [report.call for report in made] == [9, 19, 29]
    assert {report.kept for report in made} == {1 + 5}


def test_shares_cap_the_digest(engines):
    talk = Conversation().user("Go.").chat(80)
    small, large = (engines(shares={"digest": share}).send(talk).report.layers["digest"] for share in (0.1, 0.6))
    assert small <= 280 < 800 < large <= 1_680


def test_the_reserve_is_the_setting_or_the_requests_limit_or_a_share(engines):
    talk = Conversation().user("Go.")
    assert engines(reserve=900).send(talk).report.reserve == 900
    assert engines().send(talk).report.reserve == 200
    assert engines().fit(talk.request(max_tokens=None)).report.reserve == 375


def test_the_window_is_the_calls_or_the_setting_or_the_models(engines):
    talk = Conversation().user("Go.")
    assert engines().send(talk, window=5_000).report.window == 5_000
    assert engines(window=None).send(talk).report.window == 128_000
    with pytest.raises(SettingsError, match="window="):
        engines(window=None).send(Conversation(model="home-made").user("Go."))


def test_what_cannot_fit_is_named_and_nothing_is_stored(api, engine):
    for part, talk, options in [
        ("the system prompt", Conversation(api, system="word " * 5_000), {}),
        ("the tool schemas", Conversation(api, tools=["_".join(["tool"] * 4_000)]), {}),
        ("the instructions", Conversation(api), {"instructions": "word " * 5_000}),
        ("the reply", Conversation(api), {"window": 150}),
    ]:
        with pytest.raises(DoesNotFit) as caught:
            engine.send(talk.user("Go."), **options)
        assert caught.value.part == part
    assert engine.sessions() == []


def test_notes_stay_beside_their_turn_and_out_of_the_history(api, engine):
    talk = Conversation(api).user("Go.")
    first = engine.send(talk, notes=["Gold member."])
    second = engine.send(talk.chat(1), notes=["Gold member.", "Lives in Oslo."])
    shown = words(second.request)
    assert extends(first, second) and shown.count("Gold member.") == 1
    assert shown.index("Go.") < shown.index("Lives in Oslo.") < shown.index(talk.asked[-1][1])
    assert second.session.messages() == history(talk.request())
    assert "Gold member." not in words(engine.send(talk.chat(40)).request)


def test_notes_keep_to_their_share_and_give_way_to_the_request(engine):
    talk = Conversation().user("Go.")
    report = engine.send(talk, notes=[f"Note {at}: " + "word " * 99 for at in range(500)]).report
    assert 0 < report.layers["notes"] <= 700 and "of 500 notes had no room" in str(report)
    fitted = engine.send(talk.reply("Yes?").user("word " * 2_500), notes=["other " * 600])
    assert talk.asked[-1][1] in words(fitted.request) and "1 of 1 notes" in str(fitted.report)


def test_instructions_and_the_reminder_close_one_call_only(api, engines):
    engine, talk = engines(reminder="Reply in JSON."), Conversation(api).user("Go.")
    assert history(engine.send(talk, instructions="Upsell.").request)[-1]["content"].endswith("Upsell.\nReply in JSON.")
    fitted = engine.send(talk.step("ok"))
    assert "Upsell." not in words(fitted.request) and words(fitted.request).count("Reply in JSON.") == 1
    assert "Reply in JSON." in history(fitted.request)[-1]["content"]


@pytest.mark.parametrize("api", [RESPONSES, CLAUDE])
def test_instructions_stay_under_reasoning_that_is_bound_to_them(api, engine):
    talk = Conversation(api, seed=1).user("Go.")
    first = engine.send(talk, instructions="Upsell.")
    second = engine.send(talk.step("ok", thinking="Hm.", to=first.request))
    assert extends(first, second) and "Hm." in words(second.request)
    with pytest.raises(InvalidInput, match="session="):
        engine.send(talk, session=None, instructions="Upsell.")


@pytest.mark.parametrize("api", [RESPONSES, CLAUDE])
@pytest.mark.parametrize("change", ["system", "tools", "window", "retraction"])
def test_voided_reasoning_is_never_sent_again(api, engine, change):
    talk, options = Conversation(api, seed=1).user("Go."), {}
    for _ in range(4):
        fitted = engine.send(talk)
        talk.step(talk.prose(150), thinking="Old thought.", to=fitted.request)
    if change == "retraction":
        fitted.session.retract(call_id="c00000x00")
    elif change == "window":
        options["window"] = 1_100 if api == RESPONSES else 1_900
    else:
        setattr(talk, change, "Be kind." if change == "system" else ("lookup",))
    fitted = engine.send(talk, **options)
    assert fitted.report.rewrite
    shown = words(engine.send(talk.step("ok", thinking="New thought.", to=fitted.request)).request)
    assert "Old thought." not in shown and "New thought." in shown


def test_an_optional_rewrite_waits_for_the_tool_loop_to_end(engines):
    engine, talk = engines(window=50_000, working_size=1_000), Conversation(CLAUDE, seed=1).user("Go.")
    for _ in range(30):
        fitted = engine.send(talk)
        assert not fitted.report.rewrite
        talk.step(talk.prose(200), thinking="Hm.", to=fitted.request)
    assert engine.send(talk.reply("Done.").user("Next.")).report.rewrite


def test_required_reasoning_and_vendor_fields_outlive_a_rewrite(engine):
    talk = Conversation(CHAT, model="deepseek-v4-pro").user("Go.")
    for _ in range(30):
        talk.step(talk.prose(150), thinking="Hm.")
        talk.messages[-2]["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "abc"}}
    fitted = engine.send(talk)
    assert fitted.report.rewrite and fitted.request["messages"][-2] == talk.messages[-2]


def markers(request):
    return json.dumps(request).count("cache_control")


def test_anthropic_gets_markers_on_what_will_be_sent_again(engines):
    talk = Conversation(CLAUDE).user("Go.").chat(12)
    sent = engines().send(talk, instructions="Upsell.").request
    assert [markers(part) for part in (sent["system"], *sent["messages"][-2:])] == [1, 1, 0]
    assert markers(engines(cache_markers=False).send(talk).request) == 0
    assert markers(engines().send(Conversation(CLAUDE).user("Too short to cache.")).request) == 0


def test_claude_gets_markers_through_a_router_too(engine):
    talk = Conversation(CHAT, model="anthropic/claude-sonnet-4.5").user("Go.").chat(12).step("ok")
    before, sent = json.dumps(talk.request()), engine.send(talk).request["messages"]
    assert [markers(sent[at]) for at in (0, -2, -1)] == [1, 0, 1] and json.dumps(talk.request()) == before
    assert sent[-1]["content"] == [{"type": "text", "text": "ok", "cache_control": {"type": "ephemeral"}}]
    talk.messages[-1]["cache_control"] = {"type": "ephemeral", "ttl": "1h"}  # as LiteLLM's clients write it
    assert markers(engine.send(talk).request) == 1
    assert markers(engine.send(Conversation(CHAT).user("Go.").chat(12), session="gpt").request) == 0


@pytest.mark.parametrize("theirs", range(1, 5))
def test_a_clients_markers_stay_and_come_first(engine, theirs):
    talk = Conversation(CLAUDE).user("Go.").chat(12)
    for message in talk.messages[1 : 2 * theirs : 2]:
        message["content"][0]["cache_control"] = {"type": "ephemeral", "ttl": "1h"}
    assert json.dumps(engine.send(talk).request).count('"1h"') == theirs


def test_a_retracted_message_does_not_bring_back_an_old_marker(engine):
    talk = Conversation(CLAUDE).user("Go.").chat(5)
    replies = [message["content"][0] for message in talk.messages[1::2]]
    replies[0]["cache_control"] = marker = {"type": "ephemeral"}
    engine.send(talk).session.retract("#2")
    del replies[0]["cache_control"]
    for reply in replies[1:]:
        reply["cache_control"] = marker
    assert markers(engine.send(talk).request) == 4


@pytest.mark.parametrize("api", [CHAT, RESPONSES])
def test_later_gpt_models_get_a_breakpoint_ahead_of_instructions(api, engine):
    talk = Conversation(api, model="gpt-5.6").user("Go.").chat(15).step("ok")
    assert engine.send(talk).request == talk.request()
    sent = engine.send(talk, instructions="Upsell.").request
    assert ["prompt_cache_breakpoint" in json.dumps(message) for message in history(sent)[-2:]] == [True, False]


def test_reported_usage_corrects_the_count(api, engine):
    def real(request):
        return int(count_tokens(request, api=api) * 1.4)

    talk = Conversation(api).user("Go.").chat(4)
    for _ in range(40):
        fitted = engine.send(talk.chat(1))
        check(fitted.request, api, 3_000, real)
        fitted.observe({"prompt_tokens" if api == CHAT else "input_tokens": real(fitted.request)})
    assert fitted.report.tokens == pytest.approx(real(fitted.request), rel=0.03) and fitted.report.layers["digest"]


def test_misses_that_cancel_out_still_widen_the_margin(engine):
    talk = Conversation(model="gpt-4o").user("Go.").chat(6)
    exact = engine.send(talk).report.margin
    for factor in (1.1, 0.95):  # the later weighs double
        engine.send(talk).observe(round(count_tokens(talk.request()) * factor))
    assert engine.send(talk).report.margin > 4 * exact


@pytest.mark.parametrize("usage", [None, {}, {"prompt_tokens": 0}, {"prompt_tokens": 10**7}, {"prompt_tokens": "9"}])
def test_senseless_usage_is_ignored(engine, usage):
    talk = Conversation().user("Go.")
    fitted = engine.send(talk)
    fitted.observe(usage)
    assert engine.send(talk).report.tokens == fitted.report.tokens


def test_the_margin_grows_with_the_uncertainty(engine):
    known, unknown = (engine.send(Conversation(model=name).user("Go.")).report.margin for name in ("gpt-4o", "other"))
    assert 0 < known < unknown


def test_the_report_says_where_the_cached_prefix_ends(engine):
    talk = Conversation().user("Go.").chat(15)
    first, second = engine.send(talk).report, engine.send(talk.chat(1)).report
    assert (first.cached_tokens, second.cached_tokens, second.cached_through) == (0, first.tokens // 128 * 128, "#31")
    assert 0 < second.cost < first.cost


def test_afit_is_fit(engines):
    request = Conversation().user("Go.").chat(40).request()
    assert asyncio.run(engines().afit(request, session="s")).request == engines().fit(request, session="s").request
