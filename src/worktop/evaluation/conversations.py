"""Finding the conversations in a file, and the model calls in a conversation.

A file holds messages, which make one conversation, or it holds requests and message lists. Each of those is a
conversation of its own, unless it carries on from an earlier one, as the lines of a request log do.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import accumulate, takewhile
from pathlib import Path
from typing import Any, NamedTuple

from worktop.errors import InvalidInput
from worktop.evaluation.files import read_values
from worktop.formats import FORMATS, Format, Json, Message, View
from worktop.formats.base import expect, kind_of
from worktop.formats.detect import is_message, saved_request
from worktop.formats.registry import load_installed
from worktop.log.match import Reader

_WRAPPERS = ("body", "params", "request")  # OpenAI's batch files, Anthropic's, and most request logs


class RecordedCall(NamedTuple):
    body: Json
    length: int
    """How many of the body's messages had been written when the call was made."""


@dataclass(slots=True)
class Conversation:
    source: str
    """The file, and where in it the conversation starts."""
    fmt: Format
    calls: list[RecordedCall] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def requests(self) -> Iterator[Json]:
        """What a client that sends everything would have sent, call by call."""
        for body, length in self.calls:
            yield body | {self.fmt.field: self.fmt.messages(body)[:length]}

    def turns(self) -> Iterator[tuple[list[View], list[View]]]:
        """Each call's history, system messages included, and the reply that was recorded for it."""
        last = self.calls[-1].body  # each call's history is a start of this one's
        whole, system = list(map(self.fmt.view, self.fmt.messages(last))), len(self.fmt.split(last)[0])
        for body, length in self.calls:
            start = system + length - len(self.fmt.split(body)[0])
            yield whole[:start], list(takewhile(lambda view: view.role == "assistant", whole[start:]))


def read_conversations(path: Path, *, api: str | None = None, model: str | None = None) -> list[Conversation]:
    """`api` and `model` override what the file says or shows."""
    conversations: list[Conversation] = []
    by_history: dict[int, Conversation] = {}
    for source, fmt, body in read_requests(path, api=api, model=model):
        with located(source):
            system, items = fmt.split(body)
            reader = Reader(fmt, items, len(system))
            history = [reader.copy(at) for at in range(len(items))]
        starts = list(accumulate(history, lambda before, one: hash((before, one.hash)), initial=hash(fmt.api)))
        known = next((length for length in range(len(history), 0, -1) if starts[length] in by_history), 0)
        if not known:
            conversations.append(Conversation(source, fmt))
        conversation = by_history[starts[-1]] = by_history.pop(starts[known]) if known else conversations[-1]
        if not body.get("model"):
            body["model"] = fmt.assumed_model
            conversation.remarks = [f"No model is named, so {body['model']} is assumed. Choose one with --model."]
        conversation.calls += [RecordedCall(body, len(system) + at) for at in _calls(fmt, history) if at > known]
    if not (conversations := [one for one in conversations if one.calls]):
        raise InvalidInput(f"{path}: there is no message here for a model to answer.")
    return conversations


def read_requests(
    path: Path, *, api: str | None = None, model: str | None = None
) -> Iterator[tuple[str, Format, Json]]:
    """Each request or message list in a file, as a request body, with its place."""
    load_installed()
    if not (records := _records(path)):
        raise InvalidInput(f"{path}: there is no message here for a model to answer.")
    for source, record in records:
        with located(source):
            fmt, body = _body(record, api, model)
        yield source, fmt, body


@contextmanager
def located(source: str) -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise type(error)(f"{source}: {error}") from None


def _records(path: Path) -> list[tuple[str, Any]]:
    """The file's requests and message lists, each with its place."""
    values = read_values(path)
    placed = [(f"{path}, line {line}", value) for line, value in values]
    if len(values) == 1:
        ((_, only),) = values
        listed = isinstance(only, list)
        placed = [(f"{path}, item {n}", item) for n, item in enumerate(only, 1)] if listed else [(str(path), only)]
    if placed and is_message(placed[0][1]):
        return [(str(path), [value for _, value in placed])]
    return placed


def _body(record: Any, api: str | None, model: str | None) -> tuple[Format, Json]:
    """A record as a request body in its own wire format."""
    fields = {fmt.field for fmt in FORMATS.values()}
    if isinstance(record, list):
        record = {"messages": record}
    while isinstance(record, dict) and not record.keys() & fields and record.keys() & _WRAPPERS:
        record = next(record[name] for name in _WRAPPERS if name in record)
    if not isinstance(record, dict) or not record.keys() & fields:
        raise InvalidInput(
            f'expected a request with "messages" or "input", or messages with a "role"; got {kind_of(record)} without.'
        )
    body = record | ({"model": model} if model else {})
    expect(body.get("model") or "", str, "model")
    exported = body.pop("worktop", None)
    if isinstance(exported, dict) and isinstance(exported.get("api"), str):
        api = api or exported["api"]
    fmt, body = saved_request(body, api)
    if holder := fmt.held_by_provider(body):
        raise InvalidInput(f"with {holder}, the history is held by the provider, so there is nothing to replay.")
    return fmt, body


def _calls(fmt: Format, history: list[Message]) -> Iterator[int]:
    """A call was made ahead of each of the model's turns, and one is due if the last word is not the model's."""
    replies = [message.view.role == "assistant" for message in history]
    for at in range(1, len(replies)):
        if replies[at] and not (replies[at - 1] and fmt.split_turns):
            yield at
    if replies and not replies[-1]:
        yield len(replies)
