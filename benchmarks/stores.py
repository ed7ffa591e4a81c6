"""What a call costs on each store: round trips, bytes, and the time on a worker that is new to a long session.

It starts its own Redis and PostgreSQL from the programs on the PATH, on loopback, with every write made durable.
"""

import gc
import json
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from itertools import islice
from multiprocessing import get_context
from statistics import median
from tempfile import TemporaryDirectory

from common import GOODS, QUICK, SYSTEM, conversation, print_figure, print_heading, print_machine, servers, timed

from support.relay import Relay
from support.servers import Postgres, Redis
from worktop import Engine
from worktop.stores import open_store
from worktop.stores.base import StoredSession

MODEL, WINDOW = "gpt-5.6", 128_000
WARM_HISTORY, LONG_SESSION = 400, 10_000  # messages


def call(engine: Engine, history: list[dict], session: str | None = "s") -> None:
    request = {"model": MODEL, "messages": [{"role": "system", "content": SYSTEM}, *history]}
    engine.fit(request, session=session, user="u")


def warm(
    name: str, server: Redis | Postgres, workers: int = 1, session: str | None = "s", searched: bool = False
) -> None:
    """Counted on the wire, over the last half of a conversation. Where there is an index, the user has a memory."""
    history, trips, sizes = list(islice(conversation(0), WARM_HISTORY)), [], []
    with Relay(server.port) as relay, ExitStack() as stack:
        url = relay.before(server.new_url())
        engines = [stack.enter_context(Engine(window=WINDOW, store=url)) for _ in range(workers)]
        if engines[0].index:
            engines[0].memory.of("u").remember("language", "English", standing=True)
        for item in GOODS if searched else ():
            engines[0].knowledge.add(item, f"An order for a {item} ships within three days.")
        for number, length in enumerate(range(1, WARM_HISTORY, 2)):
            relay.round_trips = relay.bytes = 0
            call(engines[number // 2 % workers], history[:length], session)
            if length > WARM_HISTORY // 2:
                trips.append(relay.round_trips)
                sizes.append(relay.bytes)
    print_figure(f"{name}: most round trips", max(trips), "")
    print_figure("  mean round trips", sum(trips) / len(trips), "")
    print_figure("  median bytes, both ways", median(sizes), "B")


def first_call(url: str, length: int) -> tuple[float, float]:
    """Elapsed and CPU milliseconds, in a process that has loaded its vocabulary and dictionary for another session."""
    other, history = (json.loads(json.dumps(list(islice(conversation(n), end)))) for n, end in ((1, 401), (0, length)))
    with Engine(window=WINDOW, store=url) as engine:
        call(engine, other, "another")
        gc.collect()
        start = time.process_time()
        took = timed(lambda: call(engine, history)), (time.process_time() - start) * 1000
        assert engine.session("s", user="u").handles()[-1] == f"#{length}"
        return took


def in_new_worker(url: str, served: StoredSession, length: int) -> tuple[float, float]:
    with closing(open_store(url)) as store:
        for info in store.sessions(None, None):
            store.delete(info.key)
        store.restore(served)
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(first_call, url, length).result()


def cold(urls: dict[str, str]) -> None:
    history = list(islice(conversation(0), LONG_SESSION + 3))
    with Engine(window=WINDOW, store="memory://") as source:
        for end in range(1, LONG_SESSION, 2):
            call(source, history[:end])
        for kind, length in ("a user's message", LONG_SESSION + 1), ("a tool's result", LONG_SESSION + 3):
            (served,) = source.store.contents()
            rounds = [[in_new_worker(url, served, length) for url in urls.values()] for _ in range(1 if QUICK else 3)]
            print_heading(f"A worker's first call on a session of {LONG_SESSION:,} messages, ending in {kind}")
            for name, taken in zip(urls, zip(*rounds, strict=True), strict=True):
                print_figure(name, median(elapsed for elapsed, _ in taken), "ms", most=100)
                print_figure("  the worker's CPU time", median(cpu for _, cpu in taken), "ms")
            call(source, history[:length])


if __name__ == "__main__":
    print_machine()
    with ExitStack() as stack:
        running, folder = servers(stack), stack.enter_context(TemporaryDirectory())
        print_heading(f"A warm call, with {WARM_HISTORY // 2:,} to {WARM_HISTORY:,} messages of history")
        for name, server in running.items():
            warm(name, server)
            warm(f"{name}, no session name", server, session=None)
            warm(f"{name}, 2 workers", server, workers=2)
            warm(f"{name}, 2 workers and no session name", server, workers=2, session=None)
        if postgres := running.get("PostgreSQL"):
            warm("PostgreSQL, with documents to search too", postgres, searched=True)
        cold({"SQLite": f"sqlite:///{folder}/w.db"} | {name: server.new_url() for name, server in running.items()})
