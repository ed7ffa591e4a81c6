"""Which session a call without a name belongs to. Each conversation has its own, and in doubt a call starts a new one.

Sharing a start proves nothing, since strangers open alike. A history continues a session if it adds a reply to that
session's last call, and no one else is known to have made the same call. An edited or trimmed history must also share
something distinctive with it.
"""

import secrets
import threading
from collections.abc import Iterator
from typing import NamedTuple

from worktop.cache import Cache
from worktop.log.fingerprints import DISTINCTIVE_MESSAGES, Fingerprints, distinctive, identifies
from worktop.log.log import Branch, Log
from worktop.log.logs import MOST_ATTEMPTS, UNNAMED, Logs
from worktop.log.match import GivenHistory, Reader, common_prefix
from worktop.log.records import Rivals
from worktop.stores import Cursor, Key

HINT_LOOKBACK = 16  # messages back from the end
REMEMBERED = 20_000  # hints, and first calls
RANDOM_ID = 9  # characters: providers draw a call's id at random, but some local servers count from "call_0"
SUMMARY_MESSAGES = 2  # a client's summary, and a reply that acknowledges it


class Placement(NamedTuple):
    source: Log
    """The log whose last plan the call follows, so that the provider's cache holds."""
    target: Log
    """Where it is stored: `source`, or a new log."""
    seen: Cursor
    """The end of `target` when this was decided. If that has moved, decide again."""
    fingerprints: list[bytes]
    rivals: Rivals


class UnnamedSessions:
    def __init__(self, logs: Logs) -> None:
        self.logs = logs
        self._hints = Cache[tuple[str, str, int, bytes], tuple[str, int]](REMEMBERED)
        self._begun, self._lock = Cache[bytes, tuple[str, ...]](REMEMBERED), threading.Lock()

    def read(self, owner: Key, reader: Reader) -> GivenHistory:
        """Against a branch that the history probably follows. A wrong guess costs only time."""
        for at in range(len(reader.items) - 1, max(len(reader.items) - HINT_LOOKBACK, 0) - 1, -1):
            hint = self._hints.get((owner.tenant, owner.user, at, reader.copy(at).hash))
            if hint and (log := self.logs.cached(owner._replace(session=hint[0]))):
                return reader.read(log.branches.get(hint[1]))
        return reader.read(None)

    def place(self, owner: Key, api: str, system: bytes, history: GivenHistory) -> Placement:
        return _Search(self, owner, api, system, history).placement()

    def stored(self, log: Log) -> None:
        """Leave hints for the call after the one that `log` has just taken."""
        if branch := log.head:
            for at in range(max(len(branch.entries) - 2, 0), len(branch.entries)):
                hint = (log.key.tenant, log.key.user, at, branch.entries[at].original.hash)
                self._hints.put(hint, (log.key.session, branch.id))

    def begin(self, fingerprint: bytes) -> str:
        """A new name. This process remembers it, since the store cannot show two first calls to each other at once."""
        name = UNNAMED + secrets.token_hex(12)
        with self._lock:
            self._begun.put(fingerprint, (name, *self.begun(fingerprint)[:MOST_ATTEMPTS]))
        return name

    def begun(self, fingerprint: bytes) -> tuple[str, ...]:
        return self._begun.get(fingerprint) or ()


