"""Many users talk through two gateways while their workers are killed and their store fails. Exits 1 on any loss.

A server crashes. SQLite has none, so its write lock is held until calls time out, by a process that is then killed in
mid-transaction. Meanwhile other users are erased, and must leave nothing behind.

It starts everything itself, on loopback: the store from the programs on the PATH, the gateways, and a strict stand-in
for the provider.

A client sends its whole history each time, which would hide a lost write. So each acknowledged turn is looked for in
the very record that its reply named.
"""

import argparse
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from queue import Empty, SimpleQueue
from statistics import median

import httpx2 as httpx
from common import print_figure, print_heading, print_machine

from support import Provider
from support.servers import Postgres, Redis, free_port, wait_until
from worktop import Engine, StoreUnavailable
from worktop.log import records
from worktop.log.log import Log
from worktop.stores import Cursor, open_store
from worktop.stores.sqlite.connection import BUSY_SECONDS

CLIENTS, WINDOW, KILLS, CRASHES, OUTAGE_SECONDS, GIVE_UP_SECONDS = 16, 1_500, 12, 2, 2, 120
MARKER = re.compile(r"MARK-(\d+)-(\d+)")


class SQLite:
    """A file, with the controls of a server."""

    HOLDER = """
import sqlite3, sys
db = sqlite3.connect(sys.argv[1], timeout=120, isolation_level=None)
db.executescript("PRAGMA cache_size = 1; BEGIN IMMEDIATE; CREATE TABLE torn AS SELECT zeroblob(1000000)")
print(flush=True)
input()
"""

    @classmethod
    def program(cls) -> str:
        return sys.executable

    def __enter__(self) -> SQLite:
        self._stack = ExitStack()
        self.folder = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="worktop-"))
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def new_url(self) -> str:
        return f"sqlite:///{self.folder}/w.db"

    def crash(self) -> None:
        command = [sys.executable, "-c", self.HOLDER, f"{self.folder}/w.db"]
        self._holder = self._stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        self._holder.stdout.readline()
        time.sleep(BUSY_SECONDS)

    def start(self) -> None:
        self._holder.kill()
        self._holder.wait()

    def holds(self, text: str) -> bool:
        """By another process: closing a file here would drop this one's locks on it."""
        return subprocess.run(["grep", "-rqF", text, self.folder]).returncode == 0


Store = SQLite | Redis | Postgres


@dataclass
class User:
    number: int
    history: list[dict] = field(default_factory=list)
    acknowledged: list[str] = field(default_factory=list)
    """Each turn's report id, which ends in the number of its call."""


