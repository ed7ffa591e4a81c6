"""A system prompt and tools are kept once, and only while some session has them."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from support import Conversation

PROMPT = "You serve the Aurora account. " * 40


@pytest.fixture
def copies(request, url):
    """How often a text stands in the store's own rows or keys."""

    def values():
        if url.startswith("sqlite"):
            with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as db:
                return [body for (body,) in db.execute("SELECT body FROM records UNION ALL SELECT body FROM parts")]
        if url.startswith("postgres"):
            with psycopg.connect(url) as db:
                rows = db.execute("SELECT body FROM worktop_records UNION ALL SELECT body FROM worktop_parts")
                return [body for (body,) in rows]
        client = request.getfixturevalue("redis").client
        lists = (client.lrange(key, 0, -1) for key in client.scan_iter("*aurora*", _type="list"))
        hashes = (client.hvals(key) for key in client.scan_iter("*aurora*", _type="hash"))
        return [value for values in (*lists, *hashes) for value in values]

    return lambda text: sum(value.count(text.encode()) for value in values())


def ask(engine, number):
    request = Conversation(system=PROMPT).user(f"Question {number}.").request()
    request["tools"][0]["function"]["description"] = "Looks up a sleigh. " + "Use it well. " * 50
    return engine.fit(request, user="aurora").session


def test_they_are_stored_once_and_go_with_the_last_session(url, workers, copies):
    engine = workers(url)
    *others, last = (ask(engine, number) for number in range(5))
    assert (copies(PROMPT), copies("sleigh")) == (1, 1)
    assert all(session.delete() for session in others)
    assert workers(url).session(last.id, user="aurora").messages()[0]["content"] == PROMPT
    last.delete()
    assert (copies(PROMPT), copies("sleigh")) == (0, 0)


def test_a_deletion_never_takes_them_from_a_session_that_is_starting(url, workers, copies):
    def work(worker):
        writer, reader = workers(url), workers(url)
        for number in range(15):
            session = reader.session(ask(writer, f"{worker}.{number}").id, user="aurora")
            assert session.messages()[0]["content"] == PROMPT
            session.delete()

    workers(url)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
    assert copies(PROMPT) == 0
