"""One request's way through the gateway: to the provider, as often as it takes, and back to the client."""

import asyncio
import contextvars
import json
import secrets
import time
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from aiohttp import ClientResponse
from starlette.types import Scope, Send

from worktop import tracing
from worktop.engine import Engine
from worktop.errors import DoesNotFit, InvalidInput, StoreUnavailable, WorktopError
from worktop.server.accounts import REPORT_HEADER, Account, report_id
from worktop.server.asgi import Refusal, header, respond
from worktop.server.shared import COUNTED, stored_part
from worktop.server.turn import Caller, GatewayTurn, parse
from worktop.server.upstream import FAILURES, Upstream, refusal_for, returned
from worktop.server.windows import UNKNOWN, Windows
from worktop.wire import WIRES, Json, Wire
from worktop.wire.events import dumps, object_in
from worktop.wire.overflow import overflow_in
from worktop.wire.replies.base import MALFORMED


class Resources(NamedTuple):
    engine: Engine
    upstream: Upstream
    windows: Windows
    threads: Executor


class Relay:
    def __init__(self, resources: Resources, scope: Scope, send: Send, caller: Caller, account: Account) -> None:
        self._resources, self._scope, self._send, self._caller, self._account = resources, scope, send, caller, account
        self._turn: GatewayTurn | None = None
        self._streaming = False

    async def run(self, wire: Wire | None, body: bytes) -> None:
        """Without a wire format, the request and its reply pass through unchanged."""
        try:
            if self._account.identity and (counted := COUNTED.get(self._scope["path"])):
                self._checked(counted, body)
            if wire and (first := await self._prepare(wire, body)):
                await self._converse(*first)
            else:
                await self._pass(body)
        except (WorktopError, *FAILURES) as error:
            self._account.error = type(error).__name__
            await self._refuse(_refusal(error))

    def _checked(self, wire: Wire, body: bytes) -> Json:
        if header(self._scope, b"content-encoding") not in ("", "identity"):
            raise Refusal(415, "A compressed body cannot be read. Send it uncompressed.")
        request = parse(body, wire)
        if self._account.identity and (part := stored_part(request, wire)):
            raise Refusal(403, f"{part} is closed while users share the provider's account. Send what it names.")
        return request

    async def _prepare(self, wire: Wire, body: bytes) -> tuple[GatewayTurn, bytes] | None:
        engine, account = self._resources.engine, self._account
        try:
            request = self._checked(wire, body)
            account.model, account.owner = request.get("model") or "", self._caller.key()
            window = await self._resources.windows.of(account.model, account.owner, self._scope)
            turn = GatewayTurn(engine, self._caller, wire, request, body, window)
            sent = await self._on_thread(turn.first)
        except WorktopError as error:
            unchecked = account.identity and not account.owner
            if unchecked or not engine.settings.gateway.observe:
                raise
            account.id, account.error = secrets.token_hex(12), type(error).__name__
            return None
        self._turn, account.reports, account.id = turn, turn.reports, report_id(turn.reports[0])
        if window == UNKNOWN:
            account.remarks.append("The model's window is not known yet. Give --window, or an overflow will show it.")
        return turn, sent

    async def _converse(self, turn: GatewayTurn, sent: bytes) -> None:
        reply, account = turn.reply, self._account
        while True:
            response, body = await self._traced_round(turn, sent)
            refused = reply.overflow or (body if response.status in (400, 413, 422, 500) else None)
            if refused and (overflow := overflow_in(refused)):
                learn = partial(self._resources.windows.learn, account.model, self._caller.key())
                if smaller := await self._on_thread(turn.after_overflow, overflow, learn):
                    account.remarks.append("The provider refused the request as too long, so it was fitted again.")
                    sent = smaller
                    continue
            if response.status != 200 or not (reply.altered and reply.ended) or reply.failed:
                break
            if not (following := await self._on_thread(turn.after_round)):
                break
            sent = following

        if response.status == 401:
            await self._on_thread(turn.after_bad_key)
        if body is None:
            await self._write((reply.overflow or b"") + reply.close(), more=False)
        elif self._streaming:  # a later round failed, and the status has long been sent
            error = (object_in(body) or {}).get("error")
            account.error = f"HTTP {response.status}"
            await self._refuse(Refusal(502, f"The provider answered {response.status} in mid-stream."), error)
        else:
            if reply.ended and reply.hidden and (reply.altered or "tools" in reply.body):
                body = dumps(reply.merged())
            account.status = response.status
            await respond(self._send, response.status, self._headers(response), body)

    async def _traced_round(self, turn: GatewayTurn, sent: bytes) -> tuple[ClientResponse, bytes | None]:
        with tracing.span("chat", self._account.model) as span:
            try:
                response, body = await self._round(turn, sent)
                if span and (response.status != 200 or turn.reply.failed):
                    span.failed("stream_error" if response.status == 200 else str(response.status))
                return response, body
            finally:
                if span:
                    wire, reply = WIRES[turn.reports[-1].api], turn.reply
                    span.set({"gen_ai.conversation.id": turn.reports[-1].session})
                    span.asked(wire, object_in(sent) or {})
                    with suppress(*MALFORMED):
                        span.answered(wire, reply.messages(reply.body) if reply.ended else [], reply.body.get("usage"))

    async def _round(self, turn: GatewayTurn, sent: bytes) -> tuple[ClientResponse, bytes | None]:
        """One call to the provider. A stream is relayed as it comes, and leaves no body."""
        try:
            async with await self._resources.upstream.forward(self._scope, sent) as response:
                if response.status == 200 and response.content_type == "text/event-stream":
                    await self._stream(turn, response)
                    return response, None
                body = await response.read()
            if response.status == 200:
                with suppress(*MALFORMED):
                    turn.reply.take(object_in(body) or {})
            return response, body
        finally:  # a client may leave as soon as it has seen the last event
            self._account.add_usage(turn.reply.body.get("usage"))
            turn.observe()

    async def _stream(self, turn: GatewayTurn, response: ClientResponse) -> None:
        if not self._streaming:
            await self._start(response)
        while True:
            chunk = await response.content.readany()
            if shown := turn.reply.feed(chunk):
                await self._write(shown)
            if not chunk:
                return

    async def _pass(self, body: bytes) -> None:
        async with await self._resources.upstream.forward(self._scope, body) as response:
            await self._start(response)
            async for chunk in response.content.iter_any():
                await self._write(chunk)
        await self._write(b"", more=False)

    async def _refuse(self, refusal: Refusal, error: Any = None) -> None:
        if not self._streaming:
            self._account.status = refusal.status
            await refusal.answer(self._scope, self._send)
        elif self._turn:
            error = error if isinstance(error, dict) else json.loads(refusal.body(anthropic=False))["error"]
            await self._write(self._turn.reply.failure(error), more=False)
        # An unread reply is left unfinished, so that the server drops the connection as the provider did.

    async def _start(self, response: ClientResponse) -> None:
        self._streaming, self._account.status = True, response.status
        await self._send({"type": "http.response.start", "status": response.status, "headers": self._headers(response)})

    async def _write(self, body: bytes, more: bool = True) -> None:
        await self._send({"type": "http.response.body", "body": body, "more_body": more})

    def _headers(self, response: ClientResponse) -> list[tuple[bytes, bytes]]:
        own = [(REPORT_HEADER, self._account.id.encode())] if self._account.id else []
        return returned(response.raw_headers) + own

    async def _on_thread[T](self, step: Callable[..., T], *arguments: Any) -> T:
        start = time.perf_counter()
        try:  # the context carries the request's span
            call = partial(contextvars.copy_context().run, step, *arguments)
            return await asyncio.get_running_loop().run_in_executor(self._resources.threads, call)
        finally:
            self._account.fit_seconds += time.perf_counter() - start


def _refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, DoesNotFit):
        return Refusal(400, str(error), "context_length_exceeded")
    if isinstance(error, InvalidInput):
        return Refusal(400, str(error))
    if isinstance(error, StoreUnavailable):  # a store's message names its address
        return Refusal(503, "The store is not available. Try again.")
    if isinstance(error, WorktopError):
        return Refusal(500, f"The request could not be fitted ({type(error).__name__}).")
    return refusal_for(error)
