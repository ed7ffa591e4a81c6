"""One call, step by step: parse, match, budget, gather, plan, append, render.

The steps from match to render run under the session's lock, and do no I/O but the append. Where one needs data from
outside, it says so; that is gathered with the lock released, and the steps run again.
"""

import dataclasses
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from worktop.budgeting import Budgeted, Budgeter, FitCall
from worktop.context.inputs import size
from worktop.context.needs import Gathered, NeedsData
from worktop.context.notes import application_notes, lasting_and_passing, left_out
from worktop.context.origins import origins
from worktop.context.plan import InjectedContext, Plan, plan
from worktop.context.render import render
from worktop.errors import DoesNotFit, StoreUnavailable
from worktop.fitted import Fitted
from worktop.gather import Gatherer
from worktop.log.billing import cache_state, markers_in
from worktop.log.log import Log
from worktop.log.logs import UNNAMED, Logs
from worktop.log.match import GivenHistory, Match, Reader, match
from worktop.log.memories import notes_without_text, restore_text
from worktop.log.plans import previous_plan, record_of
from worktop.log.prefix import RequestPrefix
from worktop.log.records import CallRecord
from worktop.log.unnamed import Placement, UnnamedSessions
from worktop.report import report_of
from worktop.retrieval.adding import due_after, due_at_once
from worktop.retrieval.index import learn
from worktop.retrieval.notes import NoteSelector
from worktop.retrieval.ready import BuiltinToolExecutor
from worktop.retrieval.services import Searches
from worktop.retrieval.tools import Toolbox
from worktop.session import Session, VisibleHistory

if TYPE_CHECKING:
    from worktop.summaries.summarizer import Summarizer

MAX_ATTEMPTS = 100


@dataclasses.dataclass(slots=True)
class _Parsed:
    """A call's request, read against its log."""

    call: FitCall
    reader: Reader
    system: list[Any]
    history: GivenHistory
    prefix: RequestPrefix
    placement: Placement | None
    """None when the caller named the session."""


class _Decision(NamedTuple):
    budgeted: Budgeted
    plan: Plan
    remarks: list[str]


