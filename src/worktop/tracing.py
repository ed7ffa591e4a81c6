"""OpenTelemetry spans, named by the GenAI conventions.

Only a program that has set a tracer provider gets any. Nothing of OpenTelemetry is imported until then, and `span`
gives None in place of one.
"""

import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import wraps
from typing import TYPE_CHECKING, Any

from worktop.errors import InvalidInput
from worktop.formats import Format, Json, View
from worktop.formats.base import OUTPUT_LIMITS
from worktop.text import well_formed

if TYPE_CHECKING:
    from opentelemetry import trace

    from worktop.report import Report

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


_OFF = nullcontext()
_TARGETS = {
    "chat": "gen_ai.request.model",
    "fit": "gen_ai.request.model",
    "execute_tool": "gen_ai.tool.name",
    "retrieval": "gen_ai.data_source.id",
}


def span(operation: str, target: str = "", *, session: str | None = None) -> AbstractContextManager[Span | None]:
    provider = getattr(sys.modules.get("opentelemetry.trace"), "get_tracer_provider", None)
    if provider is None or type(provider()).__name__ in ("ProxyTracerProvider", "NoOpTracerProvider"):
        return _OFF
    return _started(operation, target, session)


def retrieval[**P, Found: Sized](source: str) -> Callable[[Callable[P, Found]], Callable[P, Found]]:
    """Puts a span round a search, whose query is its first string argument."""

    def decorate(search: Callable[P, Found]) -> Callable[P, Found]:
        @wraps(search)
        def traced(*arguments: P.args, **named: P.kwargs) -> Found:
            with span("retrieval", source) as searching:
                found = search(*arguments, **named)
                if searching:
                    query = next(one for one in (*arguments, *named.values()) if isinstance(one, str))
                    searching.set({"worktop.results": len(found)})
                    searching.quote("gen_ai.retrieval.query.text", query)
            return found

        return traced

    return decorate


@contextmanager
def _started(operation: str, target: str, session: str | None) -> Iterator[Span | None]:
    from opentelemetry import trace

    name = well_formed(f"{operation} {target}".strip())
    kind = trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL
    attributes = {} if operation == "fit" else {"gen_ai.operation.name": operation}  # the conventions have no fit
    if operation in _TARGETS:
        attributes[_TARGETS[operation]] = well_formed(target)
    if session:
        attributes["gen_ai.conversation.id"] = session
    # An exception's own text may quote a message, so only its type is recorded.
    with trace.get_tracer("worktop").start_as_current_span(
        name, kind=kind, attributes=attributes, record_exception=False, set_status_on_exception=False
    ) as started:
        try:
            yield Span(started) if started.is_recording() else None
        except Exception as error:
            Span(started).failed(type(error).__name__)
            raise


class Span:
    def __init__(self, span: trace.Span) -> None:
        self._span = span
        self._captures = os.environ.get(CAPTURE, "").lower() in ("true", "span_only", "span_and_event")

    def set(self, attributes: Mapping[str, Any]) -> None:
        self._span.set_attributes({name: value for name, value in attributes.items() if value is not None})

    def quote(self, name: str, value: Any) -> None:
        """Record what users, models or tools wrote, if that has been asked for."""
        if self._captures:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
            self._span.set_attribute(name, well_formed(text))

    def failed(self, kind: str) -> None:
        from opentelemetry.trace import StatusCode

        self._span.set_attribute("error.type", kind)
        self._span.set_status(StatusCode.ERROR)

    def fitted(self, report: Report) -> None:
        figures = ("call", "window", "tokens", "full_tokens", "cached_tokens", "rewrite", "cost", "full_cost")
        self.set({f"worktop.{name}": getattr(report, name) for name in figures})
        self.set({f"worktop.layer.{layer}": count for layer, count in report.layers.items()})
        self.set({"gen_ai.conversation.id": report.session})

    def called(self, arguments: Any, result: str, id: str | None = None, failed: bool = False) -> None:
        self.set({"gen_ai.tool.call.id": id})
        self.quote("gen_ai.tool.call.arguments", arguments)
        self.quote("gen_ai.tool.call.result", result)
        if failed:
            self.failed("tool_error")

    def asked(self, fmt: Format, request: Json) -> None:
        self.set(
            {
                "gen_ai.provider.name": fmt.api.partition("-")[0],
                "gen_ai.request.max_tokens": next(filter(None, map(request.get, OUTPUT_LIMITS)), None),
                "gen_ai.request.temperature": request.get("temperature"),
                "gen_ai.request.top_p": request.get("top_p"),
            }
        )
        if self._captures:
            with suppress(InvalidInput):  # a request that passes through has not been checked
                self.quote("gen_ai.input.messages", [_message(fmt.view(one)) for one in fmt.messages(request)])
                if prompt := fmt.system_text(request.get(fmt.system_field or "")):
                    self.quote("gen_ai.system_instructions", [{"type": "text", "content": prompt}])

    def answered(self, fmt: Format, messages: Sequence[Json], usage: Any) -> None:
        counts = fmt.usage(usage)
        self.set(
            {
                "gen_ai.usage.input_tokens": counts.input,
                "gen_ai.usage.output_tokens": counts.output if usage else None,
                "gen_ai.usage.cache_read.input_tokens": counts.cached if usage else None,
                "gen_ai.usage.cache_write.input_tokens": counts.written or None,
                "gen_ai.usage.reasoning.output_tokens": counts.reasoning or None,
            }
        )
        if self._captures and messages:
            with suppress(InvalidInput):
                parts = [part for one in messages for part in _message(fmt.view(one))["parts"]]
                self.quote("gen_ai.output.messages", [{"role": "assistant", "parts": parts}])


def _message(view: View) -> Json:
    parts = [
        *({"type": "tool_call_response", "id": one.call_id, "response": one.text} for one in view.results),
        *([{"type": "text", "content": view.text}] if view.text else []),
        *({"type": "tool_call", "id": one.id, "name": one.name, "arguments": one.arguments} for one in view.calls),
    ]
    return {"role": view.role, "parts": parts}
