"""What the planner knows of any wire format: it reads a message through a `View` and changes it through a `Form`.

The provider's own JSON stays the truth. Applying a form copies only what it changes, so unknown fields and blocks
travel along.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Container, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import msgspec

from worktop.errors import InvalidInput
from worktop.tokens import Api

Json = dict[str, Any]
Role = Literal["system", "user", "assistant", "tool"]

NO_RESULT = "[No result was recorded for this call.]"
OUTPUT_LIMITS = ("max_completion_tokens", "max_output_tokens", "max_tokens")
_LOSSY = {"excerpted", "cleared", "attachments left out", "orphaned result"}


class Call(NamedTuple):
    id: str
    name: str
    arguments: str
    custom: bool = False
    """Responses answers a custom tool's call with an item of another type."""

    def parsed(self) -> Json | None:
        """The arguments, or None if the model did not write a JSON object."""
        try:
            arguments = json.loads(self.arguments or "{}")
        except ValueError, RecursionError:
            return None
        return arguments if isinstance(arguments, dict) else None

    def as_object(self) -> Json:
        """For a format that takes nothing else."""
        return {"input": self.arguments} if (arguments := self.parsed()) is None else arguments


class Result(NamedTuple):
    call_id: str
    text: str


class View(msgspec.Struct, frozen=True, gc=False):
    role: Role
    text: str = ""
    """The message's own words, without calls, results or reasoning."""
    calls: Sequence[Call] = ()
    results: Sequence[Result] = ()
    reasoning: bool = False
    """Carries reasoning that the provider signed."""
    attachments: bool = False
    """Carries images, files or other blocks that are not text."""
    anchored: bool = False
    """The provider reads state from it, so it never leaves the window."""
    hides_calls: bool = False
    """Stands for calls that only the provider can see, or of a kind that only it knows."""
    awaits_server: bool = False
    """A tool on the provider's side is still running, and no text may follow until it ends."""
    resumes: bool = False
    """Holds the result of such a tool, which an earlier reply called."""
    invalid: bool = False
    """The provider would refuse it as it is. Applying any form repairs it."""

    @property
    def all_text(self) -> str:
        """Its results, its own words and its calls' arguments."""
        return "\n".join(filter(None, [*(r.text for r in self.results), self.text, *(c.arguments for c in self.calls)]))


class Form(msgspec.Struct, omit_defaults=True):
    """How a message is shown when not as it came. Calls and results are numbered from 0 within the message."""

    why: list[str] = []
    text: str | None = None
    results: dict[int, str] = {}
    arguments: dict[int, str] = {}
    ids: dict[int, str] = {}
    orphans: list[int] = []
    """Results to leave out, because they answer no call."""
    unanswered: list[Call] = []
    """Calls to answer with a stub, after this message."""
    aside: str | None = None
    """A user message to follow this one."""
    no_reasoning: bool = False
    no_attachments: bool = False

    @property
    def whole(self) -> bool:
        """Whether the message, in this form, still says all that it said."""
        return _LOSSY.isdisjoint(self.why)


class Wire(ABC):
    api: ClassVar[Api]
    field: ClassVar[str] = "messages"
    """Where a request holds its messages."""
    system_field: ClassVar[str | None] = None
    """Where it holds a system prompt apart from them."""
    split_turns: ClassVar[bool] = True
    """Whether assistant messages in a row make one turn."""
    cache_markers: ClassVar[tuple[str, ...]] = ("prompt_cache_breakpoint",)
    reasoning_items: ClassVar[bool] = False
    """Whether reasoning is a message of its own, which the reply that it led to must follow."""
    strict_ids: ClassVar[bool] = True
    """Whether call ids must be unique within a request."""

    @abstractmethod
    def view(self, message: Json) -> View:
        """Raises `InvalidInput` with a text that starts with the path to the field."""

    @abstractmethod
    def _edit(self, message: Json, form: Form) -> Json | None:
        """The message in this form, or None if nothing is left of it."""

    @abstractmethod
    def call(self, call: Call) -> Json:
        """As a reply holds it."""

    @abstractmethod
    def results(self, results: Sequence[Result], failed: Container[int] = ()) -> list[Json]:
        """The messages that answer a reply's calls. `failed` holds the places of errors, which a format may mark."""

    def _stub(self, call: Call) -> Json:
        return self.results([Result(call.id, NO_RESULT)])[0]

    def apply(self, message: Json, form: Form) -> list[Json]:
        edited = self._edit(message, form)
        return [
            *([edited] if edited else []),
            *map(self._stub, form.unanswered),
            *([self.user_message(form.aside)] if form.aside else []),
        ]

    def user_message(self, text: str) -> Json:
        return {"role": "user", "content": text}

    @abstractmethod
    def tool(self, name: str, description: str, parameters: Json) -> Json:
        """A tool's definition."""

    def items(self, request: Mapping[str, Any]) -> Sequence[Any]:
        """A request's messages, system messages included."""
        items = request.get(self.field)
        if not isinstance(items, list | tuple):
            raise InvalidInput(f"{self.field}: expected a list of messages, got {kind_of(items)}.")
        return items

    def split(self, request: Mapping[str, Any]) -> tuple[list[Any], Sequence[Any]]:
        """The leading system messages, and the history after them."""
        items = self.items(request)
        count = next((at for at, item in enumerate(items) if not self._is_system_prompt(item)), len(items))
        return list(items[:count]), items[count:]

    def _is_system_prompt(self, item: Any) -> bool:
        return isinstance(item, Mapping) and item.get("role") in ("system", "developer") and "content" in item

    def held_by_provider(self, request: Mapping[str, Any]) -> str | None:
        """The field by which this request's history lives at the provider, if it does."""
        return None


def expect[T](value: Any, kind: type[T], path: str) -> T:
    if not isinstance(value, kind):
        raise InvalidInput(f"{path}: expected {kind_of(kind())}, got {kind_of(value)}.")
    return value


def role_of(message: Json, roles: Mapping[str, Role]) -> Role:
    role = expect(message.get("role"), str, "role")
    if role not in roles:
        raise InvalidInput(f"role: expected one of {', '.join(roles)}, got {role[:40]!r}.")
    return roles[role]


def kind_of(value: Any) -> str:
    names = {type(None): "nothing", str: "a string", list: "a list", dict: "an object", int: "a number"}
    return names.get(type(value), f"a {type(value).__name__}")
