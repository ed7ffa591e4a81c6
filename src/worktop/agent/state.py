"""An agent's state in a session, read from the run records in the session's log."""

from collections import Counter
from dataclasses import dataclass, field

from worktop.agent.frozen import frozen
from worktop.formats import Json
from worktop.log.log import Log
from worktop.log.records import RunRecord


@dataclass(slots=True)
class AgentState:
    holder: str = ""
    until: float = 0
    """Who holds the lease, and when it ends."""
    messages: list[Json] = field(default_factory=list)
    values: Json = field(default_factory=dict)
    """What tools and hooks have stored."""
    spent: Counter[str] = field(default_factory=Counter)
    finished: dict[int, bytes] = field(default_factory=dict)
    approvals: bytes = b"[]"
    _records_read: int = 0

    @classmethod
    def of(cls, log: Log) -> AgentState:
        """The caller holds the log's lock."""
        state = log.attached(cls)
        for record, _ in log.records[state._records_read :]:
            if isinstance(record, RunRecord):
                state._apply(record)
        state._records_read = len(log.records)
        if log.conversation:
            state.messages += (frozen(entry.original.raw) for entry in log.conversation.entries[len(state.messages) :])
        return state

    def _apply(self, record: RunRecord) -> None:
        self.holder, self.until = record.holder, record.until
        if record.added:
            self.finished, self.approvals = {}, b"[]"
        for change in record.state:
            change.apply(self.values)
        self.spent.update(record.spent)
        self.finished |= record.finished
        self.approvals = record.approvals or self.approvals
