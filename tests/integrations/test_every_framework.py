"""The engine's promises, kept through each real framework and each wire format that it speaks."""

import json
import sys
from importlib import import_module
from itertools import pairwise
from types import SimpleNamespace

import pytest
from frameworks import (
    FRAMEWORKS,
    PAIRS,
    PIXEL,
    REPLY_LIMIT,
    SYSTEM,
    LangChain,
    OpenAIAgents,
    PydanticAI,
    Watched,
    get_parcel,
)

from support import CHAT, CLAUDE, RESPONSES, Failure, Provider, Reply, ToolCall, blocks, history, words
from support.caching import Bill
from worktop import Engine, MissingExtra, count_tokens
from worktop.tokens import model_facts

TASK = "请逐个查询我的包裹。我的订单号是 YS20270109-58316，收货地址不要改。"
MODES = ("sync", "async", "streamed")

every_pair = pytest.mark.parametrize(("framework", "api"), PAIRS)
every_framework = pytest.mark.parametrize("framework", FRAMEWORKS)


def lookups(api, steps, width=1):
    return [
        Reply(
            calls=[ToolCall("get_parcel", {"number": step * width + nth}) for nth in range(width)],
            thinking="" if api == CHAT else f"接下来查第{step}个。",
        )
        for step in range(1, steps + 1)
    ]


def sent(provider):
    assert [one.refused for one in provider.received if one.refused] == []
    return [one.body for one in provider.received]


def reasoning_in(body):
    return [block for _, block in blocks(history(body)) if "sealed." in words(block)]


def check_loop(engine, provider, api, steps):
    bodies, reports = sent(provider), engine.reports
    assert len(bodies) == len(reports) == steps + 1
    assert {report.api for report in reports} == {one.api for one in provider.received} == {api}
    assert all(TASK in words(body) and SYSTEM in words(body) for body in bodies)
    for (before, after), report in zip(pairwise(bodies), reports[1:], strict=True):
        if not report.rewrite:
            assert blocks(history(after))[: len(blocks(history(before)))] == blocks(history(before))
            assert after["tools"] == before["tools"]
            assert api == CHAT or len(reasoning_in(after)) == len(reasoning_in(before)) + 1
    return [report for report in reports if report.rewrite]


@pytest.mark.parametrize(("framework", "api"), [(LangChain, CLAUDE), (OpenAIAgents, RESPONSES), (PydanticAI, CHAT)])
def test_a_hundred_steps_fit_keep_the_task_and_hold_the_prefix(framework, api, engine, provider):
    provider.script.extend([*lookups(api, 100), "都查完了。"])
    agent = framework(engine, provider, api)

    assert agent.say(TASK) == "都查完了。"

    assert 1 <= len(check_loop(engine, provider, api, 100)) <= 15
    assert all(get_parcel(number) in agent.kept() for number in range(1, 101))
    assert "worktop" not in agent.kept()


@every_pair
@pytest.mark.parametrize("mode", MODES)
def test_parallel_calls_fit_in_every_mode(framework, api, mode, engine, provider):
    provider.script.extend([*lookups(api, 7, width=7), "都查完了。"])

    assert framework(engine, provider, api).say(TASK, mode) == "都查完了。"

    assert check_loop(engine, provider, api, 7)


@every_pair
def test_an_image_and_signed_replies_go_on_from_turn_to_turn(framework, api, engine, provider):
    provider.script.extend(Reply(f"第{turn}个回答。", thinking="想一想。" * (api != CHAT)) for turn in range(3))
    agent = framework(engine, provider, api)

    for turn, mode in enumerate(MODES):
        agent.say(f"第{turn}个问题。", mode, image=turn == 0)

    last = sent(provider)[-1]
    assert PIXEL in words(last) and "第1个回答。" in words(last)
    assert len(reasoning_in(last)) == (0 if api == CHAT else 2)
    assert [report.rewrite for report in engine.reports] == [None] * 3
    assert PIXEL in words(engine.session("s1", user="u1").messages())
    assert engine.reports[-1].tokens < 1_500  # counted as an image


