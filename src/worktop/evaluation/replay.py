"""Replaying a recorded conversation call by call. No model is asked: the replies are the recorded ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from worktop.engine import Engine
from worktop.errors import WorktopError
from worktop.evaluation.conversations import Conversation
from worktop.formats import Json
from worktop.formats.message import encode
from worktop.report import Report


class Total(NamedTuple):
    """Sums over calls. The `full_` figures are those of sending everything."""

    calls: int
    rewrites: int
    overflows: int
    """Calls on which everything, with the reserve, would not have fitted the window."""
    tokens: int
    cached_tokens: int
    full_tokens: int
    cost_units: float
    full_cost_units: float
    cost: float | None
    """USD, if the price of every call is known."""
    full_cost: float | None


def total(reports: Sequence[Report]) -> Total:
    priced = all(report.price is not None for report in reports)
    return Total(
        calls=len(reports),
        rewrites=sum(report.rewrite is not None for report in reports),
        overflows=sum(report.full_tokens + report.reserve > report.window for report in reports),
        tokens=sum(report.tokens for report in reports),
        cached_tokens=sum(report.cached_tokens for report in reports),
        full_tokens=sum(report.full_tokens for report in reports),
        cost_units=round(sum(report.cost_units for report in reports), 1),
        full_cost_units=round(sum(report.full_cost_units for report in reports), 1),
        cost=sum(report.cost or 0 for report in reports) if priced else None,
        full_cost=sum(report.full_cost or 0 for report in reports) if priced else None,
    )


@dataclass(slots=True)
class Replay:
    conversation: Conversation
    session: str
    """The session that it left in the engine's store."""
    reports: list[Report] = field(default_factory=list)
    found: dict[str, list[int]] = field(default_factory=dict)
    """For each text that was looked for, the calls whose request held it."""

    def to_json(self) -> Json:
        return {
            "source": self.conversation.source,
            "remarks": self.conversation.remarks,
            "calls": [
                msgspec.to_builtins(report)
                | {"tokens": report.tokens, "cost": report.cost, "full_cost": report.full_cost}
                for report in self.reports
            ],
            "found": self.found,
            "total": total(self.reports)._asdict(),
        }


def replay(
    engine: Engine,
    conversation: Conversation,
    *,
    session: str,
    find: Sequence[str] = (),
    on_call: Callable[[], None] = lambda: None,
) -> Replay:
    """Fit each call in turn, in a session that the engine has not seen."""
    result = Replay(conversation, session, found={text: [] for text in find})
    for number, request in enumerate(conversation.requests(), 1):
        try:
            fitted = engine.fit(request, session=session, api=conversation.fmt.api)
        except WorktopError as error:
            error.add_note(f"{conversation.source}, call {number}")
            raise
        result.reports.append(fitted.report)
        sent = encode(fitted.request) if find else b""
        for text, calls in result.found.items():
            if encode(text)[1:-1] in sent:  # spelt as it is inside a JSON string
                calls.append(number)
        on_call()
    return result
