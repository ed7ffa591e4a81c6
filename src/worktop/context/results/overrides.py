"""A result as its tool's shaper or `omit_fields` has it. Whatever else is done to a result starts from this."""

from dataclasses import dataclass
from typing import NamedTuple

from worktop.context.history import Answer, exchanges_before, pair
from worktop.context.inputs import PlanInput
from worktop.context.marks import original_at
from worktop.context.needs import DataNeed, NeedsData
from worktop.context.results.tables import rows_of
from worktop.formats import Call, Message
from worktop.text import well_formed


class Unshaped(NamedTuple):
    message: Message
    result: int
    call: Call


@dataclass(frozen=True)
class Shaping(DataNeed[None]):
    """What the shapers return is kept with each message, under `shaped_key`, so a result is shaped once."""

    results: tuple[Unshaped, ...]


def shaped_key(result: int, call: Call) -> object:
    return "shaped", result, call.name


def shaped(inputs: PlanInput, answer: Answer) -> str | None:
    """What the tool's shaper made of a result. None if there is none, or it failed or changed nothing."""
    entry = inputs.entries[answer.at]
    if not answer.call or answer.call.name not in inputs.shaped_tools or entry.retracted & {None, answer.result}:
        return None
    if not entry.message.has_derived(key := shaped_key(answer.result, answer.call)):
        raise NeedsData(Shaping(_unshaped(inputs, answer.at)))
    text: str | None = entry.message.derived(key, lambda: None)
    return text


def _unshaped(inputs: PlanInput, missing: int) -> tuple[Unshaped, ...]:
    """All from the end back to the result at `missing`, and on until one that has been shaped."""
    found: list[Unshaped] = []
    for span in exchanges_before(inputs.entries, len(inputs.entries)):
        answers = pair(inputs.entries, span)[0]
        results = [Unshaped(inputs.entries[one.at].message, one.result, one.call) for one in answers if one.call]
        results = [one for one in results if one.call.name in inputs.shaped_tools]
        new = [one for one in results if not one.message.has_derived(shaped_key(one.result, one.call))]
        if results and not new and span.stop <= missing:
            break
        found += new
    return tuple(found)


def overridden(inputs: PlanInput, answer: Answer) -> str | None:
    """With a mark that leads to the original. None if the result is as it came."""
    entry, omit = inputs.entries[answer.at], inputs.rule(answer.call).omit_fields
    original = original_at(entry.handle(answer.result), inputs.recall_tool)
    if (text := shaped(inputs, answer)) is not None:
        return f"{text}\n[Shortened; {original}]"
    given = entry.view.results[answer.result].text
    if omit and (rows := rows_of(given, omit)) != rows_of(given):
        mark = f"[Fields left out: {', '.join(omit)}; {original}]"
        return well_formed("\n".join([*(row.text for row in rows or ()), mark]))
    return None
