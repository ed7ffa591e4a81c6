"""A run as tools and middleware see it, and what it gives back."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import pydantic_core

from worktop.agent.lease import SessionLease
from worktop.agent.models import Model, Reply
from worktop.agent.tools import Approval, ToolCall, ToolResult
from worktop.agent.usage import Usage, spent_if_cut_off, spent_on
from worktop.engine import Engine
from worktop.errors import InvalidInput
from worktop.fitted import Fitted
from worktop.formats import Json, content
from worktop.log.records import StateChange
from worktop.report import Report

if TYPE_CHECKING:
    from worktop.memory import Memories

Merge = Literal["replace", "append"] | Callable[[Any, Any], Any]
"""How a new value joins a key of the state. A function takes the old value, or None, and the new one."""

Input = str | list[Json]
"""What the user said: text, or content parts in the model's own format."""


class _State(Mapping[str, Any]):
    def __init__(self, lease: SessionLease) -> None:
        self._lease = lease

    def __getitem__(self, key: str) -> Any:
        return copy.deepcopy(self._lease.state[key])

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._lease.state))

    def __len__(self) -> int:
        return len(self._lease.state)

    def __setitem__(self, key: str, value: Any) -> None:
        raise TypeError(f"Write the state with run.update({key}=...), in a tool or a hook.")

    def __repr__(self) -> str:
        return repr(self._lease.state)


@dataclass(eq=False)
class Run:
    """One turn of a session. Tools and hooks get this; wrappers get a `RunView` of it."""

    engine: Engine = field(repr=False)
    session: str
    user: str | None
    context: Mapping[str, Any] = field(repr=False)
    """Of this request only. It is never stored, and never shown to the model."""
    input: Input | None
    """A `before_run` hook may change it before it is stored, or drop it with None. None in a resumed run."""
    workflow: str | None
    _lease: SessionLease = field(repr=False)
    _merge: Mapping[str, Merge] = field(repr=False)
    reply: Reply | None = None
    """The model's latest. `after_model` and `after_run` hooks may change it before it is stored."""
    results: list[tuple[ToolCall, ToolResult]] = field(default_factory=list)
    """The tool calls that have finished in this run, step by step in the order asked."""
    scratch: dict[Any, Any] = field(default_factory=dict, repr=False)
    """For a middleware's own notes about this run. It is not stored."""
    fitted: list[Fitted] = field(default_factory=list, repr=False)
    """What the engine made of each model call."""
    _spent: Counter[str] = field(default_factory=Counter, repr=False)

    @property
    def state(self) -> Mapping[str, Any]:
        return _State(self._lease)

    @property
    def memory(self) -> Memories:
        return self.engine.memory.of(self.user, session=self.session, workflow=self.workflow, exists=self._lease.exists)

    @property
    def messages(self) -> Sequence[Json]:
        """The whole conversation, in the format of the session's first model."""
        return tuple(self._lease.messages)

    @property
    def text(self) -> str:
        """The text of `input`."""
        return content.read(self.input, "input")[0]

    @property
    def usage(self) -> Usage:
        return Usage(**self._spent)

    @property
    def session_usage(self) -> Usage:
        return Usage(**self._lease.spent)

    def update(self, values: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        """Write to the state, by each key's merge rule. Values are stored as JSON."""
        for key, value in {**(values or {}), **named}.items():
            self._lease.change(lambda state: self._merged(state, key, value))  # noqa: B023 - it is called at once

    def _merged(self, state: Json, key: str, value: Any) -> StateChange:
        rule = self._merge.get(key, "replace")
        if callable(rule):
            value = rule(copy.deepcopy(state.get(key)), value)
        elif rule == "append" and not isinstance(value, list):
            value = [value]
        try:
            if not isinstance(key, str):
                raise ValueError("a key must be text")
            return StateChange(key, rule == "append", pydantic_core.to_json(value))
        except ValueError as error:
            raise InvalidInput(f"state[{key!r}] cannot be stored as JSON: {error}") from error

    def spend(self, amounts: Mapping[str, int]) -> None:
        """Count fields of `Usage` against this run and its session."""
        self._spent.update(amounts)
        self._lease.spend(amounts)

    async def ask(self, model: Model, prompt: str) -> str:
        """One question to a model, outside the conversation and the stream. It counts in `usage`."""
        fmt = model.fmt
        request = fmt.agent_request("", [fmt.user_message(prompt)], [], None)
        limit = {fmt.limit_field: 1024} if fmt.needs_limit else {}
        tokens = len(prompt.encode(errors="replace")) // 4
        with spent_if_cut_off(self.spend, model, lambda: tokens):
            reply = await model.send({"model": model.name} | limit | request | model.options, session=self.session)
        self.spend(spent_on(model, reply, lambda: tokens))
        return reply.finished().text


@dataclass(frozen=True, slots=True)
class Result:
    text: str
    session: str
    output: Any = None
    """The answer as the agent's `output` type."""
    approvals: Sequence[Approval] = ()
    """If there are any, the run is paused: see `Agent.resume`."""
    state: Mapping[str, Any] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    calls: Sequence[tuple[ToolCall, ToolResult]] = ()
    _fitted: Sequence[Fitted] = field(default=(), repr=False)

    @property
    def reports(self) -> list[Report]:
        """One for each model call."""
        return [fitted.report for fitted in self._fitted]


@dataclass(frozen=True, slots=True)
class Event:
    kind: Literal["text", "reset", "tool_call", "tool_result", "done"]
    """After "reset", the text since the last tool call is void: its reply failed or was turned down."""
    text: str = ""
    """A piece of the reply, or a tool's result."""
    call: ToolCall | None = None
    result: Result | None = None
    """With "done"."""
