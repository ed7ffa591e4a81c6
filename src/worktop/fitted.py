"""What `Engine.fit` returns."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from worktop import tokens, tracing
from worktop.errors import InvalidInput
from worktop.formats import Json
from worktop.report import Report
from worktop.session import Session

Answer = Callable[[str, str | Mapping[str, Any]], str]


class Fitted:
    def __init__(
        self,
        request: Json,
        api: str,
        report: Callable[[], Report],
        session: Session | None = None,
        answer: Answer | None = None,
        calibrate: Callable[[int], None] | None = None,
        added_tools: tuple[str, ...] = (),
        origins: Callable[[], list[list[Json]]] | None = None,
    ) -> None:
        self.request = request
        """Ready to send. Messages that did not change are the caller's own objects."""
        self.session = session
        """None if the request passed through."""
        self.added_tools = added_tools
        """Those of `add_tools` that are in the request."""
        self._api, self._report, self._answer, self._calibrate = api, report, answer, calibrate
        self._origins = origins

    @cached_property
    def report(self) -> Report:
        return self._report()

    def observe(self, usage: Any) -> None:
        """Correct later counts by the `usage` of the provider's reply to this request, or by its input tokens."""
        usage = usage.model_dump() if hasattr(usage, "model_dump") else usage
        reported = usage if type(usage) is int else tokens.input_tokens(usage, self._api)
        if self._calibrate and reported:
            self._calibrate(reported)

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
