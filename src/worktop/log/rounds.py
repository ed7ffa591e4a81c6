"""Hidden rounds: calls and results that a model and the gateway exchanged behind one reply to a client.

They are stored in the session where they happened, under a hash of the client's history up to and including that
reply. So only a client that presents all of that history gets them back. The hash covers what was said and not its
spelling, since clients rebuild replies in their own ways.
"""

import json
import marshal
from collections.abc import Callable, Sequence
from hashlib import blake2b
from itertools import accumulate, groupby, repeat
from typing import Any, NamedTuple

from worktop.cache import Cache
from worktop.log.log import RETRACTED
from worktop.log.logs import Logs
from worktop.log.records import RoundsRecord
from worktop.stores import Key
from worktop.wire import Form, Json, Message, View, Wire, content
from worktop.wire.message import encode

REMEMBERED_STARTS = 4
"""Of each history, from its end. The next request shares one of them even if its cache markers have moved."""


class _Splice(NamedTuple):
    start: int
    stop: int
    reply: bytes
    session: str


class _Start(NamedTuple):
    """What is known of the start of a history."""

    digest: bytes
    splices: tuple[_Splice, ...] = ()


class Restored(NamedTuple):
    items: list[Any]
    digest: bytes
    """Stands for the client's history in `Rounds.keep`."""


class Rounds:
    """In `owner`, the session is the one that the client named, if any."""

    def __init__(self, logs: Logs, clock: Callable[[], float]) -> None:
        self._logs, self._clock = logs, clock
        self._starts = Cache[int, _Start](10_000)

    def restore(self, owner: Key, wire: Wire, items: Sequence[Any], offset: int = 0) -> Restored:
        """A history of plain JSON, with each reply that had hidden rounds replaced by them."""
        known = self._read(owner, wire, items, offset)
        sessions = {splice.session for splice in known.splices}  # read afresh, since one may have been deleted
        stored = {name: self._logs.open(owner._replace(session=name), fresh=True) for name in sessions}
        restored = list(items)
        for start, stop, reply, session in reversed(known.splices):
            if messages := stored[session].rounds.get(reply):
                if (answered := stored[session].answered.get(reply)) is not None:
                    messages = [_withheld(wire, message, answered) for message in messages]
                restored[start : stop + 1] = _joined(wire, messages, restored[stop : stop + 1])
        return Restored(restored, known.digest)

    def keep(
        self, owner: Key, session: str, wire: Wire, history: bytes, shown: Sequence[Json], messages: Sequence[Json]
    ) -> None:
        """Store the `messages` that a client with this `history` saw as `shown`."""
        self._append(owner._replace(session=session), _after_reply(history, list(map(wire.view, shown))), messages)

    def keep_sequel(self, owner: Key, session: str, shown: str, last: str, results: Sequence[Json]) -> None:
        """For a client that goes on from a response by the id `shown`: the last round's id, and its hidden results."""
        self._append(owner._replace(session=session), _digest(b"", [owner, shown]), [{"id": last}, *results])

    def sequel(self, owner: Key, shown: str) -> tuple[str, list[Json]]:
        reply = _digest(b"", [owner, shown])
        session = self._logs.store.find(owner.tenant, owner.user, [reply])
        kept = self._logs.open(owner._replace(session=session), fresh=True).rounds.get(reply) if session else None
        return (kept[0]["id"], kept[1:]) if kept else (shown, [])

    def _append(self, key: Key, reply: bytes, messages: Sequence[Json]) -> None:
        log, record = self._logs.open(key), RoundsRecord(self._clock(), reply, encode(messages))
        with log.lock:
            epoch = log.cursor.epoch  # a session that is deleted meanwhile must stay so
            while epoch and epoch == log.cursor.epoch and not self._logs.append(log, record, prefix_hashes=[reply]):
                pass

    def _read(self, owner: Key, wire: Wire, items: Sequence[Any], offset: int) -> _Start:
        """Only the messages past the longest start that this process has seen are read and looked up."""
        spelt = map(marshal.dumps, items, repeat(2))  # from format 3 on, equal values may be written differently
        hashes = list(accumulate(spelt, lambda before, item: hash((before, item)), initial=hash((owner, wire.api))))
        at, known = next(
            ((at, start) for at in range(len(items), 0, -1) if (start := self._starts.get(hashes[at]))),
            (0, _Start(_digest(b"", [owner, wire.api]))),
        )
        new = (Message.copy_of(wire, items[n], f"{wire.field}[{offset + n}]") for n in range(at, len(items)))
        digest, replies, ends = known.digest, dict[bytes, range](), list[tuple[int, bytes]]()
        for is_reply, run in groupby(new, lambda message: message.view.role == "assistant"):
            if is_reply:
                views = [message.view for message in run]
                digest = _after_reply(digest, views)
                replies[digest], at = range(at, at + len(views)), at + len(views)
                continue
            for message in run:
                digest, at = _after_message(digest, message), at + 1
                ends.append((at, digest))
        splices = known.splices + self._stored(owner, replies)
        for end, reached in ends[-REMEMBERED_STARTS:]:
            before = splices if not splices or splices[-1].stop <= end else tuple(s for s in splices if s.stop <= end)
            self._starts.put(hashes[end], _Start(reached, before))
        return _Start(digest, splices)

    def _stored(self, owner: Key, replies: dict[bytes, range]) -> tuple[_Splice, ...]:
        splices, wanted = [], list(replies)
        while wanted and (session := self._logs.store.find(owner.tenant, owner.user, wanted)):
            rounds = self._logs.open(owner._replace(session=session), fresh=True).rounds
            if not (found := {reply for reply in wanted if reply in rounds}):  # deleted just now
                break
            splices += [_Splice(replies[reply].start, replies[reply].stop, reply, session) for reply in found]
            wanted = [reply for reply in wanted if reply not in found]
        return tuple(sorted(splices))


def _withheld(wire: Wire, message: Json, answered: frozenset[str]) -> Json:
    """Without the results that a retraction could not reach, since they may quote what it withdrew."""
    late = {at: RETRACTED for at, result in enumerate(wire.view(message).results) if result.call_id not in answered}
    return wire.apply(message, Form(results=late))[0] if late else message


def _joined(wire: Wire, messages: list[Json], following: list[Json]) -> list[Json]:
    """Anthropic wants the results of all of a turn's calls in one message, the hidden ones and the client's."""
    last = messages[-1]
    if wire.api == "anthropic" and following and last["role"] == following[0]["role"] == "user":
        blocks = last["content"] + content.parts_of(following[0].get("content"))
        return [*messages[:-1], following[0] | {"content": blocks}]
    return messages + following


def _after_reply(before: bytes, views: Sequence[View]) -> bytes:
    text = "".join(word for view in views for word in view.text.split())
    return _digest(before, [text, [(call.id, call.name, _parsed(call.arguments)) for v in views for call in v.calls]])


def _after_message(before: bytes, message: Message) -> bytes:
    return before if message.view.role == "system" else _digest(before, message.hash.hex())


def _parsed(arguments: str) -> Any:
    try:
        return json.loads(arguments or "{}")
    except ValueError, RecursionError:
        return arguments


def _digest(before: bytes, value: Any) -> bytes:
    return blake2b(before + json.dumps(value, sort_keys=True).encode(), digest_size=12, person=b"rounds").digest()
