"""Taking Pydantic AI's history apart into what the engine calls messages, and putting it together again."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from pydantic_ai.messages import CachePoint, ModelMessage, ModelRequest, ModelResponse, UserPromptPart

SPEECH = {"response", "user-prompt", "tool-return", "retry-prompt", "retry-feedback"}


@dataclass(slots=True)
class Unit:
    """A whole response, or one part of a request."""

    value: Any
    request: ModelRequest | None = None
    at: int = -1
    """Its place in the history, unless it is the engine's own."""
    cache_point: bool = False

    @property
    def kind(self) -> str:
        return getattr(self.value, "part_kind", "response")

    @property
    def is_conversation(self) -> bool:
        """A system prompt that replaces another, or that holds for one request, is the framework's to show or hide."""
        if self.kind == "system-prompt":
            return self.value.scope == "conversation" and self.value.context_id is None
        return self.kind in SPEECH


class History:
    def __init__(self, messages: Sequence[ModelMessage]) -> None:
        units: list[Unit] = []
        for message in messages:
            if isinstance(message, ModelResponse):
                units.append(Unit(message, None, len(units)))
            else:
                units += [Unit(part, message, at) for at, part in enumerate(message.parts, len(units))]
        start = next((unit.at for unit in units if unit.kind in SPEECH), len(units))
        self._opening = units[:start]
        self.prompts: list[str] = [unit.value.content for unit in self._opening if unit.kind == "system-prompt"]
        self.conversation = [unit for unit in units[start:] if unit.is_conversation]
        self._records = [unit for unit in units[start:] if not unit.is_conversation]
        """The framework's own records, as of a change of tools or instructions. They always stay."""
        self._instructions = getattr(messages[-1], "instructions", None)

    def messages_with(self, shown: list[Unit]) -> list[ModelMessage]:
        runs = groupby(self._in_order(shown), key=lambda unit: id(unit.request or unit.value))
        return [self._message(list(run)) for _, run in runs]

    def _in_order(self, shown: list[Unit]) -> Iterator[Unit]:
        yield from self._opening
        records = deque(self._records)
        for unit in shown:
            while records and records[0].at < unit.at:
                yield records.popleft()
            yield unit
        yield from records

    def _message(self, units: list[Unit]) -> ModelMessage:
        """A request whose parts all stayed as they were goes on as it is."""
        request = units[0].request
        if isinstance(response := units[0].value, ModelResponse):
            return response
        parts = [unit.value for unit in units]
        if any(unit.cache_point for unit in units):
            parts.append(UserPromptPart([CachePoint()]))
        if request is None:
            return ModelRequest(parts, instructions=self._instructions)
        return request if list(map(id, parts)) == list(map(id, request.parts)) else replace(request, parts=parts)
