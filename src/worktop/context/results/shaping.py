"""The form that an exchange takes as it enters the window: mended where invalid, and shrunk where nothing is lost."""

import re
from collections.abc import Iterable, Mapping

from worktop.context.compaction import tuning
from worktop.context.history import Answer, Entry, for_code, pair
from worktop.context.inputs import ContextItem, PlanInput
from worktop.context.marks import call_label, without_long_runs, without_noise
from worktop.context.repair import Pairing, mended, unsound_reasoning
from worktop.context.results.overrides import overridden
from worktop.context.results.truncation import excerpt_result
from worktop.context.results.unwrap import mcp_text, readable
from worktop.formats import Call, MessageEdit
from worktop.text import clip, fenced, well_formed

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
        self,
        inputs: PlanInput,
        shown: Iterable[ContextItem] = (),
        void: bool = False,
        cleared: Mapping[tuple[int, int], str] = {},
    ) -> None:
        self.inputs, self.void, self.cleared = inputs, void, cleared
        self._unread = list(shown)
        self._pairing = Pairing(inputs)
        self._results: dict[str, tuple[Entry, int]] = {}

    def remember(self, items: Iterable[ContextItem]) -> None:
        self._unread += items

    def shape(self, span: range, verbatim: bool = False) -> list[ContextItem]:
        """`verbatim` allows only what validity demands."""
        entries = self.inputs.entries
        edits = {at: mended(entries[at]) for at in span}
        answers, unanswered = pair(entries, span)
        if answers or unanswered:
            self._catch_up()
            self._pairing.repair(span, edits, answers, unanswered)
        for at in () if verbatim else span:
            self._collapse(entries[at], edits[at])
        for answer in () if verbatim else answers:
            if answer.call and answer.result not in edits[answer.at].orphans and not for_code(entries, answer):
                self._shrink(answer, answer.call, edits[answer.at])
        for at, why in unsound_reasoning(self.inputs, span, self.void):
            edits[at].no_reasoning = True
            edits[at].why.append(why)
        return [self.inputs.message_item(at, edit) for at, edit in edits.items()]

    def _catch_up(self) -> None:
        for item in self._unread:
            if item.text is None:
                entry = self.inputs.entries[item.at]
                self._pairing.remember(item)
                if entry.view.results and item.whole:
                    for index, result in enumerate(entry.view.results):
                        if not self._pairing.is_for_code(result.call_id):  # the model never saw it
                            self._results.setdefault(result.text, (entry, index))
        self._unread.clear()

    def _collapse(self, entry: Entry, edit: MessageEdit) -> None:
        if self.inputs.settings.collapse_floods and entry.from_user:
            text = well_formed(entry.view.text)
            if (calm := without_long_runs(text, entry.handle())) != text:
                edit.text = calm
                edit.why.append("flood collapsed")

    def _shrink(self, answer: Answer, call: Call, edit: MessageEdit) -> None:
        inputs = self.inputs
        entry, index = inputs.entries[answer.at], answer.result
        given = entry.view.results[index].text
        text, why = well_formed(given), "mended"
        if (answer.at, index) in self.cleared:
            shown = self.cleared[answer.at, index]
            text, why = shown, "out of date" if shown.startswith(text) else "cleared"
        elif (override := overridden(inputs, answer)) is not None:
            text, why = override, "shaped" if call.name in inputs.shaped_tools else "fields left out"
        elif inputs.rule(call).shrink and call.name != inputs.recall_tool:
            if len(given) > WORTH_A_POINTER and (first := self._results.get(given)) and _outweighs(inputs, given):
                opening = " ".join(clip(mcp_text(text)[0].strip(), 60).split())
                text, why = (
                    f"[Identical to the result above that begins “{opening}” ({first[0].handle(first[1])})]",
                    "repeat",
                )
            elif inputs.settings.compact_json and not _may_be_a_file(call) and not _is_hopeless(inputs, entry, given):
                text, why = entry.message.derived(("compact", index), lambda: _compact(text, inputs)), "compacted"
        if text != well_formed(given):
            edit.results[index] = text
            edit.why.append(why)
        if inputs.recall_tool and inputs.rule(call).shrink and call.name != inputs.recall_tool:
            cap = _cap(inputs)
            if inputs.tokens(entry) > cap:
                excerpt_result(inputs, answer, edit, cap)
        if inputs.settings.label_results:
            edit.results[index] = fenced(edit.results.get(index, text), f"external tool {call_label(call)}")
            edit.why.append("labelled")


def _cap(inputs: PlanInput) -> int:
    """The most for one result. Only a working size that the user chose makes a history that fits lose anything."""
    chosen, share = inputs.settings.working_size, inputs.settings.shares.result
    if chosen and chosen != "auto":
        return int(min(inputs.room, chosen) * share)
    fits = inputs.history_tokens <= min(inputs.room, tuning.WORKING_SIZE)
    return inputs.room if fits else int(min(inputs.room, 2 * tuning.WORKING_SIZE) * share)


def _outweighs(inputs: PlanInput, text: str) -> bool:
    """Whether a pointer would be shorter. A long rule of dashes is only a few tokens."""
    return inputs.counter.text(text[:2000]) > inputs.counter.text(text[:60]) + POINTER_TOKENS


def _is_hopeless(inputs: PlanInput, entry: Entry, text: str) -> bool:
    """Whether a result would take seconds to compact, and then be cut all the same."""
    return len(text) > HUGE and inputs.tokens(entry) > MOST_COMPACTION * inputs.room


def _may_be_a_file(call: Call) -> bool:
    """An agent quotes a file back when it edits it, so a file's JSON stays exactly as it is."""
    return bool(_READS_A_FILE.search(call.name) or _JSON_FILE.search(call.arguments))


def _compact(text: str, inputs: PlanInput) -> str:
    text = without_noise(text)
    rows = readable(text) if len(text) > WORTH_COMPACTING else None
    compact = well_formed("\n".join(row.text for row in rows or ()))
    return compact if compact and inputs.counter.text(compact) < inputs.counter.text(text) else text
