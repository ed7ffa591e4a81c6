"""The bounded cache behind everything that a process keeps in memory."""

import threading
from collections import OrderedDict


class Cache[K, V]:
    """Drops what was used longest ago once the weights pass `capacity`. The latest value always stays."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._weight = capacity, 0
        self._items: OrderedDict[K, tuple[V, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: K) -> V | None:
        with self._lock:
            if key not in self._items:
                return None
            self._items.move_to_end(key)
            return self._items[key][0]

    def put(self, key: K, value: V, weight: int = 1) -> None:
        with self._lock:
            self._drop(key)
            self._items[key] = value, weight
            self._weight += weight
            while self._weight > self._capacity and len(self._items) > 1:
                self._drop(next(iter(self._items)))

    def drop(self, key: K) -> None:
        with self._lock:
            self._drop(key)

    def _drop(self, key: K) -> None:
        if key in self._items:
            self._weight -= self._items.pop(key)[1]
