"""What the planner knows of any format: it reads a message through a `View` and changes it by a `MessageEdit`.

The provider's own JSON stays the truth. Applying a form copies only what it changes, so unknown fields and blocks
travel along.
"""

import json
import secrets
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import msgspec

from worktop.errors import InvalidInput

Json = dict[str, Any]
Role = Literal["system", "user", "assistant", "tool"]

NO_RESULT = "[No result was recorded for this call.]"
OUTPUT_LIMITS = ("max_completion_tokens", "max_output_tokens", "max_tokens")
_LOSSY = {"excerpted", "cleared", "attachments left out", "fields left out", "shaped", "orphaned result"}


class Call(NamedTuple):
    id: str
    name: str
    arguments: str
    custom: bool = False
    """Responses answers a custom tool's call with an item of another type."""
    built_in: bool = False
    """The provider defines the tool, and has items of its own for its calls and results."""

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


class CallResult(NamedTuple):
    call_id: str
    text: str


class View(msgspec.Struct, frozen=True, gc=False):
    role: Role
    text: str = ""
    """The message's own words, without calls, results or reasoning."""
    calls: Sequence[Call] = ()
    results: Sequence[CallResult] = ()
    reasoning: bool = False
    """Carries reasoning that the provider signed."""
    attachments: bool = False
    """Carries images, files or other blocks that are not text."""
    anchored: bool = False
    """The provider reads state from it, so it never leaves the window."""
    hides_calls: bool = False
    """Stands for calls that only the provider can see, or of a kind that only it knows; or answers such a call."""
    awaits_server: bool = False
    """A tool on the provider's side is still running, and no text may follow until it ends."""
    resumes: bool = False
    """Goes on with such a tool, which an earlier reply called."""
    invalid: bool = False
    """The provider would refuse it as it is. Applying any form repairs it."""
    sets: Sequence[str] = ()
    """Names what it sets for the rest of the conversation. The latest message to set each stays in the window."""
    running: Sequence[str] = ()
    """The ids of its calls or results that may get a result in a later turn."""
    from_code: bool = False
    """A program on the provider's side made its calls, and parses their results."""
    needs_reasoning: bool = False
    """The provider refuses it without the reasoning that led to it."""

    @property
    def all_text(self) -> str:
        """Its results, its own words and its calls' arguments."""
        return "\n".join(filter(None, [*(r.text for r in self.results), self.text, *(c.arguments for c in self.calls)]))


class MessageEdit(msgspec.Struct, omit_defaults=True):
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
    follow_up: str | None = msgspec.field(default=None, name="aside")
    """A user message to follow this one."""
    no_reasoning: bool = False
    no_attachments: bool = False
    bare_results: list[int] = []
    """Results that lose their attachments while the others of the message keep theirs."""

    @property
    def whole(self) -> bool:
        """Whether the message, in this form, still says all that it said."""
        return _LOSSY.isdisjoint(self.why)


class Reasoning(NamedTuple):
    text: str
    signature: str | None = None


class Attachment(NamedTuple):
    source: Any
    """The framework's own part."""
    kind: str
    """Anything but "image" or "audio" is a file."""
    address: str
    """A URL, a `data:` URL or a file's id."""
    detail: str | None = None


class NeutralMessage(msgspec.Struct):
    """A message in no format. A tool's result is a message of its own, whose text is the result.

    Only the adapters for other frameworks fill the fields after `call_id`.
    """

    role: Role
    text: str = ""
    calls: Sequence[Call] = ()
    call_id: str = ""
    reasoning: Sequence[Reasoning] = ()
    attachments: Sequence[Attachment] = ()
    blocks: Sequence[Json] = ()
    """Whatever else the provider put in a reply, such as calls to its own tools, in its own JSON."""
    marked: bool = False
    """Carries a cache marker of the application's own."""


class TokenUsage(NamedTuple):
    input: int | None
    """The whole prompt, cached parts included. None if it was not reported."""
    output: int = 0
    cached: int = 0
    """Of the input, what was read from the cache."""
    written: int = 0
    """Of the input, what was written to it."""
    written_long: int | None = None
    """Of that, what was written for the longer lifetime. None if the provider does not say."""
    reports_cache: bool = False
    """Whether it says anything about the cache. A server that does not may have one all the same."""
    reasoning: int = 0
    """Of the output."""


def new_call_id() -> str:
    return secrets.token_hex(5)[:9]  # the one length that Mistral's template takes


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
