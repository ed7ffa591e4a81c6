"""cachetools' LRU cache, with the lock that it leaves to its users."""

import threading
from operator import itemgetter

from cachetools import LRUCache


class Cache[K, V]:
    def __init__(self, capacity: int) -> None:
        self._items, self._lock = LRUCache[K, tuple[V, float]](capacity, itemgetter(1)), threading.Lock()

    def get(self, key: K) -> V | None:
        with self._lock:
            return self._items.get(key, (None,))[0]

    def put(self, key: K, value: V, weight: int = 1) -> None:
        """A value that outweighs the whole cache is kept too, alone."""
        with self._lock:
            self._items[key] = value, min(weight, self._items.maxsize)

    def drop(self, key: K) -> None:
        with self._lock:
            self._items.pop(key, None)
