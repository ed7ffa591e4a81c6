"""What the work still depends on, and what later steps have outdated. Both are told from the history alone."""

import re
from collections.abc import Sequence
from typing import Any

from worktop.context.compaction import tuning
from worktop.context.compaction.events import Event, Speech, Step
from worktop.context.compaction.results import ID_FIELD

REMARK = 200  # characters

_NAME = re.compile(r"(?:[^\W\d]|[:-]){2,60}")
_GUIDE = re.compile(r"(?:^|/)(?:SKILL|AGENTS|CLAUDE|GEMINI|QWEN)\.md$")


def link(events: Sequence[Event]) -> None:
    """Tell each step which later one replaces it, changes what it read, or points back to it."""
    same_call: dict[tuple[str, str], Step] = {}
    last_write: dict[str, Step] = {}
    same_record: dict[tuple[str, str], list[Step]] = {}
    for step in reversed(events):
        if not isinstance(step, Step) or step.result is None:
            continue
        if later := same_call.get((step.call.name, step.call.arguments)):
            if is_remark(later, step):
                step.pointed_to_by = later
            elif not step.action.writes and not step.acts and not (later.output.cause and later.action.is_lookup):
                step.replaced_by = later
        if not step.replaced_by:
            same_call[step.call.name, step.call.arguments] = step
        for file in step.action.files:
            name = _short(file)
            if step.action.writes and not step.output.cause:
                last_write.setdefault(name, step)
            elif name in last_write and step.reads:
                step.changed_by = last_write[name]
        if ids := _ids(step):
            versions = same_record.setdefault(ids[0], [])
            for version in versions[:3]:
                _compare(step, version)
            if not step.output.cause:
                versions.append(step)


def is_remark(later: Step, first: Step) -> bool:
    """Whether looking a thing up again got a few words in its place, which are of no use without the first answer."""
    return may_be_remark(later) and 3 * len(later.output.text) < len(first.output.text)


def may_be_remark(step: Step) -> bool:
    text = step.output.text
    return step.action.is_lookup and 0 < len(text) < REMARK and text[0] not in "[{" and not step.output.cause


def _short(file: str) -> str:
    """The same for an absolute path and a relative one."""
    return "/".join(file.replace("\\", "/").removeprefix("./").split("/")[-2:])


def _ids(step: Step) -> list[tuple[str, str]]:
    """The fields that say which record a step is about."""
    fields = step.output.fields | step.action.fields
    return [(key, str(value)) for key, value in fields.items() if isinstance(value, str | int) and ID_FIELD.search(key)]


def _compare(step: Step, later: Step) -> None:
    old, new = step.output.fields, later.output.fields
    # One tool with other arguments may be asking for another page, or another day.
    if not old or step.replaced_by or (later.call.name == step.call.name and not _sets_a_field(later)):
        return
    if new.keys() >= old.keys() and _same_ids(old, new):
        step.replaced_by = later
        later.changes_a_record |= new != old
    elif _same_ids(old, given := later.action.fields | new) and any(
        str(old[key]) != str(value) for key, value in given.items() if isinstance(old.get(key), str)
    ):
        step.changed_by, later.changes_a_record = step.changed_by or later, True


def _sets_a_field(step: Step) -> bool:
    return not step.action.is_lookup or any(isinstance(value, list) for value in step.action.fields.values())


def _same_ids(old: dict[str, Any], new: dict[str, Any]) -> bool:
    return all(str(new[key]) == str(old[key]) for key in old.keys() & new.keys() if ID_FIELD.search(key))


def standing(events: Sequence[Event]) -> list[Event]:
    """What holds for as long as the work goes on, the latest first.

    That is system messages, the latest plan, the user's answers to a tool's questions, instructions that a tool loaded
    by name, and results that a later one points to.
    """
    found: list[Event] = []
    planned, told = set[str](), set[str]()
    for event in reversed(events):
        if isinstance(event, Speech):
            if event.speaker == "system" and event.entry.view.text not in told:
                told.add(event.entry.view.text)
                found.append(event)
        elif event.action.is_plan and not event.action.is_question:
            if event.call.name not in planned and not event.output.cause:
                planned.add(event.call.name)
                found.append(event)
        elif not event.replaced_by and (event.pointed_to_by or _is_answer(event) or _is_guide(event)):
            found.append(event)
    return found


def being_edited(events: Sequence[Event]) -> list[Step]:
    """The reads of the files that were then changed lately, and those changes, the latest first."""
    steps = [event for event in reversed(events) if isinstance(event, Step) and not event.replaced_by]
    reads = {
        step for step in steps if step.action.files and step.changed_by and step.changed_by.age < tuning.EDITED_FOR
    }
    files = {_short(file) for step in reads for file in step.action.files}
    changes = {step for step in steps if step.action.writes and not files.isdisjoint(map(_short, step.action.files))}
    return [step for step in steps if step in reads or (step in changes and not step.output.cause)]


def _is_answer(step: Step) -> bool:
    return step.action.is_question and not step.action.files and len(step.output.text) < 5 * REMARK


def _is_guide(step: Step) -> bool:
    if step.action.files:
        return not step.action.writes and any(map(_GUIDE.search, step.action.files))
    name = next((value for value in step.action.fields.values() if isinstance(value, str)), "")
    return bool(_NAME.fullmatch(name)) and step.output.kind != "data" and step.output.is_prose
