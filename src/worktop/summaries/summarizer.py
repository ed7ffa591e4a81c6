"""When a summary is due, and the job that writes and stores it.

A job works on a copy of the history, and only ever adds records. Each is sealed to the messages that it read, so
nothing that happens to the session meanwhile can be undone by it.
"""

import copy
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import NamedTuple

from worktop.background import BackgroundRunner
from worktop.context.compaction.sizes import working_size
from worktop.context.compaction.summary import MOST_PASTES, Sections, content_hash, standing
from worktop.context.history import Entry, end_of_turns, exchange_at
from worktop.context.inputs import PlanInput, Summary
from worktop.log.log import Log
from worktop.log.logs import Logs
from worktop.log.plans import retracted_since
from worktop.log.records import SummaryRecord
from worktop.search.chat import ChatModel
from worktop.search.guard import TextModel, Unavailable
from worktop.settings import Settings
from worktop.stores import Key
from worktop.summaries.transcript import Transcript
from worktop.summaries.writer import PASTE, PROMPT, WatchedModel, Writer, logger
from worktop.tokens import model_facts

# Shares of what history may grow to.
DUE_AT, OVERSIZED, LENGTH = 0.6, 0.5, 0.2

SMALLEST_WINDOW, LARGEST_WINDOW = 2_000, 16_000  # tokens
SHORTEST, LONGEST = 150, 1_000
SMALLEST_PASTE = 1_000
MARGIN = 0.15
"""Of the summariser's window, since it may count otherwise than the conversation's model."""
THREADS, MOST_JOBS = 4, 64
PARTS_IN_A_JOB = 20
"""A long backlog then makes way for other sessions, and the next call takes it up again."""


class _Job(NamedTuple):
    key: Key
    epoch: str
    numbers: list[int]
    """Of the history's messages."""
    events: int
    """How many the log had when the job was made."""
    stop: int
    """Where the conversation's summary is to end. Zero if none is due."""
    pastes: list[int]
    count: Callable[[str], int]
    window: int
    length: int


class _Obsolete(Exception):
    """The engine was closed, the session deleted, or one of the job's messages retracted."""


