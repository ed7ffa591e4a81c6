"""A file of each released format must open whole, and go on from where it stopped, in every later version."""

import json
import shutil

import pytest
from fixtures.make import HERE, TENANT, WINDOW, agent, embed

from support import APIS, CHAT, Conversation, check, history, words
from worktop.cli import main
from worktop.formats import FORMATS
from worktop.formats.message import identity  # cache markers aside, since they move on
from worktop.log import records
from worktop.server.hidden_calls import HiddenToolCalls
from worktop.stores import Key


@pytest.fixture(params=["format-1", "format-2"])
def fixture(request):
    return HERE / f"{request.param}.db"


@pytest.fixture
def contents(fixture):
    return json.loads(fixture.with_suffix(".json").read_text(encoding="utf-8"))


@pytest.fixture(params=["sqlite", "postgres"])
def engine(request, workers, new_url, fixture):
    url = f"sqlite:///{shutil.copy(fixture, 'old.db')}"
    if request.param != "sqlite":
        source, url = url, new_url(request.param)
        assert main(["store", "copy", source, url]) == 0
    return workers(url, window=WINDOW, embedder=embed)


def test_every_record_is_read(engine, contents):
    stored = [body for item in engine.store.contents() for body in getattr(item, "records", ())]
    assert sorted({type(records.decode(body)).__name__ for body in stored}) == contents["kinds"]
    assert engine.store.increment("limit", {}, 0) == {"calls": 3}


@pytest.mark.parametrize("api", APIS)
def test_a_session_repeats_what_it_sent_and_goes_on(engine, contents, api):
    held, owner = contents[api], {"session": api, "user": "ann", "credential": "key"}
    assert held["export"].items() <= engine.session(**owner).export().items()
    assert identity(history(engine.fit(held["request"], api=api, **owner).request)) == identity(history(held["sent"]))

    talk = Conversation(api)
    talk.messages = [message for message in history(held["request"]) if message.get("role") != "system"]
    fitted = engine.fit(talk.reply("Five days.").chat(20).user("Thanks.").request(), api=api, **owner)
    check(fitted.request, api)
    assert fitted.report.rewrite
    assert "不要红眼航班" in words(fitted.request) and "WITHDRAWN" not in words(fitted.request)


def test_an_unnamed_conversation_is_found_with_its_hidden_round(engine, contents):
    talk = Conversation().user("A conversation without a name.").reply("Found it.").user("More.")
    assert engine.fit(talk.request()).report.session == contents["unnamed"]
    assert "What recall found." in str(
        HiddenToolCalls(engine).restore(Key("", "", "~"), FORMATS[CHAT], talk.messages).items
    )


def test_an_agent_resumes_from_its_approval(engine):
    resumed = agent(engine, "Done.")
    (approval,) = resumed.approvals("agent", user="ann")
    result = resumed.resume_sync({approval.id: "approve"}, session="agent", user="ann")
    assert (result.text, result.state["order"], result.calls[0][1].value) == ("Done.", "SO-4471", "Refunded 90.")


def test_knowledge_and_memory_are_searched(engine):
    assert [engine.knowledge.search(query, k=1)[0].document for query in ("退款", "money", "luggage")] == [
        "refunds",
        "refunds",
        "bags",
    ]
    assert [fact.value for fact in engine.memory.of("ann", tenant=TENANT).list(history=True)] == ["English", "Welsh"]
