"""Holds a user's format to the promises. It is handed copies, and what it writes is read back."""

import copy
from collections.abc import Callable, Iterable, Sequence
from inspect import isfunction
from typing import Any

from worktop.errors import InvalidInput, WorktopError
from worktop.formats.base import NO_RESULT, Call, CallResult, Json, MessageEdit, NeutralMessage, View
from worktop.formats.countable import Countable, Larger, ToolUse
from worktop.formats.format import Format
from worktop.formats.replies.base import MALFORMED
from worktop.formats.tools import tool_parts


def checked(kind: type[Format]) -> Format:
    methods = {name: getattr(kind, name) for name in vars(Format) if isfunction(getattr(kind, name, None))}
    own = {name: _on_copies(one) for name, one in methods.items() if not one.__module__.startswith("worktop.")}
    copying = type(kind.__name__, (kind,), own)
    fmt: Format = type(kind.__name__, (_Checks, copying), {})()
    return fmt


def _on_copies(method: Callable[..., Any]) -> Callable[..., Any]:
    def copied(value: Any) -> Any:
        return copy.deepcopy(value) if isinstance(value, dict | list | tuple | MessageEdit | NeutralMessage) else value

    def call(*arguments: Any, **named: Any) -> Any:
        return method(*map(copied, arguments), **{name: copied(value) for name, value in named.items()})

    return call


class _Checks(Format):
    """Stands ahead of the user's class, which is what `super()` reaches."""

    def view(self, message: Json) -> View:
        try:
            view = super().view(message)  # type: ignore[safe-super]
        except InvalidInput:
            raise
        except MALFORMED as error:
            raise InvalidInput(f"{self.api}: this format cannot read the message ({error!r}).") from error
        self._require("view", view.role in ("system", "user", "assistant", "tool"), "give a known role")
        self._require("view", view.role == "tool" or not view.results, 'give results the role "tool"')
        return view

    def serialize(self, message: NeutralMessage) -> list[Json]:
        written = super().serialize(message)  # type: ignore[safe-super]
        views = list(map(self.view, written))
        results = [CallResult(message.call_id, message.text)] if message.role == "tool" else []
        self._require("serialize", {view.role for view in views} == {message.role}, "keep the role")
        self._require("serialize", bool(results) or _bare(message.text) in _text(views), "keep the text")
        self._require_pairs("serialize", views, message.calls, results)
        return written

    def apply(self, message: Json, edit: MessageEdit) -> list[Json]:
        before, applied = self.view(message), super().apply(message, edit)
        views = list(map(self.view, applied))
        calls = [
            call._replace(id=edit.ids.get(at, call.id), arguments=edit.arguments.get(at, call.arguments))
            for at, call in enumerate(before.calls)
        ]
        results = [
            CallResult(edit.ids.get(at, result.call_id), edit.results.get(at, result.text))
            for at, result in enumerate(before.results)
            if at not in edit.orphans
        ]
        self._require_pairs(
            "edit", views, calls, results + [CallResult(call.id, NO_RESULT) for call in edit.unanswered]
        )
        if _bare(before.text):
            text = before.text if edit.text is None else edit.text
            self._require(
                "edit", _text(views) == _bare(text + (edit.follow_up or "")), "show the text that was asked for"
            )
        for part, unwanted in (("reasoning", edit.no_reasoning), ("attachments", edit.no_attachments)):
            kept = any(getattr(view, part) for view in views)
            wanted = getattr(before, part) and not unwanted
            self._require("edit", kept == wanted or bool(wanted and edit.orphans), f"drop {part} just when asked to")
        return applied

    def countable_message(self, message: Json) -> Iterable[Countable]:
        view = self.view(message)
        calls = [ToolUse(call.name, call.arguments) for call in view.calls]
        shown: list[Countable] = [view.text, *(result.text for result in view.results), *calls]
        return [Larger(list(super().countable_message(message)), shown)]

    def countable_tools(self, tools: Sequence[Json]) -> Iterable[Countable]:
        shown = [text for name, description, _ in map(tool_parts, tools) for text in (name, description)]
        return [Larger(list(super().countable_tools(tools)), shown)]

    def countable_options(self, request: Json) -> Iterable[Countable]:
        prompt = self.system_text(request.get(self.system_field or ""))
        return [Larger(list(super().countable_options(request)), [prompt])]

    def _require_pairs(self, method: str, views: list[View], calls: Sequence[Call], results: list[CallResult]) -> None:
        made = [(call.id, call.name, call.as_object()) for view in views for call in view.calls]
        given = [(result.call_id, _bare(result.text)) for view in views for result in view.results]
        self._require(method, made == [(c.id, c.name, c.as_object()) for c in calls], "write the calls asked for")
        self._require(method, given == [(r.call_id, _bare(r.text)) for r in results], "write the results asked for")

    def _require(self, method: str, holds: bool, duty: str) -> None:
        if not holds:
            name = f"{type(self).__name__}.{method}"
            raise WorktopError(f"{name} did not {duty}. Test the format with worktop.testing.FormatContract.")


def _text(views: list[View]) -> str:
    return _bare("".join(view.text for view in views))


def _bare(text: str) -> str:
    """Formats differ in how they join parts, and some drop blank ones."""
    return "".join(text.split())
