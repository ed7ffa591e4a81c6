"""The agent: its parts, its ways to be run, and taking turns on a session."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from types import MappingProxyType
from typing import Any, TypedDict, Unpack

from worktop import tracing
from worktop.agent import bridge, ready
from worktop.agent.calls import Middleware
from worktop.agent.lease import SessionLease
from worktop.agent.loop import Loop
from worktop.agent.model_step import schema_of
from worktop.agent.models import Model
from worktop.agent.run import Event, Input, Merge, Result, Run
from worktop.agent.signatures import tool
from worktop.agent.state import AgentState
from worktop.agent.tool_executor import approvals_in
from worktop.agent.tools import Approval, Decision, Tool
from worktop.engine import Engine
from worktop.errors import InvalidInput, SessionBusy, SettingsError, StoreError
from worktop.formats import content
from worktop.formats.base import expect
from worktop.log.keys import key_for
from worktop.stores import Key

Decisions = Mapping[str, Decision | str]
"""By the approval's id. "approve" and "reject" stand for those decisions."""

FIRST_POLL, LONGEST_POLL = 0.005, 0.1  # seconds between tries for a busy session


class RunOptions(TypedDict, total=False):
    """Whom a run is for."""

    session: str | None
    """Without one, a new session is made, and the result names it."""
    user: str | None
    context: Mapping[str, Any] | None
    workflow: str | None


class Agent:
    """Calls the model, runs the tools that it asks for, and repeats. One agent serves many sessions at once.

    `ready_tools` names the engine's own tools to offer. `state` gives keys their merge rules. A run holds its
    session for `lease` seconds at a time, which is how long a crash blocks it, and waits up to `wait` seconds for its
    turn.
    """

    def __init__(
        self,
        model: str | Model,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        system: str = "",
        tools: Iterable[Tool | Callable[..., Any]] = (),
        ready_tools: Iterable[str] | None = None,
        middleware: Iterable[Middleware] = (),
        engine: Engine | None = None,
        output: Any = None,
        state: Mapping[str, Merge] | None = None,
        max_steps: int = 50,
        lease: float = 30,
        wait: float = 300,
    ) -> None:
        if isinstance(model, Model) and (base_url or api_key):
            raise SettingsError("base_url and api_key go with a model's name. Give them to the Model instead.")
        if max_steps < 1 or lease <= 0 or wait < 0:
            raise SettingsError("max_steps and lease must be above 0, and wait cannot be below it.")
        self.model = model if isinstance(model, Model) else Model(model, base_url=base_url, api_key=api_key)
        self.system, self.output, self.max_steps, self.lease, self.wait = system, output, max_steps, lease, wait
        self.middleware = list(middleware)
        if stray := [one for one in self.middleware if not isinstance(one, Middleware)]:
            raise SettingsError(f"middleware: {stray[0]!r} needs a decorator, such as @before_model or @wrap_model.")
        self.middleware.sort(key=lambda one: not one.first)
        self.tools = _by_name([*tools, *(extra for one in self.middleware for extra in one.tools)])
        if ready_tools is None:
            ready_tools = ready.usual(list(self.tools), engine.settings.max_tools if engine else None)
        self.tools = _by_name([*self.tools.values(), *map(ready.ready_tool, ready_tools)])
        if missing := {name for one in self.middleware for name in one.needs} - self.tools.keys():
            raise SettingsError(f"middleware: it names {', '.join(sorted(missing))}, which the agent has no tool for.")
        self.state = {key: rule for one in self.middleware for key, rule in one.state.items()} | dict(state or {})
        for key, rule in self.state.items():
            if not callable(rule) and rule not in ("replace", "append"):
                raise SettingsError(f'state[{key!r}]: a merge rule is "replace", "append" or a function, not {rule!r}.')
        schema_of(output)  # so that a type with no schema fails here
        if engine is not None:
            self.engine = engine

    @cached_property
    def engine(self) -> Engine:
        return Engine()

    async def run(self, input: Input, **scope: Unpack[RunOptions]) -> Result:
        return await self._run(_checked(input), None, None, **scope)

    def run_sync(self, input: Input, **scope: Unpack[RunOptions]) -> Result:
        """`run` for plain code. It works inside a running loop too, which it blocks."""
        return bridge.run_sync(self.run(input, **scope))

    async def resume(self, decisions: Decisions | None = None, **scope: Unpack[RunOptions]) -> Result:
        """Go on with a run that paused for approval, or that a crash or a failure cut short."""
        return await self._run(None, _decided(decisions), None, **scope)

    def resume_sync(self, decisions: Decisions | None = None, **scope: Unpack[RunOptions]) -> Result:
        return bridge.run_sync(self.resume(decisions, **scope))

    async def stream(
        self, input: Input | None = None, *, decisions: Decisions | None = None, **scope: Unpack[RunOptions]
    ) -> AsyncIterator[Event]:
        """The events of `run`, or of `resume` if there is no input.

        Closing the stream cancels the run, and waits for any plain tool that is under way.
        """
        if input is not None and decisions is not None:
            raise InvalidInput("Give either input or decisions.")
        events = asyncio.Queue[Event | None]()
        said, decided = (None, _decided(decisions)) if input is None else (_checked(input), None)
        task = asyncio.create_task(self._run(said, decided, events.put_nowait, **scope))
        task.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            yield Event("done", result=task.result())
        finally:
            if task.cancel():
                await asyncio.wait([task])

    def approvals(self, session: str, *, user: str | None = None) -> list[Approval]:
        """The calls that wait for a person."""
        log = self.engine.logs.open(_key(session, user), fresh=True)
        with log.lock:
            return approvals_in(AgentState.of(log).approvals)

    async def _run(
        self,
        input: Input | None,
        decisions: Mapping[str, Decision] | None,
        emit: Callable[[Event], None] | None,
        *,
        session: str | None = None,
        user: str | None = None,
        context: Mapping[str, Any] | None = None,
        workflow: str | None = None,
    ) -> Result:
        if not isinstance(context, Mapping | None):
            raise InvalidInput(f"context: expected a mapping, got {type(context).__name__}.")
        session = secrets.token_urlsafe(18) if session is None else session
        lease = SessionLease(self.engine, _key(session, user), self.model.api, self.lease)
        run = Run(self.engine, session, user, MappingProxyType(dict(context or {})), input, workflow, lease, self.state)
        heartbeat = asyncio.create_task(_keep_renewing(lease, self.lease / 3))
        try:
            await self._take(lease, session, existing=input is None)
            with tracing.span("invoke_agent", session=session) as span:
                if span:
                    span.set({"gen_ai.provider.name": self.model.api.partition("-")[0]})
                return await Loop(self, run, lease, emit).go(decisions)
        except BaseException:
            await _shielded(_abandon(lease))
            raise
        finally:
            heartbeat.cancel()
            if any(one.on_exit for one in self.middleware):
                await _shielded(self._exit(run))

    async def _exit(self, run: Run) -> None:
        for middleware in self.middleware:
            if middleware.on_exit:
                await bridge.invoke(middleware.on_exit, run)

    async def _take(self, lease: SessionLease, session: str, existing: bool) -> None:
        deadline, pause = time.monotonic() + self.wait, FIRST_POLL
        while not await bridge.blocking(lease.take, existing=existing):
            if time.monotonic() >= deadline:
                raise SessionBusy(f"Another run has held session {session!r} for {self.wait:g} seconds. Try again.")
            await asyncio.sleep(pause)
            pause = min(pause * 2, LONGEST_POLL)


