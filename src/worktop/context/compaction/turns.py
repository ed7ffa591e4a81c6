"""The user's turns, each with what it would mislead without: the question that it answers, and how it turned out."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from math import sqrt

from worktop.context.compaction import tuning
from worktop.context.compaction.events import LINE, Event, Speech, Step
from worktop.context.lines import facts, template, words

type Pick = tuple[Event, int]
"""One part of an event."""

_NUMBERED = re.compile(r"([a-z]+|[^\W\d]) ?(\d{1,2})(?!\d)")
BARE_ANSWER = 16  # bytes, such as "yes" or "第二个"


@dataclass
class Turn:
    request: Speech
    before: Event | None
    work: Sequence[Event]
    """What followed the request, up to the next."""
    is_open: bool

    @cached_property
    def context(self) -> list[Pick]:
        return _question(self.before, self.request) + ([] if self.is_open else _outcome(self.work))

    @cached_property
    def steps(self) -> list[Step]:
        return [event for event in self.work if isinstance(event, Step)]

    @property
    def replies(self) -> list[Event]:
        return [event for event in self.work if isinstance(event, Speech)]


def turns_of(events: Sequence[Event]) -> list[Turn]:
    requests = {at: event for at, event in enumerate(events) if isinstance(event, Speech) and event.speaker == "user"}
    return [
        Turn(requests[start], events[start - 1] if start else None, events[start + 1 : stop], stop == len(events))
        for start, stop in pairwise([*requests, len(events)])
    ]


def _question(reply: Event | None, request: Speech) -> list[Pick]:
    """A short answer means nothing without it, nor "option 2" without that option."""
    size = len(request.text.encode())
    if not isinstance(reply, Speech) or reply.speaker != "assistant":
        return []
    if size > tuning.SHORT_ANSWER:
        return _named(reply, request)
    last: list[Pick] = [(reply, len(reply.parts) - 1)] if size <= BARE_ANSWER else []
    return _named(reply, request) + (_asked(reply) or last)


def _named(reply: Speech, request: Speech) -> list[Pick]:
    """The one item of the reply's lists that the request names by a word and a number, with those under it."""
    named, parts = set(_NUMBERED.findall(request.text[:500].lower())), reply.parts
    if not named or not any(part.listed for part in parts):
        return []
    found = [at for at, part in enumerate(parts) if named.intersection(_NUMBERED.findall(part.text[:40].lower()))]
    heads = [at for at in found if parts[at].listed or any(part.parent == at for part in parts)]
    return [(reply, at) for at, part in enumerate(parts) if len(heads) == 1 and heads[0] in (at, part.parent)]


def _asked(reply: Speech) -> list[Pick]:
    closing = range(max(len(reply.parts) - 3, 0), len(reply.parts))
    questions = [at for at in closing if reply.parts[at].text.rstrip(" \n*").endswith(("?", "？", "؟"))]
    return [(reply, at) for at in questions[-1:]]


def _outcome(work: Sequence[Event]) -> list[Pick]:
    """The last action, and the opening of the last reply; or the last call, if the model got no further."""
    acting = [event for event in work if isinstance(event, Step) and event.acts]
    actions: list[Pick] = [(step, LINE) for step in acting[-1:]]
    last = next((event for event in reversed(work) if isinstance(event, Step) or event.speaker == "assistant"), None)
    if isinstance(last, Speech) and len(work) == 1 and len(last.parts) <= 3 and (question := _asked(last)):
        return question  # it only asked back
    return actions + ([(last, LINE)] if last else [])


def by_claim(turns: Sequence[Turn]) -> list[list[Turn]]:
    """The turns in the order of their claim to a place, each with the later ones that may have revised or settled it.

    The latest come first, and then those that say most that no other does: "continue" and "next order" say nothing.
    """
    said = [_wording(turn.request) for turn in turns]
    uses = Counter(chain(*said))

    def novelty(at: int) -> float:
        size = len(turns[at].request.entry.view.text.encode(errors="replace")) / 4
        age = min(turns[at].request.age, 2 * turns[at].request.at)
        rare = sum(1 / uses[word] for word in said[at])
        return rare / (size + tuning.TURN_OVERHEAD) / sqrt(tuning.ACCOUNT_AGE + age)

    latest_about: dict[str, int] = {}
    for at, turn in enumerate(turns):
        latest_about |= dict.fromkeys(_settles(turn), at)
    older = range(max(len(turns) - tuning.LATEST_TURNS, 0))
    order = [*reversed(range(len(older), len(turns))), *sorted(older, key=novelty, reverse=True)]

    def with_later(at: int) -> list[Turn]:
        later = {latest_about.get(subject, at) for subject in _raises(turns[at])}
        if any(step.acts for turn in turns[at + 1 : at + 2] for step in turn.steps):  # as after "yes, go ahead"
            later.add(at + 1)
        return [turns[one] for one in sorted({at, *later}) if one >= at]

    return list(map(with_later, order))


def _wording(request: Speech) -> list[str]:
    return request.entry.message.derived("wording", lambda: sorted(words(template(request.text[:2000]))))


def _raises(turn: Turn) -> set[str]:
    """Its wording, the ids that it names, and the later calls that changed its records."""
    text = turn.request.text[:200]
    revisions = (later.handle for step in turn.steps if step.output.fields and (later := step.changed_by))
    return {template(text), *facts(text), *revisions}


def _settles(turn: Turn) -> set[str]:
    """Its wording, and its actions with the ids that they name."""
    actions = [step for step in turn.steps if step.acts]
    ids = (fact for step in actions for fact in facts(step.action.line) if len(fact) > 3)
    return {template(turn.request.text[:200]), *(step.handle for step in actions), *ids}
