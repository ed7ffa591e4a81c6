"""The store of a gateway that only observes."""

import math
import secrets
from collections.abc import Mapping, Sequence

from worktop.cache import Cache
from worktop.stores import Cursor, Key, SessionInfo


class NullStore:
    """Takes every record and keeps none. A session lasts while the engine's own bounded cache holds it."""

    def __init__(self) -> None:
        self._sessions = Cache[tuple[str, str, bytes], str](50_000)

    def read(self, key: Key, after: Cursor) -> tuple[Cursor, list[bytes]]:
        return after, []

    def append(self, key: Key, at: Cursor, record: bytes, prefix_hashes: Sequence[bytes] = ()) -> Cursor:
        for prefix_hash in prefix_hashes:
            self._sessions.put((key.tenant, key.user, prefix_hash), key.session)
        return Cursor(at.epoch or secrets.token_hex(8), at.length + 1)

    def find(self, tenant: str, user: str, prefix_hashes: Sequence[bytes]) -> str | None:
        return next(
            filter(None, (self._sessions.get((tenant, user, prefix_hash)) for prefix_hash in reversed(prefix_hashes))),
            None,
        )

    def sessions(self, tenant: str | None, user: str | None, before: float = math.inf) -> list[SessionInfo]:
        return []

    def delete(self, key: Key, length: int | None = None) -> bool:
        return False

    def increment(self, name: str, amounts: Mapping[str, int], seconds: float) -> dict[str, int]:
        return dict(amounts)

    def close(self) -> None:
        pass
