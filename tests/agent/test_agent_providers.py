"""The loop against the strict provider, through the real SDKs."""

import asyncio
import gc
import json

import anthropic
import httpx2
import openai
import pydantic
import pytest

from support import (
    APIS,
    CHAT,
    CLAUDE,
    RESPONSES,
    Conversation,
    Failure,
    Provider,
    Reply,
    ToolCall,
    blocks,
    history,
    words,
)
from worktop import Agent, Engine, RunFailed, tool
from worktop.agent import Model, wrap_model

NAMES = {CHAT: "openai:deepseek-chat", RESPONSES: "openai-responses:gpt-6.3-astra", CLAUDE: "anthropic:claude-opus-5-6"}


@tool
def weather(city: str) -> dict:
    """Today's weather."""
    return {"city": city, "sky": "晴"}


def agent_for(api, provider, engine, **options):
    return Agent(NAMES[api], base_url=provider.url + "/v1", system="Be brief.", engine=engine, **options)


async def events_of(stream):
    return [event async for event in stream]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_tools_and_signed_reasoning_survive_a_restart(api, streamed, engine, url):
    calls = [ToolCall("weather", {"city": "北京"}), ToolCall("weather", {"town": "Oslo"})]
    script = Reply("Looking.", calls, "I should look."), Reply("北京今天是晴天，适合出门。", thinking="Sunny."), "Bye"
    with Provider(*script, window=8_000) as provider:
        agent = agent_for(api, provider, engine, tools=[weather])
        if streamed:
            events = asyncio.run(events_of(agent.stream("天气？", session="s")))
            assert "".join(e.text for e in events if e.kind == "text") == "Looking.北京今天是晴天，适合出门。"
            assert [e.kind for e in events if e.kind != "text"] == [*["tool_call"] * 2, *["tool_result"] * 2, "done"]
            result = events[-1].result
        else:
            result = agent.run_sync("天气？", session="s")
        restarted = agent_for(api, provider, Engine(window=8_000, store=url), tools=[weather])
        assert restarted.run_sync("Thanks", session="s").text == "Bye"

    assert result.text == "北京今天是晴天，适合出门。"
    assert (result.usage.model_calls, result.usage.tool_calls) == (2, 2)
    assert result.usage.input_tokens == sum(provider.count(one.body) for one in provider.received[:2])
    assert result.usage.cost > 0
    _, second, third = (blocks(history(one.body)) for one in provider.received)
    assert third[: len(second)] == second
    assert "I should look." in words(provider.received[2].body)
    assert "city: Field required; town: Extra inputs are not permitted" in words(provider.received[1].body)
    assert "Bye" in words(engine.session("s").messages()[-1])


@pytest.mark.parametrize("api", APIS)
def test_output_is_typed_and_asked_for_again(api, engine):
    class Trip(pydantic.BaseModel):
        city: str
        days: int

    with Provider('{"city": "Oslo"}', '{"city": "Oslo", "days": 3}') as provider:
        result = agent_for(api, provider, engine, output=Trip).run_sync("Plan it", session="s")
    assert result.output == Trip(city="Oslo", days=3)
    assert "json_schema" in words(provider.received[0].body)
    assert "days: Field required" in words(provider.received[-1].body)
    assert '{"city": "Oslo"}' not in words(engine.session("s").messages())


@pytest.mark.parametrize("second", APIS)
@pytest.mark.parametrize("first", APIS)
def test_a_model_of_another_api_can_take_a_call(first, second, engine):
    calls = [ToolCall("weather", {"city": "Oslo"}), ToolCall("weather", {"city": "Rome"})]
    with Provider(Reply("One moment.", calls), Reply("", calls), "Sunny", "Bye") as provider:
        other = Model(NAMES[second].replace("opus-5-6", "haiku-4-5"), base_url=provider.url + "/v1")

        @wrap_model
        async def switch(call, proceed):
            return await proceed(call.replace(model=other) if len(provider.received) == 1 else call)

        agent = agent_for(first, provider, engine, tools=[weather], middleware=[switch])
        assert [agent.run_sync(text, session="s").text for text in ("Weather?", "Thanks")] == ["Sunny", "Bye"]
    assert [one.api for one in provider.received] == [first, second, first, first]
    assert "Rome" in words(provider.received[1].body)


