"""An agent's part of a log: its conversation, its state, and the run in progress.

The conversation is kept apart from the log's branches, which follow whatever each model call was shown.
"""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from worktop.log.records import RunRecord, StateChange
from worktop.window.history import Entry
from worktop.wire import Json


class _ReadOnly(dict[str, Any]):
    """Every run of a session is handed the same messages, so that none has to copy the history."""

    def _refuse(self, *arguments: Any, **named: Any) -> NoReturn:
        raise TypeError("A stored message cannot be changed. Make a new one: message | {'content': ...}.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def read_only(value: Any) -> Any:
    """A copy that shares its strings with `value`, so it is small, and quick to compare with it."""
    if isinstance(value, dict):
        return _ReadOnly({key: read_only(child) for key, child in value.items()})
    return list(map(read_only, value)) if isinstance(value, list) else value


def change_state(state: Json, change: StateChange) -> None:
    """Values are replaced and never edited, so a shallow copy of a state is a snapshot."""
    value = json.loads(change.value)
    state[change.key] = [*state.get(change.key, ()), *value] if change.appended else value


@dataclass(slots=True)
class Journal:
    api: str
    entries: list[Entry]
    occurrences: Counter[bytes]
    holder: str = ""
    until: float = 0
    state: Json = field(default_factory=dict)
    spent: Counter[str] = field(default_factory=Counter)
    finished: dict[int, bytes] = field(default_factory=dict)
    approvals: bytes = b"[]"
    _messages: list[Json] = field(default_factory=list)

    @classmethod
    def after(cls, entries: Sequence[Entry], api: str) -> "Journal":
        """An agent may take over a session that `fit` began."""
        return cls(api, list(entries), Counter(entry.original.digest for entry in entries))

    def apply(self, record: RunRecord, added: Sequence[Entry]) -> None:
        self.holder, self.until = record.holder, record.until
        if added:
            self.entries += added
            self.occurrences.update(entry.original.digest for entry in added)
            self.finished, self.approvals = {}, b"[]"
        for change in record.state:
            change_state(self.state, change)
        self.spent.update(record.spent)
        self.finished |= record.finished
        self.approvals = record.approvals or self.approvals

    def messages(self) -> list[Json]:
        self._messages += (read_only(entry.original.raw) for entry in self.entries[len(self._messages) :])
        return list(self._messages)
