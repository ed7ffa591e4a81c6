"""What one caller can reach of another's, and what a stranger leaves behind."""

import time

import jwt
import pytest
from starlette.testclient import TestClient

from server.harness import MODELS, PATHS, Client, http, post, raw_upstream
from support import CHAT, CLAUDE, RESPONSES, Conversation, Failure
from worktop import Engine
from worktop.server.app import create_app

HELLO = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]}


def test_a_key_in_the_query_keeps_callers_apart(gateways):
    with raw_upstream(lambda _: (200, {}, [b"{}"])) as upstream:
        gateway = gateways(upstream.url)
        for key in ("ann", "bob"):
            http().post(f"{gateway.url}{PATHS[CHAT]}?key={key}", json=HELLO, headers={"x-worktop-session": "s"})
        assert len({info.key.tenant for info in gateway.engine.store.sessions(None, None)}) == 2


@pytest.mark.parametrize("observe", [False, True])
def test_users_of_one_account_cannot_go_on_from_a_history_at_the_provider(gateways, provider, observe):
    gateway = gateways(access={"jwt_secret": "s" * 32}, gateway={"upstream_key": "held", "observe": observe})
    token = jwt.encode({"sub": "bob", "exp": time.time() + 100}, "s" * 32)
    for api, field in ((RESPONSES, "previous_response_id"), (RESPONSES, "conversation"), (CLAUDE, "thread")):
        refused = post(gateway, api, HELLO | {"input": "What did I say?", field: "anns"}, key=token)
        assert (refused.status_code, field in refused.text) == (403, True)
    assert not provider.received


def said(*parts):
    return [{"role": "user", "content": list(parts)}]


STORED = [
    (RESPONSES, {"input": [{"type": "item_reference", "id": "msg_1"}]}),
    (RESPONSES, {"input": [{"id": "msg_1"}]}),
    (RESPONSES, {"input": [{"type": "image_generation_call", "id": "ig_1"}]}),
    (RESPONSES, {"input": [{"type": "reasoning", "id": "rs_1", "summary": []}]}),
    (RESPONSES, {"input": said({"type": "input_file", "file_id": "f"})}),
    (RESPONSES, {"input": [{"type": "function_call_output", "call_id": "c", "output": [{"file_id": "f"}]}]}),
    (RESPONSES, {"input": "Hi", "prompt": {"id": "p", "variables": {"v": {"type": "input_file", "file_id": "f"}}}}),
    (RESPONSES, {"prompt": {"id": "p", "variables": {"input": {"type": "input_file", "file_id": "f"}}}}),
    (RESPONSES, {"input": "Hi", "tools": [{"type": "file_search", "vector_store_ids": ["v"]}]}),
    (RESPONSES, {"input": "Hi", "tools": [{"type": "code_interpreter", "container": "c"}]}),
    (RESPONSES, {"input": "Hi", "tools": [{"type": "code_interpreter", "container": {"file_ids": ["f"]}}]}),
    (CHAT, {"messages": said({"type": "file", "file": {"file_id": "f"}})}),
    (CHAT, {"messages": [{"role": "assistant", "audio": {"id": "a"}}]}),
    (CLAUDE, {"messages": said({"type": "document", "source": {"type": "file", "file_id": "f"}})}),
    (CLAUDE, {"messages": said({"type": "container_upload", "file_id": "f"})}),
    (CLAUDE, {"messages": HELLO["messages"], "container": {"id": "c"}}),
]


def test_users_of_one_account_cannot_name_what_the_provider_has_stored(gateways):
    token = jwt.encode({"sub": "bob", "exp": time.time() + 100}, "s" * 32)
    with raw_upstream(lambda _: (200, {}, [b"{}"])) as upstream:
        gateway = gateways(upstream.url, access={"jwt_secret": "s" * 32}, gateway={"upstream_key": "held"})
        for api, fields in STORED:
            assert post(gateway, api, {"model": "m"} | fields, key=token).status_code == 403, fields
        assert not upstream.received

        own_tool = {"name": "open", "input_schema": {"type": "object", "properties": {"file_id": {"type": "string"}}}}
        use = {"type": "tool_use", "id": "c", "name": "open", "input": {"file_id": "f"}}
        messages = [*HELLO["messages"], {"role": "assistant", "content": [use]}]
        assert post(gateway, CLAUDE, HELLO | {"messages": messages, "tools": [own_tool]}, key=token).status_code == 200


