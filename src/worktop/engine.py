"""The engine: joins the log, the budget and the planner, and stores each decision before it is sent."""

import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from typing import Any, Self

from msgspec.structs import replace

from worktop import tokens
from worktop.cache import Cache
from worktop.errors import InvalidInput, StoreUnavailable
from worktop.log.decide import prior_of, record_of
from worktop.log.envelope import Envelope, Envelopes
from worktop.log.log import Log
from worktop.log.logs import UNNAMED, Logs, elsewhere
from worktop.log.match import History, Match, Reader, match
from worktop.log.records import Frame
from worktop.log.turn import Turn
from worktop.report import Report, report_of
from worktop.session import Reach, Session
from worktop.settings import load_settings
from worktop.stores import Key, Store, open_store
from worktop.window.budget import Budget, Calibration, budget
from worktop.window.notes import application_notes, closing_instructions, left_out
from worktop.window.plan import plan
from worktop.window.render import render
from worktop.window.scene import Piece, Scene
from worktop.wire import Json, Wire, tool_name, wire_for
from worktop.wire.base import expect
from worktop.wire.message import encodable

MAX_ATTEMPTS = 100
MAX_NAME = 256
RECALL_TOOL = "recall"

_ALTERNATING_MODELS = re.compile(r"(?i)gemma|m[ia]\w*[sx]tral|(?:code|dev|pix)stral")
_UNFIT_FOR_A_NAME = re.compile(r"[\x00-\x1f\ud800-\udfff]")


@dataclass(frozen=True, slots=True)
class Fitted:
    request: Json
    """Ready to send. Messages that did not change are the caller's own objects."""
    report: Report
    session: Session | None = None
    """None if the request passed through."""
    _observe: Callable[[int], None] | None = field(default=None, repr=False)

    def observe(self, usage: Any) -> None:
        """Correct later counts by the `usage` of the provider's reply to this request."""
        usage = usage.model_dump() if hasattr(usage, "model_dump") else usage
        if self._observe and (reported := tokens.input_tokens(usage, wire_for({}, self.report.api).api)):
            self._observe(reported)


@dataclass(slots=True)
class _Call:
    """One request, read and checked."""

    request: Mapping[str, Any]
    wire: Wire
    model: str
    system: list[Any]
    history: History
    envelope: Envelope
    aliases: list[bytes]
    """Empty when the caller named the session."""
    window: int | None
    notes: Sequence[str]
    instructions: str | None


