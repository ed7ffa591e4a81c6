"""How time and memory grow: each workload at three sizes, each ten times the last, through each way in, on each store.

By default every way runs on SQLite, and the library and the gateway also run on Redis and PostgreSQL. Naming ways and
stores runs every pair of them. Growth is the last size's figure over the one before, so 10 is in step with the input.
"""

import argparse
import gc
import resource
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, chdir, closing
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp
from typing import NamedTuple

import proxies
from common import QUICK, cpu_timed, print_heading, print_machine, print_row, rounded, servers, timed
from ways import SESSION, USER, WAYS, Way
from workloads import WORKLOADS, Chat, Workload, talk

from worktop import Engine
from worktop.log.keys import key_for

STORES = ("SQLite", "Redis", "PostgreSQL")
ON_EVERY_STORE = ("library", "gateway")
IMPOSSIBLE = {("summaries", "cli"), ("edits", "cli")}  # a replay asks no model, and its history is fixed
WINDOW, LATER_CALLS = 128_000, 5
STEEP = 12
"""Growth that is listed again at the end. Noise alone takes linear growth a little over 10."""
LEAST_MEGABYTES = 10  # a process has some memory to spare, so a smaller peak says little
COLUMNS = ("Way in", "First call, ms", "Growth", "A later call, ms", "Growth", "Peak memory, MB", "Growth")


class Figures(NamedTuple):
    first: float
    later: float | None
    megabytes: int


def stocked(chat: Chat, settings: dict, credential: str | None) -> Engine:
    if settings["store"].startswith("redis") and (chat.documents or chat.facts):  # which Redis does not hold
        settings = settings | {"index": f"sqlite:///{mkdtemp(dir='.')}/index.db"}
    engine = Engine(**{"window": WINDOW} | settings | chat.settings)
    for at, text in enumerate(chat.documents):
        engine.knowledge.add(f"page {at}", text)
    for attribute, value in chat.facts.items():
        engine.memory.of(USER, tenant=key_for(credential, USER, None).tenant).remember(attribute, value)
    return engine


def times(way: Way, chat: Chat, settings: dict, timer: Callable, turns: int, sign: str) -> list[float]:
    """Of each turn's call. A summary is written between calls, as if while a model answered."""
    taken = []
    with ExitStack() as stack:
        engine = None if way.peer else stack.enter_context(stocked(chat, settings, way.credential))
        calls = stack.enter_context(closing(way.calls(engine, chat)))
        for _ in range(1 + LATER_CALLS if way.peer else turns):
            chat.open_turn()
            if not (call := next(calls, None)):
                break
            taken.append(timer(call))
            chat.close_turn()
            assert not engine or engine.wait_for_summaries(60)
        if engine and sign and way is not WAYS["cli"]:  # a command leaves no session
            session = engine.session(SESSION, user=USER, credential=way.credential)
            reports = (str(session.report(call)) for call in range(len(taken), 0, -1))
            assert any(sign in report for report in reports), f"no report says {sign!r}"
    return taken


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def row(workload_name: str, way_name: str, runs: list[tuple[int, dict]], timer: Callable) -> list[Figures]:
    """It has a process to itself, and sizes rise, so the peak is the latest run's. The first run only warms up."""
    workload, peaks, figures = WORKLOADS[workload_name], [], []
    for size, settings in runs:
        sign = workload.sign if size == workload.largest else ""
        first, *later = times(WAYS[way_name], workload.make(size), settings, timer, workload.turns, sign)
        gc.collect()
        peaks.append(peak_megabytes())
        figures.append(Figures(first, median(later[-LATER_CALLS:]) if later else None, round(peaks[-1] - peaks[0])))
    return figures[1:]


def growths(figures: list[Figures]) -> Iterator[tuple[str, float | None]]:
    """For each measure, its cell and its growth."""
    for values, least in zip(zip(*figures, strict=True), (0, 0, LEAST_MEGABYTES), strict=True):
        if None in values:
            yield "", None
        else:
            cell = " / ".join(map(rounded, values))
            yield cell, values[-1] / values[-2] if values[-2] > least else None


def print_figures(title: str, cells: list[tuple[str, float | None]]) -> None:
    texts = (text for cell, growth in cells for text in (f"{cell:>21}", f"{rounded(growth) if growth else '':>4}"))
    print_row(f"{title:<29}", *texts)


def sizes_of(workload: Workload) -> list[int]:
    return [workload.largest // part for part in ((100, 10) if QUICK else (100, 10, 1))]


def pairs(options: argparse.Namespace) -> list[tuple[str, str]]:
    return [
        (way, store)
        for way, store in product(options.ways or WAYS, options.stores or STORES)
        if store == "SQLite" or way in ON_EVERY_STORE or (options.ways and options.stores and not WAYS[way].peer)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--ways", nargs="+", choices=WAYS)
    parser.add_argument("--stores", nargs="+", choices=STORES)
    parser.add_argument("--cpu", action="store_true", help="CPU time, which leaves out a store's server and the disk.")
    parser.add_argument("--quick", action="store_true", help="Leave out the largest size.")
    options = parser.parse_args()
    print_machine()
    timer, steep = cpu_timed if options.cpu else timed, []
    with ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory())
        stack.enter_context(chdir(folder))
        gateway = {"upstream": f"http://127.0.0.1:{stack.enter_context(proxies.upstream(Path(folder))).port}"}
        new_url = {"SQLite": lambda: f"sqlite:///{mkdtemp(dir=folder)}/worktop.db"}
        new_url |= {name: one.new_url for name, one in servers(stack, {store for _, store in pairs(options)}).items()}
        times(WAYS["library"], Chat(talk(1_000)), {"store": "memory://"}, timer, 2, "")  # loads what every row needs
        gc.freeze()
        for name in options.workloads:
            sizes = sizes_of(WORKLOADS[name])
            print_heading(WORKLOADS[name].title.format(" / ".join(f"{size:,}" for size in sizes)), COLUMNS)
            for way, store in pairs(options):
                if store not in new_url or (name, way) in IMPOSSIBLE:
                    continue
                runs = [(size, {"store": new_url[store](), "gateway": gateway}) for size in [sizes[0], *sizes]]
                with ProcessPoolExecutor(1, get_context("fork")) as process:
                    cells = list(growths(process.submit(row, name, way, runs, timer).result()))
                title = WAYS[way].title + ("" if store == "SQLite" else f", {store}")
                print_figures(title, cells)
                if not WAYS[way].peer and any(growth and growth > STEEP for _, growth in cells):
                    steep.append((f"{name}: {title}", cells))
    print_heading(f"Growth above {STEEP}", COLUMNS)
    for title, cells in steep:
        print_figures(title, cells)


if __name__ == "__main__":
    main()
