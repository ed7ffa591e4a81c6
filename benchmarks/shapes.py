"""How time and memory grow on awkward input: each shape at three sizes, each ten times the last, through each way in.

Growth is the largest size's figure over the middle one's, so 10 is in step with the input. It can be more where
only the largest overflows the window. No input is met twice.
"""

import argparse
import json
import random
import string
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass, field, replace
from http.client import HTTPConnection
from itertools import count, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp
from uuid import uuid4

import proxies
from common import GOODS, SYSTEM, conversation, print_heading, print_machine, timed

from worktop import Agent, Engine, cli, tool
from worktop.agent import ScriptedModel, wrap_model

MODEL, WINDOW, REPLY = "gpt-4.1", 128_000, "It is on its way."

seeds = count(7_000)


@dataclass
class Chat:
    messages: list[dict]
    tools: list[dict] = field(default_factory=list)
    edits: bool = False
    session: str = field(default_factory=lambda: uuid4().hex)

    def ask(self) -> None:
        if self.messages[-1]["role"] != "assistant":  # a call is due already
            return
        self.messages.append({"role": "user", "content": f"And where is order SO-{next(seeds):07}?"})
        if self.edits:
            self.messages[4] = {"role": "user", "content": f"It is now {next(seeds)} seconds past noon."}

    def request(self) -> dict:
        tools = {"tools": self.tools} if self.tools else {}
        return {"model": MODEL, "messages": [{"role": "system", "content": SYSTEM}, *self.messages], **tools}


