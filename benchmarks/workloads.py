"""Generated chats, each of which puts one feature to work or has one awkward shape. No input is made twice."""

import json
import random
import string
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count, islice
from typing import NamedTuple

from common import GOODS, MODEL, ORDER, REPLY, SYSTEM, conversation

from worktop.context.compaction.summary import HEADINGS

seeds = count(7_000)


def user(text: str) -> dict:
    return {"role": "user", "content": text}


def another_order() -> list[dict]:
    return [user(f"And where is order SO-{next(seeds):07}?")]


@dataclass
class Chat:
    messages: list[dict]
    ask: Callable[[], list[dict]] = another_order
    """What each turn adds ahead of its call: a question, and perhaps a tool's call and result."""
    settings: dict = field(default_factory=dict)
    tools: dict[str, str] = field(default_factory=lambda: {"get_order": "Look up an order by its number."})
    documents: list[str] = field(default_factory=list)
    facts: dict[str, str] = field(default_factory=dict)
    edited: int | None = None
    """The place of a message that the client changes on every turn."""

    def open_turn(self) -> None:
        if self.messages[-1]["role"] == "assistant":  # else a call is due already
            self.messages += self.ask()
        if self.edited:
            self.messages[self.edited] = user(f"It is now {next(seeds)} seconds past noon.")

    def close_turn(self) -> None:
        self.messages.append({"role": "assistant", "content": REPLY})

    def request(self) -> dict:
        functions = ({"name": name, "description": about, "parameters": ORDER} for name, about in self.tools.items())
        return {
            "model": MODEL,
            "messages": [{"role": "system", "content": SYSTEM}, *self.messages],
            "tools": [{"type": "function", "function": function} for function in functions],
        }


def talk(messages: int) -> list[dict]:
    return list(islice(conversation(next(seeds)), messages // 4 * 4))


def sentences(number: int, length: int) -> list[str]:
    """Of made-up words, each of which is in about `length` / 10 of them."""
    rng = random.Random(next(seeds))
    words = ["".join(rng.choices(string.ascii_lowercase, k=7)) for _ in range(10 * number)]
    return [" ".join(rng.choices(words, k=length)) for _ in range(number)]


def about_one_of(texts: list[str]) -> Callable[[], list[dict]]:
    rng = random.Random(next(seeds))
    return lambda: [user(f"Tell me about {' '.join(rng.choice(texts).split()[:4])}.")]


def listing(size: int) -> list[dict]:
    """A question, a call, and a result of about `size` bytes of JSON."""
    rng = random.Random(next(seeds))
    rows = (
        f'{{"sku": "K{rng.randrange(10**8):08}", "item": "{rng.choice(GOODS)}", "price": {rng.randrange(10**4) / 100}}}'
        for _ in range(size // 59)
    )
    question, call, result, _ = talk(4)
    call["tool_calls"][0]["id"] = result["tool_call_id"] = f"call_{next(seeds)}_rows"
    return [question, call, result | {"content": f"[{', '.join(rows)}]"}]


def recall(messages: int) -> Chat:
    history, rng = talk(messages), random.Random(next(seeds))
    orders = [json.loads(result["content"])["order"] for result in history[2 : messages // 2 : 4]]
    return Chat(history, lambda: [user(f"What was in {rng.choice(orders)}?")], {"window": 4_000})


def knowledge(number: int) -> Chat:
    documents = sentences(number, 60)
    return Chat(talk(8), about_one_of(documents), documents=documents)


def memory(number: int) -> Chat:
    values = sentences(number, 6)
    return Chat(talk(8), about_one_of(values), facts={f"note {at}": value for at, value in enumerate(values)})


def tools(number: int) -> Chat:
    abouts = sentences(number, 10)
    offered = {f"get_{about[:7]}_{at}": about for at, about in enumerate(abouts)}
    return Chat(talk(8), about_one_of(abouts), {"max_tools": 8}, offered)


def summaries(messages: int) -> Chat:
    answer = "\n".join(f"{heading}:\n- the orders of shop {len(heading)}" for heading in HEADINGS)
    settings = {"summarizer": lambda prompt: answer, "summarize_every": 1, "rewrite_every": 2, "keep_turns": 2}
    return Chat(talk(messages), settings=settings)


def unbroken_line(size: int) -> Chat:
    line = "".join(random.Random(next(seeds)).choices(string.ascii_letters + string.digits, k=size))
    return Chat([*talk(8), user(line)], settings={"window": 4_000})


class Workload(NamedTuple):
    title: str
    largest: int
    make: Callable[[int], Chat]
    sign: str
    """What a report says when the feature has acted."""
    turns: int = 6
    """More where recall takes some turns to index a history that came all at once."""


WORKLOADS = {
    "turn": Workload("A plain turn on {} messages", 1_000, lambda n: Chat(talk(n)), "cached"),
    "rewrite": Workload(
        "A rewrite on every turn, of {} messages",
        2_000,
        lambda n: Chat(talk(n), settings={"rewrite_every": 1}),
        "due by the number of turns",
        turns=12,
    ),
    "shrinking": Workload(
        "A result of {} bytes of JSON on every turn", 50_000, lambda n: Chat(talk(8), lambda: listing(n)), "compacted"
    ),
    "recall": Workload("Recall from {} messages, into a window of 4,000 tokens", 2_000, recall, "recalled turns", 12),
    "knowledge": Workload("Knowledge of {} documents", 2_000, knowledge, "passages from knowledge"),
    "memory": Workload("A memory of {} facts", 500, memory, "(memories)"),
    "tools": Workload("Choosing 8 of {} tools", 2_000, tools, "chosen: tools"),
    "summaries": Workload("A summary on every turn, of {} messages", 2_000, summaries, "a model's summary", 12),
    "result": Workload("One result of {} bytes of JSON", 20_000_000, lambda n: Chat(talk(8) + listing(n)), "excerpted"),
    "line": Workload(
        "A line of {} characters with no space, in a window of 4,000 tokens", 1_000_000, unbroken_line, "excerpted"
    ),
    "messages": Workload("{} messages", 10_000, lambda n: Chat(talk(n)), "moved out", 45),
    "edits": Workload(
        "{} messages, the fifth edited on every turn", 10_000, lambda n: Chat(talk(n), edited=4), "moved out"
    ),
}
