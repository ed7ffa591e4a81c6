"""One call, from a checked request to a stored decision and the request to send."""

import dataclasses
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from worktop.errors import DoesNotFit, InvalidInput, StoreUnavailable
from worktop.fitted import Fitted
from worktop.framer import FitCall, Framer
from worktop.log.decide import prior_of, record_of
from worktop.log.log import Log
from worktop.log.logs import UNNAMED, Logs
from worktop.log.match import GivenHistory, Match, Reader, match
from worktop.log.prefix import Blob, RequestPrefix
from worktop.log.records import Added, CallRecord, Frame
from worktop.report import report_of
from worktop.selection.adding import due_after, due_at_once
from worktop.selection.notes import Selection
from worktop.selection.ready import BuiltinToolExecutor, definitions
from worktop.selection.services import Services
from worktop.selection.tools import Toolbox
from worktop.session import Session, VisibleHistory
from worktop.window.notes import application_notes, closing_instructions, left_out
from worktop.window.origins import origins
from worktop.window.plan import Extras, Plan, plan
from worktop.window.render import render
from worktop.window.scene import Piece, Scene, size

if TYPE_CHECKING:
    from worktop.summaries.summarizer import Summarizer

MAX_ATTEMPTS = 100
_FETCHING_OPTIONS = ("mcp_servers", "web_search_options", "prompt")


@dataclasses.dataclass(slots=True)
class _Read:
    """A call's request, read against the log."""

    system: list[Any]
    history: GivenHistory
    prefix: RequestPrefix
    prefix_hashes: list[bytes]
    """Empty when the caller named the session."""


@dataclasses.dataclass(slots=True)
class _Draft:
    """A decision that is not yet stored."""

    call: FitCall
    """With any ready tools added to its request."""
    catalogue: Blob
    """The tools of that request."""
    prefix: RequestPrefix
    """With only those that are shown."""
    frame: Frame
    scene: Scene
    selection: Selection
    plan: Plan
    remarks: list[str]


