"""What the engine asks of a store.

A session is an append-only list of opaque records. Appending is a compare-and-set on the list's end, which is all
the coordination that workers need: one that loses reads the records it missed and decides again. An agent's
lease, state, finished tool calls and approvals are records too, so the same compare-and-set fences them. Only limits
that span sessions need more: counters.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from worktop.errors import StoreError, StoreUnavailable


class Key(NamedTuple):
    """Whose session, and which."""

    tenant: str
    """A hash of the caller's credential; empty for a program's own calls."""
    user: str
    session: str


class Cursor(NamedTuple):
    """The end of a session's records, as a reader last saw it."""

    epoch: str = ""
    """Tells a session from a deleted one of the same name. Empty while the session does not exist."""
    length: int = 0
    checksum: str = ""
    """A hash of the records so far, from a store that can lose its latest writes while workers live on, as in a
    failover. It tells records that were lost from others that took their place."""


class SessionInfo(NamedTuple):
    key: Key
    records: int
    updated: float
    """Seconds since the Unix epoch."""


class ConnectionLost(StoreUnavailable):
    """The connection broke before the reply came, so a write may or may not have been made."""


class Store(Protocol):
    """Safe to share between threads. Failures are raised as `StoreError` or `StoreUnavailable`."""

    def read(self, key: Key, after: Cursor) -> tuple[Cursor, list[bytes]]:
        """The session's end and the records past `after`; all of them if it no longer leads through `after`."""

    def append(self, key: Key, at: Cursor, record: bytes, prefix_hashes: Sequence[bytes] = ()) -> Cursor | None:
        """Add a record, durably, if the session still ends at `at`. Returns the new end, or None if it does not.

        Repeating an append that succeeded adds nothing and returns the same end, so one whose reply was lost can be
        sent again. Each prefix hash names this session for `find` from now on, in place of any that it named before.
        """

    def find(self, tenant: str, user: str, prefix_hashes: Sequence[bytes]) -> str | None:
        """This user's session that is named by the last of `prefix_hashes` that names any."""

    def sessions(self, tenant: str | None, user: str | None, before: float = math.inf) -> list[SessionInfo]:
        """Sessions last appended to before a time, the latest first. None matches every tenant or user."""

    def delete(self, key: Key, length: int | None = None) -> bool:
        """Remove a session and its prefix hashes; given a `length`, only if it has so many records. True if it did.

        Without a `length`, its text also leaves journals and free space, as far as the backend allows.
        """

    def increment(self, name: str, amounts: Mapping[str, int], seconds: float) -> dict[str, int]:
        """Add to a named group of counters, atomically, and return all of them. With no `amounts`, only read.

        The group is dropped `seconds` after it was last added to.
        """

    def close(self) -> None: ...


class Erasing(Store, Protocol):
    """What a store may add for expiry and for erasing a user. Each method is used if the store has it."""

    def delete_many(self, sessions: Sequence[SessionInfo]) -> list[Key]:
        """`delete` each, given its length, in few round trips. Returns the keys of those that it removed."""

    def drop_counters(self, chosen: Callable[[str], bool]) -> int:
        """Remove the groups of counters whose names are `chosen`, expired or not. Returns how many."""

    def scrub(self) -> None:
        """Clear what was deleted out of journals and free space. Raises `StoreUnavailable` if that must wait."""


class StoredSession(NamedTuple):
    key: Key
    epoch: str
    updated: float
    records: list[bytes]
    prefix_hashes: list[bytes]


class StoredCounters(NamedTuple):
    name: str
    totals: dict[str, int]
    seconds: float
    """Until it is dropped."""


@runtime_checkable
class Copyable(Store, Protocol):
    """A store that can be copied from and to. The engine itself has no use for this."""

    def contents(self) -> Iterator[StoredSession | StoredCounters]: ...

    def restore(self, session: StoredSession) -> bool:
        """Add a whole session, atomically, unless there is one with its key. Says whether it did."""


def check_format(store: object, part: str, version: int, latest: int) -> None:
    if version > latest:
        raise StoreError(
            f"The store at {store} has {part} format {version}, and this worktop reads up to {latest}. Upgrade worktop."
        )
