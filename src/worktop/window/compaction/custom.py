"""A user's compactor in place of the timeline. The engine picks the cuts, holds its text to size, and stores it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from worktop.plugins import HistoryMessage
from worktop.text import fenced
from worktop.window.excerpt import excerpt
from worktop.window.needs import Need
from worktop.window.scene import Piece, Scene, size
from worktop.window.text import original_at

SMALLEST_BUDGET = 20  # tokens


@dataclass(frozen=True)
class Compaction(Need[str | None]):
    """The answer is None if the compactor failed."""

    leaving: tuple[HistoryMessage, ...] = field(compare=False)
    staying: tuple[HistoryMessage, ...] = field(compare=False)
    budget: int = field(compare=False)
    messages: tuple[object, ...]
    """Those that leave. A retraction makes a message another object, so its old text cannot come back."""


def compacted(scene: Scene, gaps: Sequence[range], shown: Sequence[Piece], limit: int) -> list[Piece] | None:
    """A piece for each gap, within `limit` tokens together. None if the timeline has to stand in."""
    staying, pieces = _messages(scene, [piece.at for piece in shown if not piece.text]), []
    space = limit - size(_piece(scene, gap, "") for gap in gaps)
    for gap in gaps:
        budget = space * len(gap) // sum(map(len, gaps))
        text: str | None = ""
        if budget >= SMALLEST_BUDGET:
            identity = tuple(scene.entries[at].message for at in gap)
            text = scene.gathered[Compaction(_messages(scene, gap), staying, budget, identity)]
        if text is None:
            return None
        pieces.append(_piece(scene, gap, text and excerpt(text, budget, scene.counter.text, "", "cut to fit")))
    return pieces if size(pieces) <= limit else None


def _messages(scene: Scene, places: Sequence[int]) -> tuple[HistoryMessage, ...]:
    return tuple(HistoryMessage.of(scene.entries[at].handle(), scene.entries[at].view) for at in places)


def _piece(scene: Scene, gap: range, text: str) -> Piece:
    source = f"earlier messages, shortened; {original_at(scene.handles(gap), scene.reader)}"
    return scene.said("digest", gap[-1], fenced(text, source), tuple(gap))
