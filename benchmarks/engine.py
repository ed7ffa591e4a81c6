"""The engine's speed and size on generated conversations, with the SQLite store. Run it with `make bench`."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import count, islice
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from common import QUICK, REPLY, SYSTEM, conversation, medians, print_figure, print_heading, print_machine, timed

from worktop import Engine, Report

MODEL, WINDOW = "gpt-5.6", 128_000
LONG_HISTORY = 1_000  # messages
LARGE_SESSION = 100_000  # tokens
EARLY_SUMMARY = 20_000  # tokens: about what worktop keeps of such a history


class Client:
    """An agent's own loop, which passes its whole history on every call."""

    def __init__(self, folder: Path, **settings: object) -> None:
        self.folder = folder
        self.engine = Engine(window=WINDOW, store=f"sqlite:///{folder}/worktop.db", **settings)
        self.history: list[dict] = []

    def call(self, **options: object) -> Report:
        request = {"model": MODEL, "messages": [{"role": "system", "content": SYSTEM}, *self.history]}
        return self.engine.fit(request, session="s", **options).report

    def turn(self, text: str) -> None:
        self.history.append({"role": "user", "content": text})
        self.call()
        self.history.append({"role": "assistant", "content": REPLY})

    def steps(self, seed: int) -> Iterator[None]:
        """Grow the history, stopping wherever a call is due."""
        for message in conversation(seed):
            if message["role"] == "assistant":
                yield
            self.history.append(message)


def served(scratch: Path, seed: int, calls: int) -> Client:
    """A client that has made this many calls, with the next one due."""
    client = Client(Path(mkdtemp(dir=scratch)))
    steps = client.steps(seed)
    for _ in islice(steps, calls):
        client.call()
    next(steps)
    return client


def one_turn(scratch: Path) -> None:
    from peers import LangChainSession  # not at the top, or the fresh processes below would load the peers too

    client = served(scratch, seed=0, calls=LONG_HISTORY // 2)
    client.history.pop()  # the question that is still open
    whole = LangChainSession(scratch / "whole.db", client.history, trigger=WINDOW * 9 // 10)
    summarised = LangChainSession(scratch / "summarised.db", client.history, trigger=EARLY_SUMMARY)
    questions = (f"And where is order SO-{number:07}?" for number in count())
    took = medians(
        {
            "worktop": lambda: timed(lambda: client.turn(next(questions))),
            "whole": lambda: timed(lambda: whole.turn(next(questions))),
            "summarised": lambda: timed(lambda: summarised.turn(next(questions))),
        },
        rounds=31,
    )
    print_heading(f"One more turn on a history of {LONG_HISTORY:,} messages")
    print_figure("worktop", took["worktop"], "ms")
    print_figure(f"LangChain, under its triggers ({whole.held:,} messages held)", took["whole"], "ms")
    print_figure("  as a multiple of worktop", took["whole"] / took["worktop"], "x")
    print_figure(f"LangChain, after a summary ({summarised.held:,} messages held)", took["summarised"], "ms")
    print_figure("  as a multiple of worktop", took["summarised"] / took["worktop"], "x")


def next_large_rewrite(scratch: Path, seed: int) -> tuple[int, float]:
    """The first call that rewrites a large session under the default settings, and how long it took."""
    client, reports = Client(Path(mkdtemp(dir=scratch))), []
    for _ in client.steps(seed):
        took = timed(lambda: reports.append(client.call()))
        if reports[-1].rewrite and reports[-1].full_tokens >= LARGE_SESSION:
            break
    return len(reports), took


def timed_rewrite(client: Client, **options: object) -> float:
    reports = []
    took = timed(lambda: reports.append(client.call(**options)))
    assert reports[0].rewrite, "the call that was timed did not rewrite"
    return took


def in_fresh_engine(folder: Path, history: list[dict], other_messages: int) -> float:
    """Any other session loads the vocabulary and the prices. A long one also loads what search needs."""
    client = Client(folder)
    client.engine.fit({"model": MODEL, "messages": list(islice(conversation(0), other_messages))}, session="another")
    client.history = history
    return timed_rewrite(client)


def rewrite(scratch: Path) -> None:
    seeds = count(1)  # a new conversation each time, so that nothing cached by text is met again

    def fresh(other_messages: int) -> float:
        seed = next(seeds)
        client = served(scratch, seed, calls=next_large_rewrite(scratch, seed)[0] - 1)
        client.engine.close()
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            return process.submit(in_fresh_engine, client.folder, client.history, other_messages).result()

    def never_digested() -> float:
        client = Client(Path(mkdtemp(dir=scratch)), working_size=0)
        for _ in client.steps(next(seeds)):
            if client.call().full_tokens >= LARGE_SESSION:
                break
        return timed_rewrite(client, window=WINDOW // 4)

    took = medians(
        {
            "the engine that served it, and rewrote it before": lambda: next_large_rewrite(scratch, next(seeds))[1],
            "the engine that served it, rewriting it for the first time": never_digested,
            "a fresh process, which must read it from the store": lambda: fresh(1),
            "a process that has served another long session": lambda: fresh(LONG_HISTORY + 1),
        },
        rounds=3 if QUICK else 5,
    )
    print_heading(f"A rewrite of a stored session of {LARGE_SESSION:,} tokens or a little more")
    for name, milliseconds in took.items():
        print_figure(name, milliseconds, "ms", most=50)


def storage(scratch: Path) -> None:
    print_heading("Storage over the conversation's own JSON, with the store open and its write-ahead log counted")
    for messages in (LONG_HISTORY // 10, LONG_HISTORY, LONG_HISTORY * 4):
        client = served(scratch, seed=0, calls=messages // 2)
        client.call()
        own = len(json.dumps(client.history, ensure_ascii=False, separators=(",", ":")).encode())
        stored = sum(file.stat().st_size for file in client.folder.iterdir())
        name = f"{messages:,} messages: {stored / 1000:,.0f} kB for {own / 1000:,.0f} kB"
        print_figure(name, stored / own, "x")
        client.engine.close()
        print_figure("  once the store is closed", (client.folder / "worktop.db").stat().st_size / own, "x")


def start_up(scratch: Path) -> None:
    # With bytecode, as an installed package has it. Only the first round compiles.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(scratch / "bytecode")}

    def in_new_process(setup: str, code: str) -> float:
        script = f"import time; {setup}; t = time.perf_counter(); {code}; print((time.perf_counter() - t) * 1000)"
        return float(subprocess.check_output([sys.executable, "-c", script], env=environment))

    first_fit = f"worktop.Engine(store='memory://').fit({{'model': '{MODEL}', 'input': 'Hello'}})"
    took = medians(
        {
            "import": lambda: in_new_process("pass", "import worktop"),
            "fit": lambda: in_new_process("import worktop", first_fit),
        },
        rounds=7,
    )
    print_heading("Starting up")
    print_figure("import worktop", took["import"], "ms", most=150)
    print_figure("the first fit, which loads the vocabulary and prices", took["fit"], "ms")


if __name__ == "__main__":
    print_machine()
    with TemporaryDirectory() as folder:
        one_turn(Path(folder))
        rewrite(Path(folder))
        storage(Path(folder))
        start_up(Path(folder))
