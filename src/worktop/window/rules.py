"""What the rules set for each tool ask of a rewrite: which results are retired, and which stay whole."""

from collections import Counter
from collections.abc import Set

from worktop.window.history import end_of_turns, exchanges_before, pair
from worktop.window.scene import Scene, size
from worktop.window.shaping import Shaper

Place = tuple[int, int]
"""A result: its message's place in the history, and its own in the message."""


def cleared_results(scene: Scene) -> set[Place]:
    """Those past a tool's `keep_latest`. The model sees a new batch first, however wide it is."""
    cleared, seen = set(), Counter[str]()
    for span, place, tool in _ruled_results(scene):
        seen[tool] += 1
        old = span.stop < end_of_turns(scene.entries) and scene.entries[place[0]].number not in scene.pins
        if old and seen[tool] > (scene.settings.tools[tool].keep_latest or seen[tool]):
            cleared.add(place)
    return cleared


def verbatim_exchanges(scene: Scene, held: Set[range], cleared: Set[Place], left: int) -> dict[range, int]:
    """Beside those `held`, the latest whose results may not shrink, with their sizes, within `left` tokens."""
    sizes: dict[range, int] = {}
    texts = set()
    for span, (at, index), tool in _ruled_results(scene):
        text = scene.entries[at].view.results[index].text
        if not scene.settings.tools[tool].shrink and (at, index) not in cleared and text not in texts:
            texts.add(text)
            if span not in held and span not in sizes and (tokens := size(Shaper(scene).shape(span))) <= left:
                sizes[span], left = tokens, left - tokens
    return sizes


def _ruled_results(scene: Scene) -> list[tuple[range, Place, str]]:
    """The results of tools that have a rule, the latest first: their exchange, place and tool."""
    if not scene.settings.tools:
        return []
    return [
        (span, (answer.at, answer.result), answer.call.name)
        for span in exchanges_before(scene.entries, len(scene.entries))
        for answer in reversed(pair(scene.entries, span)[0])
        if answer.call and answer.call.name in scene.settings.tools
    ]
