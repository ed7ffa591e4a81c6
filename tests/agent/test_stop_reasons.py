"""Replies that are not whole, and servers that take no schema, through the real SDKs."""

import asyncio
import json

import anthropic
import httpx2
import pytest

from support import CHAT, CLAUDE, RESPONSES, Failure, Provider, Reply, ToolCall, words
from support.replies import body_of, stream_of
from worktop import Agent, IncompleteReply
from worktop.agent import Model
from worktop.agent.middleware import fallback
from worktop.formats import FORMATS

NAMES = {CHAT: "openai:gpt-4o", RESPONSES: "openai-responses:gpt-5", CLAUDE: "anthropic:claude-opus-5-6"}
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_a", "name": "web_search", "input": {"query": "tides"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_a", "content": []}
EARLY = [
    (CHAT, "length", "length"),
    (CHAT, "content_filter", "refused"),
    (CHAT, "insufficient_system_resource", "failed"),
    (RESPONSES, "max_output_tokens", "length"),
    (RESPONSES, "content_filter", "refused"),
    (RESPONSES, "reasoning_deadline_exceeded", "failed"),
    (CLAUDE, "max_tokens", "length"),
    (CLAUDE, "model_context_window_exceeded", "length"),
    (CLAUDE, "refusal", "refused"),
    (CLAUDE, "schema_enforcement_failed", "failed"),
    (CLAUDE, "not_yet_invented", "failed"),
]


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def ask(request):
    async def streamed(agent):
        events = [event async for event in agent.stream("Go", session="s")]
        assert "".join(event.text for event in events if event.kind == "text") == events[-1].result.text
        return events[-1].result

    return lambda agent: asyncio.run(streamed(agent) if request.param else agent.run("Go", session="s"))


def purge(folder: str = "", older_than: int = 0) -> str:
    """Delete files."""
    pytest.fail("A call that was not whole has run.")


@pytest.mark.parametrize("calls", [[], [ToolCall("purge", {"folder": "logs"})]], ids=["text", "call"])
@pytest.mark.parametrize(("api", "stop", "reason"), EARLY)
def test_a_reply_that_is_not_whole_is_neither_run_nor_stored(api, stop, reason, calls, ask, engine):
    with Provider(Reply("Half", calls, stop=stop), "Whole") as provider:
        agent = Agent(NAMES[api], base_url=provider.url + "/v1", tools=[purge], engine=engine)
        with pytest.raises(IncompleteReply) as raised:
            ask(agent)
        assert (raised.value.reason, raised.value.text) == (reason, "Half")
        assert ask(agent).text == "Whole"
    assert "Half" not in words(engine.session("s").messages())


@pytest.mark.parametrize(
    ("api", "body"),
    [
        (CHAT, {"choices": [{"finish_reason": "stop", "message": {"refusal": "No."}}]}),
        (RESPONSES, {"status": "completed", "output": [{"content": [{"type": "refusal", "refusal": "No."}]}]}),
    ],
)
def test_a_refusal_is_read_from_the_message(api, body):
    reader = FORMATS[api].reader(FORMATS[api], {})
    reader.take(body)
    assert reader.stop_reason == "refused"


def test_streamed_arguments_that_are_not_json_never_run_as_none(engine):
    def answer(request):
        body = body_of(Reply(calls=[ToolCall("purge", {"a": 1})]), json.loads(request.content), CLAUDE, 1, 9)
        events = stream_of(body, {}, CLAUDE).replace(b'"partial_json": "}"', b'"partial_json": ","')
        return httpx2.Response(200, content=events, headers={"content-type": "text/event-stream"})

    async def drain():
        return [event async for event in agent.stream("Go")]

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(answer))
    client = anthropic.AsyncAnthropic(api_key="-", http_client=http)
    agent = Agent(Model(NAMES[CLAUDE], client=client), tools=[purge], engine=engine)
    with pytest.raises(IncompleteReply):
        asyncio.run(drain())


def test_a_fallback_takes_over_from_a_refusal_and_both_are_paid_for(engine):
    with Provider(Reply(stop="refusal"), "Gladly") as provider:
        first, second = (Model(NAMES[api], base_url=provider.url + "/v1") for api in (CLAUDE, CHAT))
        result = Agent(first, middleware=[fallback(second)], engine=engine).run_sync("Go")
    assert (result.text, result.usage.model_calls) == ("Gladly", 2)


def test_a_paused_reply_goes_on(ask, engine):
    paused = Reply("Searching.", thinking="Tides.", blocks=[SEARCH], stop="pause_turn")
    with Provider(paused, Reply("At noon.", thinking="Found.", blocks=[FOUND]), "Bye") as provider:
        agent = Agent(NAMES[CLAUDE], base_url=provider.url + "/v1", engine=engine)
        assert ask(agent).text == "Searching.\nAt noon."
        assert ask(agent).text == "Bye"
    assert provider.received[1].body["messages"][-1]["content"][-1].items() >= SEARCH.items()


def test_a_reply_cannot_pause_for_ever(engine):
    with Provider(*[Reply(blocks=[SEARCH], stop="pause_turn")] * 20) as provider, pytest.raises(IncompleteReply):
        Agent(NAMES[CLAUDE], base_url=provider.url + "/v1", engine=engine).run_sync("Go")
    assert provider.script


def test_a_typed_answer_falls_back_on_json_mode_and_remembers_it(ask, engine):
    with Provider('{"value": [2]}', '{"value": [3]}') as provider:
        agent = Agent("openai:deepseek-chat", base_url=provider.url + "/v1", output=list[int], engine=engine)
        assert [agent.run_sync("Primes").output, ask(agent).output] == [[2], [3]]
    asked = [one.body["response_format"]["type"] for one in provider.received]
    assert asked == ["json_schema", "json_object", "json_object"]
    assert '"integer"' in provider.received[1].body["messages"][0]["content"]


def test_a_typed_answer_falls_back_on_the_prompt_but_not_for_other_errors(engine):
    unknown = Failure(400, "Unknown field: response_format")
    with Provider(Failure(400, "No such model"), unknown, unknown, '{"value": 7}') as provider:
        agent = Agent(NAMES[CHAT], base_url=provider.url + "/v1", output=int, engine=engine)
        with pytest.raises(Exception, match="No such model"):
            agent.run_sync("Pick")
        assert agent.run_sync("Pick").output == 7
    assert "response_format" not in provider.received[-1].body


def test_reasoning_that_the_provider_refuses_is_left_out(ask, engine):
    refusal = Failure(400, "The block is bound to a different conversation.")
    with Provider(Reply("One", thinking="Hmm."), refusal, "Two") as provider:
        agent = Agent(NAMES[CLAUDE], base_url=provider.url + "/v1", engine=engine)
        assert [ask(agent).text, ask(agent).text] == ["One", "Two"]
    assert ["Hmm." in words(one.body) for one in provider.received] == [False, True, False]