class Fitter:
    def __init__(
        self,
        logs: Logs,
        services: Services,
        framer: Framer,
        clock: Callable[[], float],
        summarizer: Summarizer | None,
    ) -> None:
        self._framer, self._summarizer = framer, summarizer
        self._logs, self._services, self._settings, self._clock = logs, services, services.settings, clock

    def fit(self, call: FitCall) -> Fitted:
        system, items = call.wire.split(call.request)
        reader = Reader(call.wire, items, len(system))
        log, history, prefix_hashes = self._logs.locate(call.key, reader)
        last = history.candidate.frame if history.candidate else None
        read = _Read(system, history, self._framer.prefixes.read(call.wire, call.request, system, last), prefix_hashes)

        for _ in range(MAX_ATTEMPTS):
            with log.lock:
                outcome = self._attempt(call, read, log)
                if not prefix_hashes and outcome is log:  # the history may be a request that the winner fitted
                    read.history = reader.read(log.head)
            if isinstance(outcome, Fitted):
                return outcome
            log = outcome
        raise StoreUnavailable(f"Session {log.key.session!r} is being written by too many callers at once. Try again.")

    def _attempt(self, call: FitCall, read: _Read, log: Log) -> Fitted | Log:
        """Decide and store. If another worker wrote first, returns the log to try again with."""
        found = match(log, read.history, call.wire, self._clock())
        target = self._logs.target_log(log, found, read.prefix_hashes)
        if target is None:
            return log
        added = due_at_once(call.add_tools, read.prefix.tools, found, self._settings.max_tools)
        draft = self._draft(call, read.prefix, log, found, added)
        record = self._store(draft, log, target, found, read.prefix_hashes)
        if record is None:
            return target
        self._prepare_ahead(draft, target)
        return self._fitted(draft, read, target, record)

    def _draft(self, given: FitCall, own: RequestPrefix, log: Log, found: Match, added: tuple[str, ...]) -> _Draft:
        """Plan with the `added` ready tools. If the plan leaves out what others would reach, plan again with those."""
        call, offered = self._with_tools(given, own, added)
        remarks = list[str]()
        shown, frame, scene = self._framer.set_scene(call, offered, log, found, remarks)
        frame.added = Added(added, own.tools.hash) if added else None
        prior = prior_of(log, found, frame)
        selection = Selection(self._services, log, scene, prior, call.workflow)
        prior = prior._replace(outdated=prior.outdated or selection.withdrawn())
        notes = application_notes(scene, call.notes)
        staying, closing = _lasting_and_passing(call, scene, notes)
        decided = plan(scene, prior, Extras(selection.front(bool(prior.outdated)), staying, selection.notes, closing))

        if (due := due_after(call.add_tools, own.tools, added, frame, decided.pieces)) != added:
            with suppress(DoesNotFit):  # then this plan has to do without them
                return self._draft(given, own, log, found, due)
        if self._summarizer and decided.rewrite:
            remarks += self._summarizer.remarks(log.key)
        remarks += selection.remarks + left_out(call.notes, notes, decided.pieces)
        return _Draft(call, offered.tools, shown, frame, scene, selection, decided, list(dict.fromkeys(remarks)))

    def _with_tools(
        self, call: FitCall, prefix: RequestPrefix, names: tuple[str, ...]
    ) -> tuple[FitCall, RequestPrefix]:
        if not names:
            return call, prefix
        more = definitions(names, call.wire)
        request = {**call.request, "tools": [*(call.request.get("tools") or ()), *more]}
        return call._replace(request=request), self._framer.prefixes.extended(prefix, more, (call.wire.api, names))

    def _store(
        self, draft: _Draft, log: Log, target: Log, found: Match, prefix_hashes: list[bytes]
    ) -> CallRecord | None:
        """None if another worker wrote to `target` first."""
        new = {entry.number: entry for entry in found.entries[found.shared if target is log else 0 :]}
        for entry in new.values():
            draft.scene.tokens(entry)  # the count is stored with the message
        record = record_of(log, target, found, draft.frame, draft.plan)
        record.blobs, record.remarks = draft.prefix.blobs(target.blobs), draft.remarks
        return record if self._logs.append(target, record, new, prefix_hashes) else None

    def _prepare_ahead(self, draft: _Draft, log: Log) -> None:
        """Start what later calls will want: memories and summaries."""
        scene = draft.scene
        draft.selection.learn()
        if self._summarizer:
            self._summarizer.consider(log, scene, draft.frame.window)

    def _fitted(self, draft: _Draft, read: _Read, log: Log, record: CallRecord) -> Fitted:
        """`log` has just taken `record`."""
        call, tools, scene = draft.call, draft.catalogue, draft.scene
        branch = dataclasses.replace(log.branches[next(reversed(log.branches))], entries=list(scene.entries))
        frame, counted = branch.frame, scene.fixed_tokens + size(branch.pieces)
        marked = frame.markers and counted * frame.calibration.scale >= scene.model.cache_minimum
        request = call.request
        if frame.choice:
            shown = Toolbox.of(tools).shown(frame.choice.names)
            request = {**request, "tools": [request["tools"][at] for at in shown]}
        request = render(
            call.wire,
            request,
            read.system,
            branch.pieces,
            branch.entries,
            read.history.given,
            alternate=frame.alternate,
            marked_from=(record.cached or 0) if marked else None,
        )
        epoch = log.cursor.epoch
        visible = VisibleHistory(branch.entries, frame, epoch) if read.prefix_hashes else None
        session = Session(self._logs, log.key, self._clock, visible)
        # Usage also covers what a provider's own tools fetch, which says nothing about our counting.
        comparable = not Toolbox.of(tools).served and not any(map(call.request.get, _FETCHING_OPTIONS))
        return Fitted(
            request,
            call.wire.api,
            partial(report_of, log.key.session, log.calls, record, branch),
            session,
            BuiltinToolExecutor(
                self._services, self._logs, log.key, epoch, session, branch.entries, tools, call.workflow, scene.room
            ),
            partial(self._framer.calibrations.observe, log, frame, counted) if comparable else None,
            frame.added.names if frame.added else (),
            partial(origins, call.wire, branch.pieces, branch.entries, read.history.given, frame.alternate),
        )


def _lasting_and_passing(call: FitCall, scene: Scene, notes: list[Piece]) -> tuple[list[Piece], list[Piece]]:
    """The caller's notes that stay, and what only this call says."""
    closing = closing_instructions(scene, call.instructions)
    if call.key.session != UNNAMED:
        return notes, closing
    # A stranger may go on from the same history, so nothing but the messages may outlast the call.
    if scene.model.binds_reasoning and (call.notes or call.instructions):
        raise InvalidInput(
            f"{call.model} binds its reasoning to all that it was shown, so notes and instructions have to be "
            "remembered. Pass session= to fit."
        )
    return [], [*(replace(note, layer="instructions") for note in notes), *closing]
