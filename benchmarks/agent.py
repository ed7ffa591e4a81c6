"""One turn of the agent beside LangChain's `create_agent` and Pydantic AI.

Each has a tool, a model that answers at once, and a session in a SQLite file. The peers get no context management,
which would only slow them. A session is replaced, untimed, once it has outgrown its length.
`--cpu` measures CPU time instead of the time that passes.
"""

import asyncio
import sqlite3
import sys
import tempfile
from itertools import count, cycle, islice
from pathlib import Path

import pydantic_ai as ai
from common import REPLY, SYSTEM, conversation, cpu_timed, medians, print_figure, print_heading, print_machine, timed
from langchain.agents import create_agent
from langgraph.checkpoint.sqlite import SqliteSaver
from peers import InstantChatModel, pydantic_message, pydantic_model

from worktop import Agent, Engine
from worktop.agent import ScriptedModel

TARGETS = {10: 0.25, 1000: 0.1}
TURNS = {10: 2, 1000: 20}  # timed on each session
ROUNDS = 60


def get_order(order: str) -> str:
    """Look up an order by its number."""
    return "in transit"


def connect(path: Path) -> sqlite3.Connection:
    """As durable as worktop's store, and no more."""
    db = sqlite3.connect(path, check_same_thread=False)
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
    return db


class Worktop:
    def __init__(self, path: Path) -> None:
        self.engine = Engine(window=128_000, store=f"sqlite:///{path}")
        self.agent = Agent(ScriptedModel(default=REPLY), system=SYSTEM, tools=[get_order], engine=self.engine)

    def start(self, session: str, history: list[dict]) -> None:
        self.engine.fit({"model": "scripted", "messages": history}, session=session)

    def turn(self, session: str, text: str) -> None:
        self.agent.run_sync(text, session=session)


class WorktopAsync(Worktop):
    """On a loop that others share, each call to the store goes to a thread."""

    loop = asyncio.new_event_loop()

    def turn(self, session: str, text: str) -> None:
        self.loop.run_until_complete(self.agent.run(text, session=session))


class LangChain:
    def __init__(self, path: Path) -> None:
        model, saver = InstantChatModel(messages=cycle([REPLY])), SqliteSaver(connect(path))
        self.agent = create_agent(model, [get_order], system_prompt=SYSTEM, checkpointer=saver)

    def start(self, session: str, history: list[dict]) -> None:
        self.agent.invoke({"messages": history}, {"configurable": {"thread_id": session}})

    def turn(self, session: str, text: str) -> None:
        self.start(session, [{"role": "user", "content": text}])


class PydanticAI:
    """It has no store. As in its chat example, each run's new messages are a row, and each turn reads the rows."""

    def __init__(self, path: Path) -> None:
        self.agent, self.db = ai.Agent(pydantic_model(), instructions=SYSTEM, tools=[get_order]), connect(path)
        self.db.executescript("CREATE TABLE runs (session, messages); CREATE INDEX by_session ON runs (session)")

    def start(self, session: str, history: list[dict]) -> None:
        self._save(session, ai.ModelMessagesTypeAdapter.dump_json(list(map(pydantic_message, history))))

    def turn(self, session: str, text: str) -> None:
        rows = self.db.execute("SELECT messages FROM runs WHERE session = ? ORDER BY rowid", (session,))
        history = [message for (row,) in rows for message in ai.ModelMessagesTypeAdapter.validate_json(row)]
        self._save(session, self.agent.run_sync(text, message_history=history).new_messages_json())

    def _save(self, session: str, messages: bytes) -> None:
        with self.db:
            self.db.execute("INSERT INTO runs VALUES (?, ?)", (session, messages))


def turns(contender, length: int, timed):
    """The time of each further turn. One untimed turn brings a session to its length."""
    for seed in count():
        talk, session = conversation(seed), f"{length}-{seed}"
        contender.start(session, list(islice(talk, (length - 2) // 4 * 4)))
        questions = (message["content"] for message in talk if message["role"] == "user")
        contender.turn(session, next(questions))
        for text in islice(questions, TURNS[length]):
            yield timed(lambda: contender.turn(session, text))  # noqa: B023 - it is called at once


def main() -> None:
    print_machine()
    timer = cpu_timed if "--cpu" in sys.argv else timed
    kinds = {
        "worktop, run_sync": Worktop,
        "worktop, await run": WorktopAsync,
        "LangChain": LangChain,
        "Pydantic AI": PydanticAI,
    }
    with tempfile.TemporaryDirectory() as folder:
        contenders = {name: kind(Path(folder, f"{kind.__name__}.db")) for name, kind in kinds.items()}
        for length, target in TARGETS.items():
            times = medians({name: turns(one, length, timer).__next__ for name, one in contenders.items()}, ROUNDS)
            print_heading(f"One turn on {length:,} messages")
            for name, taken in times.items():
                print_figure(name, taken, "ms")
            peer = min(times["LangChain"], times["Pydantic AI"])
            for name in list(kinds)[:2]:
                print_figure(f"{name}, as a share of the faster peer", times[name] / peer, "", most=target)


if __name__ == "__main__":
    main()
