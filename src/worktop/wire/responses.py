"""OpenAI Responses, where a turn is several items: reasoning, a message, calls."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

from worktop.wire import content
from worktop.wire.base import NO_RESULT, Call, Form, Json, Result, Role, View, Wire, expect, role_of

ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
ARGUMENTS = {"function_call": "arguments", "custom_tool_call": "input"}
OUTPUTS = ("function_call_output", "custom_tool_call_output")


class Responses(Wire):
    api = "openai-responses"
    field = "input"
    system_field = "instructions"
    reasoning_items = True

    def items(self, request: Mapping[str, Any]) -> Sequence[Any]:
        given = request.get("input")
        if given is None and request.get("prompt"):  # a stored prompt may be the whole input
            return []
        return [self.user_message(given)] if isinstance(given, str) else super().items(request)

    def held_by_provider(self, request: Mapping[str, Any]) -> str | None:
        return next((field for field in ("previous_response_id", "conversation") if request.get(field)), None)

    def view(self, message: Json) -> View:
        kind = _kind(message)
        if kind == "message":
            text, attachments = content.read(message.get("content"), "content")
            return View(role_of(message, ROLES), text, attachments=attachments)
        if kind in ARGUMENTS:
            call_id, name, arguments = (expect(message.get(f), str, f) for f in ("call_id", "name", ARGUMENTS[kind]))
            return View("assistant", calls=[Call(call_id, name, arguments, custom=kind == "custom_tool_call")])
        if kind in OUTPUTS:
            text, attachments = content.read(message.get("output"), "output")
            result = Result(expect(message.get("call_id"), str, "call_id"), text)
            return View("tool", results=[result], attachments=attachments)
        if kind.endswith(("_output", "_response")):  # answers one of the provider's own kinds of call
            return View("tool")
        if kind in ("additional_tools", "compaction_trigger"):
            return View("system", anchored=kind == "additional_tools")
        return View(
            "assistant",
            reasoning=kind == "reasoning",
            anchored=kind == "compaction",
            hides_calls=kind == "item_reference" or "call_id" in message,
        )

    def _edit(self, message: Json, form: Form) -> Json | None:
        kind, edited = _kind(message), dict(message)
        if form.orphans or (form.no_reasoning and kind == "reasoning"):
            return None
        if form.no_reasoning and (kind == "message" or kind in ARGUMENTS):
            edited.pop("id", None)  # an item sent with its id needs the reasoning that led to it
        if form.ids:
            edited["call_id"] = form.ids[0]
        if form.arguments:
            edited[ARGUMENTS[kind]] = form.arguments[0]
        if kind in OUTPUTS:
            edited["output"] = content.rewrite(
                message.get("output"), form.results.get(0), form.no_attachments, "input_text"
            )
        elif kind == "message":
            text_type = "output_text" if message["role"] == "assistant" else "input_text"
            edited["content"] = content.rewrite(message.get("content"), form.text, form.no_attachments, text_type)
        return edited

    def tool(self, name: str, description: str, parameters: Json) -> Json:
        return {"type": "function", "name": name, "description": description, "parameters": parameters, "strict": False}

    def call(self, call: Call) -> Json:
        return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}

    def results(self, results: Sequence[Result], failed: Container[int] = ()) -> list[Json]:
        return [{"type": "function_call_output", "call_id": one.call_id, "output": one.text} for one in results]

    def _stub(self, call: Call) -> Json:
        return {"type": OUTPUTS[call.custom], "call_id": call.id, "output": NO_RESULT}


def _kind(item: Json) -> str:
    untyped = "item_reference" if item.get("id") and "role" not in item else "message"
    return expect(item.get("type") or untyped, str, "type")
