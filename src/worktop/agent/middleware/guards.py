"""What ends a run early: a limit on calls, tokens or cost, or a message that is turned away."""

import re
import time
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from worktop.agent import bridge
from worktop.agent.calls import AskModel, Jump, Middleware, ModelCall
from worktop.agent.models import Reply, as_model
from worktop.agent.run import Run
from worktop.agent.run_view import RunView
from worktop.agent.usage import Usage, prices
from worktop.errors import SettingsError

DAY = 86_400
INF = float("inf")


@dataclass(frozen=True, kw_only=True)
class Limit:
    model_calls: float = INF
    tool_calls: float = INF
    tokens: float = INF
    cost: float = INF
    """USD. Tokens and cost are known only after a call, so the call that crosses the limit is the last."""

    def bars(self, used: Usage, model_calls: int, tool_calls: int) -> bool:
        """Whether these further calls are too many."""
        if tool_calls:
            return used.tool_calls + tool_calls > self.tool_calls
        return used.model_calls + model_calls > self.model_calls or used.tokens >= self.tokens or used.cost >= self.cost


Limits = Limit | Mapping[str, Limit] | None
"""One for all, or by this request's `context["tier"]`, with "default" for any other."""


def limits(
    *,
    run: Limits = None,
    session: Limits = None,
    daily: Limits = None,
    message: str = "The {scope} limit has been reached.",
    name: str = "",
) -> Middleware:
    """End a run with `message` at a limit. `daily` is for a user, by UTC days, across agents that give one `name`."""
    given = {"run": run, "session": session, "daily": daily}
    scopes = {scope: {"default": one} if isinstance(one, Limit) else one for scope, one in given.items() if one}
    if missing := [scope for scope, tiers in scopes.items() if "default" not in tiers]:
        raise SettingsError(f'limits: {missing[0]} needs a "default", for a request of any other tier.')
    own = object()

    def in_force(run: Run | RunView) -> dict[str, Limit]:
        return {scope: tiers.get(run.context.get("tier", ""), tiers["default"]) for scope, tiers in scopes.items()}

    async def post(run: Run | RunView, model_calls: int = 0, tool_calls: int = 0) -> Usage:
        """Bring the day's counters up to this run's usage, and claim the calls that are about to be made.

        Claiming first keeps runs side by side from all taking the last call. Returns them without the claim.
        """
        claim = {"model_calls": model_calls, "tool_calls": tool_calls}
        due = Counter(asdict(run.usage))
        due.update(claim)
        posted, run.scratch[own] = run.scratch.get(own, {}), due
        amounts = {key: due[key] - posted.get(key, 0) for key in due if due[key] != posted.get(key, 0)}
        group = f"agent {int(time.time() // DAY)} {len(name)} {name} {run.user or ''}"
        totals = Counter(await bridge.blocking(run.engine.store.increment, group, amounts, DAY))
        totals.subtract(claim)
        return Usage(**totals)

    async def check(run: Run, model_calls: int, tool_calls: int) -> Jump | None:
        used = {"run": run.usage, "session": run.session_usage}
        if daily:
            used["daily"] = await post(run, model_calls, tool_calls)
        for scope, limit in in_force(run).items():
            if limit.bars(used[scope], model_calls, tool_calls):
                if daily:
                    await post(run)  # gives the claim back
                return Jump("end", message.format(scope=scope))
        return None

    async def before_model(run: Run) -> Jump | None:
        return await check(run, 1, 0)

    async def after_model(run: Run) -> Jump | None:
        return await check(run, 0, len(run.reply.calls)) if run.reply and run.reply.calls else None

    async def wrap_model(call: ModelCall, proceed: AskModel) -> Reply:
        model = as_model(call.model)
        if any(limit.cost < INF for limit in in_force(call.run).values()) and prices(model) is None:
            raise SettingsError(f"limits: the price of {model.name} is not known. Give it as Model(..., price=).")
        try:
            return await proceed(call)
        finally:
            if daily:
                await post(call.run)

    return Middleware(before_model=before_model, after_model=after_model, wrap_model=wrap_model)


def input_guard(
    check: Callable[[Run], Any] | None = None,
    *,
    phrases: Collection[str] = (),
    longest: int | None = None,
    message: str = "I cannot help with that message.",
) -> Middleware:
    """Answer with `message` if the input is over `longest` characters, has one of `phrases`, or fails `check(run)`.

    Phrases match whatever the case, width and spacing. `check` is plain or async, and returns true to let it pass.
    """
    banned = [_plain(phrase) for phrase in ([phrases] if isinstance(phrases, str) else phrases)]

    async def passes(run: Run) -> bool:
        if longest is not None and len(run.text) > longest:
            return False
        if banned and any(map(_plain(run.text).__contains__, banned)):
            return False
        return check is None or bool(await bridge.invoke(check, run))

    async def before_run(run: Run) -> Jump | None:
        if run.input is None or await passes(run):
            return None
        run.input = None
        return Jump("end", message)

    return Middleware(before_run=before_run)


def _plain(text: str) -> str:
    return re.sub(r"[\s\u200b-\u200f\u2060\ufeff]", "", unicodedata.normalize("NFKC", text).casefold())
