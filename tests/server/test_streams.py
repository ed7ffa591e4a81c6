"""Streams as real providers wrote them, cut at arbitrary bytes."""

import gzip
import json
import random
from functools import cache
from itertools import pairwise
from pathlib import Path

import pytest

from server.harness import post, raw_upstream
from support import CHAT
from worktop.formats import FORMATS
from worktop.formats.events import Splitter, data_of
from worktop.formats.overflow import overflow_in
from worktop.tokens import input_tokens

TRAFFIC = Path(__file__).parents[3] / "shared" / "data" / "traffic.jsonl.gz"


@cache
def recordings():
    if not TRAFFIC.exists():
        pytest.skip("the recordings are not beside the repository")
    with gzip.open(TRAFFIC, "rt", encoding="utf-8") as lines:
        return [row for row in map(json.loads, lines) if "count_endpoint" not in row["features"]]


def streams():
    return [row for row in recordings() if isinstance(row["response"], str)]


def pieces(body, seed):
    rng = random.Random(seed)
    cuts = sorted(rng.sample(range(1, len(body)), min(len(body) // 3, 150)))
    return [body[start:end] for start, end in pairwise([0, *cuts, len(body)])]


def relayed(api, chunks, hidden=(), request=None):
    reply = FORMATS[api].reader(FORMATS[api], request or {})
    reply.hidden = hidden
    return reply, b"".join(map(reply.feed, [*chunks, b""])) + reply.close()


def test_recorded_traffic_crosses_the_gateway_unchanged(gateways):
    def answer(_):
        kind = "text/event-stream" if isinstance(row["response"], str) else "application/json"
        return row["status"], {"content-type": kind}, pieces(body, row["id"]) if "stream" in kind else [body]

    with raw_upstream(answer) as upstream:
        gateway = gateways(upstream.url, window=1_000_000, gateway={"recall": False})
        for row in streams() + [row for row in recordings() if row["status"] != 200]:
            body = (row["response"] if isinstance(row["response"], str) else json.dumps(row["response"])).encode()
            reply = post(gateway, row["wire"], row["request"])
            assert (reply.status_code, reply.content) == (row["status"], body), row["id"]
    assert len(upstream.received) > 100


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_recorded_streams_are_read_whole(newline):
    for row in streams():
        body = row["response"].encode().replace(b"\n", newline)
        reply, shown = relayed(row["wire"], pieces(body, row["id"]))
        assert shown == body
        assert reply.ended or reply.failed, row["id"]
        assert input_tokens(reply.body.get("usage"), row["wire"]) == row["input_tokens"], row["id"]
        assert all(call.id and call.name for call in reply.calls())


def test_any_recorded_call_can_be_hidden():
    hidden = 0
    for row in streams():
        api, chunks = row["wire"], pieces(row["response"].encode(), row["id"])
        whole, _ = relayed(api, chunks)
        for name in {call.name for call in whole.calls() if not call.custom}:
            reply, shown = relayed(api, chunks, {name}, row["request"])
            seen, _ = relayed(api, [shown])
            assert reply.calls() == whole.calls()
            assert seen.calls() == [call for call in whole.calls() if call.name != name], row["id"]
            assert not any(f':"{call.id}"'.encode() in shown for call in whole.calls() if call.name == name), row["id"]
            assert seen.ended
            assert seen.body.get("usage", {}).items() >= whole.body.get("usage", {}).items()
            hidden += 1
    assert hidden > 20


def chat_stream(*fragments):
    chunks = [{"choices": [{"delta": {"tool_calls": [fragment]}}]} for fragment in fragments]
    chunks[-1]["choices"][0]["finish_reason"] = "tool_calls"
    return [b"data: %s\n\n" % json.dumps(chunk).encode() for chunk in chunks] + [b"data: [DONE]"]


@pytest.mark.parametrize("index", [{}, {"index": 0}], ids=["no index", "one index for all"])
def test_chat_calls_with_a_poor_index_and_a_name_in_pieces(index):
    def fragment(id=None, **function):
        return index | {"id": id, "function": function}

    fragments = [fragment("a", name="rec"), fragment(name="all"), fragment(arguments="{}")]
    fragments += [fragment("b", name="rec"), fragment(name="ord", arguments='{"x"'), fragment(arguments=":1}")]
    reply, shown = relayed(CHAT, chat_stream(*fragments, fragment("c", name="re")), {"recall"})
    assert [call[:3] for call in reply.calls()] == [("a", "recall", "{}"), ("b", "record", '{"x":1}'), ("c", "re", "")]
    deltas = [data["choices"][0]["delta"] for event in Splitter().feed(shown) if (data := data_of(event))]
    assert [call["index"] for delta in deltas for call in delta.get("tool_calls", [])] == [0, 0, 1]
    assert relayed(CHAT, [shown])[0].calls() == reply.calls()[1:]
    assert shown.endswith(b"[DONE]")


def test_events_of_an_unknown_shape_are_relayed(api):
    body = b': ping\n\ndata: {"choices": 7, "type": "content_block_stop"}\n\ndata: [1]\n\ndata: \xff\n\n'
    assert relayed(api, [bytes([byte]) for byte in body], {"recall"})[1] == body


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("maximum context length is 8192 tokens. However, your messages resulted in 9000 tokens", (8192, 9000)),
        ("maximum context length is 65536 tokens. (70000 in the messages, 100 in the completion)", (65536, 70000)),
        ("maximum context length is 4096 tokens. Your prompt contains at least 4097 input tokens", (4096, None)),
        ("prompt is too long: 210000 tokens \\u003e 200000 maximum", (200000, 210000)),
        ("input length and `max_tokens` exceed context limit: 190000 + 20000 > 200000", (200000, 190000)),
        ("Range of input length should be [1, 129024]", (129024, None)),
        ("The input token count (1200) exceeds the maximum number of tokens allowed (1000).", (1000, 1200)),
        ('{"type":"exceed_context_size_error","n_prompt_tokens":2300,"n_ctx":2048}', (2048, 2300)),
        ("Your input exceeds the context window of this model.", (None, None)),
        ("max_tokens: 64001 > 64000, which is the maximum allowed number of output tokens", None),
    ],
)
def test_overflows_are_recognised(text, numbers):
    assert overflow_in(text.encode()) == numbers
