"""Cutting an exchange down to a size. The longest texts give way first, and every cut is marked."""

import copy
import json
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

from worktop.text import fenced, well_formed
from worktop.window.excerpt import excerpt
from worktop.window.history import Answer, Entry, latest_request, pair
from worktop.window.overrides import overridden
from worktop.window.scene import Piece, Scene, size
from worktop.window.text import original_at
from worktop.wire import Form

SMALLEST = 30  # tokens: a mark and a few words
SHORTEST_ARGUMENT = 120  # characters, so that a path or an id is never cut


class _Part(NamedTuple):
    """A text that can be cut."""

    at: int
    tokens: int
    cut: Callable[[Form, int], None]


def squeeze(scene: Scene, pieces: list[Piece], limit: int) -> list[Piece]:
    """One exchange's pieces within `limit` tokens, or as near to it as they go."""
    span = range(pieces[0].at, pieces[-1].at + 1)
    if size(pieces) <= limit or any(scene.entries[at].view.anchored for at in span):
        return pieces
    squeezed = _cut_texts(scene, pieces, limit)
    # The latest request keeps its attachments: an answer given without them would be wrong.
    if size(squeezed) > limit and span.start != latest_request(scene.entries):
        squeezed = _cut_texts(scene, [_without_attachments(scene, piece) for piece in pieces], limit)
    return squeezed


def excerpt_result(scene: Scene, answer: Answer, form: Form, limit: int) -> None:
    entry = scene.entries[answer.at]
    given = well_formed(entry.view.results[answer.result].text)
    if scene.text_tokens(answer.at, form.results.get(answer.result, given)) > limit:
        _cut_result(scene, answer, _asked(scene, answer.at), form, limit)


