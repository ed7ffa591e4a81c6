"""The user's turns, each with what it would mislead without: the question that it answers, and how it turned out."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from math import sqrt
from typing import NamedTuple

from worktop.context.compaction import tuning
from worktop.context.compaction.events import LINE, Event, Speech, Step
from worktop.context.lines import facts, template, words

type Pick = tuple[Event, int]
"""One part of an event."""

_NUMBERED = re.compile(r"([a-z]+|[^\W\d]) ?(\d{1,2})(?!\d)")
BARE_ANSWER = 16  # bytes, such as "yes" or "第二个"


class Turn(NamedTuple):
    request: Speech
    context: list[Pick]
    steps: list[Step]
    replies: list[Event]


def turns_of(events: Sequence[Event]) -> list[Turn]:
    starts = [at for at, event in enumerate(events) if isinstance(event, Speech) and event.speaker == "user"]
    turns = []
    for start, stop in zip(starts, [*starts[1:], len(events)], strict=False):
        request, work = events[start], events[start + 1 : stop]
        assert isinstance(request, Speech)
        before = events[start - 1] if start else None
        context = _question(before, request) + (_outcome(work) if stop < len(events) else [])
        steps = [event for event in work if isinstance(event, Step)]
        turns.append(Turn(request, context, steps, [event for event in work if isinstance(event, Speech)]))
    return turns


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


def by_claim(turns: Sequence[Turn]) -> Iterator[list[Turn]]:
    """The turns in the order of their claim to a place, each with the later ones that may have revised or settled it.

    The latest come first, and then those that say most that no other does: "continue" and "next order" say nothing.
    """
    said = [words(template(turn.request.entry.view.text[:2000])) for turn in turns]
    uses = Counter(chain(*said))

    def novelty(at: int) -> float:
        size = len(turns[at].request.entry.view.text.encode(errors="replace")) / 4
        age = min(turns[at].request.age, 2 * turns[at].request.at)
        rare = sum(1 / uses[word] for word in sorted(said[at]))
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

    return map(with_later, order)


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