@dataclass
class Run:
    users: list[User]
    turns: int
    gateways: dict[str, subprocess.Popen]
    failures: list[tuple[int | None, float]] = field(default_factory=list)
    """The status, if there was one, and the seconds that it took."""
    latest_success: float = 0
    """When the latest request that succeeded was sent."""

    def done(self) -> float:
        return sum(len(user.acknowledged) for user in self.users) / (len(self.users) * self.turns)

    def talk(self, waiting: SimpleQueue) -> None:
        with httpx.Client(timeout=60, trust_env=False) as client, suppress(Empty):
            while user := waiting.get_nowait():
                self.turn(client, user)
                if len(user.acknowledged) < self.turns:
                    waiting.put(user)

    def turn(self, client: httpx.Client, user: User) -> None:
        turn = len(user.acknowledged)
        user.history.append(
            {"role": "user", "content": f"Note parcel MARK-{user.number}-{turn}. " + "It is late. " * 8}
        )
        # All share one key. Half of them also share a session's name, and the rest give none.
        headers = {"authorization": "Bearer shared", "x-worktop-user": str(user.number)}
        headers |= {"x-worktop-session": "chat"} if user.number % 2 else {}
        body, deadline = {"model": "gpt-4.1", "messages": user.history}, time.monotonic() + GIVE_UP_SECONDS
        while (start := time.monotonic()) < deadline:
            status = None
            with suppress(httpx.TransportError):
                url = random.choice(list(self.gateways))
                reply = client.post(f"{url}/v1/chat/completions", json=body, headers=headers)
                status = reply.status_code
            if status == 200:
                user.history.append(reply.json()["choices"][0]["message"])
                user.acknowledged.append(reply.headers["x-worktop-report"])
                self.latest_success = max(self.latest_success, start)
                return
            self.failures.append((status, time.monotonic() - start))
            time.sleep(0.1)
        raise TimeoutError(f"User {user.number} got no answer in {GIVE_UP_SECONDS} s; the last status was {status}.")

    def erase_others(self, store: Store, url: str, finished: Callable[[], bool]) -> list[bool]:
        """Make users and erase them, one after another. Says of each whether anything was left."""
        left = []
        with Engine(store=url) as engine:
            while not finished():
                name = f"GONE-{len(left)}-"
                request = {"model": "gpt-4.1", "messages": [{"role": "user", "content": f"I am {name}. " * 20}]}
                patiently(partial(engine.fit, request, session="chat", user=name))
                time.sleep(0.2)  # so that others' records come to lie beside it
                patiently(partial(engine.erase_user, name))
                listed = patiently(partial(engine.sessions, user=name))
                left.append(bool(listed) or (isinstance(store, SQLite) and store.holds(name)))
        return left

    def kill_a_worker(self) -> None:
        parent = random.choice(list(self.gateways.values())).pid
        children = ["pgrep", "-P", str(parent), "-f", "spawn_main"]
        workers = wait_until(lambda: subprocess.run(children, capture_output=True).stdout.split())
        os.kill(int(random.choice(workers)), signal.SIGKILL)

    def crash(self, store: Store) -> float:
        """Returns the seconds from the store's return to the end of the first turn after it."""
        store.crash()
        time.sleep(OUTAGE_SECONDS)
        down = time.monotonic()
        store.start()
        back = time.monotonic()
        wait_until(lambda: self.latest_success > down)
        return time.monotonic() - back


def patiently[T](call: Callable[[], T]) -> T:
    deadline = time.monotonic() + GIVE_UP_SECONDS
    while time.monotonic() < deadline:
        with suppress(StoreUnavailable):
            return call()
        time.sleep(0.1)
    return call()


@contextmanager
def gateway(upstream: str, store: str) -> Iterator[tuple[str, subprocess.Popen]]:
    port = free_port()
    options = f"--upstream {upstream}/v1 --port {port} --workers 2 --window {WINDOW} --reserve 100".split()
    command, environment = [sys.executable, "-m", "worktop.cli", "serve", *options], {"WORKTOP_STORE": store}
    with subprocess.Popen(command, env=os.environ | environment, stderr=subprocess.DEVNULL) as process:

        def ready() -> bool:
            with suppress(httpx.TransportError):
                return httpx.get(f"http://127.0.0.1:{port}/ready", trust_env=False).is_success
            return False

        try:
            wait_until(ready, GIVE_UP_SECONDS)
            yield f"http://127.0.0.1:{port}", process
        finally:
            process.terminate()


def markers(value: object) -> list[tuple[int, int]]:
    return [(int(user), int(turn)) for user, turn in MARKER.findall(json.dumps(value))]


