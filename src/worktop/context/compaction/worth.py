"""What each part of the history is worth to someone who has to carry on the work.

The account of the work (conclusions, changes, failures) ages slowly. Facts age fast: an id that was named lately is
named again, and so are the others of the result that it came from. A file is worth as much as it is being worked on.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain, pairwise
from math import fsum, pow, sqrt

from worktop.context.compaction import tuning
from worktop.context.compaction.events import LINE, Event, Speech, Step, is_in_reach
from worktop.context.compaction.parts import Part
from worktop.context.lines import words


class Worth:
    """It only falls, as the window comes to show more."""

    def __init__(self, history: Sequence[Event]) -> None:
        events = [event for event in history if is_in_reach(event)]
        steps = [event for event in events if isinstance(event, Step)]
        self._before = {one: before for before, one in pairwise(events)}
        self._after = dict(pairwise(events))
        self._changes, self._activity = _changes(steps), _activity(steps)
        used, self._facts = _facts(events)
        self._attention = _attention([step for step in steps if len(step.parts) > step.results_from], used)
        self._events = events
        self._topical: dict[str, float] = {}
        self._lines: set[str] = set()

    def shown(self, *parts: Part) -> None:
        for part in parts:
            self._lines |= part.lines
            for fact in part.facts:
                self._facts.pop(fact, None)

    def of(self, event: Event, at: int) -> float:
        part = event.parts[at]
        facts = fsum(self._facts[fact] for fact in part.facts if fact in self._facts)
        if isinstance(event, Step) and at == LINE:
            kind = tuning.CHANGE if event in self._changes else tuning.FAILURE if event.output.cause else tuning.CALL
            return kind * _faded(event.age, tuning.ACCOUNT_AGE) + facts * tuning.SAID_FACT
        lines = part.lines
        new = len(lines - self._lines) / max(len(lines), 1)
        if isinstance(event, Speech):
            return facts if part.code else self._sentence(event, at) * new + facts * tuning.SAID_FACT

        is_result = at >= event.results_from
        if is_result:
            facts *= self._attention[event] * (tuning.RECORD_FACT if event.output.kind == "data" else 1)
        is_file = event.output.is_file if is_result else event.action.writes
        activity = max((self._activity[file] for file in event.action.files), default=0) if is_file else 0
        text = (tuning.OUTPUT + tuning.FILE * activity) * sqrt(_faded(event.age, tuning.FILE_AGE))
        return (text * part.tokens * new + facts) * self._topicality(part.text)

    def _sentence(self, speech: Speech, at: int) -> float:
        part, count = speech.parts[at], len(speech.parts)
        before, after = self._before.get(speech), self._after.get(speech)
        announces = isinstance(after, Step) and at == count - 1
        worth = 1 + tuning.OPENING_SENTENCE / (1 + at) + (tuning.CLOSING_SENTENCE if count - at in (2, 3) else 0)
        if part.listed or announces or part.text.rstrip().endswith(("?", "？", ":", "：")):
            worth *= tuning.ASIDE
        if not isinstance(after, Step) or after.action.writes:
            worth *= tuning.BEFORE_A_CHANGE
        if at < 2 and isinstance(before, Step) and before.output.kind != "code":
            worth *= tuning.AFTER_A_RUN
        worth *= pow(min(part.tokens / tuning.FULL_SENTENCE, 1), tuning.SUBSTANCE) / pow(count, tuning.LONG_REPLY)
        worth *= tuning.SENTENCE * _faded(speech.age, tuning.ACCOUNT_AGE)
        if isinstance(after, Speech) and after.speaker == "user":
            worth += tuning.OFFER * part.tokens * _faded(speech.age, tuning.OFFER_AGE)
        return worth

    @cached_property
    def _topic(self) -> dict[str, float]:
        return _topic(self._events)

    def _topicality(self, text: str) -> float:
        if text not in self._topical:
            own = words(text)
            shared = fsum(self._topic[word] for word in own if word in self._topic)
            self._topical[text] = 1 + tuning.TOPIC * shared / sqrt(len(own) + 3)
        return self._topical[text]


def _faded(age: float, half: float) -> float:
    return half / (half + age)


def _changes(steps: Sequence[Step]) -> set[Step]:
    """Those that set the state of the work: an action, the last change to a file, the last run of a usual command."""
    runs = Counter(step.action.line for step in steps if not step.action.is_lookup and not step.action.writes)
    return {
        *(step for step in steps if step.acts),
        *{file: step for step in steps if step.action.writes for file in step.action.files}.values(),
        *{step.action.line: step for step in steps if runs[step.action.line] > 2}.values(),
    }


def _activity(steps: Sequence[Step]) -> dict[str, float]:
    """How much each file has been worked on lately."""
    activity = defaultdict[str, float](float)
    for step in steps:
        for file in step.action.files:
            activity[file] += _faded(step.age, tuning.FILE_AGE) * (1 if step.action.writes else tuning.READ)
    return activity


def _facts(events: Sequence[Event]) -> tuple[dict[str, float], dict[str, float]]:
    """How much the user and the model have used each fact, and what each is worth."""
    used, given = defaultdict[str, float](float), defaultdict[str, float](float)
    for event in events:
        weight = _faded(event.age, tuning.FACT_AGE) + tuning.OPENING * _faded(event.at / 2, tuning.FACT_AGE)
        own = event.parts if isinstance(event, Speech) else event.parts[: event.results_from]
        for fact in frozenset().union(*(part.facts for part in own)):
            used[fact] += weight
        if isinstance(event, Step) and len(event.parts) > len(own):
            for fact in event.output.facts:
                given[fact] += weight * tuning.UNUSED_FACT * (tuning.LOG_FACT if event.output.kind == "log" else 1)
    worth = {fact: (used.get(fact, 0) + given.get(fact, 0)) ** tuning.REPETITION for fact in chain(used, given)}
    return used, {fact: value if len(fact) > 3 else value * tuning.SHORT_FACT for fact, value in worth.items()}


def _attention(steps: Sequence[Step], used: Mapping[str, float]) -> dict[Step, float]:
    """A factor for the facts of each result. The results that hold a fact share the credit for its uses."""
    taken = {step: [fact for fact in step.output.facts if len(fact) > 3 and fact in used] for step in steps}
    holders = Counter(chain(*taken.values()))
    return {
        step: (tuning.UNUSED_RESULT + _faded(step.age, tuning.FACT_AGE) + fsum(used[f] / holders[f] for f in facts))
        / (1 + len(step.output.facts)) ** (tuning.RECORD_SPREAD if step.output.kind == "data" else tuning.SPREAD)
        for step, facts in taken.items()
    }


def _topic(events: Sequence[Event]) -> dict[str, float]:
    """The words that the user and the model have just used, the latest and the rarest weighing most."""
    spoken = [(event, event.words) for event in events[-100:] if isinstance(event, Speech)]
    uses = Counter(chain(*(said for _, said in spoken)))
    return {
        word: _faded(event.age, tuning.TOPIC_EXCHANGES) / sqrt(uses[word])
        for event, said in spoken
        if event.age < tuning.TOPIC_EXCHANGES or event.speaker == "user"
        for word in said
    }
