"""A history as the planner sees it: numbered entries, grouped into exchanges that are never split."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from worktop.formats import Call, Message, View

LONGEST_WAIT = 2_000
"""Messages. A result that comes later than this is taken to have no call."""


class Entry(msgspec.Struct, eq=False, gc=False):
    """One message of a session's log."""

    number: int
    """Its handle is `#number`, on every branch."""
    time: float
    original: Message
    message: Message
    """The original, or what is left of it after a retraction."""
    tokens: int
    counted_by: str
    retracted: frozenset[int | None] = frozenset()
    """The results withdrawn without a correction. None stands for the whole message."""

    @property
    def view(self) -> View:
        return self.message.view

    @property
    def from_user(self) -> bool:
        """Whether this is the user speaking."""
        return self.message.view.role == "user" and not self.retracted

    def handle(self, result: int | None = None) -> str:
        several = result is not None and len(self.view.results) > 1
        return f"#{self.number}.{result + 1}" if several and result is not None else f"#{self.number}"


class Answer(NamedTuple):
    """Where a result stands, and the call that it answers, if any."""

    at: int
    result: int
    call: Call | None
    call_at: tuple[int, int] | None


def continues(entries: Sequence[Entry], at: int) -> bool:
    """Whether the entry at `at` belongs to the exchange before it."""
    if not 0 < at < len(entries):
        return False
    before, view = entries[at - 1].view, entries[at].view
    if view.resumes:
        return before.role != "user"
    if view.role == "tool":
        return before.role == "assistant" or (before.role == "tool" and not (before.results and before.text))
    if view.role == "assistant":  # a system message in mid-history must stay just ahead of the reply to it
        return before.role == "system" or (before.role == "assistant" and entries[at].message.fmt.split_turns)
    return view.role == before.role == "system"


def exchange_at(entries: Sequence[Entry], at: int) -> range:
    start, stop = at, at + 1
    while continues(entries, start):
        start -= 1
    while continues(entries, stop):
        stop += 1
    return range(start, stop)


def exchanges(entries: Sequence[Entry], start: int, stop: int) -> Iterator[range]:
    for at in range(start + 1, stop + 1):
        if at == stop or not continues(entries, at):
            yield range(start, at)
            start = at


def exchanges_before(entries: Sequence[Entry], stop: int) -> Iterator[range]:
    """The latest first."""
    for at in range(stop - 1, -1, -1):
        if not continues(entries, at):
            yield range(at, stop)
            stop = at


def pair(entries: Sequence[Entry], span: range) -> tuple[list[Answer], list[tuple[int, int]]]:
    """An exchange's results, each with its call, and the places of the calls left unanswered.

    Some servers reuse ids from turn to turn, so an earlier exchange's count only while their calls are running.
    """
    waiting: dict[str, list[tuple[int, int]]] = {}
    answers: list[Answer] = []
    for at in span:
        view = entries[at].view
        for index, call in enumerate(view.calls):
            waiting.setdefault(call.id, []).append((at, index))
        for index, result in enumerate(view.results):
            place = waiting[result.call_id].pop(0) if waiting.get(result.call_id) else None
            if not place and result.call_id and all(one.call_id != result.call_id for one in view.results[:index]):
                place = _running_call(entries, at, result.call_id)
            answers.append(Answer(at, index, entries[place[0]].view.calls[place[1]] if place else None, place))
    return answers, sorted(place for places in waiting.values() for place in places)


def _running_call(entries: Sequence[Entry], before: int, call_id: str) -> tuple[int, int] | None:
    """The place of the call with this id, if the last word on it was that it is still running."""
    running = False
    for at in range(before - 1, max(before - LONGEST_WAIT, -1), -1):
        view = entries[at].view
        running = running or call_id in view.running
        ids = [call.id for call in view.calls]
        if call_id in ids:
            return (at, ids.index(call_id)) if running else None
        if not running and any(result.call_id == call_id for result in view.results):
            return None
    return None


def running_calls(entries: Sequence[Entry], stop: int) -> list[int]:
    """The places of the calls that are still running at `stop`, in order."""
    made: dict[str, int] = {}
    running: set[str] = set()
    for at in range(max(stop - LONGEST_WAIT, 0), stop):
        view = entries[at].view
        made |= {call.id: at for call in view.calls}
        running.difference_update(one[0] for one in (*view.calls, *view.results))
        running.update(view.running)
    return sorted({made[call_id] for call_id in running if call_id in made})


def for_code(entries: Sequence[Entry], answer: Answer) -> bool:
    """Whether a program parses the result, so that it has to stay exactly as it is."""
    return answer.call_at is not None and entries[answer.call_at[0]].view.from_code


def last_reply(entries: Sequence[Entry]) -> int:
    return next((at for at in range(len(entries) - 1, -1, -1) if entries[at].view.role == "assistant"), 0)


def latest_request(entries: Sequence[Entry]) -> int | None:
    return next((at for at in range(len(entries) - 1, -1, -1) if entries[at].from_user), None)


def newest_exchange(entries: Sequence[Entry]) -> range:
    return exchange_at(entries, max(end_of_turns(entries) - 1, 0))


def end_of_turns(entries: Sequence[Entry]) -> int:
    """Where the history ends, not counting system messages that close it."""
    stop = len(entries)
    while stop and entries[stop - 1].view.role == "system":
        stop -= 1
    return stop