def test_a_failed_call_stores_nothing_so_that_a_retry_is_not_doubled(engine):
    with Provider(Failure(400, "no"), "Hello") as provider:
        agent = agent_for(CHAT, provider, engine)
        with pytest.raises(Exception, match="400"):
            agent.run_sync("Hi", session="s")
        agent.run_sync("Hi", session="s")
    assert [message["content"] for message in engine.session("s").messages()] == ["Be brief.", "Hi", "Hello"]


def served(body, kind):
    """A model whose server gives this answer, through the real SDK."""
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, text=body, headers={"content-type": kind}))
    return Model(
        "openai:m", client=openai.AsyncOpenAI(api_key="-", http_client=httpx2.AsyncClient(transport=transport))
    )


def test_odd_streams_and_answers():
    def stream(*deltas, finish=None):
        choices = [*({"delta": delta} for delta in deltas), {"finish_reason": finish}]
        return served("".join(f"data: {json.dumps({'choices': [one]})}\n\n" for one in choices), "text/event-stream")

    signed = {"function": {"name": "f", "arguments": '{"x"'}, "extra_content": {"google": {"thought_signature": "S"}}}
    deltas = [{"tool_calls": [call]} for call in (signed, {"function": {"arguments": ":1}"}})]
    reply = asyncio.run(stream(*deltas, finish="stop").complete({}, print))
    assert reply.calls[0].id and reply.calls[0].arguments == '{"x":1}'
    assert reply.messages[0]["tool_calls"][0]["extra_content"] == signed["extra_content"]
    for model, on_text, message in (
        (stream({"content": "Half"}), print, "ended before"),
        (served("<html>", "text/html"), None, "base_url"),
        (served('{"error": "busy"}', "application/json"), None, "busy"),
    ):
        with pytest.raises(RunFailed, match=message):
            asyncio.run(model.complete({}, on_text))


@pytest.mark.parametrize("on_text", [None, print], ids=["whole", "streamed"])
def test_a_cloud_client_of_anthropics_reaches_its_own_route(on_text):
    def forward(request):
        paths.append(request.url.path)
        body = {name: value for name, value in json.loads(request.content).items() if name != "anthropic_version"}
        answer = httpx2.post(f"{provider.url}/v1/messages", json=body | {"model": "claude-opus-5-6"})
        return httpx2.Response(200, content=answer.content, headers={"content-type": answer.headers["content-type"]})

    paths, http = [], httpx2.AsyncClient(transport=httpx2.MockTransport(forward))
    client = anthropic.AsyncAnthropicVertex(region="global", project_id="p", access_token="-", http_client=http)
    request = {"model": "claude-opus-5-6", "max_tokens": 100_000, "messages": [{"role": "user", "content": "Hi"}]}
    with Provider("Hello") as provider:
        reply = asyncio.run(Model(NAMES[CLAUDE], client=client).complete(request, on_text))
    assert (reply.text, request["model"]) == ("Hello", "claude-opus-5-6")
    assert paths[0].endswith(f"/models/claude-opus-5-6:{'streamRawPredict' if on_text else 'rawPredict'}")


@pytest.mark.parametrize("api", [CHAT, CLAUDE])
def test_one_agent_serves_loop_after_loop_quietly(api, engine, caplog):
    async def turn():
        text = (await agent.run("Hi")).text
        gc.collect()
        return await asyncio.sleep(0.01, text)

    with Provider() as provider:
        agent = agent_for(api, provider, engine)
        assert [asyncio.run(turn()) for _ in range(3)] == ["OK"] * 3
    assert caplog.text == ""


def test_an_admin_key_is_never_sent_to_a_model(engine, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with Provider("Hi") as provider:
        client = openai.AsyncOpenAI(admin_api_key="admin", base_url=provider.url + "/v1")
        with pytest.raises(TypeError, match="authentication"):
            Agent(Model(NAMES[CHAT], client=client), engine=engine).run_sync("Hello")
    assert not provider.received


@pytest.mark.parametrize("api", APIS)
def test_recall_shows_the_model_an_image(api):
    image, recall = Conversation(api).image(), Reply(calls=[ToolCall("recall", {"handle": "#1"})])
    with Provider("Seen.", recall, "A dent.") as provider, Engine(store="memory://") as engine:
        agent = agent_for(api, provider, engine, tools=[weather])
        agent.run_sync([image], session="s")
        agent.run_sync("What was in it?", session="s")
    assert not any(one.refused for one in provider.received)
    assert blocks(history(provider.received[-1].body))[-1] == ("user", image)
