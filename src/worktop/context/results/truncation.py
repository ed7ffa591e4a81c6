"""Cutting an exchange down to a size. The longest texts give way first, and every cut is marked."""

import copy
import json
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

from worktop.context.history import Answer, Entry, for_code, last_reply, latest_request, pair
from worktop.context.inputs import ContextItem, PlanInput, size
from worktop.context.marks import original_at
from worktop.context.results.excerpt import excerpt
from worktop.context.results.overrides import overridden
from worktop.formats import MessageEdit
from worktop.text import fenced, well_formed

SMALLEST = 30  # tokens: a mark and a few words
SHORTEST_ARGUMENT = 120  # characters, so that a path or an id is never cut


class _Part(NamedTuple):
    """A text that can be cut."""

    at: int
    tokens: int
    cut: Callable[[MessageEdit, int], None]


def truncate(inputs: PlanInput, items: list[ContextItem], limit: int) -> list[ContextItem]:
    """One exchange's items within `limit` tokens, or as near to it as they go."""
    span = range(items[0].at, items[-1].at + 1)
    if size(items) <= limit:
        return items
    truncated = _cut_texts(inputs, items, limit)
    # The latest request keeps its attachments: an answer given without them would be wrong.
    if size(truncated) > limit and span.start != latest_request(inputs.entries):
        truncated = _cut_texts(inputs, [_without_attachments(inputs, item) for item in items], limit)
    return truncated


def excerpt_result(inputs: PlanInput, answer: Answer, edit: MessageEdit, limit: int) -> None:
    entry = inputs.entries[answer.at]
    given = well_formed(entry.view.results[answer.result].text)
    if inputs.text_tokens(answer.at, edit.results.get(answer.result, given)) > limit:
        _cut_result(inputs, answer, _asked(inputs, answer.at), edit, limit)


