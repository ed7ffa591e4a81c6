"""A user's compactor in place of the timeline. The engine picks the cuts, holds its text to size, and stores it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from worktop.context.inputs import ContextItem, PlanInput, size
from worktop.context.marks import original_at
from worktop.context.needs import DataNeed
from worktop.context.results.excerpt import excerpt
from worktop.plugins import HistoryMessage
from worktop.text import fenced

SMALLEST_BUDGET = 20  # tokens


@dataclass(frozen=True)
class Compaction(DataNeed[str | None]):
    """The answer is None if the compactor failed."""

    leaving: tuple[HistoryMessage, ...] = field(compare=False)
    staying: tuple[HistoryMessage, ...] = field(compare=False)
    budget: int = field(compare=False)
    messages: tuple[object, ...]
    """Those that leave. A retraction makes a message another object, so its old text cannot come back."""


def compacted(
    inputs: PlanInput, gaps: Sequence[range], shown: Sequence[ContextItem], limit: int
) -> list[ContextItem] | None:
    """An item for each gap, within `limit` tokens together. None if the timeline has to stand in."""
    staying, items = _messages(inputs, [item.at for item in shown if not item.text]), []
    space = limit - size(_item(inputs, gap, "") for gap in gaps)
    for gap in gaps:
        budget = space * len(gap) // sum(map(len, gaps))
        text: str | None = ""
        if budget >= SMALLEST_BUDGET:
            identity = tuple(inputs.entries[at].message for at in gap)
            text = inputs.gathered[Compaction(_messages(inputs, gap), staying, budget, identity)]
        if text is None:
            return None
        items.append(_item(inputs, gap, text and excerpt(text, budget, inputs.counter.text, "", "cut to fit")))
    return items if size(items) <= limit else None


def _messages(inputs: PlanInput, places: Sequence[int]) -> tuple[HistoryMessage, ...]:
    return tuple(HistoryMessage.of(inputs.entries[at].handle(), inputs.entries[at].view) for at in places)


def _item(inputs: PlanInput, gap: range, text: str) -> ContextItem:
    source = f"earlier messages, shortened; {original_at(inputs.handles(gap), inputs.recall_tool)}"
    return inputs.text_item("digest", gap[-1], fenced(text, source), tuple(gap))
