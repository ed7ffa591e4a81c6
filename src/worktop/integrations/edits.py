"""What the engine did to each message, in terms that do not depend on the wire format."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from worktop.integrations.spelling import Said
from worktop.wire import Call, Json, View, Wire
from worktop.wire.base import Role
from worktop.wire.content import MARKERS, media


class Spelt(NamedTuple):
    """One of a framework's messages, as the engine is given it."""

    said: Said
    items: list[Json]
    size: int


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
    wire: Wire, history: Sequence[Spelt], shown: Sequence[Json], origins: Sequence[Sequence[Json]]
) -> Iterator[tuple[int | None, Edit | None]]:
    """For each message to send, its place in `history` if it has one, and its edit if it has one."""
    calls: dict[str, Call] = {}
    for places, items in _grouped(history, shown, origins):
        first = history[places[0]] if places else None
        if first and len(items) == len(first.items) and all(map(operator.is_, items, first.items, strict=False)):
            calls.update((call.id, call) for call in first.said.calls)
            yield places[0], None
            continue
        views = [wire.view(item) for item in items]
        made = [call for view in views for call in view.calls]
        calls.update((call.id, call) for call in made)
        edits = list(_as_shown(views, made, calls))
        edits[-1].marker = _marker(items[-1])
        # Only the first can be the history's own. Stubs for missing results and asides follow it.
        at = next((at for at in reversed(places) if history[at].said.role == edits[0].role), None)
        if any(view.attachments for view in views):
            edits[0].attachments = [one.source for place in places for one in history[place].said.attachments]
            edits[0].attachments += _recalled(history, places, items)
        if at is not None:
            _keep_the_rest(edits[0], wire, history[at], items, views)
        yield at, edits[0]
        yield from ((None, edit) for edit in edits[1:])


def _recalled(history: Sequence[Spelt], places: list[int], items: list[Json]) -> list[Any]:
    """The framework's own parts behind the attachments that the engine brought back from other messages."""
    own = [part for place in places for part, _ in _attached(history[place])]
    wanted = [part for item in items for part in media(item) if part not in own]
    known = [pair for one in history for pair in _attached(one)] if wanted else []
    sources = (next((source for spelt, source in known if spelt == part), None) for part in wanted)
    return [source for source in sources if source is not None]


def _attached(spelt: Spelt) -> list[tuple[Json, Any]]:
    """Each attachment as the engine was given it, and as the framework holds it."""
    if not spelt.said.attachments:
        return []
    item = spelt.items[0]
    holder = item["content"][0] if (item.get("role"), spelt.said.role) == ("user", "tool") else item  # Anthropic nests
    return list(zip(media(holder), [one.source for one in spelt.said.attachments], strict=False))


def _grouped(
    history: Sequence[Spelt], shown: Sequence[Json], origins: Sequence[Sequence[Json]]
) -> list[tuple[list[int], list[Json]]]:
    """In Responses, one message of a framework is several items."""
    place = {id(item): at for at, spelt in enumerate(history) for item in spelt.items}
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


def _keep_the_rest(edit: Edit, wire: Wire, original: Spelt, items: list[Json], views: list[View]) -> None:
    """Take out of `edit` what the original says already, and add what the original has to lose."""
    said, before = original.said, [wire.view(item) for item in original.items]
    if edit.text == said.text and len(edit.attachments or ()) == len(said.attachments):
        edit.text = edit.attachments = None
    if edit.calls == [call for view in before for call in view.calls]:
        edit.calls = None
    kept = any(view.reasoning for view in views) or bool(items[0].get("reasoning_content", "").strip())
    edit.no_reasoning = bool(said.reasoning) and not kept
    edit.no_blocks = any(view.attachments for view in before) and not any(view.attachments for view in views)


def _marker(item: Json) -> Json | None:
    content = item.get("content") or item.get("output")
    last = content[-1] if isinstance(content, list) else {}
    return {name: last[name] for name in MARKERS if name in last} or None
