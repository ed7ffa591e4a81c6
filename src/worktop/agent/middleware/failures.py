"""Giving up on a tool that keeps failing."""

from collections import Counter

from worktop.agent.calls import AskModel, Middleware, ModelCall
from worktop.agent.models import Reply


def stop_failing_tools(after: int = 3) -> Middleware:
    """Withdraw a tool for the rest of a run once it has failed so many times in a row."""

    async def wrap_model(call: ModelCall, proceed: AskModel) -> Reply:
        streaks = Counter[str]()
        for made, result in call.run.results:
            streaks[made.name] = streaks[made.name] + 1 if result.failed else 0
        if stopped := [tool.name for tool in call.tools if streaks[tool.name] >= after]:
            call = call.replace(tools=[tool for tool in call.tools if tool.name not in stopped])
            call = call.instruct(
                f"{', '.join(stopped)} failed {after} times in a row and is withdrawn. Find another way, or say so."
            )
        return await proceed(call)

    return Middleware(wrap_model=wrap_model)
