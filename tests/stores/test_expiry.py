import time

import pytest

from support import Conversation
from support.servers import wait_until
from worktop import SettingsError
from worktop.cli import main

HELLO = Conversation().user("Hello").request()


def names(engine):
    return sorted(info.key.session for info in engine.store.sessions(None, None))


def test_nothing_expires_unless_asked(url, workers):
    workers(url).fit(HELLO, session="s")
    assert workers(url, clock=lambda: time.time() + 1e9).session("s").handles() == ["#1"]


@pytest.mark.parametrize("session", ["s", None])
def test_idleness_counts_from_the_last_call_on_any_worker(url, workers, session):
    now = [time.time()]
    first, second = (workers(url, expire_after="24h", clock=lambda: now[0]) for _ in range(2))
    calls, talk = [], Conversation().user("Hello")
    for engine, hours in (first, 0), (second, 20), (first, 20), (second, 25), (first, 1):
        now[0] += hours * 3600
        calls.append(engine.fit(talk.chat(1).request(), session=session).report.call)
    assert calls == [1, 2, 3, 1, 2]


def test_a_session_that_no_one_opens_is_swept_with_its_own_memory(url, workers):
    engine = workers(url, index="memory://", expire_after=0.3)
    memories = engine.memory.of("ann", session="s")
    memories.remember("seat", "window")
    memories.remember("mood", "hurried", scope="session")
    engine.fit(HELLO, session="s", user="ann")
    wait_until(lambda: len(memories.list()) == 1, seconds=10)
    assert (names(engine), memories.list()[0].value) == ([], "window")


def test_pruning_spares_a_session_that_was_used_since_it_was_listed(url, workers):
    engine = workers(url)
    for name in "ab":
        engine.fit(HELLO, session=name)
    time.sleep(0.01)
    idle = engine.store.sessions(None, None)
    engine.fit(HELLO, session="b")
    assert (len(idle), engine.logs.expiry.prune(idle), names(engine)) == (2, 1, ["b"])
    assert engine.fit(HELLO, session="a").report.call == 1


def test_the_prune_command(url, workers, capsys, monkeypatch):
    monkeypatch.setenv("WORKTOP_INDEX", "")
    engine = workers(url)
    engine.fit(HELLO, session="new", user="ann")
    (new,) = engine.store.contents()
    for user in "ann", "bob":
        engine.store.restore(new._replace(key=new.key._replace(user=user, session="old"), updated=new.updated - 7200))

    def prune(*options):
        return main(["sessions", "prune", "--store", url, *options]), "".join(capsys.readouterr()).strip()

    assert [prune(*options)[0] for options in ([], ["--idle", "soon"], ["--idle", "0"])] == [1, 1, 1]
    assert prune("--idle", "1h", "--dry-run") == (0, "Sessions to drop: 2")
    assert prune("--idle", "1h", "--user", "bob") == (0, "Sessions dropped: 1")
    assert prune("--idle", "1h") == (0, "Sessions dropped: 1")
    assert names(engine) == ["new"]


@pytest.mark.parametrize("given", ["0s", 0, "-1h", "a day"])
def test_a_lifetime_must_be_a_time(workers, given):
    with pytest.raises(SettingsError, match="expire_after"):
        workers("memory://", expire_after=given)
