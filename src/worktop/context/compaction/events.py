"""The history as the timeline sees it: what was said, and each call with its result, in order."""

from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Literal

from worktop.context.compaction import tuning
from worktop.context.compaction.calls import Action, action_of
from worktop.context.compaction.parts import LONGEST, Part, sentences, whole
from worktop.context.compaction.results import ID_FIELD, Output
from worktop.context.history import Answer, Entry, exchange_at, exchanges_before, pair
from worktop.context.inputs import PlanInput
from worktop.context.lines import words
from worktop.context.results.overrides import shaped
from worktop.context.results.unwrap import unwrapped
from worktop.formats import Call
from worktop.text import well_formed

Speaker = Literal["user", "system", "assistant"]


@dataclass(eq=False)
class Speech:
    at: int
    age: int
    """In exchanges."""
    entry: Entry
    speaker: Speaker
    announces: Step | None = None
    """The call that its last sentence leads to."""

    @cached_property
    def parts(self) -> list[Part]:
        return self.entry.message.derived("parts", self._split)

    @property
    def words(self) -> list[str]:
        """Those that it opens with, in order, so that sums over them are the same in every process."""
        return self.entry.message.derived("words", lambda: sorted(words(self.text[:2000])))

    @property
    def text(self) -> str:
        text = self.entry.view.text
        return well_formed(text if len(text) <= LONGEST else f"{text[: LONGEST // 2]}\n[…]\n{text[-LONGEST // 2 :]}")

    def _split(self) -> list[Part]:
        text = self.text
        if self.speaker == "assistant" and text.startswith("{") and (rows := unwrapped(text.strip())):
            text = "\n".join(row.text for row in rows if "```" not in row.text)  # structured output
        return sentences(text) or [Part("\n")]


@dataclass(eq=False)
class Step:
    """A call with its result. Its parts are the line that tells both, the call in full, and then the result's."""

    at: int
    age: int
    handle: str
    call: Call
    action: Action
    output: Output
    result: int | None
    """Its place within its message. None if no result came."""
    quotable: bool
    attachments: bool = False
    times: int = 1
    """How often in a row the same call got the same result."""
    replaced_by: Step | None = None
    """A later result that holds the same thing."""
    changed_by: Step | None = None
    """The latest call that has changed what this one read."""
    changes_a_record: bool = False
    pointed_to_by: Step | None = None
    """The same call made again, which answered with only a remark, such as that nothing has changed."""

    @property
    def reads(self) -> bool:
        """Whether it shows the files that it names, and does not run or change them."""
        return not self.action.writes and self.output.is_file and not self.output.cause

    @property
    def acts(self) -> bool:
        """Whether it seems to do something and not just to ask: it takes several values and returns no list."""
        action = self.action
        from_user = action.files or len(action.fields) < 3 or self.output.text.startswith("[")
        return self.changes_a_record or not from_user

    @property
    def outdated_by(self) -> Step | None:
        return self.replaced_by or self.changed_by

    @cached_property
    def parts(self) -> list[Part]:
        line = whole(f"{self.action.line} → {self.outcome}")
        return [line, *self.action.body, *(self.output.parts if self.quotable and not self.replaced_by else ())]

    @property
    def results_from(self) -> int:
        """Where the result's parts begin."""
        return 1 + len(self.action.body)

    @property
    def outcome(self) -> str:
        if self.result is None:
            return "[no result]"
        if not self.quotable or (self.replaced_by and self.output.fields):
            return "[…]"
        outcome = self._gist() or self.output.outcome
        for file in self.action.files if self.action.writes else ():  # the call has just named it
            outcome = outcome.replace(file, file.rpartition("/")[2])
        return outcome

    def _gist(self) -> str:
        """Of a record: its status, and the id of what the call has made."""
        output = self.output
        fields = {key: value for key, value in output.fields.items() if isinstance(value, str) and len(value) < 60}
        made = [key for key in fields if ID_FIELD.search(key) and fields[key] not in self.call.arguments]
        keys = made[: not self.action.is_lookup or self.acts] + [key for key in fields if key in ("status", "state")]
        if output.kind != "data" or output.cause or not keys:
            return ""
        return well_formed(", ".join(f"{key}: {' '.join(fields[key].split())}" for key in keys)) + " …"


