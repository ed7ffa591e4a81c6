from pathlib import Path

import pytest

from worktop import Engine


def store(*texts, session="s1", url=None, **owner):
    messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
    with Engine(store=url) as engine:
        return engine.fit({"model": "gpt-4.1", "messages": messages}, session=session, **owner).report


@pytest.mark.parametrize("options", [(), ("--store", "sqlite:///typo/w.db")])
def test_no_command_creates_a_store(cli, options):
    assert cli("sessions", "list", "--json", *options).json() == []
    for command in ("show", "export", "delete"):
        assert "no store" in cli("sessions", command, "s1", *options).error()
    assert not list(Path().iterdir())


def test_the_store_comes_from_the_settings(cli):
    store("Hello", url="sqlite:///w.db")
    Path("other.toml").write_text('store = "sqlite:///w.db"')
    assert "s1" in cli("sessions", "list", "--config", "other.toml").out


def test_sessions_of_one_name_are_told_apart_by_user(cli):
    store("I am Ada.", user="ada")
    store("I am Bo.", user="bo")
    assert [one["user"] for one in cli("sessions", "list", "--json").json()] == ["bo", "ada"]
    assert "bo" not in cli("sessions", "list", "--user", "ada").out
    assert cli("sessions", "show", "s1", "--user", "bo").out == "#1 user\n  I am Bo.\n"
    assert "--user" in cli("sessions", "delete", "s1").error()
    assert cli("sessions", "delete", "s1", "--user", "ada").status == 0
    assert [one["user"] for one in cli("sessions", "list", "--json").json()] == ["bo"]


def test_an_operator_reaches_a_session_by_its_credential_s_hash(cli):
    store("From a caller.", credential="sk-example")
    assert "--tenant" in cli("sessions", "show", "s1").error()
    tenant = cli("sessions", "list").out.splitlines()[1].split()[1]
    store("From the program.")
    assert "From a caller." in cli("sessions", "show", "s1", "--tenant", tenant).out
    assert cli("sessions", "delete", "s1", "--tenant", tenant).status == 0
    assert [one["tenant"] for one in cli("sessions", "list", "--json").json()] == [""]


def test_an_export_can_be_replayed(cli):
    report = store("你好", "您好", "我想改签")
    Path("s1.json").write_text(cli("sessions", "export", "s1").out, encoding="utf-8")
    (conversation,) = cli("replay", "s1.json", "--json").json()["conversations"]
    assert [call["call"] for call in conversation["calls"]] == [1, 2]
    assert conversation["calls"][-1]["tokens"] == report.tokens


def test_show_cuts_long_messages_and_hides_retracted_ones(cli):
    store("word " * 1000 + "END", "wrong", "Thanks")
    with Engine() as engine:
        engine.session("s1").retract("#2")
    shown = cli("sessions", "show", "s1").out
    assert "END" not in shown
    assert "#2 assistant\n  [retracted]" in shown
    assert cli("sessions", "show", "s1", "1").out.endswith("END\n")


def test_users_text_stays_text(cli):
    text = "[/bold] :smile: \x1b]0;title\x07 \x9b2J \ud83d"
    store(text, session="[red]\x9b1m")
    assert "[red]\\u009b1m" in cli("sessions", "list").out
    shown = cli("sessions", "show", "[red]\x9b1m").out
    assert "[/bold] :smile: \\u001b]0;title\\u0007 \\u009b2J \\ud83d" in shown
    exported = cli("sessions", "export", "[red]\x9b1m")
    assert "\x9b" not in exported.out
    assert exported.json()["messages"][0]["content"] == text


def test_a_table_is_aligned_by_the_width_of_its_characters(cli):
    store("hi", session="会话", user="ann")
    heading, row = cli("sessions", "list").out.splitlines()
    assert heading.startswith("session  user  tenant  records  updated")
    assert row.startswith("会话     ann                 1  2")
