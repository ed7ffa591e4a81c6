"""Servers that differ from OpenAI's and Anthropic's own."""

import json

import openai
import pytest

from server.harness import Client, http, post, raw_upstream, report
from support import CHAT, CLAUDE, Conversation, Provider
from support.caching import PromptCache
from worktop import Engine, count_tokens
from worktop.formats.overflow import overflow_in
from worktop.search.chat import ChatModel
from worktop.search.models import Embedder


def answer(body, status=200):
    return status, {"content-type": "application/json"}, [json.dumps(body).encode()]


def completion(content="OK"):
    return answer({"choices": [{"finish_reason": "stop", "message": {"role": "assistant", "content": content}}]})


@pytest.mark.parametrize(
    ("message", "numbers"),
    [
        ("Invalid request: Your request exceeded model token limit: 262144 (requested: 270000)", (262_144, None)),
        ("Prompt exceeds max length", (None, None)),
        ("invalid params, context window exceeds limit (2013)", (None, None)),
        ("This model's maximum prompt length is 131072 but the request contains 140000 tokens.", (131_072, 140_000)),
        ("The model returned the following errors: Input is too long for requested model.", (None, None)),
        ("The input (9000 tokens) is longer than the model's context length (8192 tokens).", (8_192, 9_000)),
        ("The number of tokens to keep from the initial prompt is greater than the context length", (None, None)),
        ("prompt too long; exceeded max context length by 312 tokens", (None, None)),
        ("Too many tokens, please wait before trying again.", None),
    ],
    ids=["Kimi", "GLM", "MiniMax", "xAI", "Bedrock", "Together", "LM Studio", "Ollama", "throttled"],
)
def test_overflow_errors_are_recognised(message, numbers):
    assert overflow_in(json.dumps({"error": {"message": message}}).encode()) == numbers


def drop_messages(request):
    messages = list(request["messages"])
    while (size := count_tokens(request | {"messages": messages})) > 4_096:
        del messages[1]
    return size


CUTS = {
    "to the window": lambda request: min(count_tokens(request), 4_096),
    "to half": lambda request: size if (size := count_tokens(request)) <= 4_096 else 2_050,
    "whole messages": drop_messages,
}


@pytest.mark.parametrize("cut", CUTS)
def test_a_server_that_cuts_prompts_silently_is_sent_less(cut):
    now = [1e9]
    engine, sizes = Engine(store="memory://", window=8_000, clock=lambda: now[0]), []
    talk = Conversation(CHAT, model="llama3.2:latest").user("Hello")
    for turn in range(40):
        fitted = engine.fit(talk.chat(1, 60 + turn % 3 * 50).request(), session="s")
        sizes.append(count_tokens(fitted.request))
        fitted.observe({"prompt_tokens": CUTS[cut](fitted.request)})
    assert 0 < sum(size > 4_096 for size in sizes) <= 5 and max(sizes[-15:]) <= 4_096
    assert "cut longer prompts" in fitted.report.remarks[0]
    assert engine.fit(talk.request(), session="another").report.window <= 4_096
    now[0] += 2 * 3_600
    assert engine.fit(talk.chat(1).request(), session="s").report.window == 8_000


def test_a_template_that_drops_reasoning_is_not_taken_for_a_cut():
    engine, talk = Engine(store="memory://", window=30_000), Conversation(CHAT, model="qwen3:8b").user("Hello")
    for _ in range(20):
        fitted = engine.fit(talk.request(), session="s")
        shown = [message | {"reasoning_content": ""} for message in fitted.request["messages"]]
        fitted.observe(count_tokens(fitted.request | {"messages": shown}))
        talk.reply(talk.prose(60), thinking=talk.prose(400)).user(talk.prose(60))
    assert fitted.report.window == 30_000


@pytest.mark.parametrize("base", ["", "/openai/v1"])
def test_azures_paths_are_fitted(gateways, base):
    talk = Conversation(CHAT, model="my-deployment").user("Hello").chat(60)
    with raw_upstream(lambda _: completion()) as upstream:
        gateway = gateways(upstream.url + base, gateway={"upstream_key": "theirs"})
        options = {"api_key": "mine", "http_client": http(), "max_retries": 0}
        azure = openai.AzureOpenAI(azure_endpoint=gateway.url, api_version="2024-10-21", **options)
        azure.chat.completions.create(**talk.request())
        openai.OpenAI(base_url=gateway.url + "/openai/v1", **options).chat.completions.create(**talk.request())
        unnamed = {"messages": talk.messages}
        http().post(gateway.url + "/openai/deployments/other/chat/completions", json=unnamed).raise_for_status()
    assert [one.path for one in upstream.received] == [
        "/openai/deployments/my-deployment/chat/completions?api-version=2024-10-21",
        "/openai/v1/chat/completions",
        "/openai/deployments/other/chat/completions",
    ]
    for one in upstream.received:
        assert one.headers["api-key"] == "theirs" and "authorization" not in one.headers
        assert len(json.loads(one.body)["messages"]) < len(talk.messages)


def test_the_gateways_report_and_metrics_have_the_bill(gateways, stream):
    cache = PromptCache(lambda request: count_tokens(request, api=CLAUDE) * 11 // 10, lambda: 0)
    talk = Conversation(CLAUDE, model="claude-sonnet-4-6")
    with Provider(cache=cache) as provider:
        gateway = gateways(provider.url, window=50_000)
        Client(gateway, talk.user(talk.prose(1_500)), stream).send()
        id = post(gateway, CLAUDE, talk.user("More").request(stream=stream)).headers["x-worktop-report"]
        (billed,) = report(gateway, id).json()["reports"]
        metrics = http().get(gateway.url + "/metrics").text
    assert billed["cached_tokens"] == cache.bills[1].cached > 0
    cost = next(line.split()[1] for line in metrics.splitlines() if line.startswith("worktop_cost_usd_total"))
    assert float(cost) == pytest.approx(sum(bill.units for bill in cache.bills) * 3e-6, rel=1e-4)


def test_a_reply_in_parts_is_read_without_its_thinking():
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}, {"type": "text", "text": "Short."}]
    with raw_upstream(lambda _: completion(parts)) as upstream:
        assert ChatModel("magistral-small-latest", upstream.url, None, 5)("Summarise.") == "Short."


def test_only_a_text_that_an_embedder_refuses_is_cut():
    def embeddings(request):
        texts = json.loads(request.body)["input"]
        if max(map(len, texts)) > 512:
            return answer({"error": "Input validation error: `inputs` must have less than 512 tokens"}, 413)
        return answer({"data": [{"index": at, "embedding": [len(text)]} for at, text in enumerate(texts)]})

    with raw_upstream(embeddings) as upstream:
        short, (cut,), fitting = Embedder.endpoint("small", upstream.url).embed(["a", "长" * 3_000, "b" * 500])
    assert (short, fitting) == ([1], [500]) and 300 < cut <= 512
