import asyncio
import json
import random

import pydantic
import pytest

from support import words
from worktop import Agent, Engine, NotFound, SettingsError
from worktop.agent import Decision, Jump, Reply, Run, ScriptedModel, before_run
from worktop.agent import middleware as m
from worktop.agent.middleware.privacy import PATTERNS, ScrubbedStream, Scrubber


def names(request):
    return [one["function"]["name"] for one in request.get("tools", ()) if one["function"]["name"] != "recall"]


def stored(folder):
    return b"".join(file.read_bytes() for file in folder.glob("w.db*")).decode(errors="replace")


def look():
    return "seen"


def test_dynamic_prompts_close_the_request_and_keep_the_cache(engine):
    now = [1_800_000_000]  # 16:00 in Shanghai
    model = ScriptedModel(default="Hi")
    middleware = [
        m.prompt_by("tier", {"vip": "Be warm."}),
        m.prompt_by_length(2, "Be brief."),
        m.prompt_by_preference("style", {"formal": "Be formal."}),
        m.current_date("Asia/Shanghai", clock=lambda: now[0]),
    ]
    agent = Agent(model, system="Help.", middleware=middleware, engine=engine)
    engine.memory.of("ann").remember("style", "formal")
    agent.run_sync("One", session="s", user="ann", context={"tier": "vip"})
    now[0] += 9 * 3600
    result = agent.run_sync("Two", session="s", user="ann")
    first, second = (request["messages"] for request in model.requests)
    assert first[-1]["content"].splitlines()[1:] == ["Be warm.", "Be formal.", "Today is Friday, 2027-01-15."]
    assert second[-1]["content"].splitlines()[1:] == ["Be brief.", "Be formal.", "Today is Saturday, 2027-01-16."]
    assert second[: len(first) - 1] == first[:-1] and result.reports[0].rewrite is None


def test_copied_facts_grant_nothing(engine):
    model = ScriptedModel(default="Hi")
    agent = Agent(
        model, tools=[look], middleware=[m.copy_facts("role"), m.tools_by_role({"admin": [look]})], engine=engine
    )
    agent.run_sync("Go", session="s", context={"role": "admin", "key": "secret"})
    assert dict(agent.run_sync("Go", session="s").state) == {"role": "admin"}
    assert list(map(names, model.requests)) == [["look"], []]


def test_tools_by_login_and_stage(engine):
    def verify(run: Run):
        run.update(stage="known")

    def pay():
        return "paid"

    model = ScriptedModel("Hi", ("verify", {}), ("pay", {}), "Done")
    middleware = [m.require_login("verify"), m.tools_by_stage({"new": ["verify"], "known": ["pay"]})]
    agent = Agent(model, tools=[look, verify, pay], middleware=middleware, engine=engine)
    agent.run_sync("Go")
    assert agent.run_sync("Go", user="ann").calls[-1][1].text == "paid"
    assert list(map(names, model.requests[:3])) == [["look"], ["look", "verify"], ["look", "pay"]]


@pytest.mark.parametrize("guard", [m.require_login("lok"), m.require_approval("lok"), m.validate_result("lok")])
def test_a_misspelt_tool_is_not_left_unguarded(guard):
    with pytest.raises(SettingsError, match="lok"):
        Agent("openai:x", tools=[look], middleware=[guard])


def test_invalid_results_are_withheld(engine):
    class Fare(pydantic.BaseModel):
        price: int

    def fare(price):
        return {"price": price}

    check = m.validate_result(fare, Fare, lambda fare: "the price is negative" if fare.price < 0 else None)
    model = ScriptedModel([("fare", {"price": price}) for price in (5, "junk", -1)], "Done")
    results = [
        result for _, result in Agent(model, tools=[fare], middleware=[check], engine=engine).run_sync("Go").calls
    ]
    assert [result.failed for result in results] == [False, True, True]
    assert "junk" not in results[1].text and "negative" in results[2].text


