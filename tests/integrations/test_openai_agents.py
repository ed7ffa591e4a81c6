import time

import agents
import openai
import pytest
from frameworks import LOOP, OpenAIAgents
from test_every_framework import TASK, sent

from support import CHAT, RESPONSES, Reply, ToolCall, history, words
from worktop import InvalidInput
from worktop.integrations.openai_agents import WorktopRunner


def config_for(provider, **options):
    client = openai.AsyncOpenAI(base_url=f"{provider.url}/v1", api_key="test")
    return agents.RunConfig(model_provider=agents.OpenAIProvider(openai_client=client), **options)


def test_a_named_model_keeps_its_provider_and_the_settings_that_it_implies(engine, provider):
    agent, config = agents.Agent("support", model="gpt-5.6"), config_for(provider, group_id="s1")

    LOOP.run(agents.Runner.run(agent, "Hello", run_config=config))
    LOOP.run(WorktopRunner(engine, tools=()).run(agent, "Hello", run_config=config))

    plain, fitted = sent(provider)
    assert fitted == plain and plain["reasoning"]
    assert engine.reports[0].session == "s1"


@pytest.mark.parametrize("wrap", [lambda agent: agent, agents.handoff], ids=["agent", "handoff"])
def test_agents_reached_by_handoff_are_fitted_and_the_originals_stay(wrap, engine, provider):
    support = OpenAIAgents(engine, provider, RESPONSES)
    billing = support.agent.clone(name="billing", instructions="Handle bills.", handoffs=[support.agent])
    support.agent.handoffs = [wrap(billing)]
    for name, arguments in (("transfer_to_billing", {}), ("recall", {"handle": "#1"}), ("transfer_to_support", {})):
        provider.script.append(Reply(calls=[ToolCall(name, arguments)], thinking="Next."))

    support.say(TASK)

    assert len(sent(provider)) == len(engine.reports) == 4
    assert TASK in words(history(sent(provider)[2])[-1])
    assert [tool.name for tool in billing.tools] == ["get_parcel"]


@pytest.mark.parametrize("stored", [False, True])
def test_a_run_resumes_after_an_approval(stored, engine, provider):
    support = OpenAIAgents(engine, provider, CHAT)
    support.agent.tools[0].needs_approval = True
    provider.script.append(Reply(calls=[ToolCall("get_parcel", {"number": 3})]))
    state = LOOP.run(support.runner.run(support.agent, TASK, **support.options)).to_state()
    if stored:
        state = LOOP.run(agents.RunState.from_json(support.runner.prepared(support.agent), state.to_json()))
    state.approve(state.get_interruptions()[0])

    LOOP.run(support.runner.run(support.agent, state, session=support.session))

    assert "第3号包裹" in words(sent(provider)[-1])
    assert len(engine.session("s1", user="u1").handles()) == 3


def test_a_steered_request_counts_toward_the_turn_limit(engine, provider):
    support, queue = OpenAIAgents(engine, provider, RESPONSES), agents.RunInputQueue()

    def interrupted(request):
        LOOP.get_loop().call_soon_threadsafe(queue.steer, "No, the other parcel.")
        time.sleep(0.2)
        return "Too late."

    provider.script.extend([interrupted] * 4)

    with pytest.raises(agents.MaxTurnsExceeded):
        LOOP.run(support.runner.run(support.agent, TASK, run_config=agents.RunConfig(input_queue=queue), max_turns=2))

    assert len(sent(provider)) == 2


def test_a_history_held_by_the_provider_passes_through(engine, provider):
    support = OpenAIAgents(engine, provider, RESPONSES)

    LOOP.run(support.runner.run(support.agent, "Go on.", previous_response_id="resp_1"))

    assert "held by the provider" in str(engine.reports[0]) and sent(provider)[0]["previous_response_id"] == "resp_1"


def test_the_plain_runner_cannot_run_a_prepared_agent(engine, provider):
    support = OpenAIAgents(engine, provider, CHAT)

    with pytest.raises(InvalidInput, match="only a WorktopRunner"):
        LOOP.run(agents.Runner.run(support.runner.prepared(support.agent), "Hello"))


def test_the_sdks_tracing_is_off_in_these_tests():
    assert agents.trace("any").export() is None
