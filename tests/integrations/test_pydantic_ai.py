import asyncio
import operator
from dataclasses import replace

import pytest
from frameworks import LOOP, PydanticAI, get_parcel
from pydantic import BaseModel
from pydantic_ai import ModelRequest, ModelResponse, ModelRetry, SystemPromptPart, TextPart, Tool, UserPromptPart
from pydantic_ai.capabilities import Caching, CapabilityOrdering, Hooks, ToolSearch
from test_every_framework import TASK, lookups, sent

from support import APIS, CHAT, CLAUDE, Reply, ToolCall, history, words
from worktop.integrations.pydantic_ai import WorktopCapability


def test_unchanged_messages_are_the_runs_own(engine, provider):
    support, seen = PydanticAI(engine, provider, CHAT), []
    support.say("Hello")
    hooks = Hooks(
        prepare_model_request=lambda ctx, context: seen.append((ctx.messages[:], context.messages)) or context,
        ordering=CapabilityOrdering(position="innermost", wrapped_by=[WorktopCapability]),
    )

    LOOP.run(support.agent.run("And?", message_history=support.history, capabilities=[hooks]))

    ((kept, shown),) = seen
    assert shown is not kept and len(shown) == len(kept) == 3 and all(map(operator.is_, kept, shown, strict=False))


def test_what_a_later_capability_adds_is_fitted_too(engine, provider):
    def add(ctx, context):
        return replace(context, messages=[*context.messages, ModelRequest([UserPromptPart("A long note. " * 5_000)])])

    LOOP.run(PydanticAI(engine, provider, CHAT).agent.run("Hello", capabilities=[Hooks(prepare_model_request=add)]))

    assert engine.reports[0].full_tokens > 8_000 > engine.reports[0].tokens


def test_a_replaced_system_prompt_stays_replaced_and_a_passing_one_passes(engine, provider):
    support = PydanticAI(engine, provider, CHAT)
    extras = {
        0: [SystemPromptPart("Refunds are open.", context_id="system_prompt:refunds")],
        2: [SystemPromptPart("Refunds are closed.", context_id="system_prompt:refunds")],
        4: [SystemPromptPart("The budget is QX-7741.", scope="request")],
    }
    for turn in range(60):
        request = ModelRequest([*extras.get(turn, ()), UserPromptPart(f"Parcel {turn}?")])
        support.history += [request, ModelResponse([TextPart(get_parcel(turn))])]

    support.say("Thanks.")

    (body,) = sent(provider)
    assert engine.reports[0].rewrite and "QX-7741" not in words(body)
    assert any("Refunds are closed." in words(m) for m in body["messages"] if m["role"] == "system")


def test_a_system_prompt_in_the_history_outlives_rewrites(engine, provider):
    provider.script.extend(lookups(CLAUDE, 7, width=7))

    PydanticAI(engine, provider, CLAUDE, system_prompt="Never promise a date.").say(TASK)

    assert any(report.rewrite for report in engine.reports)
    assert all("Never promise a date." in words(body["system"]) for body in sent(provider))


@pytest.mark.parametrize("api", APIS)
def test_retries_and_structured_output(api, engine, provider):
    class Verdict(BaseModel):
        late: bool

    def track(number: int) -> dict:
        if number < 0:
            raise ModelRetry("Give a positive number.")
        return {"rows": [{"stop": stop, "late": True} for stop in range(30)]}

    calls = [("track", {"number": -1}), ("track", {"number": "one"}), ("track", {"number": 1})]
    provider.script.extend(Reply(calls=[ToolCall(*call)]) for call in calls)
    provider.script.extend(["It is late.", Reply(calls=[ToolCall("final_result", {"late": True})])])
    model = {CLAUDE: "claude-sonnet-4-6"}.get(api, "gpt-4o")

    assert PydanticAI(engine, provider, api, [track], model, output_type=Verdict, retries=3).say(TASK).late

    assert "Give a positive number." in words(sent(provider)[-1])
    assert [report.rewrite for report in engine.reports] == [None] * 5


def test_the_frameworks_own_caching_is_left_to_it(engine, provider):
    provider.script.extend(lookups(CLAUDE, 3, width=7))
    agent = PydanticAI(engine, provider, CLAUDE).agent

    LOOP.run(agent.run(TASK, capabilities=[Caching("1h")]))

    assert "'5m'" not in str(sent(provider)) and "'1h'" in str(sent(provider))


def test_runs_at_the_same_time_recall_only_their_own(engine, provider):
    def step(request):
        return "Done." if len(history(request)) > 2 else Reply(calls=[ToolCall("recall", {"handle": "#1"}, "call_0")])

    provider.script.extend([step] * 8)
    agent = PydanticAI(engine, provider, CHAT, [get_parcel]).agent

    async def together():
        return await asyncio.gather(*(agent.run(f"Code 9041{n}", deps={"user_id": n}) for n in range(4)))

    for n, result in enumerate(LOOP.run(together())):
        assert f"Code 9041{n}" in result.all_messages()[2].parts[0].content
        assert len(engine.sessions(user=str(n))) == 1


@pytest.mark.parametrize("api", APIS)
def test_the_frameworks_own_search_and_records_go_on_working(api, engine, provider):
    def book_flight(city: str) -> str:
        """Book a flight."""
        return f"Booked for {city}."

    def greet() -> str:
        return "Hello."

    search, booking = ToolCall("search_tools", {"queries": ["flight"]}), ToolCall("book_flight", {"city": "Wuhan"})
    provider.script.extend([*lookups(CHAT, 7, width=7), Reply(calls=[search]), Reply(calls=[booking])])
    leaving = Tool(greet, prepare=lambda ctx, tool: tool if ctx.run_step == 1 else None)
    tools = [get_parcel, leaving, Tool(book_flight, defer_loading=True)]
    agent = PydanticAI(engine, provider, api, tools, {CLAUDE: "claude-sonnet-4-6"}.get(api, "gpt-4o")).agent

    LOOP.run(agent.run(TASK, capabilities=[ToolSearch(strategy="keywords")]))

    last = words(history(sent(provider)[-1]))
    assert "第1号包裹" not in words(history(sent(provider)[-1])[3:]) and "Booked for Wuhan." in last
    assert "greet" in last  # the note that it has left
