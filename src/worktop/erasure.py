"""Erasing everything about one user."""

from typing import TYPE_CHECKING, NamedTuple

from worktop.errors import StoreError
from worktop.log.logs import Logs
from worktop.stores import Index, Store

if TYPE_CHECKING:
    from worktop.memory import Memory


class Erased(NamedTuple):
    """How many there were of each."""

    sessions: int
    memories: int
    counters: int


def erase_user(logs: Logs, memory: Memory | None, tenant: str, user: str) -> Erased:
    memories = memory.of(user, tenant=tenant, admin=True) if memory else None

    def erase_memories() -> int:
        return memories.erase_contributions() + memories.erase(scrub=False) if memories else 0

    facts = erase_memories()  # before the sessions take theirs along, uncounted
    sessions = sum(logs.delete(info.key, info.records) for info in logs.store.sessions(tenant, user))
    facts += erase_memories()  # what their runs remembered meanwhile
    counters = 0
    if hasattr(logs.store, "drop_counters") and not tenant:  # only agents count, and they have no tenant
        counters = logs.store.drop_counters(lambda name: _counted_user(name) == user)
    logs.scrub()
    if not (tenant or hasattr(logs.store, "drop_counters")):
        raise StoreError(
            "The user's sessions and memories are erased, but any limit counters stay for up to a day: "
            f"{type(logs.store).__name__} has no drop_counters(). See worktop.stores.Erasing."
        )
    return Erased(sessions, facts, counters)


def scrub(store: Store, index: Index | None) -> None:
    """Clear what was erased out of the files."""
    if hasattr(store, "scrub"):
        store.scrub()
    if index is not None:
        index.scrub()


def daily_counters(day: int, limits: str, user: str) -> str:
    """The name of a user's counters for one day, under the limits of one name."""
    return f"agent {day} {len(limits)} {limits} {user}"


def _counted_user(name: str) -> str | None:
    match name.split(" ", 3):
        case ["agent", _, length, rest] if length.isdecimal():
            return rest[int(length) + 1 :]
    return None
