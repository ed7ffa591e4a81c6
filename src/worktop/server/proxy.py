"""The routes under /v1. They are plain ASGI, since a framework's routing and parsing would cost as much as fitting."""

import asyncio
from urllib.parse import parse_qsl

from starlette.types import ASGIApp, Receive, Scope, Send

from worktop.formats import FORMATS
from worktop.formats.registry import load_installed
from worktop.server.asgi import HTTPError, header, read_body, route_of
from worktop.server.call import Caller
from worktop.server.guard import CREDENTIALS, is_loopback, key_in
from worktop.server.monitoring import Monitor, RequestLog
from worktop.server.relay import Relay, Resources
from worktop.server.shared import is_stateless

_KEY_PARAMETERS = ("key", "api_key", "api-key", "access_token", "subscription-key")
KEYLESS = "keyless"
"""The credential of callers who send none. The empty one is the library's, and anyone can name a user."""


class Proxy:
    """ASGI middleware that answers for /v1 and Azure's /openai, and leaves the rest to `app`."""

    def __init__(self, app: ASGIApp, resources: Resources, monitor: Monitor) -> None:
        self._app, self._resources, self._monitor = app, resources, monitor
        load_installed()
        self._holds_key = bool(resources.engine.settings.gateway.upstream_key)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not route_of(scope).startswith("/v1/"):
            return await self._app(scope, receive, send)
        path = route_of(scope).rstrip("/") if scope["method"] == "POST" else ""
        fmt = next((one for one in FORMATS.values() if one.route == path), None)
        request_log = RequestLog(fmt.api if fmt else None, scope["state"]["identity"])
        try:
            if closed := _closed(scope, bool(fmt), self._holds_key):
                request_log.status = 403
                await HTTPError(403, closed).answer(scope, send)
            elif (body := await read_body(receive)) is not None:
                relay = Relay(self._resources, scope, send, caller_of(scope), request_log)
                await _until_disconnect(asyncio.create_task(relay.run(fmt, body)), receive)
        except Exception as error:
            request_log.status, request_log.error = 500, type(error).__name__
            raise
        finally:
            self._monitor.close(request_log)
        return None


def caller_of(scope: Scope) -> Caller:
    session = header(scope, b"x-worktop-session") or None
    if identity := scope["state"]["identity"]:
        return Caller(None, identity.user, session)
    keys = dict.fromkeys(key_in(scope, name) for name in CREDENTIALS)  # the provider may go by any of them
    query = parse_qsl(scope["query_string"].decode("latin-1"))
    keys |= dict.fromkeys(value for name, value in query if name.lower() in _KEY_PARAMETERS)
    return Caller("\n".join(filter(None, keys)) or KEYLESS, header(scope, b"x-worktop-user") or None, session)


def _closed(scope: Scope, fitted: bool, holds_key: bool) -> str | None:
    """Why a request may not go on."""
    if scope["state"]["identity"]:
        is_open = fitted or is_stateless(scope)
        return None if is_open else "This route is closed while users share the provider's account."
    if holds_key and not is_loopback((scope.get("server") or [""])[0]):
        return "Beyond loopback, gateway.upstream_key needs access.jwt_secret or access.jwks."
    return None


async def _until_disconnect(work: asyncio.Task[None], receive: Receive) -> None:
    """Cancelling the work drops its connection to the provider, which then stops generating."""
    left = asyncio.ensure_future(receive())
    left.add_done_callback(lambda _: work.cancel())
    try:
        await work
    except asyncio.CancelledError:
        if not left.done():  # it is the server that is stopping
            raise
    finally:
        left.cancel()