def _cut_texts(inputs: PlanInput, items: list[ContextItem], limit: int) -> list[ContextItem]:
    parts, truncated = _parts(inputs, items), items
    allowed = sum(part.tokens for part in parts) - (size(items) - limit)
    while size(truncated) > limit and parts:
        level = _level([part.tokens for part in parts], allowed)
        edits = {item.at: copy.deepcopy(item.edit) or MessageEdit() for item in items}
        for part in parts:
            if part.tokens > level:
                part.cut(edits[part.at], level)
        _mark_cut_calls(inputs, edits)
        truncated = [inputs.message_item(at, edit) for at, edit in edits.items()]
        if level == SMALLEST:
            break
        allowed -= max(size(truncated) - limit, allowed // 20, 1)
    return truncated


def _level(sizes: list[int], allowed: int) -> int:
    """The largest cap under which `sizes` add up to `allowed`."""
    for done, tokens in enumerate(sorted(sizes)):
        if tokens * (len(sizes) - done) > allowed:
            return max(allowed // (len(sizes) - done), SMALLEST)
        allowed -= tokens
    return max(*sizes, SMALLEST)


def _parts(inputs: PlanInput, items: list[ContextItem]) -> list[_Part]:
    count, edits = inputs.counter.text, {item.at: item.edit or MessageEdit() for item in items}
    parts = []
    for at, edit in edits.items():
        view = inputs.entries[at].view
        if view.anchored:
            continue
        parts.append(_Part(at, inputs.text_tokens(at, edit.text or view.text), partial(_cut_words, inputs, at)))
        parts.append(_Part(at, count(edit.follow_up or ""), partial(_cut_follow_up, inputs, at)))
        for index, call in enumerate(view.calls):
            parts.append(_Part(at, count(call.arguments), partial(_cut_arguments, inputs, at, index)))
    answers, _ = pair(inputs.entries, range(items[0].at, items[-1].at + 1))
    asked = _asked(inputs, answers[0].at) if answers else ""
    for answer in answers:
        # A program reads its results once, as they come. After that they can be cut like any other.
        unread = for_code(inputs.entries, answer) and answer.at >= last_reply(inputs.entries)
        if answer.result not in edits[answer.at].orphans and inputs.rule(answer.call).shrink and not unread:
            given = inputs.entries[answer.at].view.results[answer.result].text
            tokens = inputs.text_tokens(answer.at, edits[answer.at].results.get(answer.result, given))
            parts.append(_Part(answer.at, tokens, partial(_cut_result, inputs, answer, asked)))
    return [part for part in parts if part.tokens > SMALLEST]


def _cut_words(inputs: PlanInput, at: int, edit: MessageEdit, limit: int) -> None:
    entry = inputs.entries[at]
    text = edit.text or entry.view.text
    # Someone who pastes something long says what they want just before or after it.
    edit.text = _excerpt(inputs, text, entry, limit, asked=f"{text[:200]} {text[-200:]}")
    edit.why.append("excerpted")


def _cut_follow_up(inputs: PlanInput, at: int, edit: MessageEdit, limit: int) -> None:
    text = _excerpt(inputs, edit.follow_up or "", inputs.entries[at], limit, _asked(inputs, at))
    edit.follow_up = fenced(text, "tool results with no call")
    edit.why.append("excerpted")


def _cut_arguments(inputs: PlanInput, at: int, index: int, edit: MessageEdit, limit: int) -> None:
    """The call keeps its fields, and gets no mark: a model copies what it sees in its own calls."""
    call = inputs.entries[at].view.calls[index]
    fields, most = call.parsed(), 4 * limit
    while True:
        cut = call.arguments[:most] if fields is None else json.dumps(_shortened(fields, most), ensure_ascii=False)
        if not most or inputs.counter.text(cut) <= limit:
            break
        most = most * 3 // 4
    edit.arguments[index] = well_formed(cut)
    edit.why.append("excerpted")


def _shortened(value: Any, most: int) -> Any:
    """With each text cut to its first lines, and each list to its first items, within about `most` characters."""
    if isinstance(value, dict):
        return {key: _shortened(child, most) for key, child in value.items()}
    if isinstance(value, list):
        sizes = accumulate(len(str(child)) for child in value)
        return [_shortened(child, most) for child in value[: max(sum(size <= most for size in sizes), 1)]]
    if isinstance(value, str) and len(value) > (most := max(most, SHORTEST_ARGUMENT)):
        return value[: value.rfind("\n", 0, most) + 1 or most]
    return value


def _mark_cut_calls(inputs: PlanInput, edits: dict[int, MessageEdit]) -> None:
    """The mark goes in the call's result, or else after the exchange."""
    span = range(min(edits), max(edits) + 1)
    answers = {answer.call_at: answer for answer in pair(inputs.entries, span)[0]}
    for at, edit in edits.items():
        entry = inputs.entries[at]
        for index, arguments in edit.arguments.items():
            if arguments == well_formed(entry.view.calls[index].arguments):
                continue
            original = original_at(entry.handle(), inputs.recall_tool)
            mark = f"[The call was made in full, and is shown cut short; {original}]"
            if answer := answers.get((at, index)):
                given, last = inputs.entries[answer.at].view.results[answer.result].text, edits[answer.at]
                last.results[answer.result] = f"{last.results.get(answer.result, well_formed(given))}\n{mark}"
            else:
                last = edits[span[-1]]
                last.follow_up = f"{last.follow_up}\n{mark}" if last.follow_up else mark
            last.why.append("notes a cut call")


def _cut_result(inputs: PlanInput, answer: Answer, asked: str, edit: MessageEdit, limit: int) -> None:
    entry = inputs.entries[answer.at]
    asked = f"{answer.call.arguments[:2000] if answer.call else ''} {asked}"
    whole = overridden(inputs, answer) or entry.view.results[answer.result].text
    text = _excerpt(inputs, whole, entry, limit, asked, answer.result)
    edit.results[answer.result] = fenced(text, "an external tool") if "labelled" in edit.why else text
    edit.why.append("excerpted")


def _excerpt(inputs: PlanInput, text: str, entry: Entry, limit: int, asked: str, result: int | None = None) -> str:
    original = original_at(entry.handle(result), inputs.recall_tool)
    return excerpt(well_formed(text), limit, inputs.counter.text, asked, original, entry.message)


def _asked(inputs: PlanInput, at: int) -> str:
    """What the user and the model were after when the message at `at` came."""
    entries = inputs.entries
    request = next((entries[i].view.text for i in range(at, -1, -1) if entries[i].from_user), "")
    thought = next((entries[i].view.text for i in range(at, -1, -1) if entries[i].view.role == "assistant"), "")
    return f"{request[:2000]} {thought[-2000:]}"


def _without_attachments(inputs: PlanInput, item: ContextItem) -> ContextItem:
    entry = inputs.entries[item.at]
    if not entry.view.attachments or entry.view.anchored or entry.view.sets:
        return item
    edit = copy.deepcopy(item.edit) or MessageEdit()
    mark = f"\n[Attachments left out; original: {entry.handle()}]"
    for index, result in enumerate(entry.view.results):
        edit.results[index] = edit.results.get(index, well_formed(result.text)) + mark
    if not entry.view.results:
        edit.text = (edit.text or entry.view.text) + mark
    edit.no_attachments = True
    edit.why.append("attachments left out")
    return inputs.message_item(item.at, edit)
