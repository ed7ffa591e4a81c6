"""What middleware is made of. Wrappers change one call; hooks change the run."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from worktop.agent.models import Model, OnText, Reply
from worktop.agent.run import Merge, Run
from worktop.agent.run_view import RunView
from worktop.agent.tools import Replaceable, Tool, ToolCall, ToolResult
from worktop.errors import InvalidInput
from worktop.formats import Json


@dataclass(frozen=True)
class ModelCall(Replaceable):
    """A call to the model, before the engine fits it."""

    run: RunView = field(repr=False)
    model: Model
    system: str
    """Changing it costs the whole cache. Prefer `instructions` for what varies."""
    messages: Sequence[Json] = field(repr=False)
    tools: Sequence[Tool]
    """The model may call only these."""
    output: Any = None
    """The type of the answer."""
    instructions: str = ""
    """They close this call, and are gone on the next."""
    notes: Sequence[str] = ()
    """Data that stays beside this turn until the next rewrite."""
    window: int | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    """Other fields of the request, such as `temperature` or `tool_choice`."""
    on_text: OnText | None = None
    """Takes the reply as it arrives, if the run is streamed."""

    def instruct(self, text: str | None) -> Self:
        return self.replace(instructions=f"{self.instructions}\n{text}".strip()) if text else self


@dataclass(frozen=True)
class Jump:
    """What a hook returns to steer the run. The hooks after it are skipped, except in `before_run`.

    - "end": `text` is the answer, in place of any reply.
    - "tools": run `calls`, each a name and its arguments, or else those of the reply.
    - "model": drop the reply, if there is one, and ask the model, with `text` as instructions.
    """

    to: Literal["end", "tools", "model"]
    text: str = ""
    calls: Sequence[tuple[str, Json]] = ()

    def __post_init__(self) -> None:
        if self.to not in ("end", "tools", "model"):
            raise InvalidInput(f"A hook can jump to the end, the tools or the model, not to {self.to!r}.")


Hook = Callable[[Run], Jump | Awaitable[Jump | None] | None]
AskModel = Callable[[ModelCall], Awaitable[Reply]]
RunTool = Callable[[ToolCall], Awaitable[ToolResult]]


@dataclass(frozen=True, kw_only=True)
class Middleware:
    """Hooks run in list order. The first wrapper in the list is the outermost."""

    before_run: Hook | None = None
    before_model: Hook | None = None
    after_model: Hook | None = None
    after_run: Hook | None = None
    on_exit: Callable[[Run], Awaitable[None] | None] | None = None
    """Called however a run ends: answered, paused, failed or cancelled. The session is free, and cannot be changed."""
    wrap_model: Callable[[ModelCall, Any], Reply | Awaitable[Reply]] | None = None
    wrap_tool: Callable[[ToolCall, Any], ToolResult | Awaitable[ToolResult]] | None = None
    tools: Sequence[Tool] = ()
    """Added to the agent's."""
    needs: Collection[str] = ()
    """Names of tools that the agent must have, so that a misspelt one cannot leave a tool unguarded."""
    state: Mapping[str, Merge] = field(default_factory=dict)
    first: bool = False
    """Goes ahead of the others, wherever it is listed."""


def _only(kind: str) -> Callable[[Callable[..., Any]], Middleware]:
    def decorator(function: Callable[..., Any]) -> Middleware:
        named: dict[str, Any] = {kind: function}
        return Middleware(**named)

    return decorator


before_run, before_model = _only("before_run"), _only("before_model")
after_model, after_run = _only("after_model"), _only("after_run")
wrap_model, wrap_tool = _only("wrap_model"), _only("wrap_tool")
