"""Recall and find_tools, without the client knowing."""

import pytest

from server.harness import MODELS, SECRET, Client, long_talk, post, report
from support import CHAT, CLAUDE, RESPONSES, Conversation, Failure, Reply, ToolCall, blocks, history, words
from support.formats import rough_count
from worktop.formats import tool_name

RECALL = ToolCall("recall", {"handle": "#6"})
LOOKUP = ToolCall("lookup", {"query": "储物柜"})


def offered(received):
    return [tool_name(tool) for tool in received.body.get("tools", [])]


def extends(provider):
    """Whether the provider took every request, and the last one only adds to the one before."""
    before, after = (blocks(history(one.body)) for one in provider.received[-2:])
    return not any(one.refused for one in provider.received) and after[: len(before)] == before


@pytest.fixture
def gateway(gateways):
    return gateways(window=4_000, shares={"digest": 0.01})


def test_recall_is_answered_out_of_sight_and_spliced_back(gateway, provider, api, stream):
    provider.script += [Reply("One moment.", [RECALL], "I should look"), Reply("It is QX-7741.", thinking="found")]
    client = Client(gateway, long_talk(api, 60), stream)
    seen = client.send()
    first, second = provider.received
    assert SECRET not in words(first.body)
    assert SECRET in words(history(second.body)[-1])
    assert seen.text.replace("\n", "") == "One moment.It is QX-7741."
    assert (seen.calls, seen.waits, seen.tokens) == ([], False, rough_count(second.body))
    assert "recall" not in seen.everything

    for turn in range(2):
        client.talk.user(f"Thanks {turn}")
        provider.script.append(Reply("Welcome", thinking="done"))
        client.send()
        assert extends(provider)


def test_recall_beside_the_clients_own_call(gateway, provider, api, stream):
    provider.script += [Reply("", [RECALL], "first"), Reply("", [RECALL, LOOKUP, RECALL, LOOKUP], "both")]
    client = Client(gateway, long_talk(api, 60), stream)
    seen = client.send()
    assert (seen.calls, seen.waits) == (["c00002x01", "c00002x03"], True)
    assert "recall" not in seen.everything
    client.talk.results(*((call, "open") for call in seen.calls))
    client.send()
    sent = words(history(provider.received[-1].body))
    assert extends(provider)
    assert [sent.count(f"c00002x0{at}") for at in range(4)] == [2] * 4
    assert "No result was recorded" not in sent


def test_a_stream_of_several_rounds_reads_as_one(gateway, provider, api):
    provider.script += [Reply("a", [RECALL], "t"), Reply("", [RECALL]), Reply("b", [LOOKUP], "t")]
    client = Client(gateway, long_talk(api, 60), stream=True)
    client.send()
    if api == CHAT:
        assert len({chunk.id for chunk in client.events}) == 1
        assert [c.finish_reason for chunk in client.events for c in chunk.choices if c.finish_reason] == ["tool_calls"]
        assert sum(bool(chunk.usage) for chunk in client.events) == 1
        return
    kinds = [event.type for event in client.events]
    if api == CLAUDE:
        assert [kinds.count(f"message_{part}") for part in ("start", "delta", "stop")] == [1, 1, 1]
        assert [event.index for event in client.events if event.type == "content_block_start"] == list(range(5))
    else:
        assert (kinds.count("response.created"), kinds.count("response.completed")) == (1, 1)
        assert [event.sequence_number for event in client.events] == list(range(len(kinds)))
        assert [e.output_index for e in client.events if e.type == "response.output_item.done"] == list(range(5))


def test_the_report_has_the_sum_of_the_rounds(gateway, provider, api):
    provider.script += [Reply("", [RECALL]), "done"]
    id = post(gateway, api, long_talk(api, 60).request()).headers["x-worktop-report"]
    explained = report(gateway, id).json()
    assert explained["rounds"] == len(explained["reports"]) == 2
    assert explained["usage"]["input"] == sum(rough_count(one.body) for one in provider.received)


def test_rounds_are_bounded(gateways, provider, api, stream):
    provider.script += [Reply(f"{n}", [ToolCall("recall", {"query": "zebra"})]) for n in range(3)]
    client = Client(gateways(gateway={"recall_rounds": 2}), long_talk(api), stream)
    seen = client.send()
    assert (seen.text.replace("\n", ""), seen.calls, seen.waits) == ("012", [], False)
    assert ["none" in words(one.body.get("tool_choice")) for one in provider.received] == [False, False, True]
    client.talk.user("Well?")
    client.send()
    assert extends(provider)


def test_rounds_outlive_the_process_and_die_with_the_session(gateways, provider, api, tmp_path):
    first, second = (gateways(store=f"sqlite:///{tmp_path}/w.db", window=4_000) for _ in range(2))
    provider.script += [Reply("", [ToolCall("recall", {"query": "zebra"})]), "none found"]
    client = Client(first, long_talk(api, 60))
    client.send()
    client.gateway = second
    client.talk.user("Go on")
    client.send()
    assert extends(provider)

    (session,) = first.engine.sessions(credential="key-1")
    session.delete()
    client.talk.user("And now?")
    client.send()
    assert "zebra" not in words(provider.received[-1].body)


@pytest.mark.parametrize("stranger", ["key", "user", "history", "reply"])
def test_rounds_reach_only_the_caller_and_history_that_made_them(gateway, provider, stranger):
    provider.script += [Reply("", [ToolCall("recall", {"query": "zebra"})]), "none found"]
    talk = long_talk(CHAT, 60)
    Client(gateway, talk).send()
    if stranger in ("history", "reply"):
        talk.messages[2 if stranger == "history" else -1]["content"] = "something else"
    headers = {"key": {"key": "key-2"}, "user": {"x_worktop_user": "u2"}}.get(stranger, {})
    post(gateway, CHAT, talk.user("Go on").request(), **headers)
    assert "zebra" not in words(provider.received[-1].body)