class _Search:
    """For one call."""

    def __init__(self, sessions: UnnamedSessions, owner: Key, api: str, system: bytes, history: GivenHistory) -> None:
        self._sessions, self._owner, self._api, self._system, self._history = sessions, owner, api, system, history
        self._prints = Fingerprints(owner, api, system, history)
        self._hashes, self._length = self._prints.hashes, len(self._prints.hashes)
        self._asked = _before_last_reply(history, self._length)
        """How long the history was at the conversation's last call, unless it has been edited or trimmed."""
        self._own = self._prints.to_store()
        self._seen: dict[Log, Cursor] = {}
        self._rival: Log | None = None
        """The latest log to have ended as this history does, if any did."""

    def placement(self) -> Placement:
        prints, asked, length = self._prints, self._asked, self._length
        last_call = prints.exactly(asked) if asked else []
        nearest = self._find([*last_call, *prints.starts(asked + 1, length - 2), *self._own], fresh=False)
        if nearest and not self._waiting(nearest, asked):
            nearest = self._open(nearest.key.session)
        if nearest and (branch := self._waiting(nearest, asked)):  # nearly always
            return self._after(nearest, branch)

        self._rival = nearest
        if nearest and (log := self._find(last_call)) and (branch := self._waiting(log, asked)):
            return self._after(log, branch)
        alike = self._find(
            [*prints.starts(1, length), *prints.exactly(length)] if nearest else prints.starts(1, asked - 1)
        )
        source = None
        if alike and (branch := max(self._branches(alike), key=self._shared, default=None)):
            if self._revises(alike, branch):
                return self._in(alike, branch.rivals if self._repeats(branch) else None)
            source = alike if self._was_planned(alike, branch) else None
        for stop in dict.fromkeys((asked, length - 1) if asked else ()):
            log = self._find(prints.endings(stop, stop))
            if log and any(self._trims(branch, stop) for branch in self._branches(log)):
                return self._in(log)
        return self._apart(source)

    def _after(self, log: Log, branch: Branch) -> Placement:
        """For a history that adds a reply to the branch's last call."""
        twins = [*(branch.rivals.twins if branch.rivals else ()), *self._begun_alike(log, branch)]
        if not twins and self._is_only_callers(log, branch):
            return self._in(log)
        return self._apart(log, list(dict.fromkeys([log.key.session, *twins])))

    def _is_only_callers(self, log: Log, branch: Branch) -> bool:
        """Whether the branch's last call can only have been this caller's."""
        if branch.rivals is None:  # an earlier worktop kept strangers in one log, as its branches
            return log.branches_made == 1
        if branch.config.system == self._system:
            return not branch.rivals.twins
        contested = branch.rivals.shared_ending >= len(branch.entries)
        return not contested and (log.calls > 1 or distinctive([entry.original for entry in branch.entries]))

    def _begun_alike(self, log: Log, branch: Branch) -> list[str]:
        if log.calls > 1 or (branch.rivals and branch.rivals.twins):
            return []
        names = self._sessions.begun(self._prints.exactly(self._asked)[-1])
        return [name for name in names if name != log.key.session and self._waiting(self._open(name), self._asked)]

    def _revises(self, log: Log, branch: Branch) -> bool:
        """Whether the history retries the branch, edits it, or goes on from it by more than one reply."""
        shared = self._shared(branch)
        if shared == len(branch.entries) < self._length:
            return self._is_only_callers(log, branch) and distinctive(self._prints.messages(0, shared))
        # A first call may be a template, and a reply may be canned. What the caller went on to say is neither.
        own = [entry.original for entry in branch.entries[:shared] if entry.number > log.opening]
        if branch.rivals is None:
            return False
        if any(len(call.id) >= RANDOM_ID for message in own for call in message.view.calls):
            return True
        if not self._repeats(branch) and len(own) < DISTINCTIVE_MESSAGES:
            own = [message for message in own if message.view.role != "assistant"]
        return distinctive(own)

    def _was_planned(self, log: Log, branch: Branch) -> bool:
        """Whether the history has more of the branch than a start that anyone may have been given."""
        if self._repeats(branch):
            return branch.config.system == self._system
        shared = branch.entries[: self._shared(branch)]
        return len(shared) == len(branch.entries) or any(e.number > log.opening or e.view.reasoning for e in shared)

    def _trims(self, branch: Branch, stop: int) -> bool:
        """Whether the history before `stop` is the branch with older messages left out, or a summary in their place."""
        kept = self._shared_ending(branch, stop)
        ahead, dropped = self._hashes[: stop - kept], len(branch.entries) - kept
        if branch.rivals is None or kept <= branch.rivals.shared_ending or len(ahead) >= dropped:
            return False
        known = {entry.original.hash for entry in branch.entries}
        new, ending = sum(one not in known for one in ahead), self._prints.messages(stop - kept, stop)
        return new <= min(kept, SUMMARY_MESSAGES) and (distinctive(ending) if new else identifies(ending))

    def _in(self, log: Log, rivals: Rivals | None = None) -> Placement:
        return Placement(log, log, self._seen[log], self._own, rivals or self._rivals(log, []))

    def _apart(self, source: Log | None, origins: list[str] | None = None) -> Placement:
        target = Log(self._owner._replace(session=self._sessions.begin(self._own[-1])))
        return Placement(source or target, target, target.cursor, self._own, self._rivals(target, origins or []))

    def _rivals(self, target: Log, origins: list[str]) -> Rivals:
        rivals, log = Rivals(origins=origins), self._rival
        if log and log is not target and (branch := log.head):
            rivals.shared_ending = self._shared_ending(branch, self._length)
            if self._repeats(branch) and branch.config.system == self._system:
                rivals.twins = [log.key.session, *(branch.rivals.twins[:MOST_ATTEMPTS] if branch.rivals else ())]
        return rivals

    def _find(self, fingerprints: list[bytes], fresh: bool = True) -> Log | None:
        name = fingerprints and self._sessions.logs.store.find(self._owner.tenant, self._owner.user, fingerprints)
        return self._open(name, fresh) if name else None

    def _open(self, name: str, fresh: bool = True) -> Log:
        log = self._sessions.logs.open(self._owner._replace(session=name), fresh)
        with log.lock:
            self._seen[log] = log.cursor
        return log

    def _branches(self, log: Log) -> Iterator[Branch]:
        """The latest first."""
        with log.lock:
            branches = list(log.branches.values())
        return (branch for branch in reversed(branches) if branch.config.api == self._api)

    def _waiting(self, log: Log, length: int) -> Branch | None:
        """The branch whose last call had just so many of the history's messages."""
        ended = (branch for branch in self._branches(log) if 0 < len(branch.entries) == length)
        return next((branch for branch in ended if self._shared(branch) == length), None)

    def _repeats(self, branch: Branch) -> bool:
        return len(branch.entries) == self._length == self._shared(branch)

    def _shared(self, branch: Branch) -> int:
        if branch is self._history.candidate and self._history.shared == len(branch.entries):
            return self._history.shared
        return common_prefix([entry.original.hash for entry in branch.entries], self._hashes)

    def _shared_ending(self, branch: Branch, stop: int) -> int:
        return common_prefix([entry.original.hash for entry in reversed(branch.entries)], self._hashes[:stop][::-1])


def _before_last_reply(history: GivenHistory, length: int) -> int:
    """Zero if there is no reply. One that the caller has begun, for the model to finish, does not count."""
    at = length
    for is_reply in (True, False, True):
        while at and (history.message(at - 1).view.role == "assistant") == is_reply:
            at -= 1
    return at
