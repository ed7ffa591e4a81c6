"""A handle gives back the images of its message, as images."""

import json

import pytest

from support import CLAUDE, Conversation, blocks, history, words
from support.conversations import PNG
from worktop import count_tokens


def pictured(api, in_result=False):
    """The picture has long left the window."""
    talk = Conversation(api, tools=("lookup", "recall")).user("Hello.").reply("Yes?")
    if in_result:
        talk.user("Take a screenshot.").step([talk.image()])
    else:
        talk.user("This is the dent.", talk.image())
    return talk.chat(80), f"#{5 if in_result else 3}"


def opened(engine, talk, handle, session="s"):
    answer = engine.send(talk, session).answer("recall", {"handle": handle})
    assert PNG not in answer
    return engine.send(talk.step(answer, tool="recall"), session)


@pytest.mark.parametrize("session", ["s", None])
def test_the_image_follows_the_result_and_stays_cached(engines, api, session):
    engine, (talk, handle) = engines(window=6_000), pictured(api)
    assert PNG not in words(engine.send(talk, session).request)
    fitted = opened(engine, talk, handle, session)
    *_, result, note = history(fitted.request)
    assert "This is the dent.\n[image attached to #3]" in words(result)
    assert note["role"] == "user" and blocks([note])[1:] == [("user", talk.image())]
    assert fitted.report.tokens == pytest.approx(count_tokens(fitted.request, api=api), abs=10)
    assert "recalled attachments" in str(fitted.report)

    before, after = (blocks(history(one.request)) for one in (fitted, opened(engine, talk, handle, session)))
    assert after[: len(before)] == before
    assert after.count(("user", talk.image())) == 1


@pytest.mark.parametrize("api", ["openai-responses", CLAUDE])
def test_an_image_that_a_tool_returned(engine, api):
    talk, handle = pictured(api, in_result=True)
    assert blocks(history(opened(engine, talk, handle).request))[-1] == ("user", talk.image())


def test_code_reads_attachments_by_message_and_by_result(engine):
    talk = Conversation(CLAUDE).user("Go.")
    first, second = talk.image(), {"type": "image", "source": {"type": "url", "url": "https://example.com/b.png"}}
    session = engine.send(talk.step([first], "Plain.", [second])).session
    assert [session.read(f"#3{part}").attachments for part in ("", ".1", ".2")] == [[first, second], [first], []]
    assert session.read("#3.2") == "Plain."
    assert "[image attached to #3]" in session.read("#1-#3") and PNG not in session.read("#1-#3")
    session.read("#3").attachments[0].clear()
    session.retract("#3.3")
    assert session.read("#3").attachments == [first]


def test_a_retraction_takes_the_image_back(engine, api):
    talk, handle = pictured(api)
    fitted = opened(engine, talk, handle)
    assert PNG in words(fitted.request)
    fitted.session.retract(handle)
    assert PNG not in words(engine.send(talk).request)


def test_another_worker_sends_the_same_and_the_store_holds_one_copy(engines, api, tmp_path):
    first, second = (engines(store=f"sqlite:///{tmp_path}/w.db") for _ in range(2))
    talk, handle = pictured(api)
    request = opened(first, talk, handle).request
    assert PNG in json.dumps(request) and second.send(talk).request == request
    first.close(), second.close()
    assert (tmp_path / "w.db").read_bytes().count(PNG[:20].encode()) <= 1


def test_images_that_do_not_fit_are_said_not_to(engine):
    linked = [{"type": "image", "source": {"type": "url", "url": f"https://example.com/{at}.png"}} for at in range(5)]
    talk = Conversation(CLAUDE, tools=("recall",)).user("Hello.").reply("Yes?").user("Five.", *linked).chat(80)
    fitted = opened(engine, talk, "#3")
    assert "no room to show what was attached to #3" in words(history(fitted.request)[-1])
    assert count_tokens(fitted.request, api=CLAUDE) <= 2_800