async def _shielded(work: Coroutine[Any, Any, None]) -> None:
    task = asyncio.create_task(work)
    await bridge.to_the_end([task])
    task.result()


async def _abandon(lease: SessionLease) -> None:
    with suppress(SessionBusy, StoreError):  # the lease runs out by itself
        await bridge.blocking(lease.abandon)


async def _keep_renewing(lease: SessionLease, seconds: float) -> None:
    """Through a slow model call or tool."""
    while True:
        await asyncio.sleep(seconds)
        with suppress(SessionBusy, StoreError):  # the run finds out at its next write
            await bridge.blocking(lease.renew)


def _key(session: str, user: str | None) -> Key:
    return key_for(None, user, expect(session, str, "session"))


def _by_name(given: Iterable[Tool | Callable[..., Any]]) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    for one in given:
        made = one if isinstance(one, Tool) else tool(one)
        if tools.setdefault(made.name, made) is not made:
            raise SettingsError(f"Two tools are named {made.name!r}. Give one another with tool(name=...).")
    return tools


def _checked(input: Input) -> Input:
    if not isinstance(input, str | list) or not (input.strip() if isinstance(input, str) else input):
        raise InvalidInput("input: expected the user's message, as text or a list of content parts, and not empty.")
    content.read(input, "input")
    return input


def _decided(decisions: Decisions | None) -> dict[str, Decision]:
    given: Mapping[str, Any] = decisions or {}
    return {id: one if isinstance(one, Decision) else Decision(one) for id, one in given.items()}
