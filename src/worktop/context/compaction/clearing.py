"""The ladder's gentler rungs: old results give way to a line each, and every message stays."""

from collections.abc import Sequence

from worktop.context.compaction.events import Event, Step, is_in_reach
from worktop.context.compaction.working_set import being_edited, standing
from worktop.context.compaction.worth import Worth
from worktop.context.inputs import PlanInput
from worktop.context.marks import original_at
from worktop.context.results.rules import Place
from worktop.text import well_formed

LINE_TOKENS = 40


def outdated_results(inputs: PlanInput, old: Sequence[Event]) -> dict[Place, str]:
    """A pointer for each result that a later one replaces, and a mark after each that a later call has changed."""
    shown = {}
    for step in _clearable(old):
        assert step.result is not None
        if (later := step.replaced_by) and later.output.text != step.output.text:
            shown[step.at, step.result] = _mark(inputs, step, f"Replaced by {later.handle}")
        elif step.changed_by and not step.output.fields and step.call.name not in inputs.shaped_tools:
            given = well_formed(inputs.entries[step.at].view.results[step.result].text)
            shown[step.at, step.result] = f"{given}\n[Out of date: a later call ({step.changed_by.handle}) changed it]"
    return shown


def old_results(inputs: PlanInput, events: Sequence[Event], old: Sequence[Event], excess: int) -> dict[Place, str]:
    """Outcomes for the results that the work has moved on from, to free `excess` tokens. Empty if they cannot.

    Records are not among them: the timeline keeps those for less.
    """
    worth, needed = Worth(events), {*standing(events), *being_edited(events)}
    steps = [step for step in _clearable(old) if step not in needed and not step.replaced_by]

    def density(step: Step) -> float:
        places = range(step.results_from, len(step.parts)) if is_in_reach(step) else ()
        return sum(worth.of(step, at) for at in places) / len(step.output.text)

    cleared = {}
    for step in sorted((step for step in steps if step.output.kind in ("code", "log")), key=density):
        assert step.result is not None
        cleared[step.at, step.result] = _mark(inputs, step, "Left out")
        excess -= inputs.text_tokens(step.at, step.output.text) - LINE_TOKENS
        if excess <= 0:
            return cleared
    return {}


def _clearable(events: Sequence[Event]) -> list[Step]:
    steps = (event for event in events if isinstance(event, Step) and event.quotable)
    return [step for step in steps if step.output.kind != "short" and len(step.output.text) > 4 * LINE_TOKENS]


def _mark(inputs: PlanInput, step: Step, why: str) -> str:
    return f"{step.outcome}\n[{why}; {original_at(step.handle, inputs.recall_tool)}]"
