"""What happens to a SQLite store's files: forks, removal, permissions and other readers."""

import os
import random
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from support import Conversation
from support.servers import wait_until
from worktop import Engine, StoreUnavailable
from worktop.cli import main
from worktop.stores import Cursor, Key

URL = "sqlite:///data/w.db"


def say(engine, text, session="s"):
    return engine.fit(Conversation().user(text).request(), session=session, user="ann")


def on_disk(text):
    """By another process: closing a file here would drop this one's locks on it."""
    return subprocess.run(["grep", "-rqF", text, "data"]).returncode == 0


@contextmanager
def backup():
    with closing(sqlite3.connect("data/w.db", isolation_level=None)) as db:
        db.execute("BEGIN")
        db.execute("SELECT * FROM records").fetchall()
        yield


FORKING = """
import os, sys, threading
from worktop import Engine, StoreError
def say(engine, name):
    engine.fit({"model": "gpt-4.1", "messages": [{"role": "user", "content": "Hi"}]}, session=name)
engine = Engine(store=sys.argv[1])
say(engine, "parent")
"""


@pytest.mark.parametrize("own_engine", [False, True])
@pytest.mark.parametrize("written_early", [False, True])
def test_a_child_outlives_its_parents_engines(workers, own_engine, written_early):
    code = f"""
second = Engine(store=sys.argv[1])
(from_child, to_parent), (from_parent, to_child) = os.pipe(), os.pipe()
if os.fork() == 0:
    used = Engine(store=sys.argv[1]) if {own_engine} else engine
    if {written_early}:
        say(used, "child")
    os.write(to_parent, b"."), os.read(from_parent, 1)
    say(used, "orphan")
    os._exit(0)
os.close(to_parent), os.read(from_child, 1)
engine.close(), second.close()
os.write(to_child, b".")
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", FORKING + code, URL], check=True, timeout=120)
    assert {session.id for session in workers(URL).sessions()} - {"child"} == {"parent", "orphan"}


def test_a_fork_in_the_middle_of_a_write_is_an_error_and_not_a_hang():
    code = """
inside, forked = threading.Event(), threading.Event()
def write():
    with engine.store.database.transaction(write=True):
        inside.set(), forked.wait()
threading.Thread(target=write).start(), inside.wait()
if os.fork() == 0:
    try:
        say(engine, "child")
    except StoreError as error:
        os._exit("forked" not in str(error))
    os._exit(1)
