"""The form that an exchange takes as it enters the window: mended where invalid, and shrunk where nothing is lost."""

import re
from collections.abc import Iterable, Mapping
from itertools import takewhile

from worktop.text import clip, fenced, well_formed
from worktop.window.compaction import tuning
from worktop.window.history import Answer, Entry, pair
from worktop.window.overrides import overridden
from worktop.window.scene import Piece, Scene
from worktop.window.squeeze import excerpt_result
from worktop.window.text import call_label, without_floods, without_noise
from worktop.window.unwrap import mcp_text, readable
from worktop.wire import Call, Form

WORTH_A_POINTER = 200  # characters
WORTH_COMPACTING = 80
POINTER_TOKENS = 20
HUGE = 1_000_000  # characters
MOST_COMPACTION = 5  # times

_READS_A_FILE = re.compile(r"(?i)(?:read|view|open|get|show|load)_?\w*file|^(?:read|view|cat)$|editor")
_JSON_FILE = re.compile(r"(?<!/)[\w-]\.(?:jsonl?|ipynb|geojson)\b")


class Shaper:
    """Shapes exchanges in window order, remembering what the window already shows.

    `void` strips signed reasoning. `cleared` has what stands for some results, by their place and index.
    """

    def __init__(
        self, scene: Scene, shown: Iterable[Piece] = (), void: bool = False, cleared: Mapping[tuple[int, int], str] = {}
    ) -> None:
        self.scene, self.void, self.cleared = scene, void, cleared
        self._unread = list(shown)
        self._ids: set[str] = set()
        self._results: dict[str, tuple[Entry, int]] = {}

    def remember(self, pieces: Iterable[Piece]) -> None:
        self._unread += pieces

    def shape(self, span: range, verbatim: bool = False) -> list[Piece]:
        """`verbatim` allows only what validity demands."""
        entries = self.scene.entries
        forms = {at: self._own_form(entries[at], verbatim) for at in span}
        answers, unanswered = pair(entries, span)
        if answers or unanswered:
            self._catch_up()
            self._mend(span, forms, answers, unanswered)
        for answer in answers:
            if answer.call and not verbatim:
                self._shrink(answer, answer.call, forms[answer.at])
        for at, why in self._unsound_reasoning(span):
            forms[at].no_reasoning = True
            forms[at].why.append(why)
        return [self.scene.shown(at, form) for at, form in forms.items()]

    def _unsound_reasoning(self, span: range) -> list[tuple[int, str]]:
        """The places of the messages that must go without their reasoning, and why."""
        entries = self.scene.entries
        if not any(entries[at].view.reasoning for at in span):
            return []
        said = [at for at in span if entries[at].view.role == "assistant"]
        # Reasoning would repeat what a retracted reply said.
        if self.void or any(entries[at].message is not entries[at].original for at in said):
            return [(at, "reasoning voided") for at in said]
        dangling = takewhile(lambda at: entries[at].view.reasoning, reversed(said))
        return [(at, "reasoning led to no reply") for at in dangling] if self.scene.wire.reasoning_items else []

    def _catch_up(self) -> None:
        for piece in self._unread:
            if piece.text is None:
                entry, form = self.scene.entries[piece.at], piece.form
                view = entry.message.view
                for index, call in enumerate(view.calls):
                    self._ids.add(form.ids.get(index, call.id) if form else call.id)
                if view.results and piece.whole:
                    for index, result in enumerate(view.results):
                        self._results.setdefault(result.text, (entry, index))
        self._unread.clear()

    def _own_form(self, entry: Entry, verbatim: bool) -> Form:
        view, form = entry.view, Form(why=["mended"] if entry.view.invalid else [])
        if (text := well_formed(view.text)) != view.text:
            form.text, form.why = text, ["mended"]
        for index, call in enumerate(view.calls):
            if (arguments := well_formed(call.arguments)) != call.arguments:
                form.arguments[index], form.why = arguments, ["mended"]
        collapses = self.scene.settings.collapse_floods and entry.asks and not verbatim
        if collapses and (calm := without_floods(text, entry.handle())) != text:
            form.text = calm
            form.why.append("flood collapsed")
        return form

    def _mend(
        self, span: range, forms: dict[int, Form], answers: list[Answer], unanswered: list[tuple[int, int]]
    ) -> None:
        entries = self.scene.entries
        ids = {(at, i): self._id(entries[at], i, forms[at]) for at in span for i in range(len(entries[at].view.calls))}
        last = forms[span[-1]]
        for at, index in unanswered:
            last.unanswered.append(entries[at].view.calls[index]._replace(id=ids[at, index], arguments=""))
            last.why.append("unanswered call")
        hidden = any(entries[at].view.hides_calls for at in span)
        for answer in answers:
            entry, form = entries[answer.at], forms[answer.at]
            result = entry.view.results[answer.result]
            if answer.call_at and ids[answer.call_at] != result.call_id:
                form.ids[answer.result] = ids[answer.call_at]
                form.why.append("id changed")
            elif not answer.call_at and not hidden:
                form.orphans.append(answer.result)
                form.why.append("orphaned result")
                quote = fenced(well_formed(result.text), f"a tool result with no call, {entry.handle(answer.result)}")
                last.aside = f"{last.aside}\n{quote}" if last.aside else quote
                last.why.append("quotes an orphaned result")

    def _id(self, entry: Entry, index: int, form: Form) -> str:
        given = call_id = entry.view.calls[index].id
        if self.scene.wire.strict_ids:
            call_id = self.scene.wire.valid_id(given)
            while not call_id or call_id in self._ids:
                call_id = f"{call_id[:40]}_{entry.number}_{index}" if call_id == given else f"{call_id}_"
            self._ids.add(call_id)
        if call_id != given:
            form.ids[index] = call_id
            form.why.append("id changed")
        return call_id

    def _shrink(self, answer: Answer, call: Call, form: Form) -> None:
        scene = self.scene
        entry, index = scene.entries[answer.at], answer.result
        given = entry.view.results[index].text
        text, why = well_formed(given), "mended"
        if (answer.at, index) in self.cleared:
            shown = self.cleared[answer.at, index]
            text, why = shown, "out of date" if shown.startswith(text) else "cleared"
        elif (override := overridden(scene, answer)) is not None:
            text, why = override, "shaped" if call.name in scene.shaped_tools else "fields left out"
        elif scene.rule(call).shrink and call.name != scene.reader:
            if len(given) > WORTH_A_POINTER and (first := self._results.get(given)) and _outweighs(scene, given):
                opening = " ".join(clip(mcp_text(text)[0].strip(), 60).split())
                text, why = (
                    f"[Identical to the result above that begins “{opening}” ({first[0].handle(first[1])})]",
                    "repeat",
                )
            elif scene.settings.compact_json and not _may_be_a_file(call) and not _is_hopeless(scene, entry, given):
                text, why = entry.message.derived(("compact", index), lambda: _compact(text, scene)), "compacted"
        if text != given:
            form.results[index] = text
            form.why.append(why)
        if scene.reader and scene.rule(call).shrink and call.name != scene.reader:
            cap = _cap(scene)
            if scene.tokens(entry) > cap:
                excerpt_result(scene, answer, form, cap)
        if scene.settings.label_results:
            form.results[index] = fenced(form.results.get(index, text), f"external tool {call_label(call)}")
            form.why.append("labelled")


