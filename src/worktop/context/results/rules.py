"""What the rules set for each tool ask of a rewrite: which results are retired, and which stay whole."""

from collections import Counter
from collections.abc import Container, Set

from worktop.context.history import end_of_turns, exchanges_before, pair
from worktop.context.inputs import PlanInput, size
from worktop.context.marks import original_at
from worktop.context.results.shaping import Shaper

Place = tuple[int, int]
"""A result: its message's place in the history, and its own in the message."""


def cleared_results(inputs: PlanInput) -> dict[Place, str]:
    """What stands for those past a tool's `keep_latest`. The model sees a new batch first, however wide it is."""
    cleared, seen = {}, Counter[str]()
    for span, (at, index), tool in _ruled_results(inputs):
        seen[tool] += 1
        old = span.stop < end_of_turns(inputs.entries) and inputs.entries[at].number not in inputs.pins
        if old and seen[tool] > (inputs.settings.tools[tool].keep_latest or seen[tool]):
            original = original_at(inputs.entries[at].handle(index), inputs.recall_tool)
            cleared[at, index] = f"[A later {tool} result replaces this one; {original}]"
    return cleared


def pinned_results(inputs: PlanInput) -> list[int]:
    """The place of the latest result of each tool that has `pin_latest`."""
    rules = inputs.settings.tools
    if not any(rule.pin_latest for rule in rules.values()):
        return []
    latest = {tool: at for _, (at, _), tool in reversed(_ruled_results(inputs)) if rules[tool].pin_latest}
    return list(latest.values())


def verbatim_exchanges(
    inputs: PlanInput, held: Set[range], cleared: Container[Place], left: int, overhead: int
) -> dict[range, int]:
    """Beside those `held`, the latest whose results may not shrink, with their sizes, within `left` tokens."""
    sizes: dict[range, int] = {}
    texts = set()
    for span, (at, index), tool in _ruled_results(inputs):
        text = inputs.entries[at].view.results[index].text
        if not inputs.settings.tools[tool].shrink and (at, index) not in cleared and text not in texts:
            texts.add(text)
            if span in held or span in sizes:
                continue
            if (tokens := size(Shaper(inputs).shape(span))) + overhead <= left:
                sizes[span], left = tokens, left - tokens - overhead
    return sizes


def _ruled_results(inputs: PlanInput) -> list[tuple[range, Place, str]]:
    """The results of tools that have a rule, the latest first: their exchange, place and tool."""
    if not inputs.settings.tools:
        return []
    return [
        (span, (answer.at, answer.result), answer.call.name)
        for span in exchanges_before(inputs.entries, len(inputs.entries))
        for answer in reversed(pair(inputs.entries, span)[0])
        if answer.call and answer.call.name in inputs.settings.tools
    ]
