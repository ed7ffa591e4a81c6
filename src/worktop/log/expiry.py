"""Dropping sessions that have been idle too long. A session is idle while nothing is appended to it."""

import logging
import threading
import time
from collections.abc import Callable, Iterable

from worktop.errors import StoreError
from worktop.log.log import Log
from worktop.stores import Key, SessionInfo, Store

logger = logging.getLogger("worktop.stores")

SHORTEST_PAUSE, LONGEST_PAUSE = 0.5, 600  # seconds between sweeps


class Expiry:
    """With no `lifetime`, it drops only what it is told to. `release` erases what is kept elsewhere for a session."""

    def __init__(
        self, store: Store, lifetime: float | None, clock: Callable[[], float], release: Callable[[Key], None]
    ) -> None:
        self.lifetime = lifetime
        self._store, self._clock, self._release = store, clock, release
        self._closed, self._starting = threading.Event(), threading.Lock()
        self._sweeper: threading.Thread | None = None

    def is_due(self, log: Log) -> bool:
        return bool(self.lifetime and log.cursor.length and log.updated < self._clock() - self.lifetime)

    def drop(self, key: Key, length: int) -> bool:
        """Unless it has grown since it was found idle."""
        if dropped := self._store.delete(key, length):
            self._release(key)
        return dropped

    def prune(self, idle: Iterable[SessionInfo]) -> int:
        return sum(self.drop(info.key, info.records) for info in idle if not self._closed.is_set())

    def keep_sweeping(self) -> None:
        """For the sessions that no one opens again. Called on each write, so that it also starts after a fork."""
        if self.lifetime:
            with self._starting:
                if not (self._sweeper and self._sweeper.is_alive()):
                    self._sweeper = threading.Thread(target=self._sweep, args=[self.lifetime], daemon=True)
                    self._sweeper.start()

    def _sweep(self, lifetime: float) -> None:
        pause = min(max(lifetime / 10, SHORTEST_PAUSE), LONGEST_PAUSE)
        while not self._closed.is_set():
            now = time.time()  # as stores keep it
            try:
                if self._store.increment(f"sweep {pause} {now // pause}", {"workers": 1}, pause)["workers"] == 1:
                    self.prune(self._store.sessions(None, None, before=now - lifetime))
            except StoreError as error:
                logger.warning("Idle sessions were not dropped this time: %s", error)
            self._closed.wait(pause)

    def close(self) -> None:
        self._closed.set()
        if self._sweeper:
            self._sweeper.join()