def _cut_texts(scene: Scene, pieces: list[Piece], limit: int) -> list[Piece]:
    parts, squeezed = _parts(scene, pieces), pieces
    allowed = sum(part.tokens for part in parts) - (size(pieces) - limit)
    while size(squeezed) > limit and parts:
        level = _level([part.tokens for part in parts], allowed)
        forms = {piece.at: copy.deepcopy(piece.form) or Form() for piece in pieces}
        for part in parts:
            if part.tokens > level:
                part.cut(forms[part.at], level)
        _mark_cut_calls(scene, forms)
        squeezed = [scene.shown(at, form) for at, form in forms.items()]
        if level == SMALLEST:
            break
        allowed -= max(size(squeezed) - limit, allowed // 20, 1)
    return squeezed


def _level(sizes: list[int], allowed: int) -> int:
    """The largest cap under which `sizes` add up to `allowed`."""
    for done, tokens in enumerate(sorted(sizes)):
        if tokens * (len(sizes) - done) > allowed:
            return max(allowed // (len(sizes) - done), SMALLEST)
        allowed -= tokens
    return max(*sizes, SMALLEST)


def _parts(scene: Scene, pieces: list[Piece]) -> list[_Part]:
    count, forms = scene.counter.text, {piece.at: piece.form or Form() for piece in pieces}
    parts = []
    for at, form in forms.items():
        view = scene.entries[at].view
        parts.append(_Part(at, scene.text_tokens(at, form.text or view.text), partial(_cut_words, scene, at)))
        parts.append(_Part(at, count(form.aside or ""), partial(_cut_aside, scene, at)))
        for index, call in enumerate(view.calls):
            parts.append(_Part(at, count(call.arguments), partial(_cut_arguments, scene, at, index)))
    answers, _ = pair(scene.entries, range(pieces[0].at, pieces[-1].at + 1))
    asked = _asked(scene, answers[0].at) if answers else ""
    for answer in answers:
        if answer.call and scene.rule(answer.call).shrink:
            given = scene.entries[answer.at].view.results[answer.result].text
            tokens = scene.text_tokens(answer.at, forms[answer.at].results.get(answer.result, given))
            parts.append(_Part(answer.at, tokens, partial(_cut_result, scene, answer, asked)))
    return [part for part in parts if part.tokens > SMALLEST]


def _cut_words(scene: Scene, at: int, form: Form, limit: int) -> None:
    entry = scene.entries[at]
    text = form.text or entry.view.text
    # Someone who pastes something long says what they want just before or after it.
    form.text = _excerpt(scene, text, entry, limit, asked=f"{text[:200]} {text[-200:]}")
    form.why.append("excerpted")


def _cut_aside(scene: Scene, at: int, form: Form, limit: int) -> None:
    text = _excerpt(scene, form.aside or "", scene.entries[at], limit, _asked(scene, at))
    form.aside = fenced(text, "tool results with no call")
    form.why.append("excerpted")


def _cut_arguments(scene: Scene, at: int, index: int, form: Form, limit: int) -> None:
    """The call keeps its fields, and gets no mark: a model copies what it sees in its own calls."""
    call = scene.entries[at].view.calls[index]
    fields, most = call.parsed(), 4 * limit
    while True:
        cut = call.arguments[:most] if fields is None else json.dumps(_shortened(fields, most), ensure_ascii=False)
        if not most or scene.counter.text(cut) <= limit:
            break
        most = most * 3 // 4
    form.arguments[index] = well_formed(cut)
    form.why.append("excerpted")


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


def _mark_cut_calls(scene: Scene, forms: dict[int, Form]) -> None:
    """The mark goes in the call's result, or else after the exchange."""
    span = range(min(forms), max(forms) + 1)
    answers = {answer.call_at: answer for answer in pair(scene.entries, span)[0]}
    for at, form in forms.items():
        entry = scene.entries[at]
        for index, arguments in form.arguments.items():
            if arguments == well_formed(entry.view.calls[index].arguments):
                continue
            original = original_at(entry.handle(), scene.reader)
            mark = f"[The call was made in full, and is shown cut short; {original}]"
            if answer := answers.get((at, index)):
                given, last = scene.entries[answer.at].view.results[answer.result].text, forms[answer.at]
                last.results[answer.result] = f"{last.results.get(answer.result, well_formed(given))}\n{mark}"
            else:
                last = forms[span[-1]]
                last.aside = f"{last.aside}\n{mark}" if last.aside else mark
            last.why.append("notes a cut call")


def _cut_result(scene: Scene, answer: Answer, asked: str, form: Form, limit: int) -> None:
    entry = scene.entries[answer.at]
    asked = f"{answer.call.arguments[:2000] if answer.call else ''} {asked}"
    whole = overridden(scene, answer) or entry.view.results[answer.result].text
    text = _excerpt(scene, whole, entry, limit, asked, answer.result)
    form.results[answer.result] = fenced(text, "an external tool") if "labelled" in form.why else text
    form.why.append("excerpted")


def _excerpt(scene: Scene, text: str, entry: Entry, limit: int, asked: str, result: int | None = None) -> str:
    original = original_at(entry.handle(result), scene.reader)
    return excerpt(well_formed(text), limit, scene.counter.text, asked, original, entry.message)


def _asked(scene: Scene, at: int) -> str:
    """What the user and the model were after when the message at `at` came."""
    entries = scene.entries
    request = next((entries[i].view.text for i in range(at, -1, -1) if entries[i].asks), "")
    thought = next((entries[i].view.text for i in range(at, -1, -1) if entries[i].view.role == "assistant"), "")
    return f"{request[:2000]} {thought[-2000:]}"


def _without_attachments(scene: Scene, piece: Piece) -> Piece:
    entry = scene.entries[piece.at]
    if not entry.view.attachments:
        return piece
    form = copy.deepcopy(piece.form) or Form()
    mark = f"\n[Attachments left out; original: {entry.handle()}]"
    for index, result in enumerate(entry.view.results):
        form.results[index] = form.results.get(index, well_formed(result.text)) + mark
    if not entry.view.results:
        form.text = (form.text or entry.view.text) + mark
    form.no_attachments = True
    form.why.append("attachments left out")
    return scene.shown(piece.at, form)
