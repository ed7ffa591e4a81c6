"""What `Engine.fit` returns."""

from collections.abc import Callable, Mapping
from typing import Any

from worktop import tracing
from worktop.errors import InvalidInput
from worktop.formats import Json, format_named
from worktop.formats.base import TokenUsage
from worktop.report import Report
from worktop.session import Session

Answer = Callable[[str, str | Mapping[str, Any]], str]
MOST_TOKENS = 2**32
"""A count above this is a server's mistake."""


class Fitted:
    def __init__(
        self,
        request: Json,
        api: str,
        report: Callable[[TokenUsage | None], Report],
        session: Session | None = None,
        answer: Answer | None = None,
        calibrate: Callable[[int], None] | None = None,
        added_tools: tuple[str, ...] = (),
        origins: Callable[[], list[list[Json]]] | None = None,
        keep_usage: Callable[[TokenUsage], None] | None = None,
    ) -> None:
        self.request = request
        """Ready to send. Messages that did not change are the caller's own objects."""
        self.session = session
        """None if the request passed through."""
        self.added_tools = added_tools
        """Those of `add_tools` that are in the request."""
        self._api, self._make_report, self._answer, self._calibrate = api, report, answer, calibrate
        self._origins, self._keep_usage = origins, keep_usage
        self._usage: TokenUsage | None = None
        self._report: Report | None = None

    @property
    def report(self) -> Report:
        """Its cached tokens and its cost are estimates until `observe` has the provider's own."""
        self._report = self._report or self._make_report(self._usage)
        return self._report

    def observe(self, usage: Any) -> None:
        """Take in the `usage` of the provider's reply to this request, or just its input tokens.

        It corrects later counts, and puts what was billed in the report.
        """
        usage = usage.model_dump() if hasattr(usage, "model_dump") else usage
        if not isinstance(usage, TokenUsage):
            usage = TokenUsage(usage) if type(usage) is int else format_named(self._api).usage(usage)
        if not (usage.input and 0 < usage.input <= MOST_TOKENS):
            return
        if self._calibrate:
            self._calibrate(usage.input)
        if self._keep_usage and usage.reports_cache and max(filter(None, usage)) <= MOST_TOKENS:
            self._usage, self._report = usage, None
            self._keep_usage(usage)

    def answer(self, name: str, arguments: str | Mapping[str, Any]) -> str:
        """The result of the model's call to one of `Engine.ready_tools`. It reaches only what this call could."""
        if self._answer is None:
            raise InvalidInput(f"{name} has nothing to work on: the provider holds this conversation.")
        with tracing.span("execute_tool", name, session=self.session.id if self.session else None) as span:
            result = self._answer(name, arguments)
            if span:
                span.called(arguments, result)
        return result


def origins_of(fitted: Fitted) -> list[list[Json]] | None:
    """For adapters: the given messages behind each one after the system prompt. None if it passed through."""
    return fitted._origins() if fitted._origins else None
