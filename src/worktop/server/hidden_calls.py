"""Hidden tool calls: the rounds of calls and results that a model and the gateway exchanged behind one reply.

They are stored in the session where they happened, under a hash of the client's history up to and including that
reply. So only a client that presents all of that history gets them back. The hash covers what was said and not its
spelling, since clients rebuild replies in their own ways.
"""

import json
import marshal
from collections.abc import Sequence
from hashlib import blake2b
from itertools import accumulate, groupby, repeat
from typing import Any, NamedTuple, Self

from worktop.cache import Cache
from worktop.engine import Engine
from worktop.formats import Format, Json, Message, MessageEdit, View
from worktop.formats.events import loads
from worktop.formats.message import encode
from worktop.log.log import Log
from worktop.log.records import RetractionRecord, RoundsRecord
from worktop.log.retractions import RETRACTED
from worktop.stores import Key

REMEMBERED_PREFIXES = 4
"""Of each history, from its end. The next request shares one of them even if its cache markers have moved."""


class _Splice(NamedTuple):
    start: int
    stop: int
    reply: bytes
    session: str


class _Prefix(NamedTuple):
    """What is known of the start of a history."""

    prefix_hash: bytes
    splices: tuple[_Splice, ...] = ()


class Restored(NamedTuple):
    items: list[Any]
    prefix_hash: bytes
    """Stands for the client's history in `HiddenToolCalls.keep`."""


class _StoredRounds:
    """Those of one session, read from its log."""

    def __init__(self) -> None:
        self._records_read = 0
        self.messages: dict[bytes, list[Json]] = {}
        self.answered: dict[bytes, frozenset[str]] = {}
        """For the rounds that a retraction came after: the calls whose results it could reach, being in the log."""

    def catch_up(self, log: Log) -> Self:
        for record, last_number in log.records[self._records_read :]:
            if isinstance(record, RoundsRecord):
                self.messages[record.reply] = loads(record.messages)
                self.answered.pop(record.reply, None)
            elif isinstance(record, RetractionRecord) and (overtaken := self.messages.keys() - self.answered.keys()):
                logged = (entry for entry in log.entries.values() if entry.number <= last_number)
                calls = frozenset(result.call_id for entry in logged for result in entry.view.results)
                self.answered |= dict.fromkeys(overtaken, calls)
        self._records_read = len(log.records)
        return self


