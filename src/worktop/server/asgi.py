"""The little of ASGI that is used without a framework: headers, whole bodies and errors."""

import json
import re
from collections.abc import Iterable

from starlette.types import Receive, Scope, Send

from worktop.errors import WorktopError
from worktop.formats import CHAT, FORMATS, Format

Headers = list[tuple[bytes, bytes]]
JSON = (b"content-type", b"application/json")

AZURE = "/openai/"
_AZURE_START = re.compile(r"/openai/(?:v1/|deployments/([^/]+)/)?")
_KINDS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
}


class HTTPError(WorktopError):
    """An error to answer with, in the format that the client's SDK reads."""

    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code = status, code

    def body(self, fmt: Format = CHAT) -> bytes:
        kind = _KINDS.get(self.status, "invalid_request_error" if self.status < 500 else "api_error")
        return json.dumps(fmt.error(kind, f"worktop: {self}", self.code)).encode()

    async def answer(self, scope: Scope, send: Send) -> None:
        challenge = [(b"www-authenticate", b"Bearer")] if self.status == 401 else []
        await respond(send, self.status, [JSON, *challenge], self.body(wire_of(scope)))


def route_of(scope: Scope) -> str:
    """The request's path, with Azure's spelt as those under /v1/."""
    path: str = scope["path"]
    return f"/v1/{path[azure.end() :]}" if (azure := _AZURE_START.match(path)) else path


def deployment_of(scope: Scope) -> str | None:
    """The name for a model in one of Azure's paths."""
    return azure[1] if (azure := _AZURE_START.match(scope["path"])) else None


def wire_of(scope: Scope) -> Format:
    """The format that a client speaks, on any route."""
    for fmt in FORMATS.values():
        if fmt.version_header and header(scope, fmt.version_header):
            return fmt
    return next((fmt for fmt in FORMATS.values() if fmt.route and route_of(scope).startswith(fmt.route)), CHAT)


def header(scope: Scope, name: bytes) -> str:
    """Empty if it is absent. `name` is in lower case."""
    for key, value in scope["headers"]:
        if key == name:
            return str(value.decode("utf-8", "surrogateescape"))
    return ""


async def read_body(receive: Receive) -> bytes | None:
    """None if the client left first."""
    chunks = []
    while (message := await receive())["type"] == "http.request":
        chunks.append(message.get("body", b""))
        if not message.get("more_body"):
            return b"".join(chunks)
    return None


async def respond(send: Send, status: int, headers: Iterable[tuple[bytes, bytes]], body: bytes) -> None:
    sized = [*headers, (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": sized})
    await send({"type": "http.response.body", "body": body})
