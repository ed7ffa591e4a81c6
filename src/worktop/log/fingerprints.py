"""The hashes that a call without a session leaves in the store, and by which the next call finds its conversation."""

from collections.abc import Sequence
from hashlib import blake2b

from worktop.formats import Message, View
from worktop.log import records
from worktop.log.match import GivenHistory
from worktop.stores import Key

DISTINCTIVE_BYTES, DISTINCTIVE_MESSAGES = 100, 8
"""Two people are taken not to say this much alike by chance."""
SHORTEST_RUN = 3  # different messages that identify the end of a history, however short they are
LOOKBACK = 1000  # messages from the end


def size_of(view: View) -> int:
    """In UTF-8, which weighs a Chinese character as about three letters. Counting stops once it is enough."""
    texts = [view.text, *(result.text for result in view.results), *(call.id + call.arguments for call in view.calls)]
    return sum(len(text[:DISTINCTIVE_BYTES].encode("utf-8", "surrogatepass")) for text in texts)


def distinctive(messages: Sequence[Message]) -> bool:
    if len({message.hash for message in messages}) >= DISTINCTIVE_MESSAGES:
        return True
    return sum(size_of(message.view) for message in messages) >= DISTINCTIVE_BYTES


def identifies(ending: Sequence[Message]) -> bool:
    return len({message.hash for message in ending}) >= SHORTEST_RUN or distinctive(ending)


class Fingerprints:
    """Each list has the hash that says most last, which is the one that `Store.find` prefers."""

    def __init__(self, owner: Key, api: str, system: bytes, history: GivenHistory) -> None:
        self._scope, self._system, self._history = records.encode([owner.tenant, owner.user, api]), system, history
        self.hashes = history.hashes()
        """Of each message."""

    def starts(self, shortest: int, longest: int) -> list[bytes]:
        """Of the history's first messages, for each of these lengths."""
        shortest = max(shortest, len(self.hashes) - LOOKBACK, 1)
        chain, found = blake2b(self._scope + b"".join(self.hashes[: shortest - 1]), digest_size=12), []
        for content_hash in self.hashes[shortest - 1 : longest]:
            chain.update(content_hash)
            found.append(chain.digest())
        return found

    def exactly(self, length: int) -> list[bytes]:
        """Of a call that had this much of the history: under any system prompt, and under this one."""
        start = blake2b(self._scope + b"".join(self.hashes[:length]), digest_size=12).digest()
        return [start, blake2b(start + self._system, digest_size=12, person=b"system").digest()]

    def endings(self, stop: int, longest: int) -> list[bytes]:
        """Of the last few messages before `stop`. They are what a trimmed history still has of the call before."""
        last = self.messages(stop - min(longest, DISTINCTIVE_MESSAGES), stop)
        enough = next((count for count in range(1, len(last) + 1) if identifies(last[-count:])), None)
        return [
            blake2b(self._scope + b"".join(self.hashes[stop - count : stop]), digest_size=12, person=b"end").digest()
            for count in (sorted({enough, DISTINCTIVE_MESSAGES}) if enough else ())
            if count <= len(last)
        ]

    def to_store(self) -> list[bytes]:
        """The first finds the conversation even if the client goes on to change its last message."""
        length = len(self.hashes)
        return [*self.starts(length - 1, length - 1), *self.endings(length, length - 1), *self.exactly(length)]

    def messages(self, start: int, stop: int) -> list[Message]:
        return [self._history.message(at) for at in range(max(start, 0), stop)]
