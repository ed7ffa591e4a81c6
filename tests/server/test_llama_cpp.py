"""Against a real llama.cpp server. Start one with `-c 1024 -np 1 --jinja`, and give its URL as LLAMA_SERVER_URL."""

import os

import pytest

from server.harness import Client, http, post, report
from support import CHAT, CLAUDE, RESPONSES, Conversation
from worktop.tokens import cached_tokens

URL = os.environ.get("LLAMA_SERVER_URL")
LIMITS = {CHAT: "max_tokens", RESPONSES: "max_output_tokens", CLAUDE: "max_tokens"}

pytestmark = pytest.mark.skipif(not URL, reason="LLAMA_SERVER_URL names no server")


@pytest.fixture
def window():
    http().timeout = 300
    return http().get(f"{URL}/props").json()["default_generation_settings"]["n_ctx"]


def note(number):
    return f"Note {number}: parcel P{number * 7919} left depot {number % 9} and is due on day {number}. " * 3


def test_a_real_overflow_teaches_the_window(gateways, window):
    gateway, talk = gateways(URL, window=100_000), Conversation(CHAT, model="local", tools=())
    for number in range(window // 30):
        talk.user(note(number)).reply("Noted.")
    reply = post(gateway, CHAT, talk.user("Which parcel was last?").request(max_tokens=8))
    assert reply.status_code == 200
    first, second = report(gateway, reply.headers["x-worktop-report"]).json()["reports"]
    assert second["window"] <= window < first["window"]


@pytest.mark.parametrize(("api", "stream"), [(CHAT, True), (CLAUDE, True), (RESPONSES, False)])
def test_a_chat_several_times_the_window_completes_with_cache_hits(gateways, window, api, stream):
    talk = Conversation(api, model="local", tools=())
    gateway = gateways(URL, window=None, shares={"digest": 0.2})  # so small a window has little room beside a digest
    client, read, cached, said = Client(gateway, talk, stream), 0, 0, 0
    while said < 3 * window:
        text = note(len(talk.messages))
        talk.user(text)
        seen = client.send(**{LIMITS[api]: 8})
        hit = cached_tokens(seen.reply.usage.model_dump(), api)
        read, cached = read + seen.tokens + (hit if api == CLAUDE else 0), cached + hit
        said += len(http().post(f"{URL}/tokenize", json={"content": text}).json()["tokens"])
    print(f"{api}: {said} tokens said, window {window}, {cached} of {read} input tokens cached")
    assert cached > read / 2
