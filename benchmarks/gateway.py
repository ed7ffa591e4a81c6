"""The gateway beside LiteLLM's and Headroom's proxies, then its memory and many streams at once.

`--no-peers` measures the gateway alone.
"""

import asyncio
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from http.client import HTTPConnection
from itertools import count, islice
from pathlib import Path
from statistics import mean, median

import aiohttp
import proxies
from common import MODEL, ORDER, QUICK, SYSTEM, conversation, print_figure, print_heading, print_machine
from proxies import KEY, Running
from upstream import STREAM_EVENTS, STREAMS

from worktop import count_tokens

ROUTE, HEADERS = "/v1/chat/completions", {"authorization": f"Bearer {KEY}", "content-type": "application/json"}
TOOLS = [{"type": "function", "function": {"name": "get_order", "parameters": ORDER}}]
SIZES = {100: (300, 0.25), 10_000: (200, 0.25), 100_000: (60, 0.5)}  # tokens: requests, and the target share
WARM_UP = 10
CONVERSATIONS = 2_000 if QUICK else 10_000


def request(messages: list[dict], **fields) -> dict:
    return {**fields, "model": MODEL, "tools": TOOLS, "messages": [{"role": "system", "content": SYSTEM}, *messages]}


def growing(tokens: int) -> Iterator[tuple[bytes, bool]]:
    """Requests of about this size, each two messages longer than the last, and whether the request is timed.

    A conversation that has grown by a fifth gives way to another. A long one opens untimed, since a proxy in use
    would have seen it grow.
    """
    for seed in count(tokens):
        source = conversation(seed)
        messages = [next(source)]
        while count_tokens(request(messages)) < 0.9 * tokens and tokens > 100:
            messages += islice(source, 2 * (1 + tokens // 4000))
        for call in count():
            yield json.dumps(request(messages), ensure_ascii=False).encode(), call > 0 or tokens == 100
            messages += islice(source, 2)
            if call >= max(1, tokens // 400):
                break


def call(connection: HTTPConnection, body: bytes) -> tuple[float, dict]:
    start = time.perf_counter()
    connection.request("POST", ROUTE, body, HEADERS)
    response = connection.getresponse()
    reply = response.read()
    took = (time.perf_counter() - start) * 1000
    assert response.status == 200, reply[:1000]
    return took, json.loads(reply)


def compare(servers: dict[str, Running], tokens: int, requests: int, share: float) -> None:
    """Every server gets each request in turn, so that a busy moment slows them alike."""
    bodies = list(islice(growing(tokens), WARM_UP + requests))
    connections = {name: HTTPConnection("127.0.0.1", server.port) for name, server in servers.items()}
    times, cpu = {name: [] for name in servers}, dict.fromkeys(servers, 0.0)
    for at, (body, timed) in enumerate(bodies):
        counts = timed and at >= WARM_UP
        before = {name: server.cpu_ms() for name, server in servers.items()}
        for name, connection in connections.items():
            took, _ = call(connection, body)
            times[name] += [took] * counts
        for name, server in servers.items():
            cpu[name] += (server.cpu_ms() - before[name]) * counts
        if not counts:  # the servers may close connections that wait
            for connection in connections.values():
                connection.close()

    size = mean(count_tokens(json.loads(body)) for body, _ in bodies[WARM_UP::7])
    direct = times.pop("direct")
    print_heading(f"{len(direct)} requests of about {size:,.0f} tokens; {median(direct):.2f} ms without a proxy")
    added = {name: median(taken) - median(direct) for name, taken in times.items()}
    for measure, figures in (("added latency", added), ("CPU time", {name: cpu[name] / len(direct) for name in times})):
        for name, figure in figures.items():
            print_figure(f"{measure}, {name}", figure, "ms")
        if peers := [figure for name, figure in figures.items() if name != "worktop"]:
            print_figure(f"{measure}, as a share of the faster peer's", figures["worktop"] / min(peers), "", most=share)


def memory(gateway: Running) -> None:
    connection, most = HTTPConnection("127.0.0.1", gateway.port), 0
    for seed in range(CONVERSATIONS):
        call(connection, json.dumps(request(list(islice(conversation(10**6 + seed), 11)))).encode())
        most = max(most, gateway.process.memory_info().rss)
    print_heading(f"{CONVERSATIONS:,} more conversations of 11 messages")
    print_figure("most resident memory", most / 1e6, "MB", most=250)


async def streams(gateway: Running, upstream: Running) -> None:
    async def one(session: aiohttp.ClientSession, seed: int) -> bool:
        body = request(list(islice(conversation(seed), 9)), stream=True)
        async with session.post(f"http://127.0.0.1:{gateway.port}{ROUTE}", json=body, headers=HEADERS) as response:
            text = await response.text()
        return text.count("word") == STREAM_EVENTS and text.endswith("[DONE]\n\n")

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        outcomes = await asyncio.gather(*(one(session, seed) for seed in range(STREAMS)), return_exceptions=True)
    print_heading(f"{STREAMS} streams of {STREAM_EVENTS} events")
    _, reply = call(HTTPConnection("127.0.0.1", upstream.port), b"{}")
    print_figure("open at once at the provider", reply["most_streams"], "", least=STREAMS)
    print_figure("failed or incomplete", sum(outcome is not True for outcome in outcomes), "", most=0)
    print_figure("resident memory after them", gateway.process.memory_info().rss / 1e6, "MB")


def main() -> None:
    print_machine()
    names = ["worktop", *(() if "--no-peers" in sys.argv else proxies.PEERS)]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        servers = {"direct": stack.enter_context(proxies.upstream(folder))}
        url = f"http://127.0.0.1:{servers['direct'].port}"
        servers |= {name: stack.enter_context(getattr(proxies, name)(folder, url)) for name in names}
        for tokens, (requests, share) in SIZES.items():
            compare(servers, tokens, requests // 3 if QUICK else requests, share)
        memory(servers["worktop"])
        asyncio.run(streams(servers["worktop"], servers["direct"]))


if __name__ == "__main__":
    main()
