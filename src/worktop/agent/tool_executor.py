"""The tools' step: the calls of one reply run side by side, and each result is stored as it comes."""

import asyncio
import inspect
import json
import secrets
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from functools import partial

from worktop import tracing
from worktop.agent import bridge
from worktop.agent.calls import Middleware
from worktop.agent.lease import SessionLease
from worktop.agent.run import Event, Run
from worktop.agent.run_view import RunView
from worktop.agent.tools import (
    Approval,
    Decision,
    Tool,
    ToolCall,
    ToolError,
    ToolResult,
    logger,
    no_such_tool,
    one_line,
    text_of,
)
from worktop.errors import InvalidInput, NotFound
from worktop.formats import Call, CallResult
from worktop.formats.message import encode
from worktop.text import well_formed

INTERRUPTED = "Error: This call was interrupted, and may or may not have taken effect. Check before you repeat it."
PASSED_OVER = "Error: This call did not run: the user wrote again instead of approving it."


def approvals_in(stored: bytes) -> list[Approval]:
    return [Approval(*fields) for fields in json.loads(stored)]


def _stored(result: ToolResult) -> bytes:
    return encode([result.text, result.failed])


class ToolExecutor:
    def __init__(
        self, run: Run, lease: SessionLease, middleware: Sequence[Middleware], emit: Callable[[Event], None] | None
    ) -> None:
        self._run, self._view, self._lease, self._emit = run, RunView(run), lease, emit or (lambda event: None)
        self._wrappers = [one.wrap_tool for one in middleware if one.wrap_tool]
        self._began: dict[int, bool] = {}
        """The open calls whose tools have been entered, and whether each can still be cancelled."""
        self._decisions: dict[int, Decision] = {}
        self.calls = lease.fmt.open_calls(lease.messages)
        """Those of the last reply, until all have their results."""

    def decide(self, decisions: Mapping[str, Decision]) -> None:
        waiting = {approval.id: approval for approval in approvals_in(self._lease.approvals)}
        if unknown := decisions.keys() - waiting.keys():
            raise NotFound(f"No call waits for the approval {min(unknown)[:40]!r}. It may have been decided already.")
        self._decisions = {waiting[id].place: decision for id, decision in decisions.items()}

    def close(self) -> None:
        """Answer the calls that a crash or a pause left open, without running them."""
        if not self.calls:
            return
        paused = {approval.place for approval in approvals_in(self._lease.approvals)}
        places = range(len(self.calls))
        self._answer({at: ToolResult(PASSED_OVER if at in paused else INTERRUPTED, True) for at in places})

    def unknown_tool_results(self, offered: Mapping[str, Tool]) -> dict[int, bytes]:
        """For calls to tools that were not offered. They are stored with the reply, so that no later run runs them."""
        unknown = {at: call for at, call in enumerate(self.calls) if call.name not in offered}
        return {at: _stored(_no_such_tool(call)) for at, call in unknown.items()}

    async def execute(self, tools: Mapping[str, Tool]) -> list[Approval]:
        """Run the open calls. If some wait for approval, the rest are stored and these are returned."""
        lease = self._lease
        waiting = [one for one in approvals_in(lease.approvals) if one.place not in self._decisions]
        if self._decisions:  # first, so that an approval can never run its call twice
            await bridge.blocking(lease.save, approvals=_encoded(waiting))
        due = set(range(len(self.calls))) - lease.finished.keys() - {approval.place for approval in waiting}
        done: dict[int, tuple[ToolCall, ToolResult]] = {}

        async def finish(at: int) -> None:
            try:
                call, result = await self._perform(at, tools)
            except BaseException:
                if at in self._began:  # it may have taken effect, so no later run may repeat it
                    lease.finish(at, _stored(ToolResult(INTERRUPTED, failed=True)))
                raise
            if result.paused:
                waiting.append(Approval(secrets.token_urlsafe(12), call.name, call.arguments, at))
                return
            done[at] = call, result
            lease.finish(at, _stored(result))
            if len(done) < len(due) or waiting:  # the last is stored with the others, as messages
                await bridge.blocking(lease.save)
            self._emit(Event("tool_result", result.text, call))

        await self._side_by_side(finish, due)
        self._decisions = {}
        self._run.results += [done[at] for at in sorted(done)]
        if waiting:
            waiting.sort(key=lambda approval: approval.place)
            await bridge.blocking(lease.save, approvals=_encoded(waiting), last=True)
        else:
            self._answer({at: result for at, (_, result) in done.items()})
            await bridge.blocking(lease.save)
        return waiting

    async def _side_by_side(self, finish: Callable[[int], Awaitable[None]], due: Collection[int]) -> None:
        """A failure or a cancellation waits for the tools that cannot be stopped, whose results must not be lost."""
        failures: dict[int, BaseException] = {}

        async def attempt(at: int) -> None:
            try:
                await finish(at)
            except BaseException as error:  # from a task, SystemExit would stop the loop with the lease still held
                failures[at] = error

        self._began = {}
        tasks = {at: asyncio.create_task(attempt(at)) for at in sorted(due)}
        try:
            if tasks:
                await asyncio.wait(tasks.values())
        except asyncio.CancelledError:
            for at, task in tasks.items():
                if self._began.get(at, True):
                    task.cancel()
            await bridge.to_the_end(tasks.values())
            raise
        if failures:
            raise failures[min(failures)]

    def _answer(self, results: Mapping[int, ToolResult]) -> None:
        """Add the results to the conversation, in the order of their calls. A stored one comes before one given."""
        stored = {at: _stored(result) for at, result in results.items()} | self._lease.finished
        outcomes = [ToolResult(*json.loads(stored[at])) for at in range(len(self.calls))]
        answers = [CallResult(call.id, outcome.text) for call, outcome in zip(self.calls, outcomes, strict=True)]
        self._lease.add(self._lease.fmt.results(answers, {at for at, one in enumerate(outcomes) if one.failed}))
        self.calls = []

    async def _perform(self, at: int, tools: Mapping[str, Tool]) -> tuple[ToolCall, ToolResult]:
        asked, tool = self.calls[at], tools.get(self.calls[at].name)
        decision = self._decisions.get(at)
        arguments = asked.parsed()
        if decision and decision.action == "edit":
            arguments = decision.arguments
        call = ToolCall(self._view, asked.id, asked.name, arguments or {}, tool, decision)
        if decision and decision.action == "reject":
            return call, ToolResult(f"Not run: a person rejected this call. {decision.reason}".strip())
        if tool is None or not tool.allowed(self._view):
            return call, _no_such_tool(asked)
        self._emit(Event("tool_call", call=call))
        try:
            if arguments is None:
                raise ToolError(f"The arguments are not a JSON object. Call {tool.name} again with valid JSON.")
            result: ToolResult = await bridge.chain(self._wrappers, partial(self._traced, at), ToolResult)(call)
        except ToolError as error:
            result = ToolResult(one_line(error, self._run.context), failed=True)
        return call, result.replace(text=well_formed(result.text))

    async def _traced(self, at: int, call: ToolCall) -> ToolResult:
        with tracing.span("execute_tool", call.name, session=self._run.session) as span:
            result = await self._call(at, call)
            if span:
                span.called(call.arguments, result.text, call.id, result.failed)
        return result

    async def _call(self, at: int, call: ToolCall) -> ToolResult:
        tool = call.tool
        if tool is None:
            raise InvalidInput("A tool wrapper passed on a call without a tool.")
        self._run.spend({"tool_calls": 1})
        self._began[at] = inspect.iscoroutinefunction(tool.function)  # a thread cannot be stopped
        try:
            run = {tool.run_parameter: self._run} if tool.run_parameter else {}
            value = await bridge.invoke(tool.function, **tool.parse(call.arguments) | run)
            result = ToolResult(text_of(value), value=value)
        except Exception as error:
            if not isinstance(error, ToolError):
                logger.warning("The tool %s failed.", tool.name, exc_info=True)
            result = ToolResult(one_line(error, self._run.context), failed=True)
        self._began[at] = False
        if call.decision and call.decision.action == "edit":
            return result.replace(text=f"[A person changed the arguments to {text_of(call.arguments)}]\n{result.text}")
        return result


def _no_such_tool(call: Call) -> ToolResult:
    return ToolResult(one_line(no_such_tool(call.name), {}), failed=True)


def _encoded(approvals: Sequence[Approval]) -> bytes:
    return encode([[one.id, one.tool, one.arguments, one.place] for one in approvals])
