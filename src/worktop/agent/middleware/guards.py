"""What ends a run early: a limit on calls, tokens or cost, or a message that is turned away."""

import asyncio
import re
import threading
import time
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from worktop.agent import bridge
from worktop.agent.calls import AskModel, Jump, Middleware, ModelCall, RunTool
from worktop.agent.models import Reply, as_model
from worktop.agent.run import Run
from worktop.agent.run_view import RunView
from worktop.agent.tools import ToolCall, ToolError, ToolResult
from worktop.agent.usage import Usage, prices
from worktop.erasure import daily_counters
from worktop.errors import SettingsError, StoreError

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


@dataclass
class _Posted:
    """What one run has added to its user's daily counters."""

    amounts: Counter[str] = field(default_factory=Counter)
    group: str = ""
    """The counters that it first added to."""
    in_doubt: bool = False
    """An addition failed, and may or may not have been made. So nothing more can be given back."""
    approved_calls: int = 0
    approving: asyncio.Lock = field(default_factory=asyncio.Lock)
    lock: threading.Lock = field(default_factory=threading.Lock)
    """An addition goes on in its thread after the run is cancelled."""


def _post(run: Run | RunView, name: str, posted: _Posted, due: Counter[str]) -> Counter[str]:
    """Bring what the run has added up, or down, to `due`. Returns the day's totals."""
    store, group = run.engine.store, daily_counters(int(time.time() // DAY), name, run.user or "")
    with posted.lock:
        amounts = {key: due[key] - posted.amounts[key] for key in due if due[key] != posted.amounts[key]}
        if posted.in_doubt:
            amounts = {key: amount for key, amount in amounts.items() if amount > 0}
        posted.amounts, posted.group = due, posted.group or group
        try:
            totals = Counter(store.increment(group, amounts, DAY))
        except StoreError:
            posted.in_doubt = True
            raise
    # Less than this run alone has added: the user was erased meanwhile, and their id must not come back.
    erased = group == posted.group and not posted.in_doubt and not totals >= due
    if erased and amounts and hasattr(store, "drop_counters"):
        store.drop_counters(group.__eq__)
        run.engine.logs.scrub()
    return totals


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

    def posted_by(run: Run | RunView) -> _Posted:
        posted: _Posted = run.scratch.setdefault(own, _Posted())
        return posted

    async def post(run: Run | RunView, model_calls: int = 0, tool_calls: int = 0) -> Usage:
        """Bring the day's counters up to this run's usage, and claim the calls that are about to be made.

        Claiming first keeps runs side by side from all taking the last call. Returns them without the claim.
        """
        claim, due = Counter(model_calls=model_calls, tool_calls=tool_calls), Counter(asdict(run.usage))
        due.update(claim)
        totals = await bridge.blocking(_post, run, name, posted_by(run), due)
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
        return await proceed(call)

    async def wrap_tool(call: ToolCall, proceed: RunTool) -> ToolResult:
        """A run that pauses gives back its claim to the calls that wait, so an approved one is claimed here."""
        if call.decision:
            posted = posted_by(call.run)
            async with posted.approving:
                claim = max(posted.approved_calls - call.run.usage.tool_calls, 0) + 1  # with those about to start
                if in_force(call.run)["daily"].bars(await post(call.run, 0, claim), 0, claim):
                    raise ToolError(message.format(scope="daily"))
                posted.approved_calls += 1
        return await proceed(call)

    async def on_exit(run: Run) -> None:
        if own in run.scratch or run.usage != Usage():
            with suppress(StoreError):  # the run's own outcome matters more, and its claims stand
                await post(run)

    counted = Middleware(before_model=before_model, after_model=after_model, wrap_model=wrap_model)
    return replace(counted, wrap_tool=wrap_tool, on_exit=on_exit) if daily else counted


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
