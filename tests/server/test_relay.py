"""The gateway is faithful, corrects itself, and refuses what it should."""

import json
import threading
import time
from itertools import pairwise

import anthropic
import jwt
import openai
import pytest

from server.harness import MODELS, PATHS, Client, http, long_talk, post, raw_upstream, report
from support import CHAT, CLAUDE, RESPONSES, Conversation, Failure, Reply, ToolCall, blocks, history, words
from support.formats import rough_count
from support.replies import body_of, stream_of
from support.servers import wait_until
from worktop import StoreUnavailable

SSE, JSON = {"content-type": "text/event-stream"}, {"content-type": "application/json"}
JWT_SECRET = "s" * 32


def hello(api, **fields):
    return Conversation(api, model=MODELS[api]).user("你好, hello").request(**fields)


def test_a_chat_many_times_the_window_stays_valid_and_cached(gateway, provider, api, stream):
    provider.window, talk = 3_000, Conversation(api, model=MODELS[api])
    client = Client(gateway, talk, stream)
    for turn in range(32):
        provider.script += [
            Reply("", [ToolCall("lookup", {"query": "单号"})], "hm"),
            Reply(f"答案 {turn}", thinking="so"),
        ]
        talk.user(talk.prose(60))
        (call,) = client.send().calls
        talk.results((call, talk.prose(60)))
        assert client.send().text == f"答案 {turn}"
    assert rough_count(talk.request()) > 2 * 3_000
    assert [one.refused for one in provider.received] == [None] * 64
    sent = [blocks(history(one.body)) for one in provider.received]
    assert sum(after[: len(before)] == before for before, after in pairwise(sent)) >= 48
    assert len(gateway.engine.sessions(credential="key-1")) == 1


def test_an_unchanged_request_and_its_reply_keep_their_bytes_and_headers(gateways, api):
    body = json.dumps(hello(api, x_future=1.50), indent=3).encode()
    limits = {"x-ratelimit-remaining-tokens": "7", "request-id": "r1", "set-cookie": "a=b"}
    with raw_upstream(lambda _: (200, JSON | limits, [b'{ "odd" :', b" 1.50 }"])) as upstream:
        gateway = gateways(upstream.url + "/compatible/v1/")
        for _ in range(2):
            headers = {"x-api-key": "k", "anthropic-beta": "b1,b2", "x-worktop-user": "u"}
            reply = http().post(f"{gateway.url}{PATHS[api]}?beta=true", content=body, headers=headers)
    sent = upstream.received[-1]
    assert (sent.body, sent.path) == (body, f"/compatible{PATHS[api]}?beta=true")
    assert (sent.headers["x-api-key"], sent.headers["anthropic-beta"]) == ("k", "b1,b2")
    assert sent.headers.keys().isdisjoint({"x-worktop-user", "cookie"})
    assert reply.content == b'{ "odd" : 1.50 }'
    assert (reply.headers["x-ratelimit-remaining-tokens"], reply.headers["request-id"]) == ("7", "r1")


def test_errors_and_retry_headers_reach_the_sdk(gateway, provider, api, stream):
    provider.script.append(Failure(429, "slow down", headers={"retry-after-ms": "250", "x-should-retry": "true"}))
    with pytest.raises((openai.RateLimitError, anthropic.RateLimitError), match="slow down") as caught:
        Client(gateway, Conversation(api).user("hi"), stream).send()
    assert caught.value.response.headers["retry-after-ms"] == "250"
    assert len(provider.received) == 1


def test_other_routes_pass_through_and_redirects_are_not_followed(gateways):
    def answer(request):
        return (307, {"location": "/v1/models"}, []) if "moved" in request.path else (200, JSON, [b'{"data": []}'])

    with raw_upstream(answer) as upstream:
        url = gateways(upstream.url).url
        assert openai.OpenAI(base_url=f"{url}/v1", api_key="k", http_client=http()).models.list().data == []
        assert http().post(f"{url}/v1/messages/count_tokens", content=b"as is").json() == {"data": []}
        assert http().get(f"{url}/v1/moved").status_code == 307
        assert [http().get(url + path).status_code for path in ("/v1/%2e%2e/admin", "/admin")] == [404, 404]
    assert [(one.path, one.body) for one in upstream.received] == [
        ("/v1/models", b""),
        ("/v1/messages/count_tokens", b"as is"),
        ("/v1/moved", b""),
    ]


def test_a_history_at_the_provider_passes_through_and_the_report_says_so(gateway, provider):
    request = long_talk(RESPONSES).request(previous_response_id="resp_1")
    reply = post(gateway, RESPONSES, request)
    assert provider.received[0].body == request
    assert "held by the provider" in report(gateway, reply.headers["x-worktop-report"]).json()["remarks"][0]


