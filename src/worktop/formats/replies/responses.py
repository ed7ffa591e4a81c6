"""Replies in OpenAI Responses, where a stream's events are numbered, and the last one repeats the whole reply."""

from collections.abc import Sequence

from worktop.formats.base import Json, MessageEdit, expect
from worktop.formats.events import dumps, event_of
from worktop.formats.replies.base import ReplyReader, StopReason
from worktop.formats.shapes import as_dict, as_list

_OPENINGS = ("response.created", "response.queued", "response.in_progress")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_INCOMPLETE: dict[object, StopReason] = {"max_output_tokens": "length", "content_filter": "refused"}


class ResponsesReply(ReplyReader):
    _sequence = 0
    """The number of the next event that the client sees."""

    def begin(self) -> None:
        super().begin()
        self._places: dict[int, int | None] = {}
        """The index that the client knows each item by. None for a hidden one."""
        self._items: list[Json] = []
        self._before = len(self._shown(self.rounds))

    def _has_output(self) -> bool:
        return bool(self._places)

    def _error_in(self, data: Json, event: bytes) -> bytes:
        """A failed response also repeats the instructions and tools, which may say anything."""
        return dumps(data["response"].get("error")) if isinstance(data.get("response"), dict) else event

    @property
    def stop_reason(self) -> StopReason:
        items = list(map(as_dict, as_list(self.body.get("output"))))
        if self.body.get("status") not in (None, "completed"):
            return _INCOMPLETE.get(as_dict(self.body.get("incomplete_details")).get("reason"), "failed")
        if any(item.get("status") == "incomplete" for item in items if "arguments" in item or "role" in item):
            return "length"
        parts = (as_dict(part) for item in items for part in as_list(item.get("content")))
        return "refused" if any(part.get("type") == "refusal" for part in parts) else "finished"

    def _read(self, data: Json) -> list[Json]:
        kind, shown = data["type"], data
        if kind in _OPENINGS:
            if self._resumed:
                return []
            self.streamed_id = data["response"].get("id")
            shown = data | {"response": self._with_own_tools(data["response"])} if self.hidden else data
        elif kind in _ENDINGS:
            self.take(data["response"] | {"output": self._items or data["response"].get("output") or []})
            shown = data | {"response": self.merged()} if self.hidden or self.altered else data
        elif (index := data.get("output_index")) is not None:
            if kind == "response.output_item.done":
                self._items.append(data["item"])
            if index not in self._places:
                self._place(index, data.get("item") or {})
            if self._places[index] is None:
                return []
            shown = data if self._places[index] == index else data | {"output_index": self._places[index]}

        if "sequence_number" in data:
            if not self.altered:
                self._sequence = data["sequence_number"]
            elif self._sequence != data["sequence_number"]:
                shown = shown | {"sequence_number": self._sequence}
            self._sequence += not (self.ended and self.altered)  # a held ending may never be shown
        return [shown]

    def _place(self, index: int, item: Json) -> None:
        if self._is_hidden(item):
            self._places[index], self._hid = None, True
        else:
            shown = sum(place is not None for place in self._places.values())
            self._places[index] = self._before + shown if self.altered else index

    def _is_hidden(self, item: Json) -> bool:
        return item.get("type") == "function_call" and item.get("name") in self.hidden

    def _shown(self, bodies: Sequence[Json]) -> list[Json]:
        return [item for body in bodies for item in body["output"] if not self._is_hidden(item)]

    def _with_own_tools(self, response: Json) -> Json:
        """A response repeats the request's tools and choice, which must be the client's."""
        own = {"tools": self.request.get("tools"), "tool_choice": self.request.get("tool_choice") or "auto"}
        return response | {name: value for name, value in own.items() if name in response}

    def messages(self, body: Json) -> list[Json]:
        items: list[Json] = body["output"]
        bare = any(item.get("type") == "reasoning" and not item.get("encrypted_content") for item in items)
        if bare and self.request.get("store") is False:  # the provider could not look that reasoning up
            return [kept for item in items for kept in self.fmt.apply(item, MessageEdit(no_reasoning=True))]
        return items

    def answer(self) -> list[Json]:
        return self.messages({"output": expect(self.body.get("output"), list, "output")})

    def _text_in(self, data: Json) -> str:
        return str(data["delta"]) if data["type"] == "response.output_text.delta" else ""

    def merged(self) -> Json:
        output = self._shown([*self.rounds, self.body])
        id = self.streamed_id or self.body.get("id")
        return self._with_own_tools(self.body) | {"id": id, "output": output, "usage": self.usage()}

    def failure(self, error: Json) -> bytes:
        """The event is documented as flat, but SDKs raise only for the nested form."""
        return event_of(error | {"type": "error", "sequence_number": self._sequence, "error": error})
