"""What the benchmarks need of LangChain and Pydantic AI: models that answer at once, messages and middleware."""

import sqlite3
from itertools import cycle
from pathlib import Path

import pydantic_ai as ai
from common import MODEL, REPLY, SYSTEM
from langchain.agents import create_agent
from langchain.agents.middleware import ClearToolUsesEdit, ContextEditingMiddleware, SummarizationMiddleware
from langchain_core.language_models import GenericFakeChatModel
from langgraph.checkpoint.sqlite import SqliteSaver
from pydantic_ai.models.function import FunctionModel


class InstantChatModel(GenericFakeChatModel):
    model_name: str = MODEL

    def bind_tools(self, tools, **options):
        return self


def langchain_middleware(model, trigger: int) -> list:
    """Both act once history passes `trigger` tokens."""
    return [
        SummarizationMiddleware(model, trigger=("tokens", trigger)),
        ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=trigger)]),
    ]


class LangChainSession:
    """LangChain's agent with its own context management and checkpointer."""

    def __init__(self, path: Path, history: list[dict], trigger: int) -> None:
        model = InstantChatModel(messages=cycle([REPLY]))
        self._agent = create_agent(
            model,
            system_prompt=SYSTEM,
            middleware=langchain_middleware(model, trigger),
            checkpointer=SqliteSaver(sqlite3.connect(path, check_same_thread=False)),
        )
        self.held = 0
        """Messages in the agent's state."""
        self._send(history)

    def turn(self, text: str) -> None:
        self._send([{"role": "user", "content": text}])

    def _send(self, messages: list[dict]) -> None:
        self.held = len(self._agent.invoke({"messages": messages}, {"configurable": {"thread_id": "s"}})["messages"])


def pydantic_model() -> FunctionModel:
    async def answer(messages, info):
        usage = ai.RequestUsage(output_tokens=1)  # with none, it would estimate them from the whole history
        return ai.ModelResponse([ai.TextPart(REPLY)], usage=usage)

    return FunctionModel(answer, model_name=MODEL)


def pydantic_message(message: dict) -> ai.ModelMessage:
    text = message["content"]
    if message["role"] == "user":
        return ai.ModelRequest([ai.UserPromptPart(text)])
    if message["role"] == "tool":
        return ai.ModelRequest([ai.ToolReturnPart("get_order", text, message["tool_call_id"])])
    calls = [ai.ToolCallPart("get_order", c["function"]["arguments"], c["id"]) for c in message.get("tool_calls", ())]
    return ai.ModelResponse(calls or [ai.TextPart(text)])
