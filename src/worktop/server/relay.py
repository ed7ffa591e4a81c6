"""One request's way through the gateway: to the provider, as often as it takes, and back to the client."""

import json
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from aiohttp import ClientResponse
from anyio import CapacityLimiter, to_thread
from starlette.types import Scope, Send

from worktop import tracing
from worktop.engine import Engine
from worktop.errors import DoesNotFit, InvalidInput, StoreUnavailable, WorktopError
from worktop.formats import FORMATS, Format, Json
from worktop.formats.events import dumps, object_in
from worktop.formats.overflow import overflow_in
from worktop.formats.refusals import refuses_reasoning
from worktop.formats.replies.base import MALFORMED
from worktop.server.asgi import HTTPError, deployment_of, header, respond, route_of
from worktop.server.call import Caller, GatewayCall, parse
from worktop.server.hidden_calls import HiddenToolCalls
from worktop.server.monitoring import REPORT_HEADER, RequestLog, report_id
from worktop.server.shared import counted_in
from worktop.server.upstream import FAILURES, Upstream, error_for, returned
from worktop.server.windows import UNKNOWN, Windows


class Resources(NamedTuple):
    engine: Engine
    upstream: Upstream
    windows: Windows
    hidden: HiddenToolCalls
    threads: CapacityLimiter


