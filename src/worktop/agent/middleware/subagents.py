"""Another agent as a tool."""

import copy
import secrets
from dataclasses import asdict, replace

from worktop.agent import bridge
from worktop.agent.agent import Agent
from worktop.agent.calls import Middleware
from worktop.agent.run import Run
from worktop.agent.tools import Allow, ToolError, tool


def subagent(agent: Agent, name: str, description: str, *, allow: Allow | None = None) -> Middleware:
    """A tool that gives `agent` a task in a clean window, and returns only its answer.

    It works for the same user, with the same context and engine, and what it spends counts against the caller's
    limits. Both share the run's workflow memory. A run that names no workflow gets one that ends with it.
    """

    async def delegate(run: Run, task: str) -> object:
        """
        Args:
            task: All that is needed for the work. The other agent sees nothing of this conversation.
        """
        helper, session = copy.copy(agent), f"subagent-{secrets.token_hex(12)}"
        helper.engine = run.engine
        runs: list[Run] = []
        helper.middleware = [Middleware(before_run=runs.append), *agent.middleware]
        try:
            result = await helper.run(task, session=session, user=run.user, context=run.context, workflow=run.workflow)
        finally:
            for inner in runs:  # also if it failed
                run.spend(asdict(inner.usage))
                await bridge.blocking(_wind_up, inner, run)
        if result.approvals:
            raise ToolError(f"{name} stopped at {result.approvals[0].tool}, which needs a person's approval.")
        return result.text if result.output is None else result.output

    delegation = replace(tool(delegate, name=name, allow=allow), description=description)
    return Middleware(tools=[delegation], before_run=_open_workflow, after_run=_close_workflow)


def _wind_up(inner: Run, outer: Run) -> None:
    """Deleting a session erases the memories made in it, so those that were meant to last pass to the caller's."""
    made = [fact for fact in inner.memory.list() if fact.session == inner.session]
    inner.engine.session(inner.session, user=inner.user).delete()
    for fact in made:
        # A model's memory quotes the task, which is not the user's own words. Only a workflow may keep that.
        by_model = fact.source in ("extraction", "tool")
        if fact.scope != "session" and (not by_model or (fact.scope == "workflow" and not fact.standing)):
            outer.memory.remember(
                fact.attribute,
                fact.value,
                subject=fact.subject,
                scope=fact.scope,
                standing=fact.standing,
                source=fact.source,
            )


def _own_workflow(run: Run) -> str:
    """Named after the session, so that it outlasts a pause, and the next run clears up after a crash."""
    return f"run of {run.session}"


async def _open_workflow(run: Run) -> None:
    run.workflow = run.workflow or _own_workflow(run)


async def _close_workflow(run: Run) -> None:
    if run.workflow == _own_workflow(run):
        await bridge.blocking(run.memory.erase, "workflow")
