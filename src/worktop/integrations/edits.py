"""What the engine did to each message, in terms that do not depend on the wire format."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from worktop.formats import Call, Format, Json, View
from worktop.formats.base import NeutralMessage, Role
from worktop.formats.content import last_marker, media


class SerializedMessage(NamedTuple):
    """One of a framework's messages, as the engine is given it."""

    neutral: NeutralMessage
    items: list[Json]


class Edit(msgspec.Struct):
    """A message as it is to be shown. What is None stays as it was."""

    role: Role
    text: str | None = None
    attachments: list[Any] | None = None
    """The framework's own parts. They change only together with `text`."""
    calls: Sequence[Call] | None = None
    answers: Call | None = None
    """The call that a result belongs to."""
    no_reasoning: bool = False
    no_blocks: bool = False
    marker: Json | None = None
    """The field that makes the message's last block the end of a cached prefix."""


def edits_of(
    fmt: Format, history: Sequence[SerializedMessage], shown: Sequence[Json], origins: Sequence[Sequence[Json]]
) -> Iterator[tuple[int | None, Edit | None]]:
    """For each message to send, its place in `history` if it has one, and its edit if it has one."""
    calls: dict[str, Call] = {}
    for places, items in _grouped(history, shown, origins):
        first = history[places[0]] if places else None
        if first and len(items) == len(first.items) and all(map(operator.is_, items, first.items, strict=False)):
            calls.update((call.id, call) for call in first.neutral.calls)
            yield places[0], None
            continue
        views = [fmt.view(item) for item in items]
        made = [call for view in views for call in view.calls]
        calls.update((call.id, call) for call in made)
        edits = list(_as_shown(views, made, calls))
        edits[-1].marker = last_marker(items[-1].get("content") or items[-1].get("output"))
        # Only the first can be the history's own. Stubs for missing results and asides follow it.
        at = next((at for at in reversed(places) if history[at].neutral.role == edits[0].role), None)
        if any(view.attachments for view in views):
            edits[0].attachments = [one.source for place in places for one in history[place].neutral.attachments]
            edits[0].attachments += _recalled(fmt, history, places, items)
        if at is not None:
            _keep_the_rest(edits[0], fmt, history[at], items, views)
        yield at, edits[0]
        yield from ((None, edit) for edit in edits[1:])


def _recalled(fmt: Format, history: Sequence[SerializedMessage], places: list[int], items: list[Json]) -> list[Any]:
    """The framework's own parts behind the attachments that the engine brought back from other messages."""
    own = [part for place in places for part, _ in _attached(fmt, history[place])]
    wanted = [part for item in items for part in media(item) if part not in own]
    known = [pair for one in history for pair in _attached(fmt, one)] if wanted else []
    sources = (next((source for serialized, source in known if serialized == part), None) for part in wanted)
    return [source for source in sources if source is not None]


def _attached(fmt: Format, serialized: SerializedMessage) -> list[tuple[Json, Any]]:
    """Each attachment as the engine was given it, and as the framework holds it."""
    if not serialized.neutral.attachments:
        return []
    item = serialized.items[0]
    parts = fmt.attachments(item, 0 if serialized.neutral.role == "tool" else None)
    return list(zip(parts, [one.source for one in serialized.neutral.attachments], strict=False))


def _grouped(
    history: Sequence[SerializedMessage], shown: Sequence[Json], origins: Sequence[Sequence[Json]]
) -> list[tuple[list[int], list[Json]]]:
    """In Responses, one message of a framework is several items."""
    place = {id(item): at for at, serialized in enumerate(history) for item in serialized.items}
    groups: list[tuple[list[int], list[Json]]] = []
    for item, behind in zip(shown, origins, strict=True):
        places = [place[id(origin)] for origin in behind if id(origin) in place]
        if places and groups and groups[-1][0] == places:
            groups[-1][1].append(item)
        else:
            groups.append((places, [item]))
    return groups


def _as_shown(views: list[View], made: list[Call], calls: dict[str, Call]) -> Iterator[Edit]:
    results = [result for view in views for result in view.results]
    for call_id, text in results:
        yield Edit("tool", text, [], answers=calls.get(call_id) or Call(call_id, "", ""))
    text = "".join(view.text for view in views)
    if text or not results:
        yield Edit("user" if results else views[-1].role, text, [], calls=made or None)


def _keep_the_rest(edit: Edit, fmt: Format, original: SerializedMessage, items: list[Json], views: list[View]) -> None:
    """Take out of `edit` what the original says already, and add what the original has to lose."""
    neutral, before = original.neutral, [fmt.view(item) for item in original.items]
    if edit.text == neutral.text and len(edit.attachments or ()) == len(neutral.attachments):
        edit.text = edit.attachments = None
    if edit.calls == [call for view in before for call in view.calls]:
        edit.calls = None
    kept = any(view.reasoning for view in views) or bool(items[0].get("reasoning_content", "").strip())
    edit.no_reasoning = bool(neutral.reasoning) and not kept
    edit.no_blocks = any(view.attachments for view in before) and not any(view.attachments for view in views)
