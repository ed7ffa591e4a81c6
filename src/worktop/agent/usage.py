"""What a run or a session has spent."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from worktop import tokens
from worktop.agent.models import Model, OnText, Reply
from worktop.report import Report

NANO = 10**9


@dataclass(frozen=True, slots=True)
class Usage:
    model_calls: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    nanodollars: int = 0
    """A whole number, so that any store can add it up exactly."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def cost(self) -> float:
        """USD. A model whose price is not known costs nothing."""
        return self.nanodollars / NANO


def prices(model: Model) -> tuple[float, float] | None:
    """USD for a token of input, and of output."""
    if model.price:
        return model.price[0] / 1e6, model.price[1] / 1e6
    facts = tokens.model_facts(model.name)
    return None if facts.input_price is None else (facts.input_price, facts.output_price or 0)


def spent_on(model: Model, reply: Reply, count: Callable[[], int]) -> Mapping[str, int]:
    """By the provider's own figures. Where it gives none, `count()` stands for the input, and length for the output."""
    usage, facts = model.fmt.usage(reply.usage), tokens.model_facts(model.name)
    read = usage.input or count()
    written = usage.output or len(str(reply.messages).encode(errors="replace")) // 4
    units = facts.input_units(read, usage.cached, usage.written, usage.written_long or 0)
    input_price, output_price = prices(model) or (0, 0)
    cost = round((units * input_price + written * output_price) * NANO)
    return {"model_calls": 1, "input_tokens": read, "output_tokens": written, "nanodollars": cost}


@contextmanager
def spent_if_cut_off(
    spend: Callable[[Mapping[str, int]], None], model: Model, count: Callable[[], int], on_text: OnText | None = None
) -> Iterator[OnText | None]:
    """A call that is cancelled, or that breaks off in its reply, is billed all the same. Gives the `on_text` to use."""
    pieces: list[str] = []

    def keep(text: str) -> None:
        pieces.append(text)
        if on_text:
            on_text(text)

    try:
        yield keep if on_text else None
    except BaseException as error:
        if pieces or isinstance(error, asyncio.CancelledError):
            spend(spent_on(model, Reply.of("".join(pieces)), count))
        raise


def spent_on_summaries(model: Model, report: Report) -> Mapping[str, int]:
    """The cost of the summariser's work since the session's last call."""
    price = report.price or (prices(model) or (0, 0))[0]
    return {"nanodollars": round(report.summary_cost_units * price * NANO)}
