"""The strict provider is only worth what it refuses, and what real SDKs can read from it."""

import anthropic
import openai
import pytest

from support import APIS, CHAT, CLAUDE, RESPONSES, Conversation, Failure, Provider, Refused, Reply, ToolCall, check

REPLY = Reply("您好，正在查询订单。", [ToolCall("lookup", {"query": "订单 A17"})], thinking="Look it up.")


@pytest.mark.parametrize("stream", [False, True])
def test_the_sdks_read_its_replies(stream):
    with Provider(REPLY, REPLY, REPLY) as provider:
        gpt = openai.OpenAI(base_url=provider.url + "/v1", api_key="test")
        claude = anthropic.Anthropic(base_url=provider.url, api_key="test")

        def call(resource, api, final):
            request = Conversation(api, tools=()).user("hello").request()
            if not stream:
                return resource.create(**request)
            with resource.stream(**request) as events:
                return getattr(events, final)()

        chat = call(gpt.chat.completions, CHAT, "get_final_completion").choices[0].message
        response = call(gpt.responses, RESPONSES, "get_final_response")
        message = call(claude.messages, CLAUDE, "get_final_message")
    assert chat.content == response.output_text == message.content[1].text == REPLY.text
    assert chat.tool_calls[0].function.arguments == response.output[2].arguments == '{"query": "订单 A17"}'
    assert message.content[2].input == {"query": "订单 A17"}
    assert message.content[0].signature and message.usage.input_tokens and response.usage.input_tokens
    assert [received.api for received in provider.received] == list(APIS)


def test_the_sdks_read_its_errors():
    with Provider(Failure(429), window=300) as provider:
        gpt = openai.OpenAI(base_url=provider.url + "/v1", api_key="test", max_retries=0)
        claude = anthropic.Anthropic(base_url=provider.url, api_key="test")
        with pytest.raises(openai.BadRequestError, match="maximum context length is 300"):
            gpt.chat.completions.create(**Conversation(CHAT).user("word " * 500).request())
        with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
            claude.messages.create(**Conversation(CLAUDE).user("word " * 500).request())
        with pytest.raises(openai.RateLimitError):
            gpt.responses.create(**Conversation(RESPONSES).user("hi").request())


@pytest.mark.parametrize("api", APIS)
def test_it_refuses_broken_pairs(api):
    check(Conversation(api).user("hi").step("a", "b").request(), api)
    for broken in (
        Conversation(api).user("hi").results(("c1", "orphan")),
        Conversation(api).user("hi").reply(calls=[ToolCall("lookup", {})]).user("well?"),
    ):
        with pytest.raises(Refused):
            check(broken.request(), api)


@pytest.mark.parametrize("api", [RESPONSES, CLAUDE])
def test_a_signature_binds_to_its_prefix(api):
    talk = Conversation(api, seed=1).user("hi").step("a", thinking="one").step("b", thinking="two")
    check(talk.request(), api)
    talk.messages[0]["content"] = "hi!"
    with pytest.raises(Refused, match="bound to a different conversation"):
        check(talk.request(), api)


def test_thinking_may_leave_from_the_front_but_not_the_middle():
    talk = Conversation(CLAUDE, seed=1).user("hi")
    for thought in "abc":
        talk.step("result", thinking=thought)
    del talk.messages[3]["content"][0]
    with pytest.raises(Refused, match="removed or restored"):
        check(talk.request(), CLAUDE)
    del talk.messages[1]["content"][0]
    check(talk.request(), CLAUDE)


@pytest.mark.parametrize(
    ("talk", "reason"),
    [
        (Conversation(CHAT, model="mistral-nemo").user("a").user("b"), "alternate"),
        (Conversation(CHAT, model="deepseek-v4-pro").user("a").step("b"), "reasoning_content"),
        (Conversation(RESPONSES).user("a").reply(thinking="hm").user("b"), "following item"),
        (Conversation(RESPONSES).user("a").step("b", id="x").step("c", id="x"), "duplicate"),
        (Conversation(CLAUDE).user(" "), "blank"),
        (Conversation(CLAUDE).user("a").step("b", id="fn.0"), "malformed"),
        (Conversation(CLAUDE).user("a", *[{"type": "text", "text": "b", "cache_control": {"type": "x"}}] * 5), "of 4"),
    ],
)
def test_it_keeps_each_vendors_rules(talk, reason):
    with pytest.raises(Refused, match=reason):
        check(talk.request(), talk.api)
