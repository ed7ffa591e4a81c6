"""What a user's compactor and shapers are given. docs/extending.md has an example of each."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from worktop.formats import Call, CallResult, View

__all__ = ["Call", "Compactor", "HistoryMessage", "Shaper"]


class HistoryMessage(NamedTuple):
    """One message of the history, the same in every format."""

    handle: str
    role: str
    """One of: user, assistant, tool, system."""
    text: str
    calls: tuple[Call, ...]
    results: tuple[CallResult, ...]

    @classmethod
    def of(cls, handle: str, view: View) -> Self:
        return cls(handle, view.role, view.text, tuple(view.calls), tuple(view.results))


type Compactor = Callable[[Sequence[HistoryMessage], Sequence[HistoryMessage], int], str]
"""From the messages that leave, those that stay, and a budget in tokens, to the text that stands for the first."""

type Shaper = Callable[[Call, str], str]
"""From a call and its result to the text that is shown."""
