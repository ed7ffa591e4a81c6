"""The loop: ask the model, run the tools that it calls, and repeat."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import pydantic

from worktop.agent import bridge
from worktop.agent.calls import Jump, Middleware, ModelCall
from worktop.agent.lease import SessionLease
from worktop.agent.model_step import ModelStep, parse_output
from worktop.agent.models import Model, Reply
from worktop.agent.run import Event, Result, Run
from worktop.agent.run_view import RunView
from worktop.agent.tool_executor import ToolExecutor
from worktop.agent.tools import Approval, Decision, Tool, problems
from worktop.errors import InvalidInput, NotFound, RunFailed
from worktop.formats import FORMATS

OUTPUT_RETRIES = 2


class AgentConfig(Protocol):
    """What the loop reads of an `Agent`."""

    model: Model
    system: str
    tools: dict[str, Tool]
    middleware: list[Middleware]
    output: Any
    max_steps: int


class Loop:
    """One run, on a session whose lease is held.

    Nothing is stored until the model has answered, so a run that fails at once can be repeated. A reply is stored
    before its calls run, and each result as it comes.
    """

    def __init__(self, agent: AgentConfig, run: Run, lease: SessionLease, emit: Callable[[Event], None] | None) -> None:
        self.agent, self.run, self.lease = agent, run, lease
        self.model_step = ModelStep(run, lease, agent.middleware, emit)
        self.executor = ToolExecutor(run, lease, agent.middleware, emit)
        self.offered = agent.tools
        self.output: Any = None
        self.bad_outputs = 0

    async def go(self, decisions: Mapping[str, Decision] | None) -> Result:
        """`decisions` is None for a new message, and a mapping to resume."""
        if decisions is not None:
            self.executor.decide(decisions)
            if not self.executor.calls and not self.awaits_reply():
                raise NotFound(f"Session {self.run.session!r} has no paused or interrupted run to resume.")
        jump = await self.hooks("before_run")
        if self.run.input is not None:
            self.executor.close()
            self.lease.add([self.lease.fmt.user_message(self.run.input)])
        elif decisions is None and not (jump and jump.to == "end"):
            raise InvalidInput('A hook that drops the input must also return Jump("end").')
        if self.executor.calls and jump and jump.to == "tools":  # a resumed run is there already
            jump = None

        for _ in range(self.agent.max_steps):
            if jump is None or jump.to == "model":
                if self.executor.calls and (approvals := await self.executor.execute(self.offered)):
                    return self.result("", approvals)
                jump = await self.ask_model(jump.text if jump else "")
            reply = self.follow(jump)
            if reply and not reply.calls:
                jump = self.check_output(reply, jump) or await self.hooks("after_run")
                reply = self.follow(jump)
            if reply:
                await self.store(reply)
                if not reply.calls:
                    return self.result(reply.text)
                jump = None
        raise RunFailed(f"No answer after {self.agent.max_steps} steps. If the task needs more, raise max_steps.")

    async def ask_model(self, instructions: str) -> Jump | None:
        agent, run, view = self.agent, self.run, RunView(self.run)
        run.reply = None
        if jump := await self.hooks("before_model"):
            if jump.to != "model":
                return jump
            instructions = f"{instructions}\n{jump.text}".strip()
        tools = [tool for tool in agent.tools.values() if tool.allowed(view)]
        call = ModelCall(view, agent.model, agent.system, run.messages, tools, agent.output, instructions)
        run.reply = await self.model_step.ask(call)
        self.offered = self.model_step.offered()
        return await self.hooks("after_model")

    async def hooks(self, kind: str) -> Jump | None:
        first = None
        for middleware in self.agent.middleware:
            if (hook := getattr(middleware, kind)) and (jump := await bridge.invoke(hook, self.run)) is not None:
                if not isinstance(jump, Jump):
                    raise TypeError(f"A {kind} hook returns a Jump or None. To change the state, call run.update().")
                if kind != "before_run" or self.run.input is None:
                    return jump
                first = first or jump  # the input is going to be stored, so every guard must see it
        return first

    def follow(self, jump: Jump | None) -> Reply | None:
        """The reply that stands after a jump. None sends the run back to the model."""
        run = self.run
        if jump and jump.to == "model":
            return None
        if jump and jump.to == "end" and (jump.text or run.reply is None or run.reply.calls):
            run.reply = Reply.of(jump.text or (run.reply.text if run.reply else ""))
        elif jump and jump.to == "tools" and jump.calls:
            run.reply, self.offered = Reply.of(jump.text, jump.calls), self.agent.tools
        elif run.reply is None:
            raise InvalidInput('Jump("tools") needs calls=, since there is no reply to take them from.')
        return run.reply

    def check_output(self, reply: Reply, jump: Jump | None) -> Jump | None:
        output, self.output = self.model_step.sent.output if self.model_step.sent else None, None
        if output is None or (jump and jump.to == "end"):
            return None
        try:
            self.output = parse_output(output, reply.text)
        except pydantic.ValidationError as error:
            self.bad_outputs += 1
            if self.bad_outputs > OUTPUT_RETRIES:
                raise RunFailed(f"The model's answer does not fit the output type: {problems(error)}") from error
            return Jump("model", f"Answer with only JSON that fits the schema. The last try had: {problems(error)}")
        return None

    async def store(self, reply: Reply) -> None:
        self.model_step.settle(reply)
        if (reply.text or reply.calls) and self.awaits_reply():  # not an answer to input that was turned away
            self.lease.add(self.lease.fmt.translate(reply.messages, FORMATS[reply.api]))
            self.executor.calls = reply.calls
        unknown_tool_results = self.executor.unknown_tool_results(self.offered) if reply.calls else None
        await bridge.blocking(self.lease.save, unknown_tool_results, last=not reply.calls)

    def awaits_reply(self) -> bool:
        return bool(self.lease.messages) and self.lease.fmt.view(self.lease.messages[-1]).role != "assistant"

    def result(self, text: str, approvals: list[Approval] | None = None) -> Result:
        run = self.run
        return Result(text, run.session, self.output, approvals or [], run.state, run.usage, run.results, run.fitted)
