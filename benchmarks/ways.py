"""The ways in, and the peers. Models and tools answer at once.

A way is a generator. For each turn it does what a client would have done beforehand, and then yields the call to time.
"""

import io
import json
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, redirect_stdout
from functools import partial
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import agents
import pydantic_ai
import uvicorn
from common import MODEL, ORDER, REPLY, SYSTEM
from langchain.agents import create_agent
from langchain_core.messages import convert_to_messages
from langchain_core.tools import StructuredTool
from openai.types.responses import ResponseOutputMessage, ResponseOutputText
from peers import InstantChatModel, langchain_middleware, pydantic_message, pydantic_model
from workloads import Chat

from worktop import Agent, Engine, cli
from worktop.agent import ScriptedModel, Tool, wrap_model
from worktop.inspector.app import inspector_app
from worktop.integrations.langchain import WorktopMiddleware
from worktop.integrations.openai_agents import WorktopRunner
from worktop.integrations.pydantic_ai import WorktopCapability
from worktop.server.app import create_app
from worktop.server.proxy import KEYLESS

SESSION, USER, TOKEN = "s", "u", "a-token-for-the-benchmark"
SCOPE = {"session": SESSION, "user": USER}

Calls = Iterator[Callable[[], object]]


def library(engine: Engine, chat: Chat) -> Calls:
    while True:
        yield partial(engine.fit, chat.request(), **SCOPE)


def agent(engine: Engine, chat: Chat) -> Calls:
    @wrap_model
    async def as_the_client_has_it(call, proceed):
        return await proceed(call.replace(messages=chat.messages))

    model = ScriptedModel(default=REPLY, name=f"openai:{MODEL}")
    tools = [Tool(name, about, ORDER, lambda order: chat.messages[-1]["content"]) for name, about in chat.tools.items()]
    middleware = [as_the_client_has_it] if chat.edited else []
    made = Agent(model, system=SYSTEM, tools=tools, middleware=middleware, engine=engine)

    def turn() -> None:
        asked = -3 if chat.messages[-1]["role"] == "tool" else -1
        if asked == -3:  # the agent calls the tool itself
            model.script.append(("get_order", {"order": "all"}))
        if not model.requests:  # it takes over a session that `fit` began
            engine.fit({"model": MODEL, "messages": chat.messages[:asked]}, **SCOPE)
        made.run_sync(chat.messages[asked]["content"], **SCOPE)

    while True:
        yield turn


def gateway(engine: Engine, chat: Chat) -> Calls:
    headers = {"content-type": "application/json", "x-worktop-session": SESSION, "x-worktop-user": USER}
    with served(create_app(engine)) as send:
        while True:
            body = json.dumps(chat.request(), ensure_ascii=False).encode()
            yield partial(send, "POST", "/v1/chat/completions", body, headers)


def langchain(engine: Engine | None, chat: Chat) -> Calls:
    """Without an engine, LangChain's own middleware takes its place."""
    tools = [
        StructuredTool(name=name, description=about, args_schema=ORDER, func=str) for name, about in chat.tools.items()
    ]
    model = InstantChatModel(messages=cycle([REPLY]))
    middleware = [WorktopMiddleware(engine)] if engine else langchain_middleware(model, trigger=100_000)
    made = create_agent(model, tools, system_prompt=SYSTEM, middleware=middleware)
    thread = {"configurable": {"thread_id": SESSION}}
    for held in converted(chat, lambda message: convert_to_messages([message])[0]):
        yield partial(made.invoke, {"messages": held}, thread, context={"user_id": USER})


def pydantic(engine: Engine | None, chat: Chat) -> Calls:
    tools = [pydantic_ai.Tool.from_schema(str, name, about, ORDER) for name, about in chat.tools.items()]
    capabilities = [WorktopCapability(engine)] if engine else []
    made = pydantic_ai.Agent(pydantic_model(), instructions=SYSTEM, tools=tools, capabilities=capabilities)
    for held in converted(chat, pydantic_message):
        yield partial(made.run_sync, message_history=held, conversation_id=SESSION, user_id=USER)


