"""Dropping sessions that have been idle too long. A session is idle while nothing is appended to it."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import batched
from typing import cast

from worktop.errors import StoreError
from worktop.log.log import Log
from worktop.stores import Erasing, Key, SessionInfo, Store

logger = logging.getLogger("worktop.stores")

SHORTEST_PAUSE, LONGEST_PAUSE = 0.5, 600  # seconds between sweeps
BATCH = 250  # sessions
BATCH_PAUSE = 0.005  # seconds in which calls have the store to themselves


class Expiry:
    """With no `lifetime`, it drops only what it is told to.

    `release` erases what is kept elsewhere for some sessions, and `scrub` clears what was erased out of the files.
    """

    def __init__(
        self,
        store: Store,
        lifetime: float | None,
        clock: Callable[[], float],
        release: Callable[[Sequence[Key]], None],
        scrub: Callable[[], None],
    ) -> None:
        self.lifetime = lifetime
        self._store, self._clock, self._release, self._scrub = store, clock, release, scrub
        self._needs_scrub = False
        self._closed, self._starting = threading.Event(), threading.Lock()
        self._sweeper: threading.Thread | None = None

    def is_due(self, log: Log) -> bool:
        return bool(self.lifetime and log.cursor.length and log.updated < self._clock() - self.lifetime)

    def drop(self, key: Key, length: int) -> bool:
        """Unless it has grown since it was found idle. A call is waiting, so scrubbing is left to the next sweep."""
        return bool(self._drop([SessionInfo(key, length, 0)]))

    def prune(self, idle: Iterable[SessionInfo]) -> int:
        count = 0
        for batch in batched(idle, BATCH, strict=False):
            count += self._drop(batch)
            if self._closed.wait(BATCH_PAUSE):
                break
        if self._needs_scrub:  # once for all of them, since it waits for the disk
            self._needs_scrub = False
            try:
                self._scrub()
            except StoreError:
                self._needs_scrub = True
                raise
        return count

    def _drop(self, idle: Sequence[SessionInfo]) -> int:
        # By its type: a wrapper that passes unknown methods on may have a `delete` of its own.
        if hasattr(type(self._store), "delete_many"):
            dropped = cast(Erasing, self._store).delete_many(idle)
        else:
            dropped = [info.key for info in idle if self._store.delete(info.key, info.records)]
        if dropped:
            self._release(dropped)
            self._needs_scrub = True
        return len(dropped)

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
                else:  # another worker sweeps this time, and knows nothing of what our calls dropped
                    self.prune([])
            except StoreError as error:
                logger.warning("Idle sessions were not dropped this time: %s", error)
            self._closed.wait(pause)

    def close(self) -> None:
        self._closed.set()
        if self._sweeper:
            self._sweeper.join()