class Relay:
    def __init__(self, resources: Resources, scope: Scope, send: Send, caller: Caller, request_log: RequestLog) -> None:
        self._resources, self._scope, self._send, self._caller, self._log = resources, scope, send, caller, request_log
        self._call: GatewayCall | None = None
        self._streaming = False

    async def run(self, fmt: Format | None, body: bytes) -> None:
        """Without a wire format, the request and its reply pass through unchanged."""
        try:
            if self._log.identity and (counted := counted_in(route_of(self._scope))):
                self._checked(counted, body)
            if fmt and (first := await self._prepare(fmt, body)):
                await self._converse(*first)
            else:
                await self._pass(body)
        except (WorktopError, *FAILURES) as error:
            self._log.error = type(error).__name__
            await self._fail(_http_error(error))

    def _checked(self, fmt: Format, body: bytes) -> Json:
        if header(self._scope, b"content-encoding") not in ("", "identity"):
            raise HTTPError(415, "A compressed body cannot be read. Send it uncompressed.")
        request = parse(body, fmt)
        if self._log.identity and (part := fmt.stored_part(request)):
            raise HTTPError(403, f"{part} is closed while users share the provider's account. Send what it names.")
        return request

    async def _prepare(self, fmt: Format, body: bytes) -> tuple[GatewayCall, bytes] | None:
        engine, request_log = self._resources.engine, self._log
        try:
            request = self._checked(fmt, body)
            if not request.get("model") and (deployment := deployment_of(self._scope)):
                request["model"] = deployment
            request_log.model, request_log.owner = request.get("model") or "", self._caller.key()
            window = await self._resources.windows.of(request_log.model, request_log.owner, self._scope)
            call = GatewayCall(engine, self._resources.hidden, self._caller, fmt, request, body, window)
            sent = await self._on_thread(call.first)
        except WorktopError as error:
            unchecked = request_log.identity and not request_log.owner
            if unchecked or not engine.settings.gateway.observe:
                raise
            request_log.id, request_log.error = secrets.token_hex(12), type(error).__name__
            return None
        self._call, request_log.reports, request_log.id = call, call.reports, report_id(call.reports[0])
        if window == UNKNOWN:
            request_log.remarks.append(
                "The model's window is not known yet. Give --window, or an overflow will show it."
            )
        return call, sent

    async def _converse(self, call: GatewayCall, sent: bytes) -> None:
        reply, request_log = call.reply, self._log
        while True:
            response, body = await self._traced_round(call, sent)
            refused = reply.overflow or (body if response.status in (400, 413, 422, 500) else None)
            if refused and (overflow := overflow_in(refused)):
                learn = partial(self._resources.windows.learn, request_log.model, self._caller.key())
                if smaller := await self._on_thread(call.after_overflow, overflow, learn):
                    request_log.remarks.append("The provider refused the request as too long, so it was fitted again.")
                    sent = smaller
                    continue
            unsigned = refused and refuses_reasoning(refused.decode(errors="replace"))
            if unsigned and (without := await self._on_thread(call.after_refused_reasoning)):
                request_log.remarks.append("The provider refused earlier reasoning, so it was left out.")
                sent = without
                continue
            if response.status != 200 or not (reply.altered and reply.ended) or reply.failed:
                break
            if not (following := await self._on_thread(call.after_round)):
                break
            sent = following

        if response.status == 401:
            await self._on_thread(call.after_bad_key)
        if body is None:
            await self._write((reply.overflow or b"") + reply.close(), more=False)
        elif self._streaming:  # a later round failed, and the status has long been sent
            error = (object_in(body) or {}).get("error")
            request_log.error = f"HTTP {response.status}"
            await self._fail(HTTPError(502, f"The provider answered {response.status} in mid-stream."), error)
        else:
            if reply.ended and reply.hidden and (reply.altered or "tools" in reply.body):
                body = dumps(reply.merged())
            request_log.status = response.status
            await respond(self._send, response.status, self._headers(response), body)

    async def _traced_round(self, call: GatewayCall, sent: bytes) -> tuple[ClientResponse, bytes | None]:
        with tracing.span("chat", self._log.model) as span:
            try:
                response, body = await self._round(call, sent)
                if span and (response.status != 200 or call.reply.failed):
                    span.failed("stream_error" if response.status == 200 else str(response.status))
                return response, body
            finally:
                if span:
                    fmt, reply = FORMATS[call.reports[-1].api], call.reply
                    span.set({"gen_ai.conversation.id": call.reports[-1].session})
                    span.asked(fmt, object_in(sent) or {})
                    with suppress(*MALFORMED):
                        span.answered(fmt, reply.messages(reply.body) if reply.ended else [], reply.body.get("usage"))

    async def _round(self, call: GatewayCall, sent: bytes) -> tuple[ClientResponse, bytes | None]:
        """One call to the provider. A stream is relayed as it comes, and leaves no body."""
        try:
            async with await self._resources.upstream.forward(self._scope, sent) as response:
                if response.status == 200 and response.content_type == "text/event-stream":
                    await self._stream(call, response)
                    return response, None
                body = await response.read()
            if response.status == 200:
                with suppress(*MALFORMED):
                    call.reply.take(object_in(body) or {})
            return response, body
        finally:  # a client may leave as soon as it has seen the last event
            self._log.add_usage(call.reply.body.get("usage"))
            call.observe()

    async def _stream(self, call: GatewayCall, response: ClientResponse) -> None:
        if not self._streaming:
            await self._start(response)
        while True:
            chunk = await response.content.readany()
            if shown := call.reply.feed(chunk):
                await self._write(shown)
            if not chunk:
                return

    async def _pass(self, body: bytes) -> None:
        async with await self._resources.upstream.forward(self._scope, body) as response:
            await self._start(response)
            async for chunk in response.content.iter_any():
                await self._write(chunk)
        await self._write(b"", more=False)

    async def _fail(self, failure: HTTPError, error: Any = None) -> None:
        if not self._streaming:
            self._log.status = failure.status
            await failure.answer(self._scope, self._send)
        elif self._call:
            error = error if isinstance(error, dict) else json.loads(failure.body())["error"]
            await self._write(self._call.reply.failure(error), more=False)
        # An unread reply is left unfinished, so that the server drops the connection as the provider did.

    async def _start(self, response: ClientResponse) -> None:
        self._streaming, self._log.status = True, response.status
        await self._send({"type": "http.response.start", "status": response.status, "headers": self._headers(response)})

    async def _write(self, body: bytes, more: bool = True) -> None:
        await self._send({"type": "http.response.body", "body": body, "more_body": more})

    def _headers(self, response: ClientResponse) -> list[tuple[bytes, bytes]]:
        own = [(REPORT_HEADER, self._log.id.encode())] if self._log.id else []
        return returned(response.raw_headers) + own

    async def _on_thread[T](self, step: Callable[..., T], *arguments: Any) -> T:
        start = time.perf_counter()
        try:
            return await to_thread.run_sync(step, *arguments, abandon_on_cancel=True, limiter=self._resources.threads)
        finally:
            self._log.fit_seconds += time.perf_counter() - start


def _http_error(error: Exception) -> HTTPError:
    if isinstance(error, HTTPError):
        return error
    if isinstance(error, DoesNotFit):
        return HTTPError(400, str(error), "context_length_exceeded")
    if isinstance(error, InvalidInput):
        return HTTPError(400, str(error))
    if isinstance(error, StoreUnavailable):  # a store's message names its address
        return HTTPError(503, "The store is not available. Try again.")
    if isinstance(error, WorktopError):
        return HTTPError(500, f"The request could not be fitted ({type(error).__name__}).")
    return error_for(error)
