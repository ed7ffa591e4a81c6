"""What the engine asks of a store.

A session is an append-only list of opaque records. Appending is a compare-and-set on the list's end, which is all
the coordination that workers need: one that loses reads the records it missed and decides again. An agent's
lease, state, finished tool calls and approvals are records too, so the same compare-and-set fences them. Only limits
that span sessions need more: a tally.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol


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


class SessionInfo(NamedTuple):
    key: Key
    records: int
    updated: float
    """Seconds since the Unix epoch."""


class Store(Protocol):
    """Safe to share between threads. Failures are raised as `StoreError` or `StoreUnavailable`."""

    def read(self, key: Key, after: Cursor) -> tuple[Cursor, list[bytes]]:
        """The session's end and the records past `after`; all of them if the epoch is another."""

    def append(self, key: Key, at: Cursor, record: bytes, aliases: Sequence[bytes] = ()) -> Cursor | None:
        """Add a record, durably, if the session still ends at `at`. Returns the new end, or None if it does not.

        Each alias names this session for `find` from now on, in place of any that it named before.
        """

    def find(self, tenant: str, user: str, aliases: Sequence[bytes]) -> str | None:
        """This user's session that is named by the last of `aliases` that names any."""

    def sessions(self, tenant: str | None, user: str | None) -> list[SessionInfo]:
        """Sessions, the latest first. None matches every tenant or user."""

    def delete(self, key: Key) -> bool:
        """Remove a session's records and aliases. Returns whether there was one."""

    def tally(self, name: str, amounts: Mapping[str, int], seconds: float) -> dict[str, int]:
        """Add to a named group of counters, atomically, and return all of them. With no `amounts`, only read.

        The group is dropped `seconds` after it was last added to.
        """

    def close(self) -> None: ...
