"""A session as the pages read it. Each text, message and item is held once, and calls refer to them by number.

A call's lists are written as a change to the call before it: how many items stay, and then the new ones.
"""

import json
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from worktop.context.history import Entry
from worktop.formats import FORMATS, Format, Json, View, tool_name
from worktop.inspector.calls import Calls, SentItem, StoredCall
from worktop.log import records
from worktop.log.log import Log
from worktop.log.match import common_prefix
from worktop.report import LAYERS, Change
from worktop.stores import Cursor, Index, Key
from worktop.text import clip
from worktop.tokens import model_facts

SHARED_FROM = 16  # characters: a shorter string is not worth a number
OPENING = 160  # characters

_STRING = re.compile(r'("(?:[^"\\]++|\\.)*+")')
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def to_bytes(value: Any) -> bytes:
    """JSON that can stand inside a script element. A lone surrogate becomes its escape."""
    return _to_json(value).replace("<", "\\u003c").encode("utf-8", "backslashreplace")


def overview(key: Key, cursor: Cursor, bodies: Sequence[bytes]) -> Json:
    """What the list of sessions shows of one."""
    log = Log(key)
    log.catch_up(cursor, bodies)
    entries = log.head.entries if log.head else []
    return {
        "calls": log.calls,
        "messages": len(entries),
        "model": log.head.config.model if log.head else "",
        "opening": clip(next((entry.view.text for entry in entries if entry.from_user), ""), OPENING),
    }


def transcript(key: Key, bodies: Sequence[bytes], index: Index | None = None, *, show_retracted: bool = False) -> Json:
    calls = Calls(key, [records.decode(body) for body in bodies], index, show_retracted=show_retracted)
    packer = _Packer(calls.original)
    packed = [packer.call(call) for call in calls]
    return {
        "layers": LAYERS,
        "calls": packed,
        "entries": packer.entries,
        **{name: list(getattr(packer, name)) for name in ("texts", "values", "messages", "items", "configs")},
    }


class _Numbering[T: Hashable](dict[T, int]):
    """Gives each distinct row a number, in order."""

    def __missing__(self, row: T) -> int:
        self[row] = len(self)
        return self[row]


class _Packer:
    def __init__(self, original: Callable[[Entry], Json]) -> None:
        self.texts = _Numbering[str]()
        self.values = _Numbering[tuple[str | int, ...]]()
        """JSON as it was sent, in which a number stands for a text."""
        self.messages = _Numbering[tuple[Any, ...]]()
        self.items = _Numbering[tuple[Any, ...]]()
        self.configs = _Numbering[tuple[Any, ...]]()
        self.entries: dict[int, tuple[int, int, int]] = {}
        """By handle: the message, its tokens, and the call that brought it."""
        self._original = original
        self._value_of: dict[int, tuple[Any, int]] = {}  # by identity, which holding the object keeps unique
        self._item_of: dict[SentItem, int] = {}
        self._last: dict[str, list[int]] = {}

    def call(self, call: StoredCall) -> Json:
        report, fmt = call.report, FORMATS[call.report.api]
        for entry in call.entries[call.record.shared :]:
            if entry.number not in self.entries:
                original = self._original(entry)
                self.entries[entry.number] = self._message(fmt.view(original), original), entry.tokens, report.call
        changes: dict[str, list[Change]] = {}
        for change in report.changes:
            changes.setdefault(change.subject, []).append(change)
        added = (change for change in report.changes if change.action == "added")  # one for each text, in order
        for shown in call.shown:
            own = None if shown.item.text is None else [next(added)]
            if shown not in self._item_of:
                happened = own or changes.get(call.entries[shown.item.at].handle(), [])
                self._item_of[shown] = self._item(fmt, shown, happened)
        return {
            "time": call.record.time,
            "config": self._config(fmt, call),
            "layers": [report.layers.get(layer, 0) for layer in LAYERS],
            "full": report.full_tokens,
            "cached": report.cached_tokens,
            "reported": report.reported_tokens,
            "repeated": call.record.cached,
            "brokenBy": call.broken_by,
            "rewrite": report.rewrite,
            "cost": report.cost_units,
            "fullCost": report.full_cost_units,
            "remarks": report.remarks,
            "history": self._change(
                "history", [entry.number for entry in call.entries[call.repeated :]], call.repeated
            ),
            "items": self._change("items", [self._item_of[shown] for shown in call.shown]),
            "sent": self._change("sent", [self._value(message) for message in call.request[fmt.field]]),
        }

    def _change(self, name: str, items: list[int], start: int = 0) -> list[int]:
        """`items` follow the first `start` of the last list."""
        last = self._last.setdefault(name, [])
        same = common_prefix(last[start:], items)
        last[start:] = items
        return [start + same, *items[same:]]

    def _config(self, fmt: Format, call: StoredCall) -> int:
        report, request = call.report, call.request
        fields = tuple((name, None if name == fmt.field else self._value(value)) for name, value in request.items())
        prompt = request.get(fmt.system_field or "")
        system = (
            *([self._message(View("system", fmt.system_text(prompt)), prompt)] if prompt else []),
            *(self._message(fmt.view(message), message) for message in call.system),
        )
        tools = tuple(tool_name(tool) or str(tool.get("type")) for tool in request.get("tools", ()))
        limits = report.window, report.reserve, report.margin, model_facts(report.model).cache_minimum
        chosen = next((change.why.partition(":")[0] for change in report.changes if change.action == "chosen"), None)
        return self.configs[report.model, report.api, report.price, *limits, fields, system, tools, chosen]

    def _item(self, fmt: Format, shown: SentItem, changes: Sequence[Change]) -> int:
        item, happened = shown.item, tuple((change.action, change.why) for change in changes)
        messages = tuple(self._message(fmt.view(message), message) for message in shown.messages)
        place = item.at if item.text is None else None
        return self.items[item.layer, place, item.tokens, messages, happened, shown.withheld]

    def _message(self, view: View, message: Any) -> int:
        parts = [
            *(("result", result.call_id, self.texts[result.text]) for result in view.results),
            *([("text", "", self.texts[view.text])] if view.text else []),
            *(("call", call.name, self.texts[call.arguments], call.id) for call in view.calls),
        ]
        tags = tuple(tag for tag in ("reasoning", "attachments") if getattr(view, tag))
        return self.messages[view.role, tuple(parts), tags, self._value(message)]

    def _value(self, value: Any) -> int:
        if id(value) not in self._value_of:
            fragments: list[str | int] = []
            literal = ""
            for at, part in enumerate(_STRING.split(_to_json(value))):
                if at % 2 and len(part) > SHARED_FROM:
                    fragments += [literal, self.texts[json.loads(part)]]
                    literal = ""
                else:
                    literal += part
            self._value_of[id(value)] = value, self.values[(*fragments, literal)]
        return self._value_of[id(value)][1]
