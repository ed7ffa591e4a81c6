"""A turn of a LangChain agent on 1,000 messages, with worktop's middleware and with the three that it replaces.

The model is the real `ChatOpenAI`, whose HTTP transport answers at once, since writing the request is part of what a
long history costs. Times are CPU time.
"""

import json
import sqlite3
import tempfile
from itertools import islice
from pathlib import Path

import httpx2
from common import REPLY, SYSTEM, conversation, cpu_timed, medians, print_figure, print_heading, print_machine
from langchain.agents import create_agent
from langchain.agents.middleware import LLMToolSelectorMiddleware
from langchain_core.messages import convert_to_messages
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver
from peers import langchain_middleware

from worktop import Engine
from worktop.integrations.langchain import WorktopMiddleware

MESSAGES, ROUNDS, MAX_TOOLS = 1_000, 31, 8
WINDOW, TRIGGER, EARLY_TRIGGER = 128_000, 100_000, 20_000
THINGS = ("order", "parcel", "invoice", "refund", "coupon", "address")
ACTIONS = ("get", "list", "change", "cancel", "export")


def answer(request: httpx2.Request) -> httpx2.Response:
    selecting = b'"response_format"' in request.content
    message = {
        "role": "assistant",
        "content": json.dumps({"tools": TOOLS_CHOSEN}) if selecting else REPLY,
    }
    return httpx2.Response(200, json={"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})


def look_up(identifier: str) -> str:
    return identifier


TOOLS = [
    StructuredTool.from_function(
        look_up, name=f"{action}_{thing}", description=f"{action.title()} a customer's {thing}."
    )
    for thing in THINGS
    for action in ACTIONS
]
TOOLS_CHOSEN = [tool.name for tool in TOOLS[:MAX_TOOLS]]
MODEL = ChatOpenAI(
    model="gpt-4o",
    api_key="none",
    base_url="http://127.0.0.1/v1",
    http_client=httpx2.Client(transport=httpx2.MockTransport(answer)),
)


def their_middleware(trigger: int) -> list:
    return [*langchain_middleware(MODEL, trigger), LLMToolSelectorMiddleware(max_tools=MAX_TOOLS)]


class Chat:
    """With a checkpointer LangGraph holds the history. Without one, the caller passes back what it was returned."""

    def __init__(self, middleware: list, checkpoints: Path | None) -> None:
        self._saver = checkpoints and SqliteSaver(sqlite3.connect(checkpoints, check_same_thread=False))
        self._agent = create_agent(MODEL, TOOLS, system_prompt=SYSTEM, middleware=middleware, checkpointer=self._saver)
        script = conversation(1)
        self.held, self._questions = [], (message for message in script if message["role"] == "user")
        self._send(convert_to_messages([*islice(script, MESSAGES), next(self._questions)]))

    def turn(self) -> float:
        return cpu_timed(lambda: self._send([next(self._questions)]))

    def _send(self, new: list) -> None:
        given = {"messages": new if self._saver else [*self.held, *new]}
        self.held = self._agent.invoke(given, {"configurable": {"thread_id": "s"}})["messages"]


def compare(folder: Path, checkpointed: bool) -> None:
    with Engine(window=WINDOW, max_tools=MAX_TOOLS, store=f"sqlite:///{folder / 'worktop.db'}") as engine:
        contenders = {
            "worktop": [WorktopMiddleware(engine)],
            f"LangChain's three, acting at {TRIGGER:,} tokens": their_middleware(TRIGGER),
            "the same without the tool selector": their_middleware(TRIGGER)[:2],
            f"LangChain's three, acting at {EARLY_TRIGGER:,} tokens": their_middleware(EARLY_TRIGGER),
            "no middleware": [],
        }
        chats = {
            name: Chat(middleware, folder / f"{at}.db" if checkpointed else None)
            for at, (name, middleware) in enumerate(contenders.items())
        }
        times = medians({name: chat.turn for name, chat in chats.items()}, ROUNDS)
    print_heading(f"A turn on {MESSAGES:,} messages, {'with the SQLite' if checkpointed else 'with no'} checkpointer")
    for name, chat in chats.items():
        print_figure(f"{name} (holds {len(chat.held):,})", times[name], "ms")
    ours, theirs, *_ = times.values()
    print_figure("LangChain's time over worktop's, on the whole history", theirs / ours, "x", least=1)


if __name__ == "__main__":
    print_machine()
    for checkpointed in (True, False):
        with tempfile.TemporaryDirectory() as folder:
            compare(Path(folder), checkpointed)
