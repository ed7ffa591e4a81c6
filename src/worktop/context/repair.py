"""The edits without which a provider would refuse an exchange."""

from collections.abc import Mapping
from itertools import takewhile

from worktop.context.history import Answer, Entry
from worktop.context.inputs import ContextItem, PlanInput
from worktop.formats import MessageEdit
from worktop.text import fenced, well_formed


def mended(entry: Entry) -> MessageEdit:
    """What a message needs by itself: no blank blocks, and no lone surrogates."""
    view, edit = entry.view, MessageEdit(why=["mended"] if entry.view.invalid else [])
    if (text := well_formed(view.text)) != view.text:
        edit.text, edit.why = text, ["mended"]
    for index, call in enumerate(view.calls):
        if (arguments := well_formed(call.arguments)) != call.arguments:
            edit.arguments[index], edit.why = arguments, ["mended"]
    for index, result in enumerate(view.results):
        if (text := well_formed(result.text)) != result.text:
            edit.results[index], edit.why = text, ["mended"]
    return edit


def unsound_reasoning(inputs: PlanInput, span: range, void: bool) -> list[tuple[int, str]]:
    """The places of the messages that must go without their reasoning, and why."""
    entries = inputs.entries
    if not any(entries[at].view.reasoning for at in span):
        return []
    said = [at for at in span if entries[at].view.role == "assistant"]
    # Reasoning would repeat what a retracted reply said.
    retracted = any(entries[at].message is not entries[at].original for at in said)
    # A provider that requires reasoning discards what is void by itself.
    if retracted or (void and not any(entries[at].view.needs_reasoning for at in said)):
        return [(at, "reasoning voided") for at in said]
    dangling = takewhile(lambda at: entries[at].view.reasoning, reversed(said))
    return [(at, "reasoning led to no reply") for at in dangling] if inputs.fmt.reasoning_items else []


class Pairing:
    """Gives each call of a window an id that the provider takes and a result, and quotes results that have no call."""

    def __init__(self, inputs: PlanInput) -> None:
        self._entries, self._fmt = inputs.entries, inputs.fmt
        self._ids: dict[tuple[int, int], str] = {}
        """Of the calls on show, by their place."""
        self._taken: set[str] = set()
        self._from_code: set[str] = set()

    def remember(self, item: ContextItem) -> None:
        """A message that the window shows already."""
        view = self._entries[item.at].view
        for index, call in enumerate(view.calls):
            self._ids[item.at, index] = call_id = item.edit.ids.get(index, call.id) if item.edit else call.id
            self._taken.add(call_id)
            if view.from_code:
                self._from_code.add(call.id)

    def is_for_code(self, call_id: str) -> bool:
        return call_id in self._from_code

    def repair(
        self, span: range, edits: Mapping[int, MessageEdit], answers: list[Answer], unanswered: list[tuple[int, int]]
    ) -> None:
        entries, last = self._entries, edits[span[-1]]
        for at in span:
            for index in range(len(entries[at].view.calls)):
                self._ids[at, index] = self._id(entries[at], index, edits[at])
        for at, index in unanswered:
            if (call := entries[at].view.calls[index]).id not in entries[at].view.running:
                last.unanswered.append(call._replace(id=self._ids[at, index], arguments=""))
                last.why.append("unanswered call")
        hidden = any(entries[at].view.hides_calls and not entries[at].view.results for at in span)
        for answer in answers:
            entry, edit = entries[answer.at], edits[answer.at]
            result = entry.view.results[answer.result]
            if answer.call_at and answer.call_at in self._ids:
                if self._ids[answer.call_at] != result.call_id:
                    edit.ids[answer.result] = self._ids[answer.call_at]
                    edit.why.append("id changed")
            elif answer.call or not (hidden or entry.view.hides_calls):
                edit.orphans.append(answer.result)
                edit.why.append("orphaned result")
                source = f"a late result of {answer.call.name}" if answer.call else "a tool result with no call"
                quote = fenced(well_formed(result.text), f"{source}, {entry.handle(answer.result)}")
                last.follow_up = f"{last.follow_up}\n{quote}" if last.follow_up else quote
                last.why.append("quotes an orphaned result")

    def _id(self, entry: Entry, index: int, edit: MessageEdit) -> str:
        given = call_id = entry.view.calls[index].id
        if self._fmt.strict_ids:
            call_id = self._fmt.valid_id(given)
            while not call_id or call_id in self._taken:
                call_id = f"{call_id[:40]}_{entry.number}_{index}" if call_id == given else f"{call_id}_"
            self._taken.add(call_id)
        if call_id != given:
            edit.ids[index] = call_id
            edit.why.append("id changed")
        return call_id
