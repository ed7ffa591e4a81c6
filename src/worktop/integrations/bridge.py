"""Between a framework's messages and the engine.

Going in, each message is read and serialized in the model's wire format. The engine counts, plans and logs that, but
the framework writes the request that is sent. Coming out, a message that the engine left alone is the framework's own
object, and any other is that object with an `Edit` applied. So whatever a reading overlooks still reaches the model.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from worktop.engine import Engine
from worktop.fitted import Fitted, origins_of
from worktop.formats import FORMATS, Json, tool_name
from worktop.formats.base import NeutralMessage, TokenUsage
from worktop.formats.content import last_marker
from worktop.formats.markers import FRAMEWORK_LIFETIME, FRAMEWORK_MARKS
from worktop.formats.tools import allowed_tools
from worktop.integrations.edits import Edit, SerializedMessage, edits_of
from worktop.retrieval import ready
from worktop.tokens import model_facts


class MessageAdapter[M](Protocol):
    """How one framework's messages are read and edited."""

    def read(self, message: M) -> NeutralMessage: ...

    def edited(self, message: M | None, edit: Edit) -> M:
        """A copy of `message` with the edit made, or else a new message."""


class SessionScope(NamedTuple):
    session: str | None
    user: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Request[T]:
    """What a model call holds besides its history."""

    api: str
    model: str
    system: str = ""
    tools: Sequence[tuple[T, Json]] = ()
    """Each of the framework's tools, and its definition."""
    tool_choice: Any = None
    """A name, several, or an object that holds some. Those tools are always sent."""
    schemas: Sequence[Any] = ()
    """What the framework sends whichever tools are chosen: the output's schema, output tools, handoffs."""
    output_limit: int | None = None
    window: int | None = None
    """As the framework knows it. It serves only for a model that the engine does not know."""
    own_markers: bool = False
    """The application sets cache markers, so the engine adds none."""
    held: Json | None = None
    """The fields by which the provider holds the history."""


class Window[M, T](NamedTuple):
    messages: list[M]
    tools: list[T]
    system_marker: Json | None
    fitted: Fitted


def fit[M, T](
    engine: Engine,
    scope: SessionScope,
    request: Request[T],
    adapter: MessageAdapter[M],
    messages: Sequence[M],
    **options: Any,
) -> Window[M, T]:
    fmt = FORMATS[request.api]
    history = [SerializedMessage(neutral, fmt.serialize(neutral)) for neutral in map(adapter.read, messages)]
    if any(one.neutral.marked for one in history):
        request = replace(request, own_markers=True)
    items = [item for one in history for item in one.items]
    fitted, tools = fit_serialized(engine, scope, request, items, **options)
    if (origins := origins_of(fitted)) is None:
        return Window(list(messages), tools, None, fitted)

    shown = list(messages[: len(fmt.split({fmt.field: items})[0])])  # they are part of the system prompt
    for at, edit in edits_of(fmt, history, fmt.split(fitted.request)[1], origins):
        if edit:
            shown.append(adapter.edited(None if at is None else messages[at], edit))
        elif at is not None:
            shown.append(messages[at])
    return Window(shown, tools, last_marker(fitted.request.get(fmt.system_field or "")), fitted)


def fit_serialized[T](
    engine: Engine, scope: SessionScope, request: Request[T], items: Sequence[Any], **options: Any
) -> tuple[Fitted, list[T]]:
    """Fit a history that is in the wire format already. Returns the tools to send as well."""
    if engine.settings.window is None and model_facts(request.model).window is None:
        options.setdefault("window", request.window)
    fitted = engine.fit(_body(request, items), api=request.api, session=scope.session, user=scope.user, **options)
    return fitted, _chosen(request.tools, fitted)


def ready_tools(engine: Engine, names: Sequence[str] | None) -> list[Json]:
    """Each with `name`, `description` and `parameters`."""
    if names is None:
        names = ("recall", "find_tools") if engine.settings.max_tools else ("recall",)
    return list(map(ready.definition, names))


def answer(fitted: Fitted | None, name: str, arguments: str | Mapping[str, Any]) -> str:
    """`fitted` is None when a run is resumed in a process that did not fit the model's call."""
    if fitted is None:
        return "This call was made before the application restarted. Make it again."
    return fitted.answer(name, arguments) if fitted.session else f"Error: {name} is not available in this conversation."


def user_in(context: Any) -> str | None:
    """The `user_id` of an application's context, as a field or a key."""
    user = context.get("user_id") if isinstance(context, Mapping) else getattr(context, "user_id", None)
    return None if user is None else str(user)


def reported(tokens: int, cached: int, written: int, written_long: int | None = None) -> TokenUsage:
    """A framework's counts of the input. It gives zeros where a server says nothing of its cache."""
    return TokenUsage(tokens, 0, cached, written, written_long, reports_cache=bool(cached or written))


def _body[T](request: Request[T], items: Sequence[Any]) -> Json:
    fmt = FORMATS[request.api]
    body = {"model": request.model} | fmt.request(request.system, items, [one for _, one in request.tools])
    if choice := request.tool_choice:
        names = [choice] if isinstance(choice, str) else choice if isinstance(choice, list) else ()
        body["tool_choice"] = choice if isinstance(choice, dict) else allowed_tools(names)
    body |= FRAMEWORK_LIFETIME
    # In Chat Completions, frameworks drop Claude's markers from results.
    if request.own_markers or fmt.routed:
        body |= FRAMEWORK_MARKS
    if request.output_limit:
        body[fmt.limit_field] = request.output_limit
    if request.schemas:
        body |= fmt.output_format({"type": "json_schema", "name": "output", "schema": {"anyOf": [*request.schemas]}})
    return body | (request.held or {})


def _chosen[T](tools: Sequence[tuple[T, Json]], fitted: Fitted) -> list[T]:
    """In the engine's order, which keeps the cache. A provider's own tool may have no name, and always stays."""
    places = {tool_name(tool): at for at, tool in enumerate(fitted.request.get("tools") or ())}
    named = [(tool_name(definition), tool) for tool, definition in tools]
    kept = [(places.get(name, -1), tool) for name, tool in named if name is None or name in places]
    return [tool for _, tool in sorted(kept, key=lambda pair: pair[0])]
