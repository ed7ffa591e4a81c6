"""The ready tools that `fit` is allowed to add, and when each becomes worth its tokens and the cache that it costs."""

from collections.abc import Collection, Sequence

from worktop.log.envelope import Part
from worktop.log.match import Match
from worktop.log.records import Frame
from worktop.selection.recall import is_partial
from worktop.selection.tools import SHOWN_BESIDE_FIND_TOOLS, Toolbox
from worktop.window.scene import Piece
from worktop.wire import tool_name

ADDABLE = ("recall", "find_tools")


def due_at_once(allowed: Collection[str], tools: Part, found: Match, max_tools: int | None) -> tuple[str, ...]:
    """Those that the last call had, since taking one away would cost the cache again, and any that the tools need."""
    if not allowed:
        return ()
    last = found.base.frame.added if found.base and found.shared == len(found.base.entries) else None
    many = len(Toolbox.of(tools).places) > (max_tools or SHOWN_BESIDE_FIND_TOOLS)
    return _free(allowed, tools, [*(last.names if last else ()), *(["find_tools"] if many else ())])


def due_after(
    allowed: Collection[str], tools: Part, added: Sequence[str], frame: Frame, pieces: Sequence[Piece]
) -> tuple[str, ...]:
    """`added`, and those that would reach what a plan leaves out."""
    if not allowed:
        return ()
    wanted = [*added, *(["find_tools"] if frame.choice else ())]
    return _free(allowed, tools, wanted + (["recall"] if "recall" not in added and is_partial(pieces) else []))


def _free(allowed: Collection[str], tools: Part, wanted: Sequence[str]) -> tuple[str, ...]:
    taken = tools.derived("names", lambda: set(map(tool_name, tools.value)))
    return tuple(name for name in ADDABLE if name in wanted and name in allowed and name not in taken)
