"""The provider: its address, its key, the connections to it and the headers that may cross."""

import re
from collections.abc import Iterable
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

import aiohttp
from starlette.types import Scope
from yarl import URL

from worktop.errors import SettingsError
from worktop.server.asgi import AZURE, Headers, HTTPError, wire_of
from worktop.server.guard import CREDENTIALS, is_loopback
from worktop.settings import Settings, seconds

FAILURES = (aiohttp.ClientError, TimeoutError)
CONNECT_SECONDS = 30

_FOR_ONE_HOP = {
    *(b"connection", b"keep-alive", b"proxy-authenticate", b"proxy-authorization", b"te", b"trailer"),
    *(b"transfer-encoding", b"upgrade", b"content-length"),
}
_NOT_SENT = _FOR_ONE_HOP | {b"host", b"accept-encoding", b"expect", b"origin", b"cookie"}
_NOT_RETURNED = _FOR_ONE_HOP | {b"content-encoding", b"date", b"set-cookie", b"alt-svc", b"strict-transport-security"}
_ACCOUNT = {*CREDENTIALS, b"openai-organization", b"openai-project"}


class Upstream:
    def __init__(self, settings: Settings) -> None:
        self._key, self._timeout = settings.gateway.upstream_key, seconds(settings.gateway.timeout)
        self._not_sent = _NOT_SENT | _ACCOUNT if self._key or settings.access.checks_tokens else _NOT_SENT
        url = _checked(settings.gateway.upstream or "")
        self.base = str(url).rstrip("/") + ("" if re.search(r"/v\d", url.path) else "/v1")
        """What the gateway's own /v1 stands for."""
        self._root = re.sub(r"(?:/openai)?(?:/v1)?$", "", str(url).rstrip("/"), count=1)
        direct = is_loopback(url.host or "") or proxy_bypass(url.host or "")
        self._proxy = None if direct else getproxies().get(url.scheme)

    async def __aenter__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),  # one caller's cookies are not another's
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=self._timeout),
            proxy=self._proxy,
        )

    async def __aexit__(self, *exception: object) -> None:
        await self._session.close()

    async def forward(self, scope: Scope, body: bytes) -> aiohttp.ClientResponse:
        """Send a client's request on, with this body. Leaving the response unread drops the connection."""
        path = scope["raw_path"].decode("latin-1")
        if not path.startswith(("/v1/", AZURE)) or ".." in re.split(r"[/\\;]", unquote(unquote(path))):
            raise HTTPError(404, "There is no such route.")
        query = f"?{scope['query_string'].decode('latin-1')}" if scope["query_string"] else ""
        url = self._root + path if path.startswith(AZURE) else self.base + path.removeprefix("/v1")
        return await self.call(scope["method"], url + query, scope, body)

    async def call(self, method: str, url: str, scope: Scope, body: bytes = b"") -> aiohttp.ClientResponse:
        headers = [
            (name.decode("latin-1"), value.decode(errors="replace"))
            for name, value in scope["headers"]
            if name not in self._not_sent and not name.startswith(b"x-worktop-")
        ]
        if self._key and scope["path"].startswith(AZURE):
            headers.append(("api-key", self._key))
        elif self._key:
            headers.append(wire_of(scope).key_header(self._key))
        return await self._session.request(
            method, URL(url, encoded=True), headers=headers, data=body or None, allow_redirects=False
        )


def returned(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    """Those of the provider's headers that go to the client."""
    return [(lower, value) for name, value in headers if (lower := name.lower()) not in _NOT_RETURNED]


def error_for(failure: Exception) -> HTTPError:
    if isinstance(failure, TimeoutError):
        return HTTPError(504, "The provider did not answer in time (gateway.timeout).")
    return HTTPError(502, f"The connection to the provider failed ({type(failure).__name__}).")


def _checked(given: str) -> URL:
    try:
        url = URL(given)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host or url.query or url.user or url.fragment:
        raise SettingsError(
            "Give the provider's base URL, with no query or password, such as --upstream https://api.openai.com/v1."
        )
    return url
