"""The model's step: through the wrappers, then the engine, then the provider."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import pydantic

from worktop.agent import bridge
from worktop.agent.calls import Middleware, ModelCall
from worktop.agent.lease import SessionLease
from worktop.agent.models import Reply, as_model
from worktop.agent.run import Event, Run
from worktop.agent.tools import Tool
from worktop.agent.usage import spent_on, spent_on_summaries
from worktop.formats import Json


class ModelStep:
    """Remembers what the last call really offered, which is all that its reply may use."""

    def __init__(
        self, run: Run, lease: SessionLease, middleware: Sequence[Middleware], emit: Callable[[Event], None] | None
    ) -> None:
        self._run, self._lease, self._emit = run, lease, emit
        self.streamed = ""
        self.sent: ModelCall | None = None
        self._chain = bridge.chain([one.wrap_model for one in middleware if one.wrap_model], self._send, Reply)

    async def ask(self, call: ModelCall) -> Reply:
        self.sent = call
        reply: Reply = await self._chain(call.replace(on_text=self.show) if self._emit else call)
        return reply

    def offered(self) -> dict[str, Tool]:
        return {tool.name: tool for tool in self.sent.tools} if self.sent else {}

    def show(self, text: str) -> None:
        if self._emit and text:
            self.streamed += text
            self._emit(Event("text", text))

    def reset(self) -> None:
        if self._emit and self.streamed:
            self.streamed = ""
            self._emit(Event("reset"))

    def settle(self, reply: Reply) -> None:
        """Make the stream agree with the reply that is stored, which middleware may have written or changed."""
        if self._emit and self.streamed.split() != reply.text.split():
            self.reset()
            self.show(reply.text)
        self.streamed = ""

    async def _send(self, call: ModelCall) -> Reply:
        run, model = self._run, as_model(call.model)
        tools = [tool for tool in call.tools if tool.allowed(call.run)]
        messages, fmt = call.messages, model.fmt
        if model.api != self._lease.fmt.api:
            messages = fmt.translate(await bridge.blocking(self._lease.with_retractions, messages), self._lease.fmt)
        definitions = [tool.definition(model.api) for tool in tools]
        request = fmt.agent_request(call.system, messages, definitions, schema_of(call.output))
        fitted = await bridge.blocking(
            run.engine.fit,
            _with_options({"model": model.name} | request, {**model.options, **call.options}),
            session=run.session,
            user=run.user,
            workflow=run.workflow,
            api=model.api,
            notes=call.notes,
            instructions=call.instructions,
            window=call.window or model.window or (None if run.engine.settings.window else model.assumed_window),
        )
        run.spend(spent_on_summaries(model, fitted.report))
        if fmt.needs_limit:
            fitted.request.setdefault(fmt.limit_field, max(fitted.report.reserve, 1))
        self.reset()
        reply = await model.send(fitted.request, call.on_text, run.session)
        fitted.observe(reply.usage)
        run.spend(spent_on(model, reply, lambda: fitted.report.tokens))
        run.fitted.append(fitted)
        self.sent = call
        return reply


def _with_options(request: Json, options: Json) -> Json:
    """Options add to what the request has: a provider's own tools, or an effort beside the output's format."""
    for name, value in options.items():
        if name == "tools":
            request[name] = [*request.get(name, ()), *value]
        elif isinstance(request.get(name), dict):
            request[name] = request[name] | value
        elif request.get("tools") or name not in ("tool_choice", "parallel_tool_calls"):  # refused without tools
            request[name] = value
    return request


@lru_cache(maxsize=256)
def _output_model(output: Any) -> tuple[pydantic.TypeAdapter[Any], Json, bool]:
    """Providers want an object, so any other type is boxed in one."""
    adapter = pydantic.TypeAdapter(output)
    boxed = adapter.json_schema().get("type") != "object"
    if boxed:
        adapter = pydantic.TypeAdapter(pydantic.create_model("Answer", value=(output, ...)))
    return adapter, adapter.json_schema(), boxed


def schema_of(output: Any) -> Json | None:
    return None if output is None else _output_model(output)[1]


def parse_output(output: Any, text: str) -> Any:
    """Raises pydantic's `ValidationError`."""
    adapter, _, boxed = _output_model(output)
    parsed = adapter.validate_json(text.strip().removeprefix("```json").strip("`"))
    return parsed.value if boxed else parsed
