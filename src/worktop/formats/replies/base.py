"""One reply to a client, made of one or more *rounds*, each of which is a provider's reply.

There is more than one round when the model calls a *hidden* tool, which the client does not know. The client sees
everything else of every round, as it arrives. An event that needs no change is relayed byte for byte.
"""

from collections.abc import Collection
from typing import Any, ClassVar, Literal, Protocol

from worktop.formats.base import Call, Json, MessageEdit, View
from worktop.formats.events import Splitter, data_of, event_of
from worktop.formats.overflow import overflow_in

MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
"""What reading a provider's JSON raises when it has an unexpected shape."""

StopReason = Literal["finished", "paused", "length", "refused", "failed"]
"""Only a finished reply is whole. The provider goes on with a paused one if it is sent back as it is."""


class _Messages(Protocol):
    """What a reader needs of its format."""

    def view(self, message: Json) -> View: ...

    def apply(self, message: Json, form: MessageEdit) -> list[Json]: ...


class ReplyReader:
    """As it stands, it relays a reply without reading it. A format's own reader fills in the last methods."""

    output_field: ClassVar[str] = "output_tokens"
    no_tools: ClassVar[Any] = "none"
    """The `tool_choice` that forbids calls."""

    def __init__(self, fmt: _Messages, request: Json) -> None:
        self.fmt, self.request = fmt, request
        self.rounds: list[Json] = []
        """The bodies of the rounds before this one."""
        self.hidden: Collection[str] = ()
        self.streamed_id: str | None = None
        """The id that a stream opened with and has to keep, in a format where ids lead to state at the provider."""
        self._opened = False
        self.begin()

    def begin(self) -> None:
        """Start a round, or start it again."""
        self.body: Json = {}
        """This round so far, as it would be if it were not streamed."""
        self.overflow: bytes | None = None
        """The event that refused this round as too long before any of it was shown. It is not relayed."""
        self.failed = self.ended = False
        self._resumed, self._hid = self._opened, False
        self._splitter, self._closing = Splitter(), list[bytes]()

    def feed(self, chunk: bytes) -> bytes:
        """What the client is to see now. An empty chunk ends the round."""
        return b"".join(map(self._relayed, self._splitter.feed(chunk)))

    def add(self, data: Json) -> str:
        """`feed`, for an event that an SDK has parsed, when there is no client to relay it to. Returns its text."""
        self._read(data)
        return self._text_in(data)

    def close(self) -> bytes:
        """The events that end the stream. Where they depend on what comes next, `feed` holds them back."""
        return b"".join(self._closing)

    def _relayed(self, event: bytes) -> bytes:
        if self.overflow:
            self._closing.append(event)
            return b""
        if (data := data_of(event)) is None:
            if self._closing:
                self._closing.append(event)
            return b"" if self._closing else event
        if data.get("error") or data.get("type") in ("error", "response.failed"):
            if not self._has_output() and overflow_in(self._error_in(data, event)):
                self.overflow = event
                return b""
            self.failed = True
        try:
            shown = self._read(data)
        except MALFORMED:  # the client may know better what to make of it
            return event
        self._opened = self._opened or data.get("type") != "ping"
        events = b"".join(event if one is data else event_of(one) for one in shown)
        if self.ended and self.altered and not self.failed:
            self._closing.append(events)
            return b""
        return events

    @property
    def altered(self) -> bool:
        """Whether the client sees anything but this round as it is."""
        return self._hid or self._resumed or bool(self.rounds)

    def take(self, body: Json) -> None:
        """A round that was not streamed."""
        self.body = body
        self._hid = bool(self.hidden) and any(call.name in self.hidden for call in self.calls())
        self.ended = True

    def calls(self) -> list[Call]:
        """Those that wait for a result. The provider may have run some itself."""
        views = [self.fmt.view(message) for message in self.messages(self.body)]
        answered = {result.call_id for view in views for result in view.results}
        return [call for view in views for call in view.calls if call.id not in answered]

    def usage(self) -> Json | None:
        """What the client is told: this round's input, which is the size of its context, and every round's output."""
        usage = self.body.get("usage")
        if not isinstance(usage, dict):
            return None
        earlier = sum((body.get("usage") or {}).get(self.output_field) or 0 for body in self.rounds)
        return usage | {name: usage[name] + earlier for name in (self.output_field, "total_tokens") if usage.get(name)}

    def _error_in(self, data: Json, event: bytes) -> bytes:
        return event

    def _read(self, data: Json) -> list[Json]:
        """Add an event to `body`, and return those to show for it: `data` itself if it needs no change."""
        return [data]

    def _text_in(self, data: Json) -> str:
        return ""

    def _has_output(self) -> bool:
        return self._opened

    @property
    def stop_reason(self) -> StopReason:
        """Why this round ended."""
        return "finished"

    def messages(self, body: Json) -> list[Json]:
        """A round as it joins a history."""
        return []

    def answer(self) -> list[Json]:
        """This round as the agent stores it. Raises one of `MALFORMED` if the body holds no reply."""
        return self.messages(self.body)

    def merged(self) -> Json:
        """The body that the client sees."""
        return self.body

    def failure(self, error: Json) -> bytes:
        """The event that ends a stream with an error."""
        return event_of({"error": error})
