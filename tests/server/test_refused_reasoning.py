"""Reasoning is signed over what was sent, of which a session that is new to the gateway has no record."""

import json

from server.harness import Client, post
from support import CLAUDE, Conversation, Failure, Reply, ToolCall, words


def test_a_conversation_goes_on_under_a_new_key(gateway, provider, stream):
    talk = Conversation(CLAUDE, model="claude-opus-5-5").user("Check the stock.")
    for step, key in enumerate(["old"] * 3 + ["new"] * 3):
        provider.script.append(Reply(calls=[ToolCall("lookup", {}, f"c{step}")], thinking=f"Thought {step}."))
        Client(gateway, talk, stream, key).send()
        talk.results((f"c{step}", json.dumps([{"shelf": f"{step}-{at}", "count": at} for at in range(9)])))
    assert [bool(one.refused) for one in provider.received] == [False] * 3 + [True] + [False] * 3
    last = words(provider.received[-1].body)
    assert "Thought 2." not in last and "Thought 3." in last and "Thought 4." in last


def test_a_second_refusal_stands(gateway, provider):
    provider.script += [Failure(400, "The block is bound to a different conversation.")] * 3
    assert post(gateway, CLAUDE, Conversation(CLAUDE).user("Hi").request()).status_code == 400
    assert len(provider.received) == 2
