"""Copying one backend into another. Nothing is ever overwritten, so an interrupted copy can be run again."""

from collections import Counter
from dataclasses import dataclass, field

from worktop.stores.base import Copyable, Cursor, StoredCounters
from worktop.stores.index import Index, StoredDocument, StoredVectors


@dataclass
class Copy:
    """What the target is now known to hold, and what it held in another version."""

    counts: Counter[str] = field(default_factory=Counter)
    conflicts: list[str] = field(default_factory=list)

    def sessions(self, source: Copyable, target: Copyable) -> None:
        for item in source.contents():
            if isinstance(item, StoredCounters):
                totals = target.increment(item.name, {}, 0) or target.increment(*item)
                self._count("counters", totals == item.totals, f"counters {item.name!r}")
            else:
                same = target.restore(item) or target.read(item.key, Cursor())[1] == item.records
                self._count("sessions", same, f"session {item.key.session!r} of user {item.key.user!r}")

    def index(self, source: Index, target: Index) -> None:
        for item in source.contents():
            if isinstance(item, StoredDocument):
                if (etag := target.etags([item.name]).get(item.name)) is None:
                    target.put_document(*item)
                self._count("documents", etag in (None, item.etag), f"document {item.name!r}")
            elif isinstance(item, StoredVectors):
                target.put_vectors(*item)
                self.counts["vectors"] += len(item.vectors)
            else:
                owner, name, body = item
                same = target.swap_memories(owner, name, None, body) or target.memories(owner, name) == body
                self._count("memory scopes", same, f"{owner} {name}")

    def _count(self, kind: str, same: bool, name: str) -> None:
        if same:
            self.counts[kind] += 1
        else:
            self.conflicts.append(name)