class Summarizer:
    def __init__(self, model: TextModel, settings: Settings, logs: Logs, clock: Callable[[], float]) -> None:
        self._settings, self._logs, self._clock = settings, logs, clock
        self._facts = model_facts(model.name if isinstance(model, ChatModel) else "")
        self._ask, self._runner = WatchedModel(model, settings.summary_timeout), BackgroundRunner("summaries", THREADS)
        self._storing, self._closed = threading.Lock(), False

    def remarks(self, key: Key) -> list[str]:
        """For the report of a rewrite."""
        behind = not self._has_room_for(key)
        return ["The summariser is still at work, so the digest stands in for it."] if behind else []

    def consider(self, log: Log, inputs: PlanInput, window: int) -> None:
        """Start a job if one is due. The caller holds `log`, which has just stored the call on `inputs`."""
        entries, settings = inputs.entries, self._settings
        if not entries or not self._has_room_for(log.key):
            return
        space = min(inputs.room, working_size(inputs) or inputs.room)
        start, tried = log.attached(_Progress).of(log, entries)
        stop = exchange_at(entries, max(end_of_turns(entries) - 1, 0)).start  # the newest exchange may yet change
        due = sum(map(inputs.tokens, entries[start:stop])) >= (settings.summarize_after or max(space * DUE_AT, 1))
        if settings.summarize_every:
            due = due or sum(entry.from_user for entry in entries[start:stop]) >= settings.summarize_every
        oversized = max(space * OVERSIZED, SMALLEST_PASTE)
        pastes = [
            at for at in range(start, len(entries)) if entries[at].from_user and inputs.tokens(entries[at]) > oversized
        ]
        pastes = [at for at in pastes[-MOST_PASTES:] if at not in tried]
        if due or pastes:
            window = settings.summary_window or min(self._facts.window or window, LARGEST_WINDOW)
            window = max(window, SMALLEST_WINDOW)
            length = min(max(int(space * LENGTH), SHORTEST), LONGEST, window // 8)
            job = _Job(
                key=log.key,
                epoch=log.cursor.epoch,
                numbers=[entry.number for entry in entries],
                events=len(log.events),
                stop=stop if due else 0,
                pastes=pastes,
                count=inputs.counter.text,
                window=window,
                length=length,
            )
            self._runner.submit(lambda: self._run(job), log.key).add_done_callback(_log_failure)

    def wait(self, timeout: float | None) -> bool:
        return self._runner.wait(timeout)

    def close(self) -> None:
        """Waits for a write to the store, and never for the model."""
        with self._storing:
            self._closed = True

    def _has_room_for(self, key: Key) -> bool:
        """A session has one job at most. One that finds no room is offered again by the session's next call."""
        return key not in self._runner.unfinished and len(self._runner.unfinished) < MOST_JOBS

    def _run(self, job: _Job) -> None:
        with suppress(_Obsolete):
            with self._held(job) as log:
                _check(job, log)
                log.attached(_Progress).state = None
                entries = [copy.copy(log.entries[number]) for number in job.numbers]  # a retraction edits an entry
                known = [one for one in standing(log.summaries, entries, len(entries)) if one.sections]
            skimmed = {one.stop - 1 for one in known if one.paste}
            for at in job.pastes:
                if at not in skimmed and self._write(job, entries, range(at, at + 1), [], None):
                    skimmed.add(at)
            last = next((one for one in reversed(known) if not one.paste), Summary(0, b"", []))
            if last.stop < job.stop:
                self._write(job, entries, range(last.stop, job.stop), last.sections, skimmed)

    def _write(
        self, job: _Job, entries: list[Entry], span: range, sections: Sections, skimmed: set[int] | None
    ) -> bool:
        """Take `span` into `sections`, storing each step. Without `skimmed`, it is a paste. False on failure."""
        paste, writer = skimmed is None, Writer(self._ask, job.count, job.length)
        # The window also holds the summary so far, and the answer.
        limit = int(job.window * (1 - MARGIN)) - job.count(PROMPT + PASTE) - 3 * job.length
        transcript = Transcript(self._settings.tools, job.count, limit)

        def store(stop: int, sections: Sections, failure: str | None = None) -> None:
            summary = Summary(stop, content_hash(entries[span.start if paste else 0 : stop]), sections, paste)
            self._store(job, summary, writer, failure)

        for done, part in enumerate(transcript.parts(entries, span.start, span.stop, skimmed or set()), 1):
            with self._held(job) as log:
                _check(job, log)
            try:
                sections = writer.updated(sections, part.said, paste)
            except Unavailable as error:
                store(span.stop, [], f"{error}, so the digest stands in.")  # which also puts off the next try
                return False
            if part.stop:
                store(part.stop, sections)
                if done >= PARTS_IN_A_JOB:
                    break
        return True

    def _store(self, job: _Job, summary: Summary, writer: Writer, failure: str | None) -> None:
        reading, writing = self._facts.input_price, self._facts.output_price
        cost = None if reading is None or writing is None else writer.read * reading + writer.wrote * writing
        record = SummaryRecord(self._clock(), summary, writer.read, writer.wrote, cost, failure)
        writer.read = writer.wrote = 0
        with self._held(job) as log:
            while log.cursor.epoch == job.epoch:
                if _retracted(job, log):  # the text goes, but it was paid for
                    record.summary = None
                if self._logs.append(log, record):
                    return

    @contextmanager
    def _held(self, job: _Job) -> Iterator[Log]:
        with self._storing:
            if self._closed:
                raise _Obsolete
            log = self._logs.open(job.key, fresh=True)
            with log.lock:
                yield log


def _log_failure(job: Future[None]) -> None:
    if error := job.exception():
        logger.error("A summary could not be made.", exc_info=error)


def _check(job: _Job, log: Log) -> None:
    if log.cursor.epoch != job.epoch or _retracted(job, log):
        raise _Obsolete


def _retracted(job: _Job, log: Log) -> bool:
    since = retracted_since(log, job.events)
    return bool(since) and not since.isdisjoint(job.numbers)


class _Progress:
    """A branch only grows, so this is worked out again only when the log gains a summary, a pin or a retraction."""

    state: tuple[int, int, int] | None = None

    def of(self, log: Log, entries: Sequence[Entry]) -> tuple[int, set[int]]:
        """Where the last summary or failed try ended, and the places of the pastes that have had one."""
        state = next(reversed(log.branches)), len(log.events), len(log.summaries)
        if self.state != state:
            found = standing(log.summaries, entries, len(entries))
            self._start = max((one.stop for one in found if not one.paste), default=0)
            self.state, self._pastes = state, {one.stop - 1 for one in found if one.paste}
        return self._start, self._pastes
