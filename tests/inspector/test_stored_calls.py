import json

import pytest
from starlette.testclient import TestClient

from support import APIS, CHAT, Conversation
from worktop import Engine, SettingsError
from worktop.inspector.app import PAGE_SIZE, inspector_app
from worktop.inspector.calls import Calls
from worktop.inspector.page import standalone
from worktop.inspector.transcript import transcript
from worktop.log import records
from worktop.stores import Cursor, Key

KEY = Key("", "", "s")
TOKEN = "a-token-for-the-tests"
AUTHORISED = {"authorization": f"Bearer {TOKEN}"}


def stored(engine, **options):
    return list(Calls(KEY, [records.decode(body) for body in engine.store.read(KEY, Cursor())[1]], **options))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("api", APIS)
def test_each_call_is_rebuilt_as_it_was_sent(engine, api, seed):
    talk, fits = Conversation(api, seed, messy=True), []
    for call in range(40):
        talk.advance(fits[-1].request if fits else None, edits=True)
        extras = {"notes": [f"note {call}"], "instructions": "Be brief."} if call % 7 == 3 else {}
        fits.append(engine.fit(talk.request(), session="s", api=api, **extras))
        if call == 20:
            fits[-1].session.retract("#1", correction="Corrected.")
    calls = stored(engine, show_retracted=True)
    assert any(call.report.rewrite for call in calls)
    # A running engine counts a corrected message again, which moves only its figures for sending everything.
    assert [call.report for call in calls[:21]] == [fitted.report for fitted in fits[:21]]
    assert [(c.report.layers, c.report.changes) for c in calls] == [(f.report.layers, f.report.changes) for f in fits]
    assert [call.request for call in calls] == [fitted.request for fitted in fits]


def test_chosen_tools_rules_and_selected_notes_are_rebuilt_too():
    with Engine(window=3_000, store="memory://", max_tools=2, rules=["Be kind."], evidence_first=True) as engine:
        engine.knowledge.add("refunds", "A refund takes five days.")
        talk = Conversation(CHAT, tools=["refund", "book", "seat", "meal"]).user("hello")
        fits = [engine.fit(talk.reply("Hi").user(f"A {word}?").request(), session="s") for word in ("refund", "meal")]
        assert len(fits[0].request["tools"]) == 2 and fits[0].report.citations
        assert [call.request for call in stored(engine)] == [fitted.request for fitted in fits]
        assert b"2 of 4" in standalone(engine.store, {KEY: "a"})


def test_it_says_what_broke_the_cache(engine):
    talk = Conversation(CHAT).user("hello")
    engine.fit(talk.request(), session="s")
    engine.fit(talk.chat(1).request(), session="s", instructions="Be brief.")
    engine.fit(talk.chat(1).request(), session="s")
    talk.messages[-1]["content"] = "edited"
    engine.fit(talk.request(), session="s")
    talk.system = "Another prompt."
    engine.fit(talk.chat(1).request(), session="s")
    assert [call.broken_by for call in stored(engine)] == [
        "it is the first call",
        None,
        "the last call's instructions were for that call only",
        "the history was edited",
        "the system prompt changed",
    ]


@pytest.mark.parametrize("api", APIS)
def test_retracted_text_is_withheld_from_earlier_calls_and_their_digests(engine, api):
    talk = Conversation(api).user("hello").reply("Hi").user("My card is 4111-7788.")
    engine.fit(talk.request(), session="s", api=api)
    engine.fit(talk.step('{"pin": "PIN-9917", "ok": true}', id="secret001").request(), session="s", api=api)
    for _ in range(6):
        fitted = engine.fit(talk.chat(3, length=120).request(), session="s", api=api)
    assert fitted.report.layers["digest"] and "4111-7788" in json.dumps(fitted.request)
    fitted.session.retract("#3", correction="My card is 5500-1234.")
    fitted.session.retract(call_id="secret001")
    last = engine.fit(talk.chat(1).request(), session="s", api=api)

    def seen(**options):
        client = TestClient(inspector_app(engine.store, TOKEN, **options), headers=AUTHORISED)
        return client.get("/api/session?session=s").text + client.get("/api/sessions").text

    assert [text in seen() for text in ("4111-7788", "PIN-9917", "5500-1234")] == [False, False, True]
    assert "4111-7788" in seen(show_retracted=True) and "PIN-9917" in seen(show_retracted=True)
    assert stored(engine)[-1].request == last.request


