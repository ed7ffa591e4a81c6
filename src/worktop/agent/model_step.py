"""The model's step: through the wrappers, then the engine, then the provider."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, get_args

import pydantic

from worktop.agent import bridge
from worktop.agent.calls import Middleware, ModelCall
from worktop.agent.lease import SessionLease
from worktop.agent.models import Model, OutputMode, Reply, as_model
from worktop.agent.run import Event, Run
from worktop.agent.tools import Tool
from worktop.agent.usage import spent_if_cut_off, spent_on, spent_on_summaries
from worktop.formats import Json
from worktop.formats.refusals import refuses_output_format, refuses_reasoning

MOST_PAUSES = 10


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
        return reply.finished()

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
        """A reply that is not whole raises here, where a wrapper can try again or turn to another model."""
        model = as_model(call.model)
        messages, fmt = call.messages, model.fmt
        if model.api != self._lease.fmt.api:
            messages = fmt.translate(await bridge.blocking(self._lease.with_retractions, messages), self._lease.fmt)
        self.reset()
        reply = await self._in_any_mode(call, model, messages)
        for _ in range(MOST_PAUSES):
            if reply.stop_reason != "paused":
                break
            if call.on_text and reply.text:
                call.on_text("\n")
            rest = await self._in_any_mode(call, model, [*messages, *reply.messages])
            reply = replace(rest, messages=reply.messages + rest.messages)
        self.sent = call
        return reply.finished()

    async def _in_any_mode(self, call: ModelCall, model: Model, messages: Sequence[Json]) -> Reply:
        """Ask for the output's type in the strictest way that the server takes."""
        modes = get_args(OutputMode)
        *stricter, mode = modes[modes.index(model.output_modes.get(call.output, "schema")) :]
        for one in stricter if call.output is not None else ():
            try:
                return await self._request(call, model, messages, one)
            except Exception as error:
                if not (_is_bad_request(error) and refuses_output_format(str(error))):
                    raise
        return await self._request(call, model, messages, mode)

    async def _request(
        self, call: ModelCall, model: Model, messages: Sequence[Json], mode: OutputMode, drop_reasoning: bool = False
    ) -> Reply:
        run, fmt = self._run, model.fmt
        request = _body(call, model, messages, mode)
        fitted = await bridge.blocking(
            self._lease.fit,
            _with_options({"model": model.name} | request, {**model.options, **call.options}),
            session=run.session,
            user=run.user,
            workflow=run.workflow,
            api=model.api,
            notes=call.notes,
            drop_reasoning=drop_reasoning,
            instructions=call.instructions,
            window=call.window or model.window or (None if run.engine.settings.window else model.assumed_window),
        )
        run.spend(spent_on_summaries(model, fitted.report))
        if fmt.needs_limit:
            fitted.request.setdefault(fmt.limit_field, max(fitted.report.reserve, 1))
        try:
            with spent_if_cut_off(run.spend, model, lambda: fitted.report.tokens, call.on_text) as on_text:
                reply = await model.send(fitted.request, on_text, run.session)
        except Exception as error:
            if drop_reasoning or not refuses_reasoning(str(error)):
                raise
            return await self._request(call, model, messages, mode, drop_reasoning=True)
        fitted.observe(reply.usage)
        run.spend(spent_on(model, reply, lambda: fitted.report.tokens))
        run.fitted.append(fitted)
        model.output_modes[call.output] = mode
        return reply


def _body(call: ModelCall, model: Model, messages: Sequence[Json], mode: OutputMode) -> Json:
    fmt, schema = model.fmt, schema_of(call.output)
    tools = [tool.definition(model.api) for tool in call.tools if tool.allowed(call.run)]
    if schema is None or mode == "schema":
        return fmt.agent_request(call.system, messages, tools, schema)
    wanted = f"Give your final answer as only JSON that fits this schema:\n{json.dumps(schema, ensure_ascii=False)}"
    request = fmt.agent_request(f"{call.system}\n\n{wanted}".lstrip(), messages, tools, None)
    return request | fmt.json_mode if mode == "json" else request


def _is_bad_request(error: Exception) -> bool:
    return getattr(error, "status_code", None) in (400, 422)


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