def audit(users: list[User], url: str, provider: Provider) -> dict[str, int]:
    stored, copies, rewritten, strays = set(), Counter(), set(), 0
    with closing(open_store(url)) as store:
        for info in store.sessions(None, None):
            log = Log(info.key)
            for record in map(records.decode, store.read(info.key, Cursor())[1]):
                log.apply(record)
                (marker,) = markers(log.head.entries[-1].original.raw)
                stored.add((*marker, log.calls))
                if record.rewrite:
                    rewritten.add(marker)
            held = markers([entry.original.raw for entry in log.entries.values()])
            copies.update(held)
            strays += sum(user != int(info.key.user) for user, _ in held)
    sent, changed = {}, 0
    for request in provider.received:
        seen, messages = markers(request.body), request.body["messages"]
        strays += len({user for user, _ in seen}) - 1
        user, turn = max(seen)
        before = sent.get((user, turn - 1), [])
        changed += (user, turn) not in rewritten and messages[: len(before)] != before
        sent[user, turn] = messages
    return {
        "acknowledged turns lost": sum(
            (user.number, turn, int(re.search(r"\d+$", report)[0])) not in stored
            for user in users
            for turn, report in enumerate(user.acknowledged)
        ),
        "turns stored twice": sum(count > 1 for count in copies.values()),
        "turns shown to, or stored for, another user": strays,
        "requests that changed what was sent, with no rewrite": changed,
        "requests that the provider refused": sum(bool(request.refused) for request in provider.received),
    }


def survives(kind: type[Store], users: int, turns: int) -> bool:
    with kind() as store, Provider() as provider, ExitStack() as stack:
        url = store.new_url()
        gateways = dict(stack.enter_context(gateway(provider.url, url)) for _ in range(2))
        run, waiting, start = Run([User(n) for n in range(users)], turns, gateways), SimpleQueue(), time.monotonic()
        for user in run.users:
            waiting.put(user)
        faults, resumed = ["kill"] * KILLS, []
        for number in range(1, CRASHES + 1):
            faults.insert(number * KILLS // (CRASHES + 1), "crash")
        with ThreadPoolExecutor(CLIENTS + 1) as pool:
            clients = [pool.submit(run.talk, waiting) for _ in range(CLIENTS)]
            eraser = pool.submit(run.erase_others, store, url, lambda: all(client.done() for client in clients))
            for number, fault in enumerate(faults, 1):
                while run.done() < number / (len(faults) + 1) and not all(client.done() for client in clients):
                    time.sleep(0.02)
                if fault == "kill":
                    run.kill_a_worker()
                else:
                    resumed.append(run.crash(store))
            for client in clients:
                client.result()
        took, wrong = time.monotonic() - start, audit(run.users, url, provider)

    refused = [seconds * 1000 for status, seconds in run.failures if status == 503]
    wrong["erased users who left something behind"] = sum(eraser.result())
    wrong["errors other than 503"] = sum(status not in (None, 503) for status, _ in run.failures)
    print_heading(f"{kind.__name__}: {users} users, {users * turns:,} turns, {KILLS} kills, {CRASHES} crashes")
    for name, count in wrong.items():
        print_figure(name, count, "", most=0)
    print_figure("users erased meanwhile", len(eraser.result()), "")
    print_figure("requests cut off by a kill, and sent again", sum(status is None for status, _ in run.failures), "")
    print_figure("requests answered 503, and sent again", len(refused), "")
    if refused:
        print_figure("  the median wait for that answer", median(refused), "ms")
        print_figure("  the longest", max(refused), "ms")
    print_figure("from the store's return to the next turn, at most", max(resumed) * 1000, "ms")
    print_figure("the whole run", took, "s")
    return not any(wrong.values())


if __name__ == "__main__":
    kinds = {"sqlite": SQLite, "redis": Redis, "postgres": Postgres}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", choices=kinds, help="default: all")
    parser.add_argument("--users", type=int, default=200)
    parser.add_argument("--turns", type=int, default=50, help="for each user")
    given = parser.parse_args()
    chosen = [kinds[given.store]] if given.store else list(kinds.values())
    if not all(kind.program() for kind in chosen):
        sys.exit("This script needs redis-server and postgres on the PATH: see docs/architecture.md.")
    print_machine()
    outcomes = [survives(kind, given.users, given.turns) for kind in chosen]
    sys.exit(0 if all(outcomes) else 1)
