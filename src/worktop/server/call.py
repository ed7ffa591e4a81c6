"""What to send for one request of a client: first, after an overflow, and after a call to a hidden tool.

This is the gateway's synchronous half. Its steps use the store and may be slow, so they run on worker threads.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from worktop.engine import Engine
from worktop.errors import DoesNotFit, InvalidInput, LimitExceeded, StoreUnavailable
from worktop.fitted import Fitted
from worktop.formats import CallResult, Format, Json
from worktop.formats.base import expect
from worktop.formats.events import dumps, loads
from worktop.formats.message import MAX_DEPTH, deeper_than
from worktop.formats.overflow import Overflow
from worktop.log.keys import key_for
from worktop.report import Report
from worktop.retrieval.adding import ADDABLE
from worktop.server.hidden_calls import HiddenToolCalls
from worktop.stores import Key

LAST_RESULT = "\n\n[That was the last look-up. Answer with what you have.]"
GUESS = 0.6
"""The share of a refused request that is tried next, when the provider's numbers do not say what would fit."""


class Caller(NamedTuple):
    credential: str | None
    user: str | None
    session: str | None

    def key(self) -> Key:
        return key_for(self.credential, self.user, self.session)


def parse(body: bytes, fmt: Format) -> Json:
    """The engine checks the nesting of the history and the tools, and only of what is new in them."""
    try:
        request = expect(loads(body), dict, "the body")
    except RecursionError:
        raise LimitExceeded(f"The body is nested more than {MAX_DEPTH} levels deep.") from None
    except ValueError as error:
        raise InvalidInput(f"The body is not a JSON object: {error}") from None
    if deeper_than([value for name, value in request.items() if name not in (fmt.field, "tools")], MAX_DEPTH):
        raise LimitExceeded(f"The body is nested more than {MAX_DEPTH} levels deep.")
    if len(expect(request.get("model") or "", str, "model")) > 1000:
        raise LimitExceeded("model: the name is over the limit of 1,000 characters.")
    return request


