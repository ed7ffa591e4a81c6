"""An agent's part of a log: its conversation, its state, and the run in progress.

The conversation is kept apart from the log's branches, which follow whatever each model call was shown.
"""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from worktop.log.frozen import frozen
from worktop.log.records import RunRecord, StateChange
from worktop.window.history import Entry
from worktop.wire import Json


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
    def after(cls, entries: Sequence[Entry], api: str) -> Journal:
        """An agent may take over a session that `fit` began."""
        return cls(api, list(entries), Counter(entry.original.hash for entry in entries))

    def apply(self, record: RunRecord, added: Sequence[Entry]) -> None:
        self.holder, self.until = record.holder, record.until
        if added:
            self.entries += added
            self.occurrences.update(entry.original.hash for entry in added)
            self.finished, self.approvals = {}, b"[]"
        for change in record.state:
            change_state(self.state, change)
        self.spent.update(record.spent)
        self.finished |= record.finished
        self.approvals = record.approvals or self.approvals

    def messages(self) -> list[Json]:
        self._messages += (frozen(entry.original) for entry in self.entries[len(self._messages) :])
        return list(self._messages)