@pytest.mark.parametrize("mode", MODES)
def test_reasoning_that_the_provider_refuses_is_left_out(mode, engine, provider):
    """Pydantic AI has a recovery of its own, and OpenAI discards such reasoning without an error."""
    refusal = Failure(400, "The block is bound to a different conversation.")
    provider.script.extend([*lookups(CLAUDE, 1), refusal, *lookups(CLAUDE, 1), "都查完了。"])

    assert LangChain(engine, provider, CLAUDE).say(TASK, mode) == "都查完了。"

    assert [len(reasoning_in(body)) for body in sent(provider)] == [0, 1, 0, 1]


@every_pair
def test_recall_reads_what_left_the_window(framework, api, provider):
    def get_parcel(number: int) -> str:
        """Look a parcel up."""
        return "".join(f"包裹{number}的第{line}段旅程经过了一座小城，天气晴朗。\n" for line in range(120))

    wanted = "包裹1的第77段旅程"
    provider.script.extend([*lookups(api, 6), Reply(calls=[ToolCall("recall", {"query": wanted})])])

    with Engine(window=8_000, store="memory://", shares={"digest": 0.03}) as engine:
        framework(engine, provider, api, [get_parcel]).say(TASK)

    *_, before, after = sent(provider)
    assert wanted not in words(before)
    assert wanted in words(history(after)[-1])


@every_framework
def test_a_large_catalogue_is_narrowed_and_searched(framework, provider):
    def named(name, description):
        def tool(text: str) -> str:
            return f"{name} is done"

        tool.__name__, tool.__doc__ = name, description
        return tool

    tools = [named(f"report_{nth}", f"Draw chart number {nth} of sales.") for nth in range(20)]
    tools += [named("refund_order", "Refund an order."), named("book_flight", "Book a flight.")]
    provider.script.append(Reply(calls=[ToolCall("find_tools", {"query": "flight"})]))
    provider.script.append(Reply(calls=[ToolCall("book_flight", {"text": "PEK"})]))

    framework(Watched(window=8_000, max_tools=3), provider, CHAT, tools).say("Please refund my order.")

    first, second, third = sent(provider)
    offered = [[tool["function"]["name"] for tool in body["tools"]] for body in (first, second)]
    assert {"refund_order", "recall", "find_tools"} <= set(offered[0]) and len(offered[0]) <= 5
    assert "book_flight" in set(offered[1]) - set(offered[0])
    assert history(third)[-1]["content"] == "book_flight is done"


@every_pair
@pytest.mark.parametrize("mode", ["sync", "streamed"])
def test_reported_usage_corrects_the_count(framework, api, mode, engine):
    with Provider(*lookups(api, 1, width=8), count=lambda request: int(engine.reports[-1].tokens * 1.5)) as provider:
        framework(engine, provider, api).say(TASK, mode)

    first, second = engine.reports
    assert second.layers["tools"] > first.layers["tools"] * 1.1


@every_pair
@pytest.mark.parametrize("mode", ["sync", "streamed"])
def test_the_report_has_the_billed_cache_reads_and_writes(framework, api, mode, engine):
    cache = SimpleNamespace(bill=lambda request: Bill(900, 600, {"5m": 200}, 0))
    with Provider(cache=cache) as provider:
        framework(engine, provider, api).say(TASK, mode)

    report = engine.session("s1", user="u1").report(1)
    assert (report.reported_tokens, report.cached_tokens) == (900, 600)
    assert report.written_tokens == (200 if model_facts(report.model).cache_write > 1 else 0)


@every_pair
def test_the_engine_is_told_the_system_prompt_tools_and_output_limit(framework, api, engine, provider):
    framework(engine, provider, api).say(TASK)

    (report,), (body,) = engine.reports, sent(provider)
    assert (report.session, report.model, report.reserve) == ("s1", body["model"], REPLY_LIMIT)
    assert report.tokens == pytest.approx(count_tokens(body, api=api), rel=0.1)
    assert engine.sessions(user="u1") and not engine.sessions()


@pytest.mark.parametrize("framework", [LangChain, PydanticAI])
def test_claude_gets_cache_markers(framework, engine, provider):
    provider.script.extend(lookups(CLAUDE, 3, width=2))

    agent = framework(engine, provider, CLAUDE)
    agent.say(TASK)

    last = sent(provider)[-1]
    assert "cache_control" in last["system"][-1] and "cache_control" in last["messages"][-1]["content"][-1]
    assert "cache_control" not in agent.kept() and "CachePoint" not in agent.kept()


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_claude_behind_a_router_gets_only_what_chat_completions_has(framework, engine, provider):
    provider.script.extend(lookups(CHAT, 3, width=2))

    framework(engine, provider, CHAT, model="anthropic/claude-sonnet-4.5").say(TASK)

    assert all(isinstance(message.get("content"), str | None) for message in sent(provider)[-1]["messages"])