def test_rounds_are_found_when_cache_markers_move(gateway, provider):
    provider.script += [Reply("", [RECALL], "look"), Reply("done", thinking="so")]
    client = Client(gateway, long_talk(CLAUDE, 60))
    for _ in range(3):
        last = client.talk.messages[-1]
        text, last["content"] = last["content"], [{"type": "text", "text": last["content"]}]
        last["content"][0]["cache_control"] = {"type": "ephemeral"}
        client.send()
        last["content"] = text
        client.talk.user("More")
        assert extends(provider)


def test_find_tools_brings_a_tool_of_a_large_catalogue(gateway, provider, api, stream):
    talk = Conversation(api, model=MODELS[api], tools=[*(f"step_{n}" for n in range(40)), "zoo_feed_giraffe"])
    feed = ToolCall("zoo_feed_giraffe", {})
    provider.script += [Reply("", [ToolCall("find_tools", {"query": "feed a giraffe"})]), Reply("", [feed])]
    seen = Client(gateway, talk.user("Do the next step"), stream).send()
    assert [feed.name in offered(one) for one in provider.received] == [False, True]
    assert len(offered(provider.received[0])) < 20
    assert len(seen.calls) == 1
    assert "find_tools" not in seen.everything


def test_going_on_by_response_id_pays_the_hidden_result(gateway, provider, stream):
    provider.script += [Reply("", [RECALL]), Reply("", [RECALL, LOOKUP])]
    seen = Client(gateway, long_talk(RESPONSES, 60), stream).send()
    result = {"type": "function_call_output", "call_id": seen.calls[0], "output": "open"}
    post(gateway, RESPONSES, {"model": "gpt-6.2", "previous_response_id": seen.reply.id, "input": [result]})
    assert [item["call_id"] for item in provider.received[-1].body["input"]] == ["c00002x00", "c00002x01"]
    assert provider.received[-1].body["previous_response_id"] == "reply_2"


def test_a_later_round_that_fails_is_an_error_in_the_sdk(gateway, provider, api, stream):
    provider.script += [Reply("", [RECALL]), Failure(529, "overloaded")]
    with pytest.raises(Exception, match="overloaded"):
        Client(gateway, long_talk(api, 60), stream).send()


@pytest.mark.parametrize(
    ("api", "fields"),
    [
        (CHAT, {"tool_choice": "required"}),
        (CHAT, {"n": 2}),
        (CHAT, {"response_format": {"type": "json_object"}}),
        (CHAT, {"tools": []}),
        (RESPONSES, {"tool_choice": {"type": "function", "name": "lookup"}}),
        (RESPONSES, {"text": {"format": {"type": "json_schema", "name": "a", "schema": {}}}}),
        (RESPONSES, {"background": True}),
        (CLAUDE, {"tool_choice": {"type": "any"}}),
        (CLAUDE, {"output_config": {"format": {"type": "json_schema", "schema": {}}}}),
    ],
    ids=str,
)
def test_nothing_is_added_when_the_reply_is_constrained(gateway, provider, api, fields):
    for request in (long_talk(api, 60).request(), long_talk(api, 60).request(**fields)):
        post(gateway, api, request)
    assert ["recall" in offered(one) for one in provider.received] == [True, False]


def test_nothing_is_added_with_the_flag_or_while_nothing_is_missing(gateways, provider):
    post(gateways(gateway={"recall": False}), CHAT, long_talk(CHAT).request())
    post(gateways(), CHAT, long_talk(CHAT, turns=1).request())
    assert ["recall" in offered(one) for one in provider.received] == [False, False]


def test_a_clients_own_recall_tool_is_the_clients(gateway, provider, stream):
    provider.script.append(Reply("", [RECALL]))
    assert len(Client(gateway, long_talk(CHAT, 60, tools=["recall"]), stream).send().calls) == 1
    assert offered(provider.received[0]) == ["recall"]


@pytest.mark.parametrize("calls", [[RECALL], [RECALL, LOOKUP]], ids=["logged", "not yet logged"])
def test_a_hidden_round_does_not_bring_back_what_was_retracted(gateway, provider, api, calls):
    provider.script.append(Reply("", calls))
    client = Client(gateway, long_talk(api, 60), headers={"x-worktop-session": "s"})
    seen = client.send()
    gateway.engine.session("s", credential="key-1").retract("#6")
    client.talk.results(*((call, "open") for call in seen.calls)) if seen.calls else client.talk.user("Go on")
    client.send()
    assert SECRET not in words(provider.received[-1].body)
    client.talk.user("Thanks")
    client.send()
    assert extends(provider)


def test_recall_shows_an_image_out_of_sight(gateway, provider, api):
    provider.script += [Reply("", [ToolCall("recall", {"handle": "#3"})]), "A dent.", "Welcome."]
    talk = Conversation(api, model=MODELS[api]).user("Hello").reply("Yes?")
    client = Client(gateway, talk.user("Look.", talk.image()).chat(100))
    assert client.send().text == "A dent."
    first, second = (blocks(history(one.body)) for one in provider.received)
    assert ("user", talk.image()) not in first and second[-1] == ("user", talk.image())
    talk.user("Thanks")
    client.send()
    assert extends(provider)
