"""A few threads and a short queue, with at most one job for each session."""

import logging
import threading
from collections import deque
from collections.abc import Callable

from worktop.stores import Key

THREADS, MOST_JOBS = 4, 64

logger = logging.getLogger("worktop.summaries")


class Workers:
    """Threads last only while there is work. They are daemons, since a pool's would hold up the program's exit."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._queue: deque[tuple[Key, Callable[[], None]]] = deque()
        self._busy: set[Key] = set()
        self._threads = 0

    def has_room_for(self, key: Key) -> bool:
        return key not in self._busy and len(self._busy) < MOST_JOBS

    def offer(self, key: Key, job: Callable[[], None]) -> None:
        """A job that finds no room is dropped. The session's next call offers it again."""
        with self._changed:
            if not self.has_room_for(key):
                return
            if self._threads < THREADS:
                threading.Thread(target=self._work, name="worktop-summaries", daemon=True).start()
                self._threads += 1
            self._busy.add(key)
            self._queue.append((key, job))

    def wait(self, timeout: float | None) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._busy, timeout)

    def _work(self) -> None:
        while True:
            with self._changed:
                if not self._queue:
                    self._threads -= 1
                    return
                key, job = self._queue.popleft()
            try:
                job()
            except Exception:
                logger.exception("A summary could not be made.")
            with self._changed:
                self._busy.remove(key)
                self._changed.notify_all()
