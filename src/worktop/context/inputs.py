"""What a plan is made from (`PlanInput`), and what it is made of (`ContextItem`)."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import msgspec

from worktop.context.caching import CacheState
from worktop.context.history import Entry
from worktop.context.needs import Gathered
from worktop.formats import Call, Format, MessageEdit
from worktop.settings import Settings, ToolRule
from worktop.tokens import Counter, Model

Layer = Literal["pinned", "digest", "history", "notes", "instructions"]

_DEFAULT_RULE = ToolRule()


class Ref(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """Where a selected note came from, so that it is not repeated and can be withdrawn."""

    kind: Literal["memory", "passage", "recall", "summary", "attachments"]
    id: str = ""
    number: int = 0
    """The number that a passage is cited by."""
    mark: bytes = b""
    """Tells the passages of one document apart."""


class ContextItem(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """One thing in the window: a message of the history in some form, or a text of ours. A plan is a list of them."""

    layer: Layer
    at: int
    """The message's place in the history. For a text, the latest place that it depends on, or -1 for none."""
    tokens: int
    edit: MessageEdit | None = None
    text: str | None = None
    quotes: tuple[int, ...] = ()
    """The places of the messages that a text draws on."""
    refs: tuple[Ref, ...] = ()

    @property
    def whole(self) -> bool:
        """Whether this is a message of the history that still says all that it said."""
        return self.text is None and (self.edit is None or self.edit.whole)


class Summary(msgspec.Struct, array_like=True, omit_defaults=True):
    """What a model wrote of the messages before `stop`; or, of a long paste, only of the last of them."""

    stop: int
    content_hash: bytes
    """A hash of the messages that it read."""
    sections: list[list[str]]
    """The lines under each heading. Empty after a try that failed."""
    paste: bool = False


def size(items: Iterable[ContextItem]) -> int:
    return sum([item.tokens for item in items])


@dataclass
class PlanInput:
    entries: Sequence[Entry]
    fmt: Format
    model: Model
    counter: Counter
    counter_name: str
    settings: Settings
    room: int
    """Tokens that the items may take."""
    fixed_tokens: int
    """Of the system prompt and tools."""
    now: float
    gathered: Gathered
    pins: Set[int] = frozenset()
    """Entry numbers."""
    recall_tool: str | None = None
    """The name of a tool in the request with which the model can open a handle."""
    summaries: Sequence[Summary] = ()
    """All that the log holds, whichever history they read."""
    has_compactor: bool = False
    shaped_tools: Set[str] = frozenset()
    """The tools for which the user gave a shaper."""
    counted: tuple[int, int] = (0, 0)
    """How many of the first entries have been added up already, and their tokens."""
    cache: CacheState | None = None
    """As the last call of this history left it."""

    @cached_property
    def history_tokens(self) -> int:
        length, tokens = self.counted
        return tokens + sum(map(self.tokens, self.entries[length:]))

    def tokens(self, entry: Entry) -> int:
        if entry.counted_by == self.counter_name:
            return entry.tokens
        message = entry.message
        return message.derived(self.counter_name, lambda: self.counter.message(message.raw))

    def text_tokens(self, at: int, text: str) -> int:
        """Of a text that the message at `at` holds, or holds in some form."""
        key = self.counter_name, len(text), hash(text)
        return self.entries[at].message.derived(key, lambda: self.counter.text(text))

    def handles(self, span: range) -> str:
        """As in "#3-#9"."""
        return "-".join(dict.fromkeys(self.entries[at].handle() for at in (span[0], span[-1])))

    def rule(self, call: Call | None) -> ToolRule:
        return self.settings.tools.get(call.name, _DEFAULT_RULE) if call else _DEFAULT_RULE

    def message_item(self, at: int, edit: MessageEdit | None = None) -> ContextItem:
        """A message of the history as an item."""
        entry = self.entries[at]
        if edit is None or not edit.why:
            return ContextItem("history", at, self.tokens(entry))
        tokens = entry.message.derived(
            (self.counter_name, hash(msgspec.msgpack.encode(edit))),
            lambda: sum(map(self.counter.message, self.fmt.apply(entry.message.raw, edit))),
        )
        return ContextItem("history", at, tokens, edit)

    def text_item(
        self, layer: Layer, at: int, text: str, quotes: tuple[int, ...] = (), refs: tuple[Ref, ...] = ()
    ) -> ContextItem:
        """A text of ours as an item."""
        return ContextItem(
            layer, at, self.counter.message(self.fmt.user_message(text)), text=text, quotes=quotes, refs=refs
        )
