"""What one caller can reach of another's, and what a stranger leaves behind."""

import time

import jwt
import pytest

from server.harness import PATHS, http, post, raw_upstream
from support import CHAT, CLAUDE, RESPONSES, Failure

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
