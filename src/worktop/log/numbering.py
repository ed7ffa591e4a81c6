"""Which of a log's messages each message of a history is, when the same thing may have been said more than once.

Clients edit and trim their histories, so neither a message's place nor its rank among equals says which one it is.
What it followed does: each entry remembers the one before it in the history that brought it.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from worktop.context.history import Entry
from worktop.formats import Message


class Numbering:
    def __init__(self) -> None:
        self._parents: dict[Entry, Entry | None] = {}
        self._firsts: dict[bytes, Entry] = {}
        self._repeats: dict[bytes, dict[Entry | None, Entry]] = {}
        """By hash, and then by parent."""

    def add(self, entry: Entry, parent: Entry | None) -> None:
        self._parents[entry] = parent
        if self._firsts.setdefault(entry.original.hash, entry) is not entry:
            self._repeats.setdefault(entry.original.hash, {})[parent] = entry

    def lineage(self, entry: Entry | None) -> Iterator[Entry]:
        """An entry and all that led up to it, the latest first. That includes what the client has since trimmed."""
        while entry is not None:
            yield entry
            entry = self._parents.get(entry)

    def extended(self, known: Sequence[Entry], messages: Iterable[Message], number: int, now: float) -> list[Entry]:
        """`known`, and then an entry for each message. Those that the log lacks are drafts, numbered after `number`."""
        entries, behind = list(known), _Behind(self)
        for message in messages:
            entry = self._next(entries, message, behind) if message.hash in self._firsts else None
            if entry is None:
                number += 1
                entry = Entry(number, now, message, message, 0, "")
            elif entries and self._parents[entry] is not entries[-1]:
                self._realign(entries, entry, behind)
            entries.append(entry)
        return entries

    def _next(self, entries: list[Entry], message: Message, behind: _Behind) -> Entry | None:
        """The entry that said this at this point before; or else the earliest that the history has not gone past."""
        behind.catch_up(entries)
        first, repeats = self._firsts[message.hash], self._repeats.get(message.hash, {})
        last = entries[-1] if entries else None
        child = first if self._parents[first] is last else repeats.get(last)
        if child and child not in behind.used:
            return child
        gone = behind.used if message.view.results else behind.passed  # results may be reordered, and have ids
        untried = behind.untried.setdefault(message.hash, chain([first], repeats.values()))
        return next((entry for entry in untried if entry not in gone), None)

    def _realign(self, entries: list[Entry], following: Entry, behind: _Behind) -> None:
        """After a trim, only the message that follows shows which of several equal ones the last few were."""
        better = []
        for taken, ancestor in zip(reversed(entries), self.lineage(self._parents[following]), strict=False):
            if taken is ancestor or taken not in self._parents or taken.original.hash != ancestor.original.hash:
                break
            better.append(ancestor)
        if better and set(better).isdisjoint(entries[: -len(better)]):
            entries[-len(better) :] = reversed(better)
            behind.used.update(better)


class _Behind:
    """What lies behind one history as it is read. It is worked out only once a message turns out to be a repeat."""

    def __init__(self, numbering: Numbering) -> None:
        self._numbering, self._read = numbering, 0
        self.used: set[Entry] = set()
        self.passed: set[Entry] = set()
        """Those that are used, and all that led up to them."""
        self.untried: dict[bytes, Iterator[Entry]] = {}

    def catch_up(self, entries: list[Entry]) -> None:
        for entry in entries[self._read :]:
            self.used.add(entry)
            for ancestor in self._numbering.lineage(entry):
                if ancestor in self.passed:
                    break
                self.passed.add(ancestor)
        self._read = len(entries)