def test_users_of_one_account_cannot_have_what_is_stored_counted(gateways):
    routes = {CHAT: "input_tokens", RESPONSES: "input_tokens", CLAUDE: "count_tokens"}
    headers = {"authorization": "Bearer " + jwt.encode({"sub": "bob", "exp": time.time() + 100}, "s" * 32)}
    with raw_upstream(lambda _: (200, {}, [b"{}"])) as upstream:
        gateway = gateways(upstream.url, access={"jwt_secret": "s" * 32}, gateway={"upstream_key": "held"})

        def count(api, body):
            return http().post(f"{gateway.url}{PATHS[api]}/{routes[api]}", json=body, headers=headers).status_code

        for api, fields in [(RESPONSES, {"previous_response_id": "anns"}), *STORED]:
            assert count(api, {"model": "m"} | fields) == 403, fields
        assert not upstream.received
        assert [count(api, HELLO) for api in routes] == [200] * 3


@pytest.mark.parametrize("api", [CHAT, RESPONSES, CLAUDE])
def test_users_of_one_account_can_send_replies_and_reasoning_back(gateways, api):
    gateway = gateways(access={"jwt_secret": "s" * 32}, gateway={"upstream_key": "held"})
    talk = Conversation(api, model=MODELS[api]).user("Hello")
    client = Client(gateway, talk, key=jwt.encode({"sub": "bob", "exp": time.time() + 100}, "s" * 32))
    client.send()
    talk.user("And then?")
    assert client.send().text


def test_a_caller_with_no_key_cannot_name_a_user_of_the_library(gateways, provider):
    gateway = gateways()
    gateway.engine.memory.of("ann").remember("home city", "Oslo", standing=True)
    gateway.engine.fit(HELLO, session="s", user="ann")
    ann = {"x-worktop-user": "ann"}
    assert http().get(f"{gateway.url}/reports/s.1", headers=ann).status_code == 404
    assert http().post(gateway.url + PATHS[CHAT], json=HELLO, headers=ann).status_code == 200
    assert "Oslo" not in str(provider.received)
    assert len(gateway.engine.sessions(user="ann", credential="keyless")) == 1


def test_an_app_of_ones_own_lends_its_key_only_on_loopback(provider):
    engine = Engine(store="memory://", gateway={"upstream": provider.url, "upstream_key": "held"})
    hosts = ["service.test", "localhost"]
    with TestClient(create_app(engine)) as client:  # in this process, so the names are never looked up
        statuses = [client.post(f"http://{host}{PATHS[CHAT]}", json=HELLO).status_code for host in hosts]
    assert (statuses, len(provider.received)) == ([403, 200], 1)


@pytest.mark.parametrize("headers", [{}, {"x_worktop_session": "s"}])
def test_a_refused_key_leaves_nothing_and_erases_nothing(gateways, headers):
    statuses = [401, 401, 200, 401]
    with raw_upstream(lambda _: (statuses.pop(0), {}, [b"{}"])) as upstream:
        gateway = gateways(upstream.url)
        stored = []
        for _ in range(4):
            post(gateway, CHAT, HELLO | {"messages": HELLO["messages"] * (len(stored) + 1)}, **headers)
            stored.append(len(gateway.engine.store.sessions(None, None)))
        assert stored == [0, 0, 1, 1]


def test_one_users_overflow_does_not_shrink_anothers_window(gateways, provider):
    gateway = gateways(access={"jwt_secret": "s" * 32}, gateway={"upstream_key": "held"})
    ann, bob = (jwt.encode({"sub": user, "exp": time.time() + 100}, "s" * 32) for user in ("ann", "bob"))
    provider.script.append(Failure(400, "Invalid value: 'maximum context length is 5'", "invalid_value"))
    assert [post(gateway, CHAT, HELLO, key=token).status_code for token in (ann, bob)] == [400, 200]