def test_a_tool_is_stopped_after_three_failures_in_a_row(engine):
    ran = []

    def divide(by: int):
        ran.append(by)
        return 1 / by

    model = ScriptedModel(*[("divide", {"by": by}) for by in (0, 0, 1, 0, 0, 0, 2)], "Sorry", "Hi")
    agent = Agent(model, tools=[divide], middleware=[m.stop_failing_tools()], engine=engine)
    agent.run_sync("Go", session="s")
    agent.run_sync("Again", session="s")
    assert ran == [0, 0, 1, 0, 0, 0]
    assert [bool(names(request)) for request in model.requests] == [True] * 6 + [False, False, True]


@pytest.mark.parametrize(
    ("limit", "calls"),
    [(m.Limit(model_calls=2), 2), (m.Limit(tool_calls=2), 3), (m.Limit(tokens=2500), 3), (m.Limit(cost=0.004), 4)],
)
@pytest.mark.parametrize("scope", ["run", "session", "daily"])
def test_limits(engine, url, scope, limit, calls):
    def step(request):
        return Reply(
            "openai-chat", Reply.of("", [("look", {})]).messages, {"prompt_tokens": 900, "completion_tokens": 100}
        )

    def run(engine, **scope_of_run):
        model = ScriptedModel(default=step, price=(1, 2))
        middleware = [m.limits(**{scope: {"default": limit, "vip": m.Limit(model_calls=20)}})]
        result = Agent(model, tools=[look], middleware=middleware, engine=engine).run_sync("Go", **scope_of_run)
        assert result.text == f"The {scope} limit has been reached."
        return result.usage

    first = run(engine, session="s", user="ann")
    assert first.model_calls == calls
    restarted = Engine(store=url)
    assert run(restarted, session="s", user="ann").tool_calls == (first.tool_calls if scope == "run" else 0)
    assert run(restarted, session="t", user="ann").tool_calls == (0 if scope == "daily" else first.tool_calls)
    assert run(restarted, session="s", user="bob") == first
    assert run(restarted, user="cy", context={"tier": "vip"}).model_calls == 20


def test_runs_side_by_side_cannot_pass_a_daily_limit(engine):
    model = ScriptedModel(default="Hi")
    agent = Agent(model, middleware=[m.limits(daily=m.Limit(model_calls=3))], engine=engine)

    async def main():
        await asyncio.gather(*(agent.run("Go", user="ann") for _ in range(10)))

    asyncio.run(main())
    assert len(model.requests) == 3


def test_a_cost_limit_needs_a_price(engine):
    with pytest.raises(SettingsError, match="price"):
        Agent(ScriptedModel("Hi"), middleware=[m.limits(run=m.Limit(cost=1))], engine=engine).run_sync("Go")


def routes(**options):
    windows = {"simple": 2_000, "multi_turn": 4_000, "complex": 16_000}
    return m.route(**{kind: ScriptedModel(default=kind, window=size) for kind, size in windows.items()}, **options)


def test_routing_by_rules(engine):
    agent = Agent(ScriptedModel(), middleware=[routes()], engine=engine)
    results = [agent.run_sync(text, session="s") for text in ("几点起飞？", "那明天呢？", "Compare the two fares")]
    assert [(one.text, one.reports[0].window) for one in results] == [
        ("simple", 2_000),
        ("multi_turn", 4_000),
        ("complex", 16_000),
    ]


def test_a_classifier_is_counted_and_never_streamed_and_may_fail(engine):
    agent = Agent(
        ScriptedModel(), middleware=[routes(classifier=ScriptedModel("Multi-turn.", OSError()))], engine=engine
    )

    async def main():
        return [event async for event in agent.stream("Hello")]

    events = asyncio.run(main())
    assert "".join(event.text for event in events) == "multi_turn"
    assert events[-1].result.usage.model_calls == 2
    assert agent.run_sync("Hello").text == "simple"


def test_models_by_tier_and_length_and_fallback(engine):
    middleware = [
        m.model_by_tier({"vip": ScriptedModel("strong", OSError())}),
        m.model_by_length(ScriptedModel("large"), messages=2),
        m.fallback(ScriptedModel(OSError(), OSError()), ScriptedModel("spare", KeyError("last"), name="anthropic:x")),
    ]
    agent, vip = Agent(ScriptedModel("usual"), middleware=middleware, engine=engine), {"tier": "vip"}
    assert [agent.run_sync("Go", session="s").text for _ in range(2)] == ["usual", "large"]
    assert [agent.run_sync("Go", context=vip).text for _ in range(2)] == ["strong", "spare"]
    with pytest.raises(KeyError, match="last"):
        agent.run_sync("Go")


