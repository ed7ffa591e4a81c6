"""What worktop's own agent, gateway and commands need of an engine. None of it is public."""

import time
from collections.abc import Callable, Sequence

from worktop.framer import Framer
from worktop.log.expiry import Expiry
from worktop.log.keys import key_for
from worktop.log.logs import Logs
from worktop.log.rounds import Rounds
from worktop.log.turn import Turn
from worktop.session import Session
from worktop.settings import duration
from worktop.stores import Key, SessionInfo
from worktop.tokens import Api
from worktop.wire.base import expect


class Internals:
    def __init__(
        self, logs: Logs, expiry: Expiry, framer: Framer, clock: Callable[[], float], *, summarizes: bool
    ) -> None:
        self._logs, self._expiry, self._framer, self._clock = logs, expiry, framer, clock
        self.summarizes = summarizes
        self.rounds = Rounds(logs, clock)
        """The calls and results that a gateway keeps from its clients."""

    def turn(self, session: str, *, user: str | None, api: Api, lease: float) -> Turn:
        """An agent's hold on a session, not yet taken."""
        key = key_for(None, user, expect(session, str, "session"))
        return Turn(self._logs, key, api, lease, self._clock, self._framer.counter)

    def session_at(self, key: Key) -> Session:
        """A session by its key in `store.sessions`, whoever it belongs to."""
        return Session(self._logs, key, self._clock)

    def idle(self, idle_for: float | str) -> list[SessionInfo]:
        """Everyone's sessions that have been idle this long, in seconds or as in "24h"."""
        return self._logs.store.sessions(None, None, before=time.time() - duration(idle_for))

    def prune(self, idle: Sequence[SessionInfo]) -> int:
        """Drop the sessions that `idle` listed, except any that were used since. Returns how many."""
        return self._expiry.prune(idle)