class HiddenToolCalls:
    """In `owner`, the session is the one that the client named, if any."""

    def __init__(self, engine: Engine) -> None:
        self._logs, self._clock = engine.logs, engine.clock
        self._prefixes = Cache[int, _Prefix](10_000)

    def restore(self, owner: Key, fmt: Format, items: Sequence[Any], offset: int = 0) -> Restored:
        """A history of plain JSON, with each reply that had hidden rounds replaced by them."""
        known = self._read(owner, fmt, items, offset)
        stored = {name: self._rounds(owner, name) for name in {splice.session for splice in known.splices}}
        restored = list(items)
        for start, stop, reply, session in reversed(known.splices):
            if messages := stored[session].messages.get(reply):
                if (answered := stored[session].answered.get(reply)) is not None:
                    messages = [_withheld(fmt, message, answered) for message in messages]
                restored[start : stop + 1] = fmt.join(messages, restored[stop : stop + 1])
        return Restored(restored, known.prefix_hash)

    def keep(
        self, owner: Key, session: str, fmt: Format, history: bytes, shown: Sequence[Json], messages: Sequence[Json]
    ) -> None:
        """Store the `messages` that a client with this `history` saw as `shown`."""
        self._append(owner._replace(session=session), _after_reply(history, list(map(fmt.view, shown))), messages)

    def keep_continuation(self, owner: Key, session: str, shown: str, last: str, results: Sequence[Json]) -> None:
        """For a client that goes on from a response by the id `shown`: the last round's id, and its hidden results."""
        self._append(owner._replace(session=session), _hash(b"", [owner, shown]), [{"id": last}, *results])

    def continuation(self, owner: Key, shown: str) -> tuple[str, list[Json]]:
        reply = _hash(b"", [owner, shown])
        session = self._logs.store.find(owner.tenant, owner.user, [reply])
        kept = self._rounds(owner, session).messages.get(reply) if session else None
        return (kept[0]["id"], kept[1:]) if kept else (shown, [])

    def _rounds(self, owner: Key, session: str) -> _StoredRounds:
        log = self._logs.open(owner._replace(session=session), fresh=True)  # it may have been deleted
        with log.lock:
            return log.attached(_StoredRounds).catch_up(log)

    def _append(self, key: Key, reply: bytes, messages: Sequence[Json]) -> None:
        log, record = self._logs.open(key), RoundsRecord(self._clock(), reply, encode(messages))
        with log.lock:
            epoch = log.cursor.epoch  # a session that is deleted meanwhile must stay so
            while epoch and epoch == log.cursor.epoch and not self._logs.append(log, record, prefix_hashes=[reply]):
                pass

    def _read(self, owner: Key, fmt: Format, items: Sequence[Any], offset: int) -> _Prefix:
        """Only the messages past the longest start that this process has seen are read and looked up."""
        spelt = map(marshal.dumps, items, repeat(2))  # from format 3 on, equal values may be written differently
        hashes = list(accumulate(spelt, lambda before, item: hash((before, item)), initial=hash((owner, fmt.api))))
        at, known = next(
            ((at, start) for at in range(len(items), 0, -1) if (start := self._prefixes.get(hashes[at]))),
            (0, _Prefix(_hash(b"", [owner, fmt.api]))),
        )
        new = (Message.copy_of(fmt, items[n], f"{fmt.field}[{offset + n}]") for n in range(at, len(items)))
        prefix_hash, replies, ends = known.prefix_hash, dict[bytes, range](), list[tuple[int, bytes]]()
        for is_reply, run in groupby(new, lambda message: message.view.role == "assistant"):
            if is_reply:
                views = [message.view for message in run]
                prefix_hash = _after_reply(prefix_hash, views)
                replies[prefix_hash], at = range(at, at + len(views)), at + len(views)
                continue
            for message in run:
                prefix_hash, at = _after_message(prefix_hash, message), at + 1
                ends.append((at, prefix_hash))
        splices = known.splices + self._stored(owner, replies)
        for end, reached in ends[-REMEMBERED_PREFIXES:]:
            before = splices if not splices or splices[-1].stop <= end else tuple(s for s in splices if s.stop <= end)
            self._prefixes.put(hashes[end], _Prefix(reached, before))
        return _Prefix(prefix_hash, splices)

    def _stored(self, owner: Key, replies: dict[bytes, range]) -> tuple[_Splice, ...]:
        splices, wanted = [], list(replies)
        while wanted and (session := self._logs.store.find(owner.tenant, owner.user, wanted)):
            rounds = self._rounds(owner, session).messages
            if not (found := {reply for reply in wanted if reply in rounds}):  # deleted just now
                break
            splices += [_Splice(replies[reply].start, replies[reply].stop, reply, session) for reply in found]
            wanted = [reply for reply in wanted if reply not in found]
        return tuple(sorted(splices))


def _withheld(fmt: Format, message: Json, answered: frozenset[str]) -> Json:
    """Without the results that a retraction could not reach, since they may quote what it withdrew."""
    late = {at: RETRACTED for at, result in enumerate(fmt.view(message).results) if result.call_id not in answered}
    return fmt.apply(message, MessageEdit(results=late))[0] if late else message


def _after_reply(before: bytes, views: Sequence[View]) -> bytes:
    text = "".join(word for view in views for word in view.text.split())
    return _hash(before, [text, [(call.id, call.name, _parsed(call.arguments)) for v in views for call in v.calls]])


def _after_message(before: bytes, message: Message) -> bytes:
    return before if message.view.role == "system" else _hash(before, message.hash.hex())


def _parsed(arguments: str) -> Any:
    try:
        return json.loads(arguments or "{}")
    except ValueError, RecursionError:
        return arguments


def _hash(before: bytes, value: Any) -> bytes:
    return blake2b(before + json.dumps(value, sort_keys=True).encode(), digest_size=12, person=b"rounds").digest()