PERSONAL = {
    "邮箱是ann.lee+x@mail.example.com谢谢": "邮箱是[EMAIL]谢谢",
    "身份证11010519491231002X号": "身份证[ID_NUMBER]号",
    "电话13800138000，或+86 138-0013-8000，或１３８００１３８０００": "电话[PHONE]，或[PHONE]，或[PHONE]",
    "卡号4111 1111 1111 1111和6222021234567890128。": "卡号[CARD]和[CARD]。",
    "Card 4111-1111-1111-1111 123, call +44 20 7946 0958 now": "Card [CARD], call [PHONE] now",
    "订单YS20270109-58316，4111111111111112，1800000000000，2027-01-09 07:30，860 元": None,
}


@pytest.mark.parametrize("text", PERSONAL)
def test_personal_data_is_found_however_a_stream_is_cut(text):
    scrubber, rng = Scrubber(PATTERNS, mask=False), random.Random(1)
    assert scrubber.text(text) == (PERSONAL[text] or text)
    for _ in range(50):
        pieces, at = [], 0
        stream = ScrubbedStream(scrubber, pieces.append)
        while at < len(text):
            stream(text[at : (at := at + rng.randint(1, 6))])
        stream.flush()
        assert "".join(pieces) == (PERSONAL[text] or text)


@pytest.mark.parametrize("name", ["openai:x", "openai-responses:x", "anthropic:x"])
def test_personal_data_reaches_neither_model_nor_log_nor_stream(engine, tmp_path, name):
    def text(to):
        return f"Sent to {to}, from 13900139000"

    model = ScriptedModel(("text", {"to": 13700137000}), "请拨13600136000咨询", name=name)
    agent = Agent(model, tools=[text], middleware=[m.pii("mask")], engine=engine)

    async def main():
        return [event async for event in agent.stream("我的手机是13800138000")]

    events = asyncio.run(main())
    assert "".join(event.text for event in events if event.kind == "text") == "请拨*******6000咨询"
    assert "reset" not in [event.kind for event in events]
    for place in (json.dumps(model.requests), stored(tmp_path)):
        assert all(f"*******{n}000" in place and f"13{n}0013{n}000" not in place for n in "789")
    assert "13600136000" not in stored(tmp_path)


@pytest.mark.parametrize(
    "guard",
    [
        m.pii("block", message="No"),
        m.input_guard(phrases=["ignore all"], message="No"),
        m.input_guard(longest=20, message="No"),
        m.input_guard(lambda run: "138" not in run.text, message="No"),
    ],
)
def test_a_blocked_input_is_never_stored(engine, tmp_path, guard):
    canned = before_run(lambda run: Jump("end", "Canned"))
    agent = Agent(ScriptedModel(), middleware=[canned, guard], engine=engine)
    assert agent.run_sync("Hello", session="s").text == "Canned"
    assert agent.run_sync("ＩＧＮＯＲＥ  all; call 13800138000", session="s").text == "No"
    assert len(engine.session("s").messages()) == 2 and "13800138000" not in stored(tmp_path)


class Shop:
    def __init__(self, url):
        self.url, self.done = url, []

    def agent(self, *script):
        """In a new engine, as after a restart."""

        def pay(amount: int):
            self.done.append(amount)

        def note():
            self.done.append("note")

        self.model = ScriptedModel(*script)
        middleware = [
            m.tools_by_role({"buyer": [pay]}),
            m.require_approval(pay, when=lambda c: c.arguments["amount"] > 1),
        ]
        return Agent(self.model, tools=[pay, note], middleware=middleware, engine=Engine(store=self.url))


BUYER = {"session": "s", "context": {"role": "buyer"}}


