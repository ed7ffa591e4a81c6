import json
import subprocess
import sys
from pathlib import Path

import pytest

from support import Conversation
from worktop import count_tokens
from worktop.evaluation import files

EXAMPLES = Path(__file__).parents[2] / "examples" / "conversations"

SYSTEM = {"role": "system", "content": "Be brief."}
ASK, ANSWER = {"role": "user", "content": "订单 A-17 到哪了？"}, {"role": "assistant", "content": "已发货。"}
FUNCTION = {"name": "find", "arguments": "{}"}
HISTORIES = {
    "openai-chat": [
        ASK,
        {"role": "assistant", "tool_calls": [{"id": "c1", "type": "function", "function": FUNCTION}]},
        {"role": "tool", "tool_call_id": "c1", "content": "shipped"},
        ANSWER,
    ],
    "openai-responses": [
        ASK,
        {"type": "reasoning", "id": "rs_1", "summary": []},
        {"type": "function_call", "call_id": "c1", **FUNCTION},
        {"type": "function_call_output", "call_id": "c1", "output": "shipped"},
        ANSWER,
    ],
    "anthropic": [
        ASK,
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "find", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "shipped"}]},
        ANSWER,
    ],
}
CHAT = HISTORIES["openai-chat"]


def dumps(value, **options):
    return json.dumps(value, ensure_ascii=False, **options)


def lines(*values):
    return "".join(f"{dumps(value)}\n" for value in values)


def body(api, history):
    return {
        "openai-chat": {"messages": [SYSTEM, *history]},
        "openai-responses": {"instructions": SYSTEM["content"], "input": history},
        "anthropic": {"system": SYSTEM["content"], "messages": history},
    }[api]


@pytest.fixture
def replay(cli):
    def run(content, *options):
        Path("对话.json").write_bytes(content.encode() if isinstance(content, str) else content)
        return cli("replay", "对话.json", *options)

    return run


def calls_in_each(outcome):
    return [len(conversation["calls"]) for conversation in outcome.json()["conversations"]]


@pytest.mark.parametrize("api", HISTORIES)
@pytest.mark.parametrize(
    "save",
    [
        lambda api: dumps(body(api, HISTORIES[api]), indent=2),
        lambda api: dumps([SYSTEM, *HISTORIES[api]]),
        lambda api: lines(SYSTEM, *HISTORIES[api]),
        lambda api: lines({"custom_id": "1", "body": body(api, HISTORIES[api])}),
        lambda api: lines(body(api, [ASK]), body(api, HISTORIES[api][:-1])),
    ],
    ids=["request", "list", "message a line", "batch", "request log"],
)
def test_every_shape_of_file_gives_the_same_calls(replay, api, save):
    (conversation,) = replay(save(api), "--json", "--model", "gpt-4.1").json()["conversations"]
    requests = [body(api, history) | {"model": "gpt-4.1"} for history in ([ASK], HISTORIES[api][:-1])]
    assert [call["api"] for call in conversation["calls"]] == [api, api]
    assert [call["tokens"] for call in conversation["calls"]] == [count_tokens(one, api=api) for one in requests]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(replay, encoding):
    saved = lines(*CHAT).replace("\n", "\r\n\r\n").encode(encoding)
    assert replay(saved, "--json").json() == replay(lines(*CHAT), "--json").json()


def test_unrelated_lines_are_separate_conversations(replay):
    other = [{"role": "user", "content": "Hello"}]
    assert calls_in_each(replay(lines({"messages": CHAT}, other), "--json")) == [2, 1]
    assert calls_in_each(replay(dumps([CHAT, other]), "--json")) == [2, 1]
    assert "All 2 conversations\nCalls: 3." in replay(lines(CHAT, other)).out


def test_a_request_log_may_interleave_conversations_and_retry(replay):
    other = [{"role": "user", "content": "Hello"}, ANSWER, ASK]
    assert calls_in_each(replay(lines(CHAT[:1], other[:1], CHAT[:3], CHAT[:3], other), "--json")) == [2, 2]


def test_a_request_log_keeps_each_call_s_own_system_prompt(replay):
    later = {"role": "system", "content": "Be thorough."}
    (conversation,) = replay(lines([SYSTEM, ASK], [later, *CHAT[:3]]), "--json").json()["conversations"]
    assert "system prompt" in conversation["calls"][1]["rewrite"]