class Engine:
    """Fits requests to a window. One engine serves many sessions and threads.

    Arguments are the fields of `Settings`. Those not given come from `WORKTOP_*` variables, then from `config`, which
    is `./worktop.toml` by default. `store` is a URL or a `Store`.
    """

    def __init__(
        self,
        *,
        window: int | None = None,
        reserve: int | None = None,
        store: str | Store | None = None,
        config: str | os.PathLike[str] | None = None,
        clock: Callable[[], float] = time.time,
        **settings: Any,
    ) -> None:
        url, opened = (store, None) if store is None or isinstance(store, str | os.PathLike) else (None, store)
        named = {"window": window, "reserve": reserve, "store": url}
        self.settings = load_settings({k: v for k, v in named.items() if v is not None} | settings, config)
        self.store = opened or open_store(self.settings.store)
        self._clock = clock
        capacity = self.settings.cache_mb * 2**20
        self._logs, self._envelopes = Logs(self.store, capacity), Envelopes(capacity // 4)
        self._counters = Cache[tuple[str, str], tokens.Counter](64)
        self._calibrations = Cache[tuple[str, str], Calibration](1024)

    def fit(
        self,
        request: Mapping[str, Any],
        *,
        session: str | None = None,
        user: str | None = None,
        api: tokens.Api | None = None,
        notes: Sequence[str] = (),
        instructions: str | None = None,
        window: int | None = None,
        credential: str | None = None,
    ) -> Fitted:
        """The request to send in place of `request`, which holds the whole history and is left as it is.

        `notes` stay beside this turn until the next rewrite, and `instructions` close this call only. Neither enters
        the history, and without a session both last for one call. `credential` keeps the callers of a shared
        service apart; only a hash of it is stored.
        """
        wire = wire_for(request, api)
        model = expect(request.get("model") or "", str, "model")
        if not encodable(model):
            raise InvalidInput("model: the name holds a lone surrogate.")
        if window is not None and (type(window) is not int or window < 1):
            raise InvalidInput(f"window: expected a number of tokens above 0, got {window!r}.")
        notes = [expect(note, str, "notes") for note in (notes if isinstance(notes, list | tuple) else [notes])]
        instructions = expect(instructions or "", str, "instructions")
        key = _key(credential, user, UNNAMED if session is None else _chosen(session))
        if holder := wire.held_by_provider(request):
            remark = f"Passed through unchanged: with {holder}, the history is held by the provider."
            return Fitted(dict(request), Report(model=model, api=wire.api, remarks=[remark]))

        system, items = wire.split(request)
        reader = Reader(wire, items, len(system))
        if session is None:
            log, history, aliases = self._logs.find(key.tenant, key.user, reader)
        else:
            log, aliases = self._logs.open(key), []
            with log.lock:
                history = reader.read(log.head)
        envelope = self._envelopes.read(wire, request, system, history.like.frame if history.like else None)
        call = _Call(request, wire, model, system, history, envelope, aliases, window, notes, instructions)

        for _ in range(MAX_ATTEMPTS):
            with log.lock:
                outcome = self._attempt(call, log)
                if session is not None and outcome is log:  # the history may be a request that the winner fitted
                    call.history = reader.read(log.head)
            if isinstance(outcome, Fitted):
                return outcome
            log = outcome
        raise StoreUnavailable(f"Session {log.key.session!r} is being written by too many callers at once. Try again.")

    async def afit(self, request: Mapping[str, Any], **options: Any) -> Fitted:
        """`fit`, on a worker thread."""
        from anyio import to_thread

        return await to_thread.run_sync(partial(self.fit, request, **options))

    def session(self, session: str, *, user: str | None = None, credential: str | None = None) -> Session:
        return Session(self._logs, _key(credential, user, session), self._clock)

    def sessions(self, *, user: str | None = None, credential: str | None = None) -> list[Session]:
        """One user's sessions, the latest first."""
        tenant, user, _ = _key(credential, user, UNNAMED)
        return [Session(self._logs, info.key, self._clock) for info in self.store.sessions(tenant, user)]

    def turn(self, session: str, *, user: str | None, api: tokens.Api, lease: float) -> Turn:
        """An agent's hold on a session, not yet taken."""
        return Turn(self._logs, _key(None, user, _chosen(session)), api, lease, self._clock, self._counter)

    def close(self) -> None:
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _attempt(self, call: _Call, log: Log) -> Fitted | Log:
        """Decide and store. If another worker wrote first, returns the log to try again with."""
        now, target = self._clock(), log
        found = match(log, call.history, call.wire, now)
        if call.aliases and (key := elsewhere(log, found, call.aliases[-1])):
            seen = log.cursor
            self._logs.refresh(log)  # the history may only seem to part from a log that is behind
            if log.cursor != seen:
                return log
            target = Log(key)

        frame, scene = self._scene(call, log, found, now)
        notes = application_notes(scene, call.notes)
        decided = plan(scene, prior_of(log, found, frame), *_additions(call, scene, notes))
        drafts = {entry.number: entry for entry in found.entries[found.shared if target is log else 0 :]}
        for entry in drafts.values():
            scene.tokens(entry)
        record = record_of(log, target, found, frame, decided, now)
        record.blobs = call.envelope.blobs(target.blobs)
        record.remarks = left_out(call.notes, notes, decided.pieces)
        if not self._logs.append(target, record, drafts, call.aliases):
            return target

        report = report_of(target.key.session, target.calls, record, target.branches[next(reversed(target.branches))])
        marked = frame.markers and report.tokens >= scene.model.cache_minimum
        request = render(
            call.wire,
            call.request,
            call.system,
            decided.pieces,
            found.entries,
            call.history.given,
            alternate=frame.alternate,
            marked_from=(record.cached or 0) if marked else None,
        )
        reach = Reach(found.entries, frame, target.cursor.epoch) if call.aliases else None
        session = Session(self._logs, target.key, self._clock, reach)
        counted = round(report.tokens / frame.calibration.scale)
        return Fitted(
            request, report, session, partial(self._calibrate, target, frame, counted) if _all_counted(call) else None
        )

    def _scene(self, call: _Call, log: Log, found: Match, now: float) -> tuple[Frame, Scene]:
        settings, wire, envelope = self.settings, call.wire, call.envelope
        model, counter = tokens.model_facts(call.model), self._counter(call.model, wire)
        counted_by = f"{call.model} {os.path.basename(settings.tokenizer or '')}".strip()
        calibration = self._calibration(log, found, counted_by)
        allowed: Budget = budget(call.request, settings, call.window, model, counter.error, calibration)
        system, tools = envelope.system_tokens(wire, counter, counted_by), envelope.tools_tokens(counter, counted_by)
        alternate = settings.alternate_roles
        if alternate is None:
            alternate = bool(_ALTERNATING_MODELS.search(call.model))
        frame = Frame(
            api=wire.api,
            model=call.model,
            counted_by=counted_by,
            system=envelope.system.digest,
            tools=envelope.tools.digest,
            options=envelope.options.digest,
            system_tokens=system,
            tools_tokens=tools,
            window=allowed.window,
            reserve=allowed.reserve,
            margin=allowed.margin,
            calibration=calibration,
            alternate=alternate and wire.api == "openai-chat",
            markers=settings.cache_markers and model.cache_marker == wire.cache_marker,
        )
        reads = envelope.tools.count(RECALL_TOOL, lambda: RECALL_TOOL in map(tool_name, envelope.tools.value))
        room = allowed.room(system, tools)
        reader = RECALL_TOOL if reads else None
        return frame, Scene(
            found.entries, wire, model, counter, counted_by, settings, room, system + tools, now, log.pins, reader
        )

    def _counter(self, model: str, wire: Wire) -> tokens.Counter:
        counter = self._counters.get((model, wire.api))
        if counter is None:
            counter = tokens.Counter(model, wire.api, self.settings.tokenizer)
            self._counters.put((model, wire.api), counter)
        return counter

    def _calibration(self, log: Log, found: Match, counted_by: str) -> Calibration:
        """The session's own, which suits its language, or else that of this caller's other sessions."""
        if log.calibration and log.calibration[0] == counted_by:
            return log.calibration[1]
        if found.base and found.base.frame.counted_by == counted_by:
            return found.base.frame.calibration
        return self._calibrations.get((log.key.tenant, counted_by)) or Calibration()

    def _calibrate(self, log: Log, frame: Frame, counted: int, reported: int) -> None:
        log.calibration = frame.counted_by, frame.calibration.after(counted, reported)
        shared = self._calibrations.get((log.key.tenant, frame.counted_by)) or Calibration()
        self._calibrations.put((log.key.tenant, frame.counted_by), shared.after(counted, reported))


def count_tokens(
    request: Mapping[str, Any], *, api: tokens.Api | None = None, tokenizer: str | os.PathLike[str] | None = None
) -> int:
    """The input tokens of a whole request, as its provider would most likely count them."""
    wire = wire_for(request, api)
    reader = Reader(wire, wire.items(request), 0)
    messages = [reader.copy(at).raw for at in range(len(reader.items))]
    return tokens.count_tokens({**request, wire.field: messages}, api=wire.api, tokenizer=tokenizer)


def _additions(call: _Call, scene: Scene, notes: list[Piece]) -> tuple[list[Piece], list[Piece]]:
    """The notes that stay, and what only this call says."""
    closing = closing_instructions(scene, call.instructions)
    if not call.aliases:
        return notes, closing
    # A stranger may go on from the same history, so nothing but the messages may outlast the call.
    if scene.model.binds_reasoning and (call.notes or call.instructions):
        raise InvalidInput(
            f"{call.model} binds its reasoning to all that it was shown, so notes and instructions have to be "
            "remembered. Pass session= to fit."
        )
    return [], [*(replace(note, layer="instructions") for note in notes), *closing]


def _all_counted(call: _Call) -> bool:
    """Whether the usage will cover only what is in the request, and not also what the provider's own tools fetch."""
    own_tools = all(tool.get("type") in (None, "function", "custom") for tool in call.envelope.tools.value)
    return own_tools and not any(map(call.request.get, ("mcp_servers", "web_search_options", "prompt")))


def _chosen(session: str) -> str:
    if expect(session, str, "session").startswith(UNNAMED):
        raise InvalidInput(f"session: names that start with {UNNAMED!r} are kept for conversations without one.")
    return session


def _key(credential: str | None, user: str | None, session: str) -> Key:
    for name, value in (("user", "-" if user is None else user), ("session", session)):
        if not 0 < len(expect(value, str, name)) <= MAX_NAME or _UNFIT_FOR_A_NAME.search(value):
            raise InvalidInput(f"{name}: expected 1 to {MAX_NAME} characters, none of them a control character.")
    credential = expect(credential or "", str, "credential")
    tenant = sha256(credential.encode("utf-8", "surrogatepass")).hexdigest()[:32] if credential else ""
    return Key(tenant, user or "", session)