LINE = 0
"""The place of a step's line among its parts."""

type Event = Speech | Step


def is_in_reach(event: Event) -> bool:
    """Whether its parts compete for a place. Leaving the old middle out makes a compaction's cost level off."""
    return event.age < tuning.HORIZON or event.at < tuning.OPENING_MESSAGES


def events_of(inputs: PlanInput, cleared: Set[tuple[int, int]], older: Set[int] | None = None) -> list[Event]:
    """`cleared` holds the results, as (place, index), that a tool's rule has retired.

    With `older`, only the messages at those places are read from beyond the horizon.
    """
    entries, events = inputs.entries, list[Event]()
    spans = list(islice(exchanges_before(entries, len(entries)), None if older is None else tuning.HORIZON))
    beyond = {exchange_at(entries, at) for at in older or () if at < spans[-1].start}
    spans += sorted(beyond, key=min, reverse=True)
    for age, span in reversed(list(enumerate(spans))):
        for event in events_in(inputs, span, age, cleared):
            last = events[-1] if events else None
            if isinstance(event, Step) and isinstance(last, Step) and _repeats(event, last):
                event.times += last.times
                events.pop()
            events.append(event)
    return events


def _repeats(step: Step, last: Step) -> bool:
    return step.call[1:3] == last.call[1:3] and step.output.text == last.output.text and not last.attachments


def events_in(inputs: PlanInput, span: range, age: int, cleared: Set[tuple[int, int]]) -> list[Event]:
    entries = inputs.entries
    answers, unanswered = pair(entries, span)
    steps = [_step(inputs, answer, age, cleared) for answer in answers]
    for at, index in unanswered:
        call = entries[at].view.calls[index]
        output = Output("", False, ())
        steps.append(Step(at, age, entries[at].handle(), call, _action(inputs, at, index), output, None, False))
    speeches = []
    for at in span:
        entry, view = entries[at], entries[at].view
        if None not in entry.retracted and (view.text.strip() or (view.attachments and not view.results)):
            speeches.append(Speech(at, age, entry, "user" if view.role == "tool" else view.role))
    for speech in speeches:
        speech.announces = steps[0] if steps and speech.speaker == "assistant" else None

    def order(event: Event) -> tuple[int, bool]:
        """Within a message, results come before the user's words, and the model's words before its calls."""
        return event.at, isinstance(event, Speech) == (entries[event.at].view.role == "tool")

    events: list[Event] = [*speeches, *steps]
    return sorted(events, key=order)


def _action(inputs: PlanInput, at: int, index: int) -> Action:
    message = inputs.entries[at].message
    return message.derived(("action", index), lambda: action_of(message.view.calls[index]))


def _step(inputs: PlanInput, answer: Answer, age: int, cleared: Set[tuple[int, int]]) -> Step:
    entry, index = inputs.entries[answer.at], answer.result
    call = answer.call or Call("", "?", "")
    action = _action(inputs, *answer.call_at) if answer.call_at else action_of(call)
    rule, from_file = inputs.rule(answer.call), bool(action.files) and action.is_lookup
    text = shaped(inputs, answer)
    given = entry.view.results[index].text if text is None else text
    output = entry.message.derived(
        ("output", index, from_file, rule.omit_fields, text), lambda: Output(given, from_file, rule.omit_fields)
    )
    withdrawn = (answer.at, index) in cleared or not entry.retracted.isdisjoint((None, index))
    quotable = rule.shrink and not withdrawn and call.name != inputs.recall_tool
    return Step(answer.at, age, entry.handle(index), call, action, output, index, quotable, entry.view.attachments)