class GatewayCall:
    def __init__(
        self,
        engine: Engine,
        hidden: HiddenToolCalls,
        caller: Caller,
        fmt: Format,
        request: Json,
        body: bytes,
        window: int,
    ) -> None:
        self._engine, self._settings, self._caller, self._fmt = engine, engine.settings.gateway, caller, fmt
        self._hidden, self._original, self._body, self._window = hidden, request, body, window
        self._request, self._history = request, b""
        self._hides = self._settings.recall and not self._settings.observe
        self._allowed: tuple[str, ...] = ()
        """The tools that the engine may add."""
        self._rounds: list[Json] = []
        """The hidden rounds so far, as messages."""
        self._fitted: Fitted | None = None
        self._faithful = True
        """Whether what was sent is what was fitted."""
        self.reply = fmt.reader(fmt, request)
        self.reports: list[Report] = []
        """One for each request that was sent."""
        self.overflowed = self._dropped_reasoning = False

    def first(self) -> bytes:
        fmt, request, tools = self._fmt, self._request, self._original.get("tools")
        if fmt.previous_field and isinstance(shown := request.get(fmt.previous_field), str):
            last, owed = self._hidden.continuation(self._caller.key(), shown)
            self._request = request | {fmt.previous_field: last}
            if owed:
                self._request[fmt.field] = [*owed, *fmt.messages(request)]
        elif self._hides and tools and isinstance(tools, list) and not fmt.held_by_provider(request):
            system, items = fmt.split(request)
            restored, self._history = self._hidden.restore(self._caller.key(), fmt, items, len(system))
            if restored != items:
                self._request = request | {fmt.field: system + restored}
            if fmt.allows_any_tool(request) and not (items and fmt.view(items[-1]).role == "assistant"):
                self._allowed = ADDABLE
        return self._fit()

    def after_overflow(self, overflow: Overflow, learn: Callable[[int], None]) -> bytes | None:
        """A smaller request, once. None if the provider's error has to stand."""
        if self.overflowed or self._settings.observe or not self._fitted or not self._fitted.report.call:
            return None
        self.overflowed, report = True, self._fitted.report
        guess = int(report.tokens * GUESS) + report.reserve
        self._window = limit = min(overflow.window or guess, self._window)
        if overflow.window:
            learn(limit)
        if overflow.tokens:
            self._fitted.observe(overflow.tokens)
        if overflow.tokens and overflow.tokens > report.tokens:  # one report moves the calibration only part way
            self._window = report.reserve + (limit - report.reserve) * report.tokens // overflow.tokens
        if self._window >= report.tokens + report.reserve:  # by our count it fitted, so that is far out
            self._window = guess
        try:
            body = self._fit()
        except DoesNotFit, InvalidInput:
            return None
        if not overflow.window:
            learn(limit)
        return body

    def after_refused_reasoning(self) -> bytes | None:
        """The request without it, once. A session that is new to us has no record of what it was signed over."""
        if self._dropped_reasoning or self._settings.observe or not self._fitted or not self._fitted.report.call:
            return None
        self._dropped_reasoning = True
        try:
            return self._fit(drop_reasoning=True)
        except DoesNotFit, InvalidInput:
            return None

    def after_bad_key(self) -> None:
        """A caller whom the provider does not know leaves nothing in the store. An older session is left alone."""
        own_key = self._caller.credential is not None and not self._settings.upstream_key
        if own_key and (first := self.reports[0]).session and first.call == 1:
            with suppress(StoreUnavailable):  # the caller is owed the 401, even while a backup holds up the scrub
                self._engine.session(first.session, user=self._caller.user, credential=self._caller.credential).delete()

    def observe(self) -> None:
        if self._fitted and self._faithful:
            self._fitted.observe(self.reply.body.get("usage"))
            self.reports[-1] = self._fitted.report

    def after_round(self) -> bytes | None:
        """Answer the hidden calls of a round. Returns the next request, or None once the client is to be answered."""
        reply, fitted = self.reply, self._fitted
        assert fitted
        calls, left = reply.calls(), self._settings.recall_rounds - len(reply.rounds)
        hidden = [call for call in calls if call.name in reply.hidden]
        goes_on = bool(hidden) and len(hidden) == len(calls) and left > 0 and reply.stop_reason == "finished"
        ending = LAST_RESULT if goes_on and left == 1 else ""
        results = self._fmt.results([CallResult(c.id, fitted.answer(c.name, c.arguments) + ending) for c in hidden])
        self._rounds += [*reply.messages(reply.body), *results]
        if goes_on:
            reply.rounds.append(reply.body)
            return self._fit()
        owner, session = self._caller.key(), fitted.report.session or ""
        if hidden or reply.rounds:
            self._hidden.keep(owner, session, self._fmt, self._history, reply.messages(reply.merged()), self._rounds)
        if self._fmt.previous_field and self._original.get("store") is not False:
            last = str(reply.body.get("id"))
            self._hidden.keep_continuation(owner, session, reply.streamed_id or last, last, results)
        return None

    def _fit(self, drop_reasoning: bool = False) -> bytes:
        fmt, request = self._fmt, self._request
        if self._rounds:
            request = request | {fmt.field: [*fmt.messages(request), *self._rounds]}
        credential, user, session = self._caller
        fitted = self._engine.fit(
            request,
            api=fmt.api,
            credential=credential,
            user=user,
            session=session,
            window=self._window,
            add_tools=self._allowed,
            drop_reasoning=drop_reasoning,
        )
        self._fitted, sent = fitted, fitted.request
        self.reports.append(fitted.report)
        self.reply.begin()
        self.reply.hidden = fitted.added_tools
        if len(self.reply.rounds) == self._settings.recall_rounds:
            sent = sent | {"tool_choice": self.reply.no_tools}
        if sent == self._original:
            return self._body
        self._faithful = not self._settings.observe
        return dumps(sent) if self._faithful else self._body