@dataclasses.dataclass
class Pipeline:
    logs: Logs
    searches: Searches
    budgeter: Budgeter
    gatherer: Gatherer
    summarizer: Summarizer | None
    clock: Callable[[], float]

    def __post_init__(self) -> None:
        self._unnamed = UnnamedSessions(self.logs)

    def fit(self, call: FitCall) -> Fitted:
        log, parsed = self._parse(call)
        gathered, attempts = Gathered(), 0
        while attempts < MAX_ATTEMPTS:
            try:
                with log.lock:
                    target = parsed.placement.target if parsed.placement else log
                    if parsed.placement is None or parsed.placement.seen == target.cursor:
                        found = match(log, parsed.history, call.fmt, self.clock())
                        decision = self._decide(parsed, log, found, gathered)
                        if record := self._append(decision, parsed, log, target, found):
                            self._start_background_work(decision, target, found)
                            return self._render(decision, parsed, target, record)
                    # Another worker wrote first. The history may even be a request that it fitted.
                    attempts += 1
                    if parsed.placement is None:
                        parsed.history = parsed.reader.read(log.head)
                if parsed.placement:
                    parsed.placement = self._place(call, parsed.prefix, parsed.history)
                    if parsed.placement.source is not log:
                        log, gathered = parsed.placement.source, Gathered()
            except NeedsData as missing:
                self.gatherer.fetch(missing.need, gathered, log, call.workflow)
        raise StoreUnavailable(f"Session {log.key.session!r} is being written by too many callers at once. Try again.")

    def _parse(self, call: FitCall) -> tuple[Log, _Parsed]:
        """Find the call's log, and copy and check the messages that are new to it."""
        system, items = call.fmt.split(call.request)
        reader = Reader(call.fmt, items, len(system))
        if call.key.session == UNNAMED:
            log, history = None, self._unnamed.read(call.key, reader)
        else:
            log, history = self.logs.read(call.key, reader)
        last = history.candidate.config if history.candidate else None
        prefix = self.budgeter.prefixes.read(call.fmt, call.request, system, last)
        if log:
            return log, _Parsed(call, reader, system, history, prefix, None)
        placement = self._place(call, prefix, history)
        return placement.source, _Parsed(call, reader, system, history, prefix, placement)

    def _place(self, call: FitCall, prefix: RequestPrefix, history: GivenHistory) -> Placement:
        return self._unnamed.place(call.key, call.fmt.api, prefix.system.hash, history)

    def _decide(self, parsed: _Parsed, log: Log, found: Match, gathered: Gathered) -> _Decision:
        """Budget and plan. If the plan leaves out what a ready tool would reach, do both again with that tool."""
        call, tools = parsed.call, parsed.prefix.tools

        def with_tools(added: tuple[str, ...]) -> _Decision:
            budgeted = self.budgeter.budget(call, parsed.prefix, added, log, found, gathered)
            decision = self._plan(budgeted, log, found)
            if (due := due_after(call.add_tools, tools, added, budgeted.config, decision.plan.items)) != added:
                with suppress(DoesNotFit):  # then this plan has to do without them
                    return with_tools(due)
            return decision

        return with_tools(due_at_once(call.add_tools, tools, found, self.searches.settings.max_tools))

    def _plan(self, budgeted: Budgeted, log: Log, found: Match) -> _Decision:
        call, inputs = budgeted.call, budgeted.inputs
        previous = previous_plan(log, found, budgeted.config)
        if call.drop_reasoning:
            previous = previous._replace(outdated="the provider refused earlier reasoning")
        selection = NoteSelector(inputs, previous, log, self.searches.has_index, self.searches.has_embedder)
        previous = previous._replace(outdated=previous.outdated or selection.index.withdrawn)
        if not selection.index.withdrawn:  # the log stores the ids of memories, and not their text
            restore_text(notes_without_text(previous.items), selection.index.memory_texts)
        notes = application_notes(inputs, call.notes)
        staying, closing = lasting_and_passing(inputs, notes, call.instructions, named=call.key.session != UNNAMED)
        decided = plan(
            inputs,
            previous,
            InjectedContext(selection.prefix(bool(previous.outdated)), staying, selection.notes, closing),
        )

        behind = self.summarizer.remarks(log.key) if self.summarizer and decided.rewrite else []
        remarks = [*behind, *inputs.gathered.warnings, *left_out(call.notes, notes, decided.items)]
        return _Decision(budgeted, decided, list(dict.fromkeys(remarks)))

    def _append(self, decision: _Decision, parsed: _Parsed, log: Log, target: Log, found: Match) -> CallRecord | None:
        """Store the new messages and the plan as one record. None if another worker wrote to `target` first."""
        inputs = decision.budgeted.inputs
        new = {entry.number: entry for entry in found.entries[found.shared if target is log else 0 :]}
        for entry in new.values():  # the count is stored with the message
            entry.tokens, entry.counted_by = inputs.tokens(entry), inputs.counter_name
        record = record_of(log, target, found, decision.budgeted.config, decision.plan)
        record.blobs, record.remarks = decision.budgeted.prefix.blobs(target.blobs), decision.remarks
        items, config = decision.plan.items, decision.budgeted.config
        theirs = markers_in(parsed.call.request, parsed.system, parsed.history.given, items, inputs)
        record.cache = cache_state(target.calls + 1, inputs, found, config, items, record.cached, theirs)
        record.usage = dict(target.usage)
        if parsed.placement is None:
            return record if self.logs.append(target, record, new) else None
        record.rivals = parsed.placement.rivals
        if not self.logs.append(target, record, new, parsed.placement.fingerprints):
            return None
        self._unnamed.stored(target)
        return record

    def _start_background_work(self, decision: _Decision, log: Log, found: Match) -> None:
        """What later calls will want: memories and summaries."""
        budgeted = decision.budgeted
        learn(self.searches, log.key, budgeted.call.workflow, found.entries[found.shared :])
        if self.summarizer:
            self.summarizer.consider(log, budgeted.inputs, budgeted.config.window)

    def _render(self, decision: _Decision, parsed: _Parsed, log: Log, record: CallRecord) -> Fitted:
        """The request to send. `log` has just taken `record`."""
        call, catalogue, _, config, inputs = decision.budgeted
        branch = dataclasses.replace(log.branches[next(reversed(log.branches))], entries=list(inputs.entries))
        given, toolbox, counted = parsed.history.given, Toolbox.of(catalogue), inputs.fixed_tokens + size(branch.items)
        request = call.request
        if config.choice:
            request = {**request, "tools": [request["tools"][at] for at in toolbox.shown(config.choice.names)]}
        request = render(
            call.fmt,
            request,
            parsed.system,
            branch.items,
            branch.entries,
            given,
            alternate=config.alternate,
            cache=record.cache,
        )
        epoch = log.cursor.epoch
        visible = VisibleHistory(branch.entries, config, epoch) if parsed.placement else None
        session = Session(self.logs, log.key, self.clock, visible)
        # Usage also covers what a provider's own tools fetch, which says nothing about our counting.
        comparable = not toolbox.served and not any(map(call.request.get, call.fmt.fetching_options))
        return Fitted(
            request,
            call.fmt.api,
            partial(report_of, log.key.session, log.calls, record, branch),
            session,
            BuiltinToolExecutor(
                self.searches, self.logs, log.key, epoch, session, branch.entries, catalogue, call.workflow, inputs.room
            ),
            partial(self.budgeter.calibrations.observe, log, config, record.time, counted) if comparable else None,
            config.added.names if config.added else (),
            partial(origins, call.fmt, branch.items, branch.entries, given, config.alternate),
            partial(log.keep_usage, epoch, log.calls),
        )