@pytest.mark.parametrize("begun", [True, False], ids=["in mid-stream", "before any answer"])
def test_a_stream_is_relayed_as_it_arrives_and_a_client_that_leaves_cancels_it(gateways, begun):
    dropped = threading.Event()

    def wait(request):
        if request.socket.recv(1) == b"":
            dropped.set()

    def chunks(request):
        yield b'data: {"choices": [{"delta": {"content": "first"}}]}\n\n'
        yield wait(request)

    def answer(request):
        return (200, SSE, chunks(request)) if begun else (wait(request) or 200, {}, [None])

    with raw_upstream(answer) as upstream:
        url, request = gateways(upstream.url).url + PATHS[CHAT], hello(CHAT, stream=True)
        if begun:
            with http().stream("POST", url, json=request) as reply:
                assert "first" in next(reply.iter_lines())
        else:
            with pytest.raises(Exception, match="timed out"):
                http().post(url, json=request, timeout=0.5)
        assert dropped.wait(10)


def test_a_broken_stream_or_an_absent_provider_is_an_error_in_the_sdk(gateways, api):
    whole = stream_of(body_of(Reply("a long answer " * 9), hello(api), api, 1, 9), hello(api), api)
    errors = (openai.APIError, anthropic.APIError)
    with raw_upstream(lambda _: (200, SSE, [whole[: len(whole) // 2], None])) as upstream:
        client = Client(gateways(upstream.url), Conversation(api).user("hi"), stream=True)
        with pytest.raises(errors, match="connection to the provider failed"):
            client.send()
    with pytest.raises(errors) as caught:
        client.send()
    assert caught.value.status_code == 502


def test_a_slow_fit_does_not_stall_other_requests(gateway, monkeypatch):
    entered, released, append = threading.Event(), threading.Event(), gateway.engine.store.append

    def slow(key, *arguments):
        if key.user == "slow":
            entered.set()
            released.wait(30)
        return append(key, *arguments)

    monkeypatch.setattr(gateway.engine.store, "append", slow)
    waiting = threading.Thread(target=post, args=(gateway, CHAT, hello(CHAT)), kwargs={"x_worktop_user": "slow"})
    waiting.start()
    assert entered.wait(10)
    assert post(gateway, CHAT, hello(CHAT)).status_code == 200
    assert waiting.is_alive()
    released.set()
    waiting.join()


def test_reported_usage_calibrates_the_count(gateway, provider, stream):
    provider.count = lambda request: rough_count(request) * 2
    client = Client(gateway, Conversation(CHAT, model="gpt-4o", tools=()).user("hello there " * 200), stream)
    client.send()
    id = post(gateway, CHAT, client.talk.user("go on").request()).headers["x-worktop-report"]
    explained = report(gateway, id).json()
    assert explained["tokens"] == pytest.approx(explained["usage"]["input"], rel=0.3)


def test_an_overflow_teaches_the_window_and_is_retried_once(gateways, provider, api, stream):
    talk = long_talk(api, turns=30)
    provider.window = rough_count(talk.request()) * 9 // 10
    client = Client(gateways(window=100_000), talk, stream)
    assert client.send().text == "OK"
    talk.user("And then?")
    assert client.send().text == "OK"
    assert [bool(one.refused) for one in provider.received] == [True, False, False]


def test_a_second_overflow_is_the_clients(gateway, provider):
    provider.script += [Failure(400, "Your input exceeds the context window", "context_length_exceeded")] * 3
    assert post(gateway, CHAT, long_talk(CHAT).request()).json()["error"]["code"] == "context_length_exceeded"
    assert len(provider.received) == 2


def test_an_overflow_inside_a_stream_is_retried(gateways):
    def answer(received):
        request = json.loads(received.body)
        events = stream_of(body_of(Reply("fits"), request, RESPONSES, len(upstream.received), 9), request, RESPONSES)
        error = b'event: error\ndata: {"type": "error", "code": "context_length_exceeded", "sequence_number": 1}\n\n'
        return 200, SSE, [events if len(upstream.received) > 1 else events.partition(b"\n\n")[0] + b"\n\n" + error]

    with raw_upstream(answer) as upstream:
        client = Client(gateways(upstream.url, window=100_000), long_talk(RESPONSES), stream=True)
        assert client.send().text == "fits"
    assert [event.sequence_number for event in client.events] == list(range(len(client.events)))
    assert len(upstream.received[1].body) < len(upstream.received[0].body) * 0.7


def test_an_unknown_window_is_asked_of_the_provider_once(gateways):
    listing = json.dumps({"data": [{"id": "other"}, {"id": "house-model", "max_model_len": 2_500}]}).encode()
    with raw_upstream(lambda _: (200, JSON, [listing])) as upstream:
        gateway = gateways(upstream.url, window=None)
        for model in ("house-model", "house-model", "other"):
            id = post(gateway, CHAT, long_talk(CHAT).request(model=model)).headers["x-worktop-report"]
            explained = report(gateway, id).json()
            assert (explained["reports"][0]["window"] == 2_500) == (model == "house-model")
    assert "not known yet" in explained["remarks"][0]
    assert [one.path for one in upstream.received].count("/v1/models") == 2


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "not a JSON object"),
        (b"\xff\xfe{", 400, "not a JSON object"),
        (b"[]", 400, "expected an object"),
        (b'{"model": 7}', 400, "model: expected a string"),
        (b'{"model": "gpt-4o", "tools": [7], "messages": [7], "input": [7]}', 400, "[0]: expected a message"),
        (b'{"model": "gpt-4o", "tools": [7], "messages": [], "input": []}', 400, "tools[0]"),
        (b'{"model": "gpt-4o", "extra": %s}' % (b"[" * 200 + b"]" * 200), 400, "100 levels"),
        (b'{"tools": [{}], "messages": [%s], "input": [%s]}' % ((b"[" * 200 + b"]" * 200,) * 2), 400, "100 levels"),
        (b"[" * 50_000, 400, "100 levels"),
        (b" " * 200_000, 413, "max_body_mb"),
    ],
    ids=range(10),
)
def test_bad_input_gets_an_error_in_the_clients_format(gateways, provider, body, status, cause):
    gateway = gateways(access={"max_body_mb": 0.1})
    for api in PATHS:
        reply = post(gateway, api, body)
        assert (reply.status_code, reply.json().get("type")) == (status, "error" if api == CLAUDE else None)
        assert cause in reply.json()["error"]["message"]
    assert not provider.received


def test_a_lone_surrogate_is_mended(gateway, provider, api):
    body = json.dumps(Conversation(api).user("cut \ud83d").request()).encode()
    assert post(gateway, api, body).status_code == 200
    assert "cut" in words(provider.received[0].body)


def test_what_cannot_fit_is_named(gateway):
    error = post(gateway, CHAT, Conversation(CHAT, system="rule " * 5_000).user("hi").request()).json()["error"]
    assert error["code"] == "context_length_exceeded"
    assert "system prompt" in error["message"]


def test_sessions_and_reports_belong_to_a_credential_and_a_user(gateway):
    id = post(gateway, CHAT, hello(CHAT), x_worktop_session="单 1/a".encode()).headers["x-worktop-report"]
    post(gateway, CHAT, hello(CHAT), x_worktop_session="s2", x_worktop_user="u1")
    sessions = gateway.engine.sessions
    assert [one.id for one in sessions(credential="key-1")] == ["单 1/a"]
    assert [one.id for one in sessions(credential="key-1", user="u1")] == ["s2"]
    assert sessions(credential="key-2") == []
    assert [report(gateway, id, key).status_code for key in ("key-1", "key-2")] == [200, 404]
    assert [report(gateway, other).status_code for other in ("s2.1", "x", f"{id}9")] == [404] * 3


def test_memory_applies_only_to_a_named_user(gateway, provider):
    tenant = post(gateway, CHAT, hello(CHAT)) and gateway.engine.store.sessions(None, None)[0].key.tenant
    gateway.engine.memory.of("u1", tenant=tenant).remember("allergic to", "peanuts and kiwi")
    request = Conversation(CHAT).user("Am I allergic to peanuts?").request()
    for headers in ({"x_worktop_user": "u1"}, {"x_worktop_user": "u2"}, {}, {"x_worktop_user": "u1", "key": "key-2"}):
        post(gateway, CHAT, request, **headers)
    assert ["kiwi" in words(one.body) for one in provider.received[1:]] == [True, False, False, False]


def test_with_jwt_the_token_names_the_user_and_the_gateway_holds_the_key(gateways, provider, api):
    gateway = gateways(access={"jwt_secret": JWT_SECRET}, gateway={"upstream_key": "held"})
    token = jwt.encode({"sub": "u1", "exp": time.time() + 100}, JWT_SECRET)
    Client(gateway, Conversation(api).user("hi"), key=token, headers={"x-worktop-user": "u2"}).send()
    (sent,) = provider.received
    assert sent.headers["x-api-key" if api == CLAUDE else "authorization"].endswith("held")
    assert token not in words(sent.headers)
    assert [info.key.user for info in gateway.engine.store.sessions(None, None)] == ["u1"]
    assert post(gateway, api, hello(api), key="held").status_code == 401
    assert http().get(f"{gateway.url}/v1/files", headers={"x-api-key": token}).status_code == 403
    assert [http().get(gateway.url + path).status_code for path in ("/health", "/ready", "/metrics")] == [200, 200, 401]


def test_a_foreign_origin_is_refused(gateway, provider):
    assert post(gateway, CHAT, hello(CHAT), origin="https://other.test").status_code == 403
    assert not provider.received


def test_a_store_that_is_down_shows_in_readiness(gateway, monkeypatch):
    def down(*arguments):
        raise StoreUnavailable("redis://user:password@host")

    monkeypatch.setattr(gateway.engine.store, "find", down)
    reply = post(gateway, CHAT, hello(CHAT))
    assert (reply.status_code, "password" in reply.text) == (503, False)
    assert [http().get(gateway.url + path).status_code for path in ("/health", "/ready")] == [200, 503]
    wait_until(lambda: 'status="503"} 1.0' in http().get(f"{gateway.url}/metrics").text)
