"""Settings, bad input, and recorded traffic."""

import copy
import gzip
import json
import random
from pathlib import Path

import pytest

from support import CHAT, CLAUDE, RESPONSES, Conversation, Refused, blocks, check, history
from support.formats import unmarked
from worktop import Engine, InvalidInput, LimitExceeded, SettingsError, WorktopError, count_tokens

TRAFFIC = Path(__file__).parents[3] / "shared" / "data" / "traffic.jsonl.gz"


def test_arguments_override_the_environment_which_overrides_the_file(engines, monkeypatch):
    Path("worktop.toml").write_text(
        "window = 1\nreserve = 1\nkeep_turns = 1\n[shares]\nnotes = 0.1\n[tools.getFare]\nshelf_life = '5m'"
    )
    for name, value in {"WINDOW": "2", "RESERVE": "2", "SHARES__DIGEST": "0.2", "LABEL_RESULTS": "true"}.items():
        monkeypatch.setenv(f"WORKTOP_{name}", value)
    settings = engines(window=3).settings
    assert (settings.window, settings.reserve, settings.keep_turns, settings.label_results) == (3, 2, 1, True)
    assert (settings.shares.notes, settings.shares.digest, settings.tools["getFare"].shelf_life) == (0.1, 0.2, "5m")


def test_a_misspelt_setting_is_named_with_its_source(monkeypatch):
    with pytest.raises(SettingsError, match=r"'keep_turn' in the arguments.*'keep_turns'"):
        Engine(keep_turn=2)
    Path("other.toml").write_text("[tools.lookup]\nshelflife = 5")
    with pytest.raises(SettingsError, match=r"'shelflife' in other\.toml.*'shelf_life'"):
        Engine(config="other.toml")
    monkeypatch.setenv("WORKTOP_WINDWO", "5")
    with pytest.raises(SettingsError, match=r"'windwo' in the environment.*'window'"):
        Engine()


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"window": 0}, "window"),
        ({"rewrite_at": 2}, "rewrite_at"),
        ({"shares": {"digest": -1}}, "shares.digest"),
        ({"tools": {"a": {"shelf_life": "soon"}}}, "shelf_life"),
        ({"config": "missing.toml"}, "missing.toml"),
        ({"store": "mysql://name:hush@host"}, "'mysql'"),
        ({"store": Path("w.db")}, "sqlite:///"),
    ],
)
def test_a_bad_setting_is_named(settings, named):
    with pytest.raises(SettingsError, match=named) as caught:
        Engine(**settings)
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize(
    ("api", "message", "named"),
    [
        (CHAT, "hello", r"messages\[2\]"),
        (CHAT, {"role": "robot", "content": "a"}, r"messages\[2\]\.role"),
        (CHAT, {"role": "user", "content": 7}, r"messages\[2\]\.content"),
        (CHAT, {"role": "user", "content": {1, 2}}, r"messages\[2\].*set"),
        (CHAT, {"role": "tool", "content": "a"}, r"messages\[2\]\.tool_call_id"),
        (CHAT, {"role": "user", "tool_calls": [{}]}, r"messages\[2\]\.tool_calls"),
        (CHAT, {"role": "assistant", "tool_calls": [{"id": "a"}]}, r"messages\[2\]\.tool_calls\[0\]\.function"),
        (RESPONSES, {"type": "function_call", "name": "a", "arguments": ""}, r"input\[1\]\.call_id"),
        (RESPONSES, {"type": "function_call", "call_id": "\ud800", "name": "a", "arguments": ""}, r"input\[1\]"),
        (CLAUDE, {"role": "user", "content": [{"type": "text"}]}, r"messages\[1\]\.content\[0\]\.text"),
        (CLAUDE, {"role": "user", "content": [{"type": "tool_use", "id": "a", "name": "b"}]}, r"content\[0\]"),
    ],
)
def test_a_bad_message_is_named_and_leaves_the_log_as_it_was(engine, api, message, named):
    talk = Conversation(api).user("Go.")
    session = engine.send(talk).session
    before = session.export()
    talk.messages.append(message)
    with pytest.raises(InvalidInput, match=named):
        engine.send(talk)
    assert session.export() == before


@pytest.mark.parametrize(
    "option",
    [
        {"session": ""},
        {"session": 7},
        {"session": "~a"},
        {"user": "a\0"},
        {"api": "gemini"},
        {"api": ["anthropic"]},
        {"window": -1},
        {"window": "8k"},
        {"notes": [7]},
        {"notes": 7},
        {"instructions": ["a"]},
        {"credential": 7},
    ],
    ids=str,
)
def test_a_bad_argument_is_named(engine, option):
    with pytest.raises(InvalidInput, match=next(iter(option))):
        engine.fit(Conversation().user("Go.").request(), **option)


def test_limits_are_refused_before_anything_is_stored(engine):
    deep = []
    for _ in range(100_000):
        deep = [deep]
    message = {"role": "user", "content": "a"}
    for fields in (
        {"messages": [message] * 200_001},
        {"messages": [message | {"content": "a" * 2**26}]},
        {"messages": [message | {"extra": deep}]},
        {"messages": [message], "tools": [{"function": {"name": "a", "parameters": deep}}]},
    ):
        with pytest.raises(LimitExceeded):
            engine.fit({"model": "gpt-4o", **fields}, session="s")
    assert engine.sessions() == []


def places(value):
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(child, dict | list):
            yield from places(child)


def test_no_damage_to_a_request_raises_an_untyped_error(api, engine):
    dice, talk, refused = random.Random(0), Conversation(api, messy=True), 0
    for _ in range(8):
        talk.advance()
    junk = [None, 7, -1.5, True, "", "\ud800", "tool_result", "system", [], [[]], [7], {}, {"type": []}, [{"type": {}}]]
    for _ in range(400):
        request = talk.request()
        holder, key = dice.choice(list(places(request)))
        holder[key] = copy.deepcopy(dice.choice(junk))
        try:
            engine.fit(request, session=dice.choice(["s", None]), window=dice.choice([1_500, 9_000]))
            count_tokens(request)
        except WorktopError:
            refused += 1
    assert 0 < refused < 400


@pytest.mark.skipif(not TRAFFIC.is_file(), reason="the recordings are not in ../shared/data")
def test_recorded_traffic_passes_through_intact(engines):
    engine, changed = engines(window=2_000_000, compact_json=False, working_size=0), []
    with gzip.open(TRAFFIC, "rt", encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    for row in rows:
        request = row["request"]
        fitted = engine.fit(copy.deepcopy(request), api=row["wire"])
        if meaning(fitted.request) != meaning(request):
            changed.append(row["id"])
            # Providers have let a blank text or a repeated id through, but do not promise to.
            with pytest.raises(Refused, match=r"blank|repeated"):
                check(request, row["wire"])
            check(fitted.request, row["wire"])
    assert len(changed) < len(rows) / 100


def meaning(request):
    around = {key: value for key, value in request.items() if key not in ("messages", "input", "system")}
    return unmarked(around), blocks([{"content": request.get("system")}, *(history(request) or [])])