def talk(messages: int) -> list[dict]:
    return list(islice(conversation(next(seeds)), messages // 4 * 4))


def large_result(size: int) -> Chat:
    rng = random.Random(next(seeds))
    rows = [
        {"sku": f"K{rng.randrange(10**8):08}", "item": rng.choice(GOODS), "price": rng.randrange(10**4) / 100}
        for _ in range(size // 59)
    ]
    *before, result, _ = talk(8)
    return Chat([*before, result | {"content": json.dumps(rows, ensure_ascii=False)}])


def unbroken_line(size: int) -> Chat:
    line = "".join(random.Random(next(seeds)).choices(string.ascii_letters + string.digits, k=size))
    return Chat([*talk(8), {"role": "user", "content": line}])


def many_tools(number: int) -> Chat:
    rng, schema = random.Random(next(seeds)), {"type": "object", "properties": {"order": {"type": "string"}}}
    words = ["".join(rng.choices(string.ascii_lowercase, k=6)) for _ in range(number)]
    functions = (
        {
            "name": f"get_{word}",
            "description": f"Look up the {' '.join(rng.choices(words, k=8))}.",
            "parameters": schema,
        }
        for word in words
    )
    return Chat(talk(8), [{"type": "function", "function": function} for function in functions])


SHAPES: dict[str, tuple[str, Callable[[int], Chat], int]] = {
    "result": ("One tool result of {} bytes", large_result, 20_000_000),
    "line": ("A line of {} characters with no space", unbroken_line, 1_000_000),
    "messages": ("{} messages", lambda size: Chat(talk(size)), 10_000),
    "tools": ("{} tools", many_tools, 2_000),
    "edits": ("{} messages, an old one edited on every call", lambda size: Chat(talk(size), edits=True), 10_000),
}

Call = Callable[[], object]
Way = Callable[[Chat], Call]
"""Does a client's own setting up, and returns the function that sends the chat as it then stands."""


def library(stack: ExitStack, store: str) -> Way:
    engine = stack.enter_context(Engine(window=WINDOW, store=store))
    return lambda chat: lambda: engine.fit(chat.request(), session=chat.session)


def agent(stack: ExitStack, store: str) -> Way:
    engine = stack.enter_context(Engine(window=WINDOW, store=store))

    results: list[str] = []

    @tool
    def get_order(order: str) -> str:
        return results.pop()

    def prepared(chat: Chat) -> Call:
        @wrap_model
        async def as_the_client_has_it(call, proceed):
            return await proceed(call.replace(messages=chat.messages))

        functions = [one["function"] for one in chat.tools]
        tools = [replace(get_order, name=one["name"], description=one["description"]) for one in functions]
        model, middleware = ScriptedModel(default=REPLY, name=f"openai:{MODEL}"), [as_the_client_has_it] * chat.edits
        made = Agent(model, system=SYSTEM, tools=tools or [get_order], middleware=middleware, engine=engine)

        def call() -> None:
            *before, last = chat.messages
            if last["role"] == "tool":  # the agent calls the tool itself
                model.script.append(("get_order", {"order": "all"}))
                results.append(last["content"])
                before, last = before[:-2], before[-2]
            if not model.requests:  # it takes over a session that `fit` began
                engine.fit({"model": MODEL, "messages": before}, session=chat.session)
            made.run_sync(last["content"], session=chat.session)

        return call

    return prepared


def gateway(stack: ExitStack, store: str) -> Way:
    folder = Path(stack.enter_context(TemporaryDirectory()))
    url = f"http://127.0.0.1:{stack.enter_context(proxies.upstream(folder)).port}"
    port = stack.enter_context(proxies.worktop(folder, url, WORKTOP_STORE=store, WORKTOP_WINDOW=str(WINDOW))).port

    def call(chat: Chat) -> None:
        connection = HTTPConnection("127.0.0.1", port)
        headers = {"authorization": f"Bearer {proxies.KEY}", "content-type": "application/json"}
        connection.request("POST", "/v1/chat/completions", json.dumps(chat.request()), headers)
        response = connection.getresponse()
        assert response.status == 200, response.read()[:1000]
        connection.close()

    return lambda chat: lambda: call(chat)


def langchain(stack: ExitStack, store: str) -> Way:
    from langchain_core.messages import convert_to_messages
    from langchain_openai import ChatOpenAI

    from worktop.integrations.langchain import fit_messages

    engine, model = stack.enter_context(Engine(window=WINDOW, store=store)), ChatOpenAI(model=MODEL, api_key="none")

    def prepared(chat: Chat) -> Call:
        held = convert_to_messages(chat.messages)

        def call() -> None:
            held.extend(convert_to_messages(chat.messages[len(held) :]))
            if chat.edits:
                held[4:5] = convert_to_messages(chat.messages[4:5])
            fit_messages(engine, model, held, tools=chat.tools, session=chat.session)

        return call

    return prepared


WAYS = {way.__name__: way for way in (library, agent, gateway, langchain)}


def calls(way: Way, chat: Chat) -> Iterator[float]:
    call = way(chat)
    while True:
        chat.ask()
        yield timed(call)
        chat.messages.append({"role": "assistant", "content": REPLY})


def first_and_later(way: Way, chat: Chat) -> tuple[float, float]:
    first, *later = islice(calls(way, chat), 4)
    return first, median(later)


def replayed(chat: Chat, folder: str) -> float:
    """Every call of the conversation. Edits can be replayed only from a file of requests, here four."""
    file, lines = Path(folder, "chat.jsonl"), []
    for _ in range(4 if chat.edits else 1):
        chat.ask()
        lines.append(json.dumps(chat.request()))
        chat.messages.append({"role": "assistant", "content": REPLY})
    file.write_text("\n".join(lines))
    with Path(folder, "printed.json").open("w+") as printed, redirect_stdout(printed):
        took = timed(lambda: cli.main(["replay", str(file), "--window", str(WINDOW), "--json"]))
        printed.seek(0)
        assert json.load(printed)["conversations"]
    return took


def peak_megabytes(chat: Chat) -> float:
    with ExitStack() as stack:
        tracemalloc.start()
        stack.callback(tracemalloc.stop)
        first_and_later(library(stack, "memory://"), chat)
        return tracemalloc.get_traced_memory()[1] / 1e6


def print_row(name: str, figures: list[float]) -> None:
    growth = figures[-1] / figures[-2]
    row = "".join(f"{figure:>10.1f}" for figure in figures)
    print(f"  {name:<44}{row}{growth:>8.1f} x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", action="append", help="A store's URL, once for each. Default: a new SQLite file.")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--ways", nargs="+", choices=[*WAYS, "cli", "memory"], default=[*WAYS, "cli", "memory"])
    parser.add_argument("--quick", action="store_true", help="A fifth of each size, and no tracing of memory.")
    options = parser.parse_args()
    print_machine()
    with ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory())
        ways = {
            f"{name}, {url.partition(':')[0]}": WAYS[name](stack, url)
            for name in options.ways
            if name in WAYS
            for url in options.store or [f"sqlite:///{mkdtemp(dir=folder)}/worktop.db"]
        }
        for way in ways.values():  # loads vocabularies and dictionaries
            first_and_later(way, Chat(talk(1_000), many_tools(200).tools))
        for heading, make, largest in map(SHAPES.get, options.shapes):
            sizes = [largest // part // (5 if options.quick else 1) for part in (100, 10, 1)]
            print_heading(heading.format(" / ".join(f"{size:,}" for size in sizes)))
            for name, way in ways.items():
                first, later = zip(*(first_and_later(way, make(size)) for size in sizes), strict=True)
                print_row(f"{name}: the first call, ms", first)
                print_row("  a later call, ms", later)
            if "cli" in options.ways:
                print_row("worktop replay, ms", [replayed(make(size), folder) for size in sizes])
            if "memory" in options.ways and not options.quick:
                print_row("library: peak of Python's memory, MB", [peak_megabytes(make(size)) for size in sizes])


if __name__ == "__main__":
    main()
