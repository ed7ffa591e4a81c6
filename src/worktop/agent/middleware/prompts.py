"""What a call is told beside the conversation. It closes the request, so that the cache holds."""

import time
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from worktop.agent import bridge
from worktop.agent.calls import AskModel, Middleware, ModelCall
from worktop.agent.models import Reply
from worktop.agent.run import Run
from worktop.agent.run_view import RunView


def dynamic_prompt(write: Callable[[RunView], Any]) -> Middleware:
    """Instructions for each call from `write(run)`, which is plain or async and may return None."""

    async def wrap_model(call: ModelCall, proceed: AskModel) -> Reply:
        return await proceed(call.instruct(await bridge.invoke(write, call.run)))

    return Middleware(wrap_model=wrap_model)


def prompt_by(key: str, texts: Mapping[Any, str]) -> Middleware:
    """The text for this request's value of a context key, such as "role" or "tier"."""

    async def write(run: RunView) -> str | None:
        return texts.get(run.context.get(key))

    return dynamic_prompt(write)


def prompt_by_preference(attribute: str, texts: Mapping[str, str]) -> Middleware:
    """The text for the value that the user's memory holds for an attribute."""

    def write(run: RunView) -> str | None:
        values = [fact.value for fact in run.memory.list() if fact.attribute == attribute]
        return texts.get(values[-1]) if values else None

    return dynamic_prompt(write)


def prompt_by_length(messages: int, text: str) -> Middleware:
    """A text for conversations of more than so many messages."""

    async def write(run: RunView) -> str | None:
        return text if len(run.messages) > messages else None

    return dynamic_prompt(write)


def current_date(
    zone: str | None = None, text: str = "Today is {:%A, %Y-%m-%d}.", clock: Callable[[], float] = time.time
) -> Middleware:
    """`zone` is a name such as "Asia/Shanghai"; by default, the machine's. `text` is formatted with the time."""
    place = ZoneInfo(zone) if zone else None

    async def write(run: RunView) -> str:
        return text.format(datetime.fromtimestamp(clock(), place))

    return dynamic_prompt(write)


def copy_facts(*names: str) -> Middleware:
    """Copy these keys of the context, and no others, into the state. Permissions and limits never read the copies."""

    async def before_run(run: Run) -> None:
        given = {name: run.context[name] for name in names if name in run.context}
        run.update({name: value for name, value in given.items() if run.state.get(name) != value})

    return Middleware(before_run=before_run)