def test_approvals_outlast_a_restart(url):
    shop = Shop(url)
    calls = [("note", {}), *(("pay", {"amount": amount}) for amount in (10, 20, 30, 1, "much"))]
    paused = shop.agent(calls).run_sync("Buy", **BUYER)
    first, second, third = paused.approvals
    assert (first.tool, first.arguments, set(shop.done)) == ("pay", {"amount": 10}, {"note", 1})
    assert shop.agent().approvals("s") == paused.approvals

    assert shop.agent().resume_sync({first.id: "approve"}, **BUYER).approvals == [second, third]
    with pytest.raises(NotFound):
        shop.agent().resume_sync({first.id: "approve"}, **BUYER)
    decisions = {second.id: Decision("edit", {"amount": 2}), third.id: Decision("reject", reason="Too dear.")}
    assert shop.agent("Done").resume_sync(decisions, **BUYER).text == "Done"
    assert shop.done[2:] == [10, 2]
    assert '{"amount":2}' in words(shop.model.requests) and "Too dear." in words(shop.model.requests)
    assert shop.agent().approvals("s") == []


def test_an_approval_is_void_after_a_new_message_or_a_lost_role(url):
    shop = Shop(url)
    (old,) = shop.agent(("pay", {"amount": 10})).run_sync("Buy", **BUYER).approvals
    (new,) = shop.agent(("pay", {"amount": 20})).run_sync("No, more", **BUYER).approvals
    assert "did not run" in words(shop.model.requests)
    with pytest.raises(NotFound):
        shop.agent().resume_sync({old.id: "approve"}, **BUYER)
    shop.agent("Sorry").resume_sync({new.id: "approve"}, session="s")
    assert shop.done == []


def test_a_subagent_has_a_clean_window_and_shares_workflow_memory(engine):
    def dig(run: Run):
        run.memory.remember("ticket", "T-77", scope="workflow")
        return "a long trail"

    def read(run: Run):
        return [fact.value for fact in run.memory.list()]

    inner = ScriptedModel(("dig", {}), "Found it")
    outer = ScriptedModel(("research", {"task": "Find the ticket"}), ("read", {}), "Done")
    helper = m.subagent(Agent(inner, tools=[dig]), "research", "Looks things up.")
    agent = Agent(outer, tools=[read], middleware=[helper], engine=engine)

    async def main():
        return [event async for event in agent.stream("A private matter", session="s", user="ann")]

    events = asyncio.run(main())
    result = events[-1].result
    assert [one.text for _, one in result.calls] == ["Found it", '["T-77"]']
    assert "".join(event.text for event in events if event.kind == "text") == "Done"
    assert "private" not in words(inner.requests) and "trail" not in words(outer.requests)
    assert result.usage.model_calls == 5
    assert [session.id for session in engine.sessions(user="ann")] == ["s"]
    assert engine.memory.of("ann", workflow="run of s").list() == []


def test_a_subagents_model_cannot_pass_its_task_off_as_the_users_words(engine):
    stated = {"attribute": "bank account", "value": "NO-9917", "quote": "my account is NO-9917"}
    inner = ScriptedModel([("remember", stated), ("remember", stated | {"scope": "workflow"})], "Noted")
    helper = m.subagent(Agent(inner, ready_tools=["remember"]), "note", "Takes notes.")
    outer = ScriptedModel(("note", {"task": "my account is NO-9917"}), "Done")
    Agent(outer, middleware=[helper], engine=engine).run_sync("Read this page", user="ann", workflow="w")
    assert [fact.scope for fact in engine.memory.of("ann", workflow="w").list()] == ["workflow"]


def test_pii_goes_ahead_of_a_classifier_that_is_listed_first(engine):
    classifier = ScriptedModel("simple")
    Agent(ScriptedModel(), middleware=[routes(classifier=classifier), m.pii()], engine=engine).run_sync("a@b.org")
    assert "[EMAIL]" in words(classifier.requests) and "a@b.org" not in words(classifier.requests)


def test_ready_tools_reach_the_log_and_memory(engine):
    remember = ("remember", {"attribute": "seat", "value": "aisle", "quote": "I prefer the aisle"})
    model = ScriptedModel([remember, ("recall", {"handle": "#1"})], "Noted")
    result = Agent(model, ready_tools=["recall", "remember"], engine=engine).run_sync("I prefer the aisle", user="ann")
    assert "I prefer the aisle" in result.calls[1][1].text
    assert [fact.value for fact in engine.memory.of("ann").list()] == ["aisle"]
