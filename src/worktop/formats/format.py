"""A wire format: all that is particular to one API. Three methods are required, and the rest have cautious defaults."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Container, Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, ClassVar

from worktop.errors import InvalidInput, SettingsError
from worktop.formats import blocks, content
from worktop.formats.base import (
    NO_RESULT,
    Call,
    CallResult,
    Json,
    MessageEdit,
    NeutralMessage,
    TokenUsage,
    View,
    expect,
    kind_of,
)
from worktop.formats.countable import Countable, Markup
from worktop.formats.replies.base import ReplyReader
from worktop.formats.shapes import as_count, as_json, as_list


class Format(ABC):
    api: ClassVar[str]
    """The name that `api=` takes, and that sessions store."""
    field: ClassVar[str] = "messages"
    """Where a request holds its messages."""
    system_field: ClassVar[str | None] = None
    """Where it holds a system prompt apart from them."""
    options: ClassVar[tuple[str, ...]] = ()
    """Its other fields that shape a reply or take tokens. The rest may hold secrets, so they are not stored."""
    limit_field: ClassVar[str] = "max_tokens"
    """Where it limits the reply."""
    needs_limit: ClassVar[bool] = False
    """Whether the provider refuses a request without that."""
    split_turns: ClassVar[bool] = False
    """Whether assistant messages in a row make one turn."""
    reasoning_items: ClassVar[bool] = False
    """Whether reasoning is a message of its own, which the reply that it led to must follow."""
    strict_ids: ClassVar[bool] = False
    """Whether call ids must be unique within a request."""
    text_type: ClassVar[str] = "text"
    """The type of a text part in a user's message."""
    cache_markers: ClassVar[tuple[str, ...]] = ()
    fetching_options: ClassVar[tuple[str, ...]] = ()
    """Fields with which the provider adds to the prompt itself, so that its usage says nothing about our count."""
    routed: ClassVar[bool] = False
    """Whether it carries any maker's models, which brings their chat templates and their cache markers."""
    brief_calls: ClassVar[bool] = False
    """Whether GPT models are shown calls and tools in their shorter layout."""
    assumed_model: ClassVar[str] = "gpt-5.6"
    """For a saved conversation that names none."""
    route: ClassVar[str | None] = None
    """The path under /v1/ at which the gateway fits it."""
    count_route: ClassVar[str | None] = None
    """The path at which the provider counts a request."""
    version_header: ClassVar[bytes | None] = None
    """A header that its clients send on every route."""
    previous_field: ClassVar[str | None] = None
    """Where a request names a reply that the provider has kept, to go on from it."""
    json_mode: ClassVar[Json] = {}
    """The options that ask for JSON of any shape, for a server that takes no schema."""
    reader: ClassVar[type[ReplyReader]] = ReplyReader

    @abstractmethod
    def view(self, message: Json) -> View:
        """Raises `InvalidInput` with a text that starts with the path to the field."""

    @abstractmethod
    def edit(self, message: Json, edit: MessageEdit) -> Json | None:
        """A copy of the message in this form, or None if nothing is left of it. `apply` adds what follows it."""

    @abstractmethod
    def serialize(self, message: NeutralMessage) -> list[Json]:
        """A new message. In some formats it takes several."""

    # Reading a request

    def recognises(self, request: Mapping[str, Any]) -> bool:
        """Whether a request that names no format is surely in this one."""
        return False

    def messages(self, request: Mapping[str, Any]) -> Sequence[Any]:
        """A request's messages, system messages included."""
        items = request.get(self.field)
        if not isinstance(items, list | tuple):
            raise InvalidInput(f"{self.field}: expected a list of messages, got {kind_of(items)}.")
        return items

    def split(self, request: Mapping[str, Any]) -> tuple[list[Any], Sequence[Any]]:
        """The leading system messages, and the history after them."""
        items = self.messages(request)
        count = next((at for at, item in enumerate(items) if not self._is_system_prompt(item)), len(items))
        return list(items[:count]), items[count:]

    def _is_system_prompt(self, item: Any) -> bool:
        try:
            return isinstance(item, dict) and self.view(item).role == "system"
        except InvalidInput:  # reading the history reports it, with its place
            return False

    def system_text(self, prompt: Any) -> str:
        """The text in the value of `system_field`."""
        return content.read(prompt, self.system_field or "system")[0]

    def held_by_provider(self, request: Mapping[str, Any]) -> str | None:
        """The field by which this request's history lives at the provider, if it does."""
        return None

    def attachments(self, message: Json, result: int | None) -> list[Json]:
        """The images, files and audio in one of its results, or else beside them, as parts for `user_message`."""
        return []

    def open_calls(self, messages: Sequence[Json]) -> list[Call]:
        """The calls of the reply that ends a history."""
        calls: list[Call] = []
        for message in reversed(messages):
            if (view := self.view(message)).role != "assistant":
                break
            calls[:0] = (call for call in view.calls if not call.built_in)
        return calls

    # Writing

    def apply(self, message: Json, edit: MessageEdit) -> list[Json]:
        edited = self.edit(message, edit)
        return [
            *([edited] if edited else []),
            *map(self._stub, edit.unanswered),
            *([self.user_message(edit.follow_up)] if edit.follow_up else []),
        ]

    def _stub(self, call: Call) -> Json:
        return self.results([CallResult(call.id, NO_RESULT)])[0]

    def valid_id(self, call_id: str) -> str:
        """A call's id in the characters that the provider takes."""
        return call_id

    def user_message(self, text: str | list[Json]) -> Json:
        return self.serialize(NeutralMessage("user", expect(text, str, "input")))[0]

    def reply(self, text: str, calls: Sequence[Call] = ()) -> list[Json]:
        return self.serialize(NeutralMessage("assistant", text, calls)) if text or calls else []

    def results(self, results: Sequence[CallResult], failed: Container[int] = ()) -> list[Json]:
        """The messages that answer a reply's calls. `failed` holds the places of errors, which a format may mark."""
        answers = [NeutralMessage("tool", one.text, call_id=one.call_id) for one in results]
        return [message for answer in answers for message in self.serialize(answer)]

    def join(self, messages: list[Json], following: list[Json]) -> list[Json]:
        """`messages` end with results, and `following` may hold more for the same reply."""
        return messages + following

    def is_mid_reasoning(self, earlier: Iterable[Json]) -> bool:
        """Whether a user message would hide reasoning from the model. `earlier` runs backwards from its place."""
        return False

    def add_to_turn(self, result: Json, added: Json, instructions: bool) -> tuple[Json, list[Json]]:
        """The last result and what follows it, so that they say what the user message `added` does in its place."""
        return result, [added]

    def translate(self, messages: Sequence[Json], source: Format) -> Sequence[Json]:
        """From another format. Text, calls and results carry over; reasoning and attachments cannot."""
        if source.api == self.api:
            return messages
        translated = []
        for role, group in groupby(map(source.view, messages), lambda view: view.role):
            views = list(group)
            texts = [view.text for view in views if view.text]
            if role == "assistant":
                translated += self.reply("\n".join(texts), [call for view in views for call in view.calls])
            else:
                translated += self.results([result for view in views for result in view.results])
                translated += map(self.user_message, texts)
        return translated

    def tool(self, name: str, description: str, parameters: Json) -> Json:
        """A tool's definition."""
        return {"name": name, "description": description, "parameters": parameters}

    def request(self, system: str, messages: Sequence[Json], tools: Sequence[Json] = ()) -> Json:
        """A request's body, without its model and options."""
        body: Json = {"tools": list(tools)} if tools else {}
        if system and self.system_field:
            body[self.system_field] = system
        elif system:
            messages = [*self.serialize(NeutralMessage("system", system)), *messages]
        return body | {self.field: messages}

    def output_format(self, wanted: Json) -> Json:
        """The options that ask for a reply in JSON. `wanted` has a `schema`, and mostly a `name`."""
        raise SettingsError(f"output: the format {self.api!r} cannot ask for a schema. Give it `output_format`.")

    # Counting

    def countable_message(self, message: Json) -> Iterable[Countable]:
        """Unless a format knows better, every field is taken to reach the model."""
        return blocks.in_content(message)

    def countable_tools(self, tools: Sequence[Json]) -> Iterable[Countable]:
        return [Markup("tools"), *map(as_json, as_list(tools))] if tools else []

    def countable_options(self, request: Json) -> Iterable[Countable]:
        """The system prompt, and all else outside the messages and tools."""
        for name in filter(None, (self.system_field, *self.options)):
            if value := request.get(name):
                yield from (Markup("message"), value if isinstance(value, str) else as_json(value))

    def usage(self, usage: object) -> TokenUsage:
        """Reads the counts that come with a reply, whatever their shape."""
        # No prompt is empty: a zero comes from a server that does not count.
        return TokenUsage(as_count(usage, "input_tokens") or None, as_count(usage, "output_tokens"))

    # For the gateway

    def stored_part(self, request: Json) -> str | None:
        """What in a request may reach something that the provider has stored, which could be another user's."""
        return "This route"

    def allows_any_tool(self, request: Json) -> bool:
        """Whether the reply may be a call to a tool that the gateway adds, which `reader` then has to hide."""
        return False

    def key_header(self, key: str) -> tuple[str, str]:
        return "authorization", f"Bearer {key}"

    def error(self, kind: str, message: str, code: str | None) -> Json:
        """The body of an error, as its clients read it."""
        return {"error": {"type": kind, "message": message, "param": None, "code": code}}

    # For the agent

    def agent_request(self, system: str, messages: Sequence[Json], tools: Sequence[Json], schema: Json | None) -> Json:
        wanted = self.output_format({"name": "answer", "schema": schema, "strict": False}) if schema else {}
        return self.request(system, messages, tools) | wanted

    def connect(self, api_key: str | None, base_url: str | None) -> Any:
        """An async client of the provider's SDK."""
        raise self._no_client()

    def post(self, client: Any, request: Json, stream: bool) -> Awaitable[Any]:
        """Gives the reply's JSON, or else the SDK's stream of events."""
        raise self._no_client()

    def _no_client(self) -> SettingsError:
        return SettingsError(f"model: the format {self.api!r} has no client. Subclass Model, and write `complete`.")
