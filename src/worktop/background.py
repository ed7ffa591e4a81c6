"""Work that runs beside a call: summaries, memory extraction, and models that may never answer."""

import math
import threading
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any


class BackgroundRunner:
    """Its threads last only while there is work. Unlike a pool's, daemon threads do not hold up the program's exit."""

    def __init__(self, name: str, threads: float = math.inf, *, daemon: bool = True) -> None:
        self._name, self._free_threads, self._daemon = name, threads, daemon
        self._changed = threading.Condition()
        self._queue: deque[tuple[Callable[[], Any], Future[Any], Hashable]] = deque()
        self.unfinished: list[Hashable] = []
        """The key of each job that is queued or running."""

    def submit[T](self, job: Callable[[], T], key: Hashable = None) -> Future[T]:
        future = Future[T]()
        with self._changed:
            if self._free_threads:
                threading.Thread(target=self._work, name=f"worktop-{self._name}", daemon=self._daemon).start()
                self._free_threads -= 1
            self.unfinished.append(key)
            self._queue.append((job, future, key))
        return future

    def wait(self, timeout: float | None = None) -> bool:
        """Says whether all jobs ended in time."""
        with self._changed:
            return self._changed.wait_for(lambda: not self.unfinished, timeout)

    def _work(self) -> None:
        while True:
            with self._changed:
                if not self._queue:
                    self._free_threads += 1
                    return
                job, future, key = self._queue.popleft()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job())
                except Exception as error:
                    future.set_exception(error)
            with self._changed:
                self.unfinished.remove(key)
                self._changed.notify_all()