class InstantAgentsModel(agents.Model):
    model, stream_response = MODEL, None

    async def get_response(self, *arguments, **named) -> agents.ModelResponse:
        text = ResponseOutputText(type="output_text", text=REPLY, annotations=[])
        said = ResponseOutputMessage(id="m", type="message", role="assistant", status="completed", content=[text])
        return agents.ModelResponse([said], agents.Usage(), None)


def openai_agents(engine: Engine | None, chat: Chat) -> Calls:
    def item(message: dict) -> dict:
        if message["role"] == "tool":
            return {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
        for call in message.get("tool_calls", ()):
            return {"type": "function_call", "call_id": call["id"], **call["function"]}
        return message

    tools = [
        agents.FunctionTool(name, about, ORDER, str, strict_json_schema=False) for name, about in chat.tools.items()
    ]
    made = agents.Agent("support", instructions=SYSTEM, model=InstantAgentsModel(), tools=tools)
    runner = WorktopRunner(engine) if engine else agents.Runner
    config = agents.RunConfig(group_id=SESSION, tracing_disabled=True)
    for held in converted(chat, item):
        yield partial(runner.run_sync, made, held, run_config=config, context={"user_id": USER})


def command(engine: Engine, chat: Chat) -> Calls:
    """Searches of documents or memories. Any other chat is replayed whole, once, and has no later call."""

    def run(*arguments: str) -> None:
        with redirect_stdout(io.StringIO()) as printed:
            assert cli.main([*arguments, "--config", "cli.toml"]) == 0
        assert not printed.getvalue().startswith("No "), printed.getvalue()

    settings = {name: getattr(engine.settings, name) for name in {"store", "index", "window", *chat.settings}}
    lines = (f"{name} = {json.dumps(value)}\n" for name, value in settings.items() if value)
    Path("cli.toml").write_text("".join(lines))
    search = ["knowledge", "search"] if chat.documents else ["memory", "search", "--user", USER]
    while chat.documents or chat.facts:
        yield partial(run, *search, chat.messages[-1]["content"])
    Path("chat.json").write_text(json.dumps(chat.request()))
    yield partial(run, "replay", "chat.json")


def inspector(engine: Engine, chat: Chat) -> Calls:
    """Fetching the session as the page does, after each of a few calls through the library."""
    path = f"/api/session?session={SESSION}&user={USER}"
    with served(inspector_app(engine.store, TOKEN)) as send:
        for fit in islice(library(engine, chat), 6):
            fit()
            yield partial(send, "GET", path, None, {"authorization": f"Bearer {TOKEN}"})


def converted(chat: Chat, convert: Callable[[dict], object]) -> Iterator[list]:
    """The history on each turn as a framework holds it, with the same objects for what has not changed."""
    held = []
    while True:
        held += map(convert, chat.messages[len(held) :])
        if chat.edited:
            held[chat.edited] = convert(chat.messages[chat.edited])
        yield list(held)


@contextmanager
def served(app) -> Iterator[Callable[..., None]]:
    """On a thread, so that its CPU time and memory are this process's. Gives a function that sends it a request."""

    def send(*request) -> None:
        connection.request(*request)
        response = connection.getresponse()
        body = response.read()
        assert response.status == 200, body[:1000]

    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_keep_alive=600))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with closing(HTTPConnection(*listener.getsockname())) as connection:
                connection.request("GET", "/health")  # any answer shows that it has started
                connection.getresponse().read()
                yield send
        finally:
            server.should_exit = True
            thread.join()


class Way(NamedTuple):
    title: str
    calls: Callable[[Engine | None, Chat], Calls]
    peer: bool = False
    """It runs without an engine."""
    credential: str | None = None
    """Whose sessions and memories it reaches."""


WAYS = {
    "library": Way("Library", library),
    "agent": Way("Agent", agent),
    "gateway": Way("Gateway", gateway, credential=KEYLESS),
    "langchain": Way("LangChain", langchain),
    "pydantic-ai": Way("Pydantic AI", pydantic),
    "openai-agents": Way("OpenAI Agents", openai_agents),
    "cli": Way("CLI", command),
    "inspector": Way("Inspector", inspector),
    "langchain-own": Way("LangChain, its own middleware", langchain, peer=True),
    "pydantic-ai-alone": Way("Pydantic AI alone", pydantic, peer=True),
    "openai-agents-alone": Way("OpenAI Agents alone", openai_agents, peer=True),
}
