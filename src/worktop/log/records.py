"""What a session stores: one record for each call, pin, retraction, summary and step of an agent.

Records are MessagePack arrays, so a field may be added only at the end and with a default.
"""

import json
from typing import Any

import msgspec

from worktop.context.budget import Calibration
from worktop.context.caching import CacheState
from worktop.context.inputs import ContextItem, Summary
from worktop.errors import StoreError
from worktop.formats.base import TokenUsage


class _Record(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """Records hold no cycles, and a long session has enough of them to set off full collections."""


class NewMessage(_Record):
    number: int
    hash: bytes
    tokens: int
    body: bytes
    """The provider's own JSON."""


class Choice(_Record):
    """The tools that were chosen from a larger catalogue."""

    names: list[str]
    catalogue: bytes
    catalogue_size: int
    catalogue_tokens: int


class Added(_Record):
    """The ready tools that were added to a request's own."""

    names: tuple[str, ...]
    given: bytes
    """The hash of the request's own."""
    given_tokens: int | None = None


class RequestConfig(_Record):
    """What surrounds the history in a request. The parts are hashes of blobs that the session holds once."""

    api: str
    model: str
    counted_by: str
    system: bytes
    tools: bytes
    options: bytes
    system_tokens: int
    tools_tokens: int
    window: int
    reserve: int
    margin: int
    calibration: Calibration
    alternate: bool
    markers: bool
    choice: Choice | None = None
    added: Added | None = None

    @property
    def given_tools(self) -> bytes:
        """The hash of the request's own tools, before any were added or chosen."""
        return self.added.given if self.added else self.choice.catalogue if self.choice else self.tools

    @property
    def given_tools_tokens(self) -> int:
        if self.added and self.added.given_tokens is not None:
            return self.added.given_tokens
        return self.choice.catalogue_tokens if self.choice else self.tools_tokens


class Rivals(_Record):
    """For a call without a session: what other sessions it might be confused with."""

    twins: list[str] = []
    """The latest few whose last call was the same as this one. A retry and a stranger look alike."""
    shared_ending: int = 0
    """How many of its last messages another session's last call also ended with."""
    origins: list[str] = []
    """The twins that this call went on from. Since it may belong to any of them, it began a session of its own."""


class CallRecord(_Record, tag=0):
    time: float
    base: int | None
    """The branch that this history follows."""
    shared: int
    """How many of that branch's messages it starts with. Fewer than all makes a new branch."""
    added: list[int | NewMessage]
    reused: int
    """How many of that branch's items this call's plan starts with."""
    items: list[ContextItem]
    cached: int | None
    """How many of the plan's items repeat the last call's. None when not even the configuration does."""
    config: RequestConfig | None = None
    """None when it is the branch's."""
    blobs: dict[bytes, bytes] = {}
    rewrite: str | None = None
    remarks: list[str] = []
    cache: CacheState | None = None
    usage: dict[int, TokenUsage] = {}
    """What the provider reported for earlier calls, by their numbers. It has no record of its own, to save a write."""
    rivals: Rivals | None = None


class PinRecord(_Record, tag=1):
    time: float
    number: int
    pinned: bool


class RetractionRecord(_Record, tag=2):
    time: float
    number: int
    result: int | None
    """One result within the message, or None for all of the message."""
    correction: str | None


class RoundsRecord(_Record, tag=5):
    """What the gateway and a model exchanged behind one reply to a client."""

    time: float
    reply: bytes
    """A prefix hash, by which the store also finds the session."""
    messages: bytes
    """JSON."""


class StateChange(_Record):
    key: str
    appended: bool
    """Whether the value is a list to add to the key's list, rather than its new value."""
    value: bytes
    """JSON."""

    def apply(self, state: dict[str, Any]) -> None:
        """Values are replaced and never edited, so a shallow copy of a state is a snapshot."""
        value = json.loads(self.value)
        state[self.key] = [*state.get(self.key, ()), *value] if self.appended else value


class RunRecord(_Record, tag=8):
    """A step of an agent's run. Only the holder of the session's lease writes one, and writing one renews the lease."""

    time: float
    holder: str
    until: float
    """When the lease ends. Zero gives it up."""
    api: str
    counted_by: str = ""
    added: list[int | NewMessage] = []
    """Adding a message forgets the finished calls and the approvals, which belong to the reply before it."""
    state: list[StateChange] = []
    spent: dict[str, int] = {}
    finished: dict[int, bytes] = {}
    """Results, as JSON, by their call's place in the last reply, while others are still awaited."""
    approvals: bytes | None = None
    """The calls that wait for a person, as JSON. None leaves them as they are."""


class SummaryRecord(_Record, tag=20):
    time: float
    summary: Summary | None
    """None if a message that it read was retracted meanwhile."""
    read: int
    wrote: int
    """Tokens."""
    cost: float | None
    """USD, if the summariser's prices are known."""
    failure: str | None = None


Record = CallRecord | PinRecord | RetractionRecord | RoundsRecord | RunRecord | SummaryRecord

encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Record).decode


def decode(body: bytes) -> Record:
    try:
        record: Record = _decode(body)
    except msgspec.DecodeError as error:
        raise StoreError(f"A stored record is damaged, or comes from a newer worktop: {error}") from error
    return record