@every_pair
def test_what_is_retracted_is_not_sent_again(framework, api, engine, provider):
    call = ToolCall("get_parcel", {"number": 4111111111}, "call12345")
    provider.script.extend([Reply("卡号是 4111111111。", [call], "" if api == CHAT else "卡号 4111111111"), "查到了。"])
    agent = framework(engine, provider, api)
    agent.say("我的卡号是 4111111111。", image=True)
    session = engine.session("s1", user="u1")
    for handle, message in zip(session.handles()[::-1], session.messages()[::-1], strict=False):
        if "4111111111" in json.dumps(message) and message.get("type") != "reasoning":
            session.retract(handle)

    agent.say("谢谢。")

    last = json.dumps(sent(provider)[-1])
    assert "4111111111" not in last and PIXEL not in last and "call12345" in last


# The Agents SDK itself refuses a repeated id.
@pytest.mark.parametrize(("framework", "api"), [pair for pair in PAIRS if pair[0] is not OpenAIAgents])
def test_repeated_call_ids_and_a_reminder(framework, api, provider):
    provider.script.extend(Reply(calls=[ToolCall("get_parcel", {"number": n}, "call_0")]) for n in (1, 2))
    model = {CHAT: "gpt-4o", RESPONSES: "gpt-5.6", CLAUDE: "claude-sonnet-4-6"}[api]
    agent = framework(Watched(window=8_000, reminder="用中文回答。"), provider, api, model=model)

    agent.say(TASK * 40)

    last = sent(provider)[-1]
    assert words(last).count("用中文回答。") == 1 and "用中文回答。" in words(history(last)[-1])
    assert "第1号包裹" in words(last) and "第2号包裹" in words(last)
    assert "用中文回答。" not in agent.kept()


@pytest.mark.parametrize("framework", [OpenAIAgents, PydanticAI])  # ChatOpenAI does not keep the field
def test_deepseek_keeps_its_reasoning_field_through_rewrites_and_retraction(framework, engine, provider):
    provider.script.extend([*lookups(CLAUDE, 7, width=7), Reply("都查完了。", thinking="好了。")])
    agent = framework(engine, provider, CHAT, model="deepseek-reasoner")
    agent.say(TASK)
    session = engine.session("s1", user="u1")
    session.retract(session.handles()[-8])
    provider.script.append("好的。")

    agent.say("谢谢。")

    assert "接下来查第7个" in words(sent(provider)[-2]) and "接下来查第7个" not in words(sent(provider)[-1])


@every_framework
def test_roles_alternate_where_the_template_insists(framework, provider):
    engine = Watched(window=3_000)
    provider.script.extend(["好的。" * 100] * 12)
    agent = framework(engine, provider, CHAT, model="mistral-small")

    for turn in range(12):
        agent.say(f"第{turn}个问题。", image=turn == 0)

    assert any(report.rewrite for report in engine.reports)
    assert PIXEL in words(sent(provider)[-1])


@pytest.mark.parametrize(
    ("module", "needs"),
    [("langchain", "langchain.agents"), ("openai_agents", "agents"), ("pydantic_ai", "pydantic_ai")],
)
def test_a_missing_framework_names_its_extra(module, needs, monkeypatch):
    monkeypatch.setitem(sys.modules, needs, None)
    monkeypatch.delitem(sys.modules, f"worktop.integrations.{module}")

    with pytest.raises(MissingExtra, match=module.replace("_", "-")):
        import_module(f"worktop.integrations.{module}")


@every_pair
def test_recall_shows_an_image_that_left_the_window(framework, api, engine, provider):
    recall = Reply(calls=[ToolCall("recall", {"handle": "#3"})])
    provider.script.extend(["你好。", "看到了。", *lookups(api, 12, width=7), "查完了。", recall, "是红色的。"])
    agent = framework(engine, provider, api)
    for text in ("你好。", "这是包裹的照片。", TASK, "照片里是什么颜色？"):
        agent.say(text, image="包裹的照片" in text)

    *_, before, after = sent(provider)
    assert PIXEL not in words(before)
    role, part = blocks(history(after))[-1]
    assert role == "user" and "image" in part["type"] and PIXEL in words(part)
