"""The `remember` and `forget` tools, in a form that belongs to no provider."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

import msgspec

from worktop.errors import InvalidInput
from worktop.memory.facts import Scope
from worktop.memory.memory import Memories
from worktop.memory.said import LoggedMessage, ProposedFact

_TOPIC = {
    "attribute": {"type": "string", "description": 'A short name, such as "home city".'},
    "subject": {"type": "string", "description": "Who or what it is about. Leave out for the user."},
}

MEMORY_TOOLS: list[dict[str, Any]] = [
    {
        "name": "remember",
        "description": "Keep a lasting fact or preference that the user stated, for later conversations. "
        "It replaces the attribute's old value, so give an additional fact an attribute of its own.",
        "parameters": {
            "type": "object",
            "properties": _TOPIC
            | {
                "value": {"type": "string", "description": "In the user's own words and language."},
                "quote": {"type": "string", "description": "The user's exact words that state it."},
                "standing": {"type": "boolean", "description": "True for how the user always wants to be answered."},
                "scope": {"type": "string", "enum": list(get_args(Scope)), "description": "Leave out for the user."},
            },
            "required": ["attribute", "value", "quote"],
        },
    },
    {
        "name": "forget",
        "description": "Erase a memory, with its history, when the user asks for that.",
        "parameters": {"type": "object", "properties": _TOPIC, "required": ["attribute"]},
    },
]


class _Remember(ProposedFact):
    scope: Scope | None = None


class _Forget(msgspec.Struct):
    attribute: str
    subject: str | None = None


def run_memory_tool(memories: Memories, name: str, arguments: Mapping[str, Any], said: Sequence[LoggedMessage]) -> str:
    """The result to give the model, which says how to mend a bad call. `said` is the conversation from the log."""
    given = {key: value for key, value in arguments.items() if value is not None}
    try:
        if name == "remember":
            return _remember(memories, msgspec.convert(given, _Remember, strict=False), said)
        if name == "forget":
            return _forget(memories, msgspec.convert(given, _Forget))
    except (msgspec.ValidationError, InvalidInput) as error:
        return f"Nothing was changed: {error}"
    raise InvalidInput(f"{name!r} is not a memory tool. They are remember and forget.")


def _remember(memories: Memories, call: _Remember, said: Sequence[LoggedMessage]) -> str:
    # Agents may hand each other what a tool found. Anything that lasts longer must come from the user.
    roles = ("user", "tool") if call.scope == "workflow" and not call.standing else ("user",)
    origin = call.origin([message for message in said if message.role in roles])
    if origin is None:
        raise InvalidInput("the quote must be the user's exact words, and the value must use words from it.")
    fact = memories.remember(
        call.attribute,
        str(call.value),
        subject=None if call.subject == "user" else call.subject,
        scope=call.scope,
        standing=call.standing,
        source="tool",
        message=origin.number,
    )
    return f"Proposed, and awaiting approval: {fact.text}" if fact.proposed else f"Remembered: {fact.text}"


def _forget(memories: Memories, call: _Forget) -> str:
    if memories.forget(call.attribute, subject=call.subject):
        return "Forgotten."
    near = [
        f'attribute "{f.attribute}" of "{f.subject}"'
        for f in memories.search(call.attribute)
        if f.scope != "organisation"
    ]
    return "No such memory." + (f" The closest: {'; '.join(near)}." if near else "")