status = os.wait()[1]
forked.set(), say(engine, "parent")
assert status == 0
"""
    subprocess.run([sys.executable, "-Wignore", "-c", FORKING + code, URL], check=True, timeout=120)


@pytest.mark.parametrize("gone", ["data", "data/w.db", "data/w.db-wal", "replaced"])
def test_nothing_is_acknowledged_once_the_files_are_gone(workers, gone):
    engine = workers(URL)
    session = say(engine, "Hello").session
    shutil.rmtree("data") if gone in ("data", "replaced") else os.remove(gone)
    if gone == "replaced":
        say(workers(URL), "Hello", "new")
    writes = [lambda: say(engine, "Hi", "t"), lambda: session.pin("#1"), lambda: engine.knowledge.add("a", "text")]
    for write in writes:
        with pytest.raises(StoreUnavailable, match="removed or replaced"):
            write()
    engine.close()
    if gone == "replaced":
        assert [one.id for one in workers(URL).sessions(user="ann")] == ["new"]


@pytest.mark.parametrize("modes", [(0o777, 0o444), (0o555, 0o444), (0o555, 0o666), (0o555, None)], ids=str)
def test_a_read_only_store_is_unavailable(monkeypatch, modes):
    with tempfile.TemporaryDirectory() as folder:  # which, unlike pytest's, another user can reach
        monkeypatch.chdir(folder)
        os.chmod(folder, 0o755)
        with Engine() as engine:
            say(engine, "Hello")
        for path in Path(".worktop").iterdir():
            path.chmod(modes[1]) if modes[1] else path.unlink()
        os.chmod(".worktop", modes[0])
        user = os.geteuid()
        os.seteuid(user or 65534)  # root may write anything
        try:
            with pytest.raises(StoreUnavailable), Engine() as engine:
                say(engine, "More")
        finally:
            os.seteuid(user)


def test_a_deletion_waits_for_a_backup_and_holds_no_one_up(workers, monkeypatch):
    monkeypatch.setattr("worktop.stores.sqlite.connection.BUSY_SECONDS", 120)
    engine, other = workers(URL), workers(URL)
    session = say(engine, "PIN-5521").session
    with ThreadPoolExecutor(1) as pool:
        with backup():
            deletion = pool.submit(session.delete)
            wait_until(lambda: not other.sessions(user="ann"))
            for number in range(10):
                say((engine, other)[number % 2], "Hello", f"s{number}")
            assert not deletion.done()
        assert deletion.result() and not on_disk("PIN-5521")


@pytest.mark.parametrize("way", ["session", "memory", "user", "command"])
def test_text_that_cannot_be_cleared_yet_is_an_error_and_a_second_try_clears_it(workers, monkeypatch, way):
    monkeypatch.setattr("worktop.stores.sqlite.connection.BUSY_SECONDS", 0.1)
    engine = workers(URL)
    session = say(engine, "Hello" if way == "memory" else "PIN-5521").session
    engine.memory.of("ann", session="s").remember("pin", "PIN-5521")
    erase = {
        "session": session.delete,
        "memory": engine.memory.of("ann").erase,
        "user": lambda: engine.erase_user("ann"),
        "command": lambda: main(["sessions", "delete", "s", "--user", "ann", "--store", URL]),
    }[way]
    with backup():
        if way == "command":
            assert erase() == 1
        else:
            with pytest.raises(StoreUnavailable, match="backup"):
                erase()
        assert engine.memory.of("ann").list() == [] and on_disk("PIN-5521")
    erase()
    assert not on_disk("PIN-5521")


def test_deleted_text_leaves_the_files_while_others_write(workers):
    engine, stop = workers(URL), threading.Event()

    def write(other, name):
        for number in range(5_000):
            say(other, "Hello " * 40, f"{name}{number}")
            if stop.wait(0.002):
                return

    with ThreadPoolExecutor(2) as pool:
        writers = [pool.submit(write, workers(URL), name) for name in "ab"]
        try:
            for number in range(30):
                assert say(engine, f"PIN-{number}-").session.delete() and not on_disk(f"PIN-{number}-")
        finally:
            stop.set()
    assert [writer.result() for writer in writers] == [None, None]


def test_pruning_takes_few_statements_and_clears_the_files_once(workers):
    engine, statements = workers(URL), []
    say(engine, "PIN-5521")
    (one,) = engine.store.contents()
    for number in range(1_200):
        engine.store.restore(one._replace(key=one.key._replace(session=f"s{number}")))
    with engine.store.database.transaction() as db:
        db.set_trace_callback(statements.append)
    assert engine.logs.expiry.prune(engine.store.sessions(None, None)) == 1_201
    assert statements.count("BEGIN IMMEDIATE") == 10 and sum("TRUNCATE" in one for one in statements) <= 2
    assert not on_disk("PIN-5521")


def test_a_vacuum_leaves_no_stray_copy_of_a_deleted_row(stores):
    store, rng, ends = stores(URL), random.Random(3), {}
    for step in range(9_000):  # mixed sizes that come and go make SQLite move rows between pages
        user = f"USER-{step}-" if not ends or rng.random() < 0.3 else rng.choice(list(ends))
        ends[user] = store.append(Key("", user, "s"), ends.get(user, Cursor()), user.encode() * rng.randrange(1, 120))
        if step % 7 == 6:
            user = rng.choice(list(ends))
            store.delete(Key("", user, "s"), ends.pop(user).length)
    assert main(["store", "vacuum", "--store", URL]) == 0
    files = subprocess.run(["cat", *Path("data").iterdir()], capture_output=True).stdout.decode("latin-1")
    assert set(re.findall(r"USER-\d+-", files)) == set(ends)
    assert all(store.read(Key("", user, "s"), Cursor())[0] == end for user, end in ends.items())
