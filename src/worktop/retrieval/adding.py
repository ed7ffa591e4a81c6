"""The ready tools that `fit` is allowed to add, and when each becomes worth its tokens and the cache that it costs."""

from collections.abc import Collection, Sequence

from worktop.context.history import Entry
from worktop.context.inputs import ContextItem
from worktop.formats import tool_name
from worktop.log.match import Match
from worktop.log.prefix import Blob
from worktop.log.records import RequestConfig
from worktop.retrieval.recall_note import is_partial
from worktop.retrieval.tools import SHOWN_BESIDE_FIND_TOOLS, Toolbox

ADDABLE = ("recall", "find_tools")


def due_at_once(allowed: Collection[str], tools: Blob, found: Match, max_tools: int | None) -> tuple[str, ...]:
    """Those that the last call had, since taking one away would cost the cache again, and any that the tools need."""
    if not allowed:
        return ()
    base = found.base
    last = base.config.added if base and _goes_on(found.entries, base.entries) else None
    many = len(Toolbox.of(tools).places) > (max_tools or SHOWN_BESIDE_FIND_TOOLS)
    return _free(allowed, tools, [*(last.names if last else ()), *(["find_tools"] if many else ())])


def _goes_on(entries: Sequence[Entry], before: Sequence[Entry]) -> bool:
    """Whether a history continues from where another ended, even if it was edited further back."""
    return entries[max(len(before) - 1, 0) : len(before)] == before[-1:]


def due_after(
    allowed: Collection[str], tools: Blob, added: Sequence[str], config: RequestConfig, items: Sequence[ContextItem]
) -> tuple[str, ...]:
    """`added`, and those that would reach what a plan leaves out."""
    if not allowed:
        return ()
    wanted = [*added, *(["find_tools"] if config.choice else ())]
    return _free(allowed, tools, wanted + (["recall"] if "recall" not in added and is_partial(items) else []))


def _free(allowed: Collection[str], tools: Blob, wanted: Sequence[str]) -> tuple[str, ...]:
    taken = tools.derived("names", lambda: set(map(tool_name, tools.value)))
    return tuple(name for name in ADDABLE if name in wanted and name in allowed and name not in taken)