def test_an_erased_memory_is_gone_from_the_store_and_from_earlier_calls(tmp_path):
    with Engine(window=3_000, store=f"sqlite:///{tmp_path}/w.db") as engine:
        ann = engine.memory.of("ann", workflow="trip")
        ann.remember("home city", "Tromsoe", standing=True)
        ann.remember("booking code", "ZX81", scope="workflow", standing=True)
        fitted = engine.fit(Conversation(CHAT).user("hello").request(), session="s", user="ann", workflow="trip")
        client = TestClient(inspector_app(engine.store, TOKEN), headers=AUTHORISED)

        def seen():
            text = client.get("/api/session?session=s&user=ann").text
            return [word in text for word in ("Tromsoe", "ZX81", "[Erased.]")]

        assert "Tromsoe" in str(fitted.request) and seen() == [True, True, False]
        ann.forget("home city")
        assert seen() == [False, True, True]
        assert not any(b"Tromsoe" in file.read_bytes() for file in tmp_path.iterdir())


def test_a_file_holds_each_message_once(engine):
    talk = Conversation(CHAT).user("Please look into the parcel UNIQUE-31415.")
    for _ in range(50):
        engine.fit(talk.chat(1, length=10).request(), session="s", window=100_000)
    html = standalone(engine.store, {KEY: "a"}).decode()
    assert html.count("UNIQUE-31415") == 2  # and as the session's opening in the list
    assert html.count(talk.messages[9]["content"]) == 1


def test_each_call_s_history_follows_from_the_last_across_branches(engine):
    histories = ["a", "abc", "abcde", "abx", "abcdefg", "abxyz", "q", "qrs"]
    for history in histories:
        messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(history)]
        engine.fit({"model": "gpt-4.1", "messages": messages}, session="s")
    numbers, held = {text: number for number, text in enumerate("abcdexfgyzqrs", 1)}, []
    for call, history in zip(transcript(KEY, engine.store.read(KEY, Cursor())[1])["calls"], histories, strict=True):
        kept, *new = call["history"]
        held[kept:] = new
        assert held == [numbers[text] for text in history]


def test_data_needs_the_token(engine):
    engine.fit(Conversation().user("private words").request(), session="s", user="u", credential="key")
    client = TestClient(inspector_app(engine.store, TOKEN))
    assert "private words" not in client.get("/").text
    for path in ("/api/sessions", "/api/session?session=s", f"/api/sessions?token={TOKEN}"):
        for header in (b"", b"Bearer ", b"Bearer wrong", "Bearer 令牌".encode()):
            assert client.get(path, headers={"authorization": header}).status_code == 401
    (row,) = client.get("/api/sessions", headers=AUTHORISED).json()["sessions"]
    assert row["opening"] == "private words"
    assert client.get("/api/session", params=row, headers=AUTHORISED).status_code == 200
    assert client.get("/api/session?session=s", headers=AUTHORISED).status_code == 404
    with pytest.raises(SettingsError, match="at least 16"):
        inspector_app(engine.store, "")


def test_the_list_is_paged_and_filtered_and_survives_a_damaged_session(engine):
    for number in range(PAGE_SIZE + 2):
        engine.fit(Conversation().user("hello").request(), session=f"s{number}", user=f"User{number}")
    engine.store.append(Key("", "", "damaged"), Cursor(), b"\xc1")
    get = TestClient(inspector_app(engine.store, TOKEN), headers=AUTHORISED).get
    assert len(get(f"/api/sessions?start={PAGE_SIZE}").json()["sessions"]) == 3
    assert [row["session"] for row in get("/api/sessions?filter=user7").json()["sessions"]] == ["s7"]
    assert "damaged" in get("/api/sessions?filter=damaged").json()["sessions"][0]["opening"]
    assert "damaged" in get("/api/session?session=damaged").json()["error"]
    assert get("/api/sessions?start=-1").status_code == 400