def _cap(scene: Scene) -> int:
    """The most for one result. Only a working size that the user chose makes a history that fits lose anything."""
    chosen, share = scene.settings.working_size, scene.settings.shares.result
    if chosen and chosen != "auto":
        return int(min(scene.room, chosen) * share)
    fits = scene.history_tokens <= min(scene.room, tuning.WORKING_SIZE)
    return scene.room if fits else int(min(scene.room, 2 * tuning.WORKING_SIZE) * share)


def _outweighs(scene: Scene, text: str) -> bool:
    """Whether a pointer would be shorter. A long rule of dashes is only a few tokens."""
    return scene.counter.text(text[:2000]) > scene.counter.text(text[:60]) + POINTER_TOKENS


def _is_hopeless(scene: Scene, entry: Entry, text: str) -> bool:
    """Whether a result would take seconds to compact, and then be cut all the same."""
    return len(text) > HUGE and scene.tokens(entry) > MOST_COMPACTION * scene.room


def _may_be_a_file(call: Call) -> bool:
    """An agent quotes a file back when it edits it, so a file's JSON stays exactly as it is."""
    return bool(_READS_A_FILE.search(call.name) or _JSON_FILE.search(call.arguments))


def _compact(text: str, scene: Scene) -> str:
    text = without_noise(text)
    rows = readable(text) if len(text) > WORTH_COMPACTING else None
    compact = well_formed("\n".join(row.text for row in rows or ()))
    return compact if compact and scene.counter.text(compact) < scene.counter.text(text) else text