def test_a_missing_model_is_assumed_aloud(replay):
    assert "is assumed" in replay(dumps(CHAT)).out
    assert "is assumed" not in replay(dumps(CHAT), "--model", "qwen-plus").out


def test_an_unknown_model_needs_a_window_and_is_costed_in_tokens(replay):
    assert "--window" in replay(dumps(CHAT), "--model", "our-own").error()
    assert "uncached tokens" in replay(dumps(CHAT), "--model", "our-own", "--window", 4000).out


def test_find_tells_when_a_text_was_in_the_window(replay):
    shown = replay(dumps(CHAT), "--find", "订单 A-17", "--find", "shipped", "--find", "lost").out
    assert "订单 A-17 was in the window on calls 1-2.\nshipped was in the window on call 2.\n" in shown
    assert "lost was in the window on no call." in shown


def test_replay_stores_nothing(replay, monkeypatch):
    monkeypatch.setenv("WORKTOP_STORE", "sqlite:///real.db")
    assert replay(dumps(CHAT)).status == 0
    assert [path.name for path in Path().iterdir()] == ["对话.json"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no message"),
        ("[]", "no message"),
        (dumps([SYSTEM]), "no message"),
        ("42", "expected a request"),
        ('{"conversations": []}', "expected a request"),
        ('{"messages": "hello"}', "messages: expected a list"),
        (lines(ASK) + '{"role": "assist', "line 2"),
        (lines(CHAT, [ASK, {"role": "bot"}]), "line 2: messages[1].role"),
        (dumps([ASK, None]), "messages[1]"),
        (dumps(CHAT).encode("gbk"), "UTF-8"),
        (dumps({"model": 4, "messages": CHAT}), "model: expected a string"),
        (dumps({"input": "Go on.", "previous_response_id": "resp_1"}), "held by the provider"),
        pytest.param("[" * 1_000_000, "nested", id="deep file"),
        pytest.param('{"role": "user", "x": ' + "[" * 200 + "]" * 200 + "}", "nested", id="deep message"),
        pytest.param("9" * 5000, "digits", id="long number"),
    ],
)
def test_a_bad_file_gets_one_line_that_names_it(replay, content, cause):
    line = replay(content).error()
    assert "对话.json" in line
    assert cause in line


def test_the_size_limit(replay, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", len(dumps(CHAT).encode()))
    assert replay(dumps(CHAT)).status == 0
    assert "over the limit" in replay(dumps(CHAT) + " ").error()


def test_other_mistakes_get_one_line(cli, replay):
    assert "missing.json" in cli("replay", "missing.json").error()
    assert "--windw" in cli("replay", "x", "--windw", 1).error()
    assert "call 1: No room" in replay(dumps(CHAT), "--window", 100, "--reserve", 100).error()


@pytest.mark.parametrize(
    ("name", "window", "fact"),
    [("flight-support.zh.json", 4000, "YS20270109-58316"), ("incident.en.json", 6000, "INC-48213")],
)
def test_the_examples_outgrow_the_window_and_keep_their_early_fact(cli, name, window, fact):
    result = cli("replay", EXAMPLES / name, "--window", window, "--find", fact, "--json").json()
    (conversation,) = result["conversations"]
    calls = conversation["calls"]
    assert calls[-1]["full_tokens"] > window
    assert all(call["tokens"] + call["reserve"] <= window for call in calls)
    assert conversation["found"][fact] == list(range(2, len(calls) + 1))
    assert result["total"]["cost"] == pytest.approx(sum(call["cost"] for call in calls))


def test_help_loads_nothing_slow():
    script = "import sys; from worktop.cli import main; main(['--help']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "replay" in loaded
    assert not {"rich.console", "tiktoken", "genai_prices", "pydantic"} & set(loaded)


def test_a_replay_sends_nothing_to_the_configured_embedder(cli, monkeypatch):
    asked = []
    monkeypatch.setenv("WORKTOP_EMBEDDER", "openai:embedder")
    monkeypatch.setattr("httpx2.Client.post", lambda *arguments, **named: asked.append(named))
    Path("long.json").write_text(json.dumps(Conversation().user("Go.").chat(40).request()))
    assert cli("replay", "long.json", "--window", 2_000, "--json").json()["total"]["rewrites"]
    assert asked == []
