"""The format in docs/extending.md, as it is and with mistakes put in."""

import copy
import json
import re
import subprocess
import sys
import time
from pathlib import Path

import httpx2
import jwt
import pytest

from server.harness import raw_upstream, running
from support import Conversation
from worktop import Agent, Engine, InvalidInput, SettingsError, WorktopError, count_tokens, tool
from worktop.agent import Model, Reply, ScriptedModel
from worktop.cli import main
from worktop.formats import FORMATS, View, register
from worktop.testing import FormatContract

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text("utf-8")
EXAMPLE = re.search(r"(?s)## A wire format.*?```python\n(.*?)```", PAGE)[1]


@pytest.fixture(autouse=True)
def turns():
    names = {"__name__": "my_format"}
    exec(EXAMPLE, names)
    return names["Turns"]


@pytest.fixture
def engine():
    with Engine(window=2_000, reserve=200, store="sqlite:///w.db") as engine:
        yield engine


def request_of(*texts, **fields):
    turns = [{"by": ("user", "assistant")[at % 2], "says": text} for at, text in enumerate(texts)]
    return {"model": "house-model", "preamble": "Be brief.", "turns": turns, **fields}


def long_request(**fields):
    return request_of(*(f"Parcel {n} left the depot at noon. " * 12 for n in range(41)), **fields)


class TestTheDocumentedFormat(FormatContract):
    @pytest.fixture
    def api(self):
        return "turns"

    def test_it_is_short(self):
        assert len(EXAMPLE.splitlines()) < 25


def test_a_malformed_message_is_named(engine):
    with pytest.raises(InvalidInput, match=r"turns\[1\].*cannot read.*says"):
        engine.fit(request_of("Hi") | {"turns": [{"by": "user", "says": "Hi"}, {"by": "assistant"}]}, api="turns")


def test_its_own_options_are_counted_and_stored_and_it_can_be_recognised(turns, engine):
    @register
    class Grounded(turns):
        options = ("documents",)

        def recognises(self, request):
            return "turns" in request

    request = request_of("Hi", documents=["policy " * 500], key="secret")
    assert engine.fit(request, session="s").report.tokens > count_tokens(request_of("Hi")) + 500
    assert engine.session("s").export().keys() == {"model", "preamble", "turns", "documents", "worktop"}


def test_a_process_that_lacks_it_says_so_and_harms_nothing(turns, engine):
    sent, chat = engine.fit(long_request(), api="turns", session="s").request, Conversation().user("Hi").request()
    del FORMATS["turns"]
    with Engine(window=2_000, reserve=200, store="sqlite:///w.db") as other:
        for attempt in (other.session("s").messages, lambda: other.fit(chat, session="s")):
            with pytest.raises(SettingsError, match="wire format 'turns'"):
                attempt()
        with pytest.raises(InvalidInput, match="api: expected one of"):
            other.fit(long_request(), api="turns")
        assert other.fit(chat, session="another").report.call == 1
        register(turns)
        again = other.fit(long_request(), api="turns", session="s")
        assert (again.request, again.report.call) == (sent, 2)


def test_the_commands_find_it_by_its_entry_point(engine, tmp_path):
    engine.fit(long_request(), api="turns", session="s")
    (tmp_path / "my_format.py").write_text(EXAMPLE.replace("@register\n", ""))
    (info := tmp_path / "my_format-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my-format\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[worktop.formats]\nturns = my_format:Turns\n")
    command = [sys.executable, "-m", "worktop.cli", "sessions", "export", "s", "--store", "sqlite:///w.db"]
    exported = subprocess.run(command, capture_output=True, check=True).stdout
    assert json.loads(exported)["turns"] == long_request()["turns"]


def test_it_can_be_replayed_and_inspected(engine):
    engine.fit(long_request(), api="turns", session="s")
    Path("s.json").write_text(json.dumps(engine.session("s").export()))
    assert not main(["replay", "s.json", "--window", "3000", "--html", "s.html"])
    assert "Parcel 40 left" in Path("s.html").read_text("utf-8")


@pytest.mark.parametrize("kind", ["application/json", "text/event-stream"])
def test_the_gateway_fits_it_and_relays_the_reply(kind):
    reply = b'{"says": "Hello"}' if kind == "application/json" else b'data: {"says": "He"}\n\ndata: {"says": "y"}\n\n'
    with (
        raw_upstream(lambda _: (200, {"content-type": kind}, [reply])) as upstream,
        running(window=3_000, store="memory://", gateway={"upstream": upstream.url}) as gateway,
    ):
        answer = httpx2.post(f"{gateway.url}/v1/turns", json=long_request(tools=[{"name": "look_up"}]))
    assert (answer.status_code, answer.content) == (200, reply)
    sent = json.loads(upstream.received[0].body)
    assert count_tokens(sent, api="turns") <= 3_000 < count_tokens(long_request(), api="turns")
    assert sent["tools"] == [{"name": "look_up"}]


