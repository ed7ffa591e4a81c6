"""The checks in front of every web app: where a request comes from, who sends it and how large it is."""

import ipaddress
from collections.abc import Collection
from functools import lru_cache

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from worktop.server.asgi import HTTPError, header
from worktop.server.identity import Verifier
from worktop.settings import Access

CREDENTIALS = (b"authorization", b"x-api-key", b"api-key", b"x-goog-api-key")


class Guard:
    """ASGI middleware: `app.add_middleware(Guard, access=engine.settings.access)`.

    Behind it, `request.state.identity` is the caller's `Identity`. It is None while JWT checking is off, and on the
    `public` paths, which need no token.
    """

    def __init__(self, app: ASGIApp, access: Access, public: Collection[str] = ()) -> None:
        self._app, self._access, self._public = app, access, public
        self._verifier = Verifier(access) if access.checks_tokens else None
        self._most = int(access.max_body_mb * 2**20)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        try:
            self._check_source(scope)
            checked = self._verifier if scope["path"] not in self._public else None
            scope.setdefault("state", {})["identity"] = await checked.identify(credential(scope)) if checked else None
            if header(scope, b"transfer-encoding"):
                receive = await self._measured(receive)
            elif (length := header(scope, b"content-length")).isdecimal():
                self._check_size(int(length))
        except HTTPError as failure:
            if scope["type"] == "websocket":
                return await send({"type": "websocket.close", "code": 1008})
            return await failure.answer(scope, send)
        return await self._app(scope, receive, send)

    def _check_source(self, scope: Scope) -> None:
        """A web page can reach loopback: directly, which shows in Origin, or by a name of its own, shown in Host."""
        host, origin = header(scope, b"host").lower(), header(scope, b"origin").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        on_loopback = is_loopback((scope.get("server") or [""])[0])
        if on_loopback and not is_loopback(name) and name not in self._access.hosts:
            raise HTTPError(403, f"The host {name[:100]!r} is not served here. To allow it, add it to access.hosts.")
        if origin and origin.partition("://")[2] != host and origin not in self._access.origins:
            raise HTTPError(403, f"Pages of {origin[:100]!r} may not call. To allow them, add it to access.origins.")

    def _check_size(self, size: int) -> None:
        if size > self._most:
            raise HTTPError(413, f"The body is over the limit of {self._most:,} bytes (access.max_body_mb).")

    async def _measured(self, receive: Receive) -> Receive:
        """Read a body of unstated length before the app does, which would take a refusal for a parse error."""
        message, chunks, size = await receive(), [], 0
        while message["type"] == "http.request":
            chunks.append(message.get("body", b""))
            size += len(chunks[-1])
            self._check_size(size)
            if not message.get("more_body"):
                message = {"type": "http.request", "body": b"".join(chunks)}
                break
            message = await receive()
        waiting = [message]

        async def replay() -> Message:
            return waiting.pop() if waiting else await receive()

        return replay


def credential(scope: Scope) -> str:
    """The key or token of a request, wherever its SDK puts it."""
    return next(filter(None, (key_in(scope, name) for name in CREDENTIALS)), "")


def key_in(scope: Scope, name: bytes) -> str:
    value = header(scope, name)
    return value[7:].strip() if value[:7].lower() == "bearer " else value


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host == "localhost"
