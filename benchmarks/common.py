"""What the benchmarks share: timing, generated conversations and printing."""

import json
import os
import platform
import random
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from statistics import median

# The peers read these when they first run.
os.environ.update(DO_NOT_TRACK="1", LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false", OTEL_SDK_DISABLED="true")
os.environ.update(PYDANTIC_AI_NO_BANNER="1", OPENAI_AGENTS_DISABLE_TRACING="1")

sys.path.append(str(Path(__file__).absolute().parents[1] / "tests"))  # for its `support`

QUICK = "--quick" in sys.argv
"""Fewer rounds, and less of whatever takes minutes."""

MODEL, REPLY = "gpt-4.1", "It is on its way."
ORDER = {"type": "object", "properties": {"order": {"type": "string"}}}
SYSTEM = "You are the support agent of an online shop. Answer from the tools' results."
GOODS = ("kettle", "desk lamp", "rain jacket", "keyboard", "保温杯", "双肩包", "台灯", "跑鞋")
STATES = ("packed", "in transit", "delivered", "held at customs", "returned")
QUESTIONS = (
    "Where is order {order}? I need the {item} by {date}.",
    "Please check {order} for me. I was told that the {item} would ship on {date}.",
    "订单 {order} 到哪了？里面的{item}要在 {date} 之前送到。",
)


def timed(action: Callable[[], object]) -> float:
    """Milliseconds."""
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1000


def cpu_timed(action: Callable[[], object]) -> float:
    """Milliseconds, on all threads. It leaves out waiting for the disk, and for a core on a busy machine."""
    start = time.process_time()
    action()
    return (time.process_time() - start) * 1000


def servers(stack: ExitStack, names: Collection[str] = ("Redis", "PostgreSQL")) -> dict:
    """Those of the stores' servers whose programs are on the PATH, running on loopback with every write durable."""
    from support.servers import Postgres, Redis

    running = {}
    for name, kind in ("Redis", Redis), ("PostgreSQL", Postgres):
        if name in names and kind.program():
            running[name] = stack.enter_context(kind())
        elif name in names:
            print(f"Skipped {name}: {kind.programs[0]} is not on the PATH. See docs/architecture.md.")
    return running


def medians(contenders: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Contenders take turns, so that a busy moment slows them alike. Each returns its own measurement."""
    taken = [{name: measure() for name, measure in contenders.items()} for _ in range(rounds)]
    return {name: median(one[name] for one in taken) for name in contenders}


def conversation(seed: int) -> Iterator[dict]:
    """An endless support chat in Chat Completions form: a question, a call, its JSON result, an answer, and again."""
    rng = random.Random(seed)
    for turn in count():
        order, date = f"SO-{rng.randrange(10**7):07}", f"2027-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"
        state, call_id = rng.choice(STATES), f"call_{turn}"
        lines = [
            {"sku": f"K{rng.randrange(10**5)}", "item": item, "price": rng.randint(500, 30000) / 100}
            for item in rng.sample(GOODS, rng.randint(2, 6))
        ]
        result = {"order": order, "state": state, "due": date, "lines": lines}
        function = {"name": "get_order", "arguments": json.dumps({"order": order})}
        yield {"role": "user", "content": rng.choice(QUESTIONS).format(order=order, item=lines[0]["item"], date=date)}
        yield {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"id": call_id, "type": "function", "function": function}],
        }
        yield {"role": "tool", "tool_call_id": call_id, "content": json.dumps(result, ensure_ascii=False)}
        yield {"role": "assistant", "content": f"Order {order} is {state}, and is due on {date}. Anything else?"}


def print_machine() -> None:
    print(f"Python {platform.python_version()}, {platform.system()} {platform.machine()}, {os.cpu_count()} cores")


def print_heading(text: str, columns: Sequence[str] = ("Measure", "Figure", "Target")) -> None:
    """Opens a table. All are in Markdown, as docs/figures.md has them."""
    print(f"\n{text}\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|", flush=True)


def print_row(name: str, *cells: str) -> None:
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def print_figure(name: str, value: float, unit: str, *, most: float | None = None, least: float | None = None) -> None:
    verdict = ""
    if most is not None:
        verdict = f"at most {most:g}: {'met' if value <= most else 'MISSED'}"
    if least is not None:
        verdict = f"at least {least:g}: {'met' if value >= least else 'MISSED'}"
    print_row(f"{name:<64}", f"{rounded(value):>7} {unit:<2}", verdict)


def rounded(value: float) -> str:
    """To two digits, or to a whole number."""
    return f"{value:,.{0 if isinstance(value, int) else (value < 10) + (value < 1)}f}"
