"""LangChain's agent with its own context management and checkpointer, and a model that answers at once."""

import sqlite3
from itertools import cycle
from pathlib import Path

from common import SYSTEM

REPLY = "It is on its way."


class LangChainSession:
    def __init__(self, path: Path, history: list[dict], trigger: int) -> None:
        """Both middlewares act once history passes `trigger` tokens."""
        from langchain.agents import create_agent
        from langchain.agents.middleware import ClearToolUsesEdit, ContextEditingMiddleware, SummarizationMiddleware
        from langchain_core.language_models import GenericFakeChatModel
        from langgraph.checkpoint.sqlite import SqliteSaver

        model = GenericFakeChatModel(messages=cycle([REPLY]))
        self._agent = create_agent(
            model,
            system_prompt=SYSTEM,
            middleware=[
                SummarizationMiddleware(model, trigger=("tokens", trigger)),
                ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=trigger)]),
            ],
            checkpointer=SqliteSaver(sqlite3.connect(path, check_same_thread=False)),
        )
        self.held = 0
        """Messages in the agent's state."""
        self._send(history)

    def turn(self, text: str) -> None:
        self._send([{"role": "user", "content": text}])

    def _send(self, messages: list[dict]) -> None:
        self.held = len(self._agent.invoke({"messages": messages}, {"configurable": {"thread_id": "s"}})["messages"])
