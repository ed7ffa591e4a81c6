"""The store of a gateway that only observes."""

import math
import secrets
from collections.abc import Mapping, Sequence

from worktop.cache import Cache
from worktop.stores import Cursor, Key, SessionInfo


class ForgetfulStore:
    """Takes every record and keeps none. A session lasts while the engine's own bounded cache holds it."""

    def __init__(self) -> None:
        self._aliases = Cache[tuple[str, str, bytes], str](50_000)

    def read(self, key: Key, after: Cursor) -> tuple[Cursor, list[bytes]]:
        return after, []

    def append(self, key: Key, at: Cursor, record: bytes, aliases: Sequence[bytes] = ()) -> Cursor:
        for alias in aliases:
            self._aliases.put((key.tenant, key.user, alias), key.session)
        return Cursor(at.epoch or secrets.token_hex(8), at.length + 1)

    def find(self, tenant: str, user: str, aliases: Sequence[bytes]) -> str | None:
        return next(filter(None, (self._aliases.get((tenant, user, alias)) for alias in reversed(aliases))), None)

    def sessions(self, tenant: str | None, user: str | None, before: float = math.inf) -> list[SessionInfo]:
        return []

    def delete(self, key: Key, length: int | None = None) -> bool:
        return False

    def tally(self, name: str, amounts: Mapping[str, int], seconds: float) -> dict[str, int]:
        return dict(amounts)

    def close(self) -> None:
        pass