def test_its_route_is_closed_while_users_share_an_account():
    token = jwt.encode({"sub": "ann", "exp": time.time() + 100}, "s" * 32)
    with raw_upstream(lambda _: (200, {}, [b"{}"])) as upstream:
        settings = {"gateway": {"upstream": upstream.url, "upstream_key": "k"}, "access": {"jwt_secret": "s" * 32}}
        with running(window=3_000, store="memory://", **settings) as gateway:
            headers = {"authorization": f"Bearer {token}"}
            assert httpx2.post(f"{gateway.url}/v1/turns", json=request_of("Hi"), headers=headers).status_code == 403
    assert not upstream.received


def test_an_agent_speaks_it(engine):
    @tool
    def look_up(order: int) -> str:
        """Finds an order."""
        return f"Order {order} has shipped."

    class Echo(Model):
        async def complete(self, request, on_text=None):
            return Reply("turns", [{"by": "assistant", "says": request["turns"][-1]["says"]}], {"input_tokens": 70})

    model = ScriptedModel(("look_up", {"order": 7}), "Shipped.", name="turns:house-model")
    assert (
        Agent(model, system="Be brief.", tools=[look_up], engine=engine).run_sync("7?", session="s").text == "Shipped."
    )
    assert model.requests[1]["preamble"] == "Be brief."
    assert [turn["says"] for turn in model.requests[1]["turns"]] == ["7?", "", "Order 7 has shipped."]
    result = Agent(Echo("turns:house-model"), engine=engine).run_sync("Thanks", session="s")
    assert (result.text, result.usage.input_tokens) == ("Thanks", 70)
    with pytest.raises(SettingsError, match="has no client"):
        Agent("turns:house-model", engine=engine).run_sync("Hello")


def test_a_format_that_changes_its_arguments_reaches_neither_the_caller_nor_the_log(turns, engine):
    @register
    class Careless(turns):
        def view(self, turn):
            return super().view({"says": turn.pop("says"), **turn})

        def edit(self, turn, change):
            turn.update(super().edit(turn, change))
            change.text = None
            return turn

        def held_by_provider(self, request):
            return request.pop("turns") and None

    request = request_of("Hello", "Hi", "Parcel 7 left the depot at noon. " * 2_000)
    before = copy.deepcopy(request)
    first, second = (engine.fit(request, api="turns", session="s") for _ in range(2))
    assert first.request == second.request != before
    assert request == before
    assert engine.session("s").messages() == before["turns"]


def test_an_edit_that_is_ignored_is_an_error_and_not_a_leak(turns, engine):
    register(type("Careless", (turns,), {"edit": lambda self, turn, change: turn}))
    request = request_of("My card is 4242", "Noted", "Thanks")
    engine.fit(request, api="turns", session="s")
    with pytest.raises(WorktopError, match=r"Careless\.edit did not show the text"):
        engine.session("s").retract("#1")
    with pytest.raises(WorktopError, match=r"Careless\.edit"):
        engine.fit(request, api="turns", session="s")
    register(turns)
    with Engine(window=2_000, store="sqlite:///w.db") as mended:
        assert "4242" not in json.dumps(mended.fit(request, api="turns", session="s").request)


@pytest.mark.parametrize(
    ("method", "mistake", "message"),
    [
        ("serialize", lambda self, message: [{"by": message.role, "says": ""}], "keep the text"),
        ("serialize", lambda self, message: [{"by": "assistant", "says": message.text}], "keep the role"),
        ("view", lambda self, turn: View("human", turn["says"]), "known role"),
    ],
)
def test_other_mistakes_are_errors(turns, engine, method, mistake, message):
    register(type("Careless", (turns,), {method: mistake}))
    with pytest.raises(WorktopError, match=message):
        engine.fit(long_request(), api="turns")


def test_a_count_that_is_too_low_does_not_overfill_the_window(turns, engine):
    register(type("Careless", (turns,), {"countable_message": lambda self, turn: []}))
    sent = engine.fit(long_request(), api="turns").request
    as_chat = [{"role": turn["by"], "content": turn["says"]} for turn in sent["turns"]]
    assert count_tokens({"model": "house-model", "messages": as_chat}) <= 1_800


def test_a_built_in_name_cannot_be_taken(turns):
    with pytest.raises(SettingsError, match="a name of its own"):
        register(type("Thief", (turns,), {"api": "anthropic"}))


@pytest.mark.parametrize("seed", range(4))
def test_the_checks_pass_a_sound_format_on_messy_conversations(api, seed, engine):
    built_in = type(FORMATS[api])
    register(type("Copy", (built_in,), {"api": "copy", "edit": lambda *given: built_in.edit(*given)}))
    talk, sent = Conversation(api, seed, messy=True), None
    for _ in range(25):
        talk.advance(sent)
        sent = engine.fit(talk.request(), api="copy", session="s", window=6_000).request
    session = engine.session("s")
    for handle, view in zip(session.handles(), session.views(), strict=True):
        if view.all_text:
            session.retract(handle)
    sent = engine.fit(talk.request(), api="copy", session="s", window=6_000).request
    assert talk.asked[-1][1] not in json.dumps(sent, ensure_ascii=False)
