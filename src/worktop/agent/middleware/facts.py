"""Facts of a request that its session should keep."""

from worktop.agent.calls import Middleware
from worktop.agent.run import Run


def copy_facts(*names: str) -> Middleware:
    """Copy these keys of the context, and no others, into the state. Permissions and limits never read the copies."""

    async def before_run(run: Run) -> None:
        given = {name: run.context[name] for name in names if name in run.context}
        run.update({name: value for name, value in given.items() if run.state.get(name) != value})

    return Middleware(before_run=before_run)
