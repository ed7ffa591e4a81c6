import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from server.harness import Client, long_talk, post, running
from support import APIS, CHAT, Conversation, Failure, Provider, Reply, ToolCall
from support.servers import wait_until
from worktop import Agent, Engine, tracing

MODELS = ["openai:gpt-4.1", "openai-responses:gpt-4.1", "anthropic:claude-sonnet-4-5"]
FIT = "from worktop import Engine; Engine(store='memory://').fit({'model': 'gpt-4.1', 'messages': []})"


@pytest.fixture
def spans(monkeypatch):
    """A provider can be set only once in a process, so this stands one in for a test."""
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    monkeypatch.delenv(tracing.CAPTURE, raising=False)
    monkeypatch.setenv("ANTHROPIC_OPEN_TELEMETRY", "false")
    return exporter.get_finished_spans


def lookup(order: str) -> str:
    """Look an order up."""
    return "PRIVATE result"


def run(model, *script):
    with Provider(*script) as provider, Engine(store="memory://") as engine:
        engine.knowledge.add("refunds", "A refund takes five days.")
        engine.memory.of("u1").remember("language", "English")
        agent = Agent(model, base_url=f"{provider.url}/v1", system="PRIVATE prompt", tools=[lookup], engine=engine)
        return agent.run_sync("PRIVATE refund question", session="s1", user="u1")


@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize("model", MODELS)
def test_a_run_is_one_trace_with_text_only_on_request(spans, monkeypatch, model, captured):
    if captured:
        monkeypatch.setenv(tracing.CAPTURE, "true")
    result = run(model, Reply(calls=[ToolCall("lookup", {"order": "PRIVATE argument"})]), "PRIVATE answer")
    named, name = {span.name: span for span in spans()}, model.partition(":")[2]
    root, fit, chat = named["invoke_agent"], named[f"fit {name}"], named[f"chat {name}"]
    assert {span.context.trace_id for span in spans()} == {root.context.trace_id}
    assert fit.parent == chat.parent == named["execute_tool lookup"].parent == root.context
    assert named["retrieval knowledge"].attributes["worktop.results"] == 1 and "retrieval memory" in named
    assert fit.attributes["worktop.tokens"] == result.reports[-1].tokens
    assert sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in spans()) == result.usage.input_tokens
    assert (chat.kind, chat.attributes["gen_ai.conversation.id"]) == (trace.SpanKind.CLIENT, "s1")

    used = {key for span in spans() for key in span.attributes if key.startswith("gen_ai.")}
    assert used <= {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}
    quoted = set(re.findall(r"PRIVATE (\w+)", "".join(span.to_json() for span in spans())))
    assert quoted == ({"prompt", "refund", "argument", "result", "answer"} if captured else set())


def test_a_failure_has_its_type_and_not_its_text(spans):
    with pytest.raises(Exception, match="PRIVATE"):
        run(MODELS[0], Reply(calls=[ToolCall("lookup", {})]), Failure(400, "PRIVATE complaint"))
    failed = {span.name: span.attributes["error.type"] for span in spans() if not span.status.is_ok}
    assert failed == {
        "execute_tool lookup": "tool_error",
        "chat gpt-4.1": "BadRequestError",
        "invoke_agent": "BadRequestError",
    }
    assert "PRIVATE" not in "".join(span.to_json() for span in spans())


def test_recall_is_a_tool_with_a_search_inside(spans):
    with Engine(store="memory://") as engine:
        engine.fit(Conversation().user("hello").chat(2).request(), session="s").answer("recall", {"query": "hello"})
    search, tool = spans()[-2:]
    assert (search.name, tool.name, search.parent) == ("retrieval history", "execute_tool recall", tool.context)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_the_gateway_joins_the_callers_trace(spans, monkeypatch, api, stream):
    monkeypatch.setenv(tracing.CAPTURE, str(stream))
    parent = {"traceparent": f"00-{7:032x}-{9:016x}-01"}
    with (
        Provider(Reply(calls=[ToolCall("recall", {"query": "locker"})]), "PRIVATE answer") as provider,
        running(window=3_000, store="memory://", gateway={"upstream": provider.url}) as gateway,
    ):
        Client(gateway, long_talk(api), stream, headers=parent).send()
        (root,) = wait_until(lambda: [span for span in spans() if span.kind == trace.SpanKind.SERVER])
    assert (root.context.trace_id, root.parent.span_id) == (7, 9)
    children = [span for span in spans() if span.parent == root.context]
    assert [span.name.split()[0] for span in children] == ["fit", "chat", "execute_tool", "fit", "chat"]
    assert children[-1].attributes["gen_ai.usage.input_tokens"] == provider.count(provider.received[-1].body)
    assert ("PRIVATE" in "".join(span.to_json() for span in spans())) == stream


def test_the_gateway_marks_a_call_that_the_provider_refused(spans):
    with (
        Provider(Failure(429)) as provider,
        running(window=3_000, store="memory://", gateway={"upstream": provider.url}) as gateway,
    ):
        post(gateway, CHAT, Conversation().user("hello").request())
        wait_until(lambda: any(span.attributes.get("http.response.status_code") == 429 for span in spans()))
    assert [span.attributes["error.type"] for span in spans() if span.name.startswith("chat")] == ["429"]


def test_a_summariser_is_a_model_call(spans):
    with (
        Provider() as scribe,
        Engine(store="memory://", summarizer=f"{scribe.url}/v1#small", summarize_every=2) as engine,
    ):
        engine.fit(Conversation().user("hello").chat(4).request(), session="s", window=3_000)
        engine.wait_for_summaries()
    assert scribe.received and [span.name for span in spans()].count("chat small") == len(scribe.received)


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


def test_without_a_provider_opentelemetry_is_not_even_imported():
    assert python(f"{FIT}; import sys; print('opentelemetry' in sys.modules)") == "False\n"
    with tracing.span("fit", "model") as span:  # here it is imported, and has no provider
        assert span is None


def test_the_manuals_set_up():
    page = (Path(__file__).parents[1] / "docs" / "tracing.md").read_text("utf-8")
    assert json.loads(python(re.search(r"(?s)```python once\n(.*?)```", page)[1] + FIT))["name"] == "fit gpt-4.1"
