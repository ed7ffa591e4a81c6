"""How planning asks for what only I/O can supply.

It reads such things from `Gathered`. If one is missing, planning stops with `NeedsData`, and the pipeline fetches it
outside the session's lock and plans again.
"""

from dataclasses import dataclass
from typing import Any, cast


@dataclass(frozen=True)
class DataNeed[T]:
    """A question whose answer is a `T`. Equal needs are fetched once in a call."""


class NeedsData(Exception):
    def __init__(self, need: DataNeed[Any]) -> None:
        self.need = need


class Gathered:
    """What has been fetched for one call."""

    def __init__(self) -> None:
        self._answers: dict[DataNeed[Any], object] = {}
        self.warnings: list[str] = []
        """What the fetching had to do without, for the report."""

    def __getitem__[T](self, need: DataNeed[T]) -> T:
        if need not in self._answers:
            raise NeedsData(need)
        return cast(T, self._answers[need])

    def __setitem__[T](self, need: DataNeed[T], answer: T) -> None:
        self._answers[need] = answer
