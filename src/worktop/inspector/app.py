"""The inspector over a store, as an ASGI app. It only reads.

The page itself holds no data. The data needs the token, as a header: with no cookie, no other site can use a browser's
access.
"""

from collections.abc import Callable
from hmac import compare_digest

from worktop.errors import MissingExtra, SettingsError, StoreError
from worktop.formats import Json
from worktop.inspector.page import page
from worktop.inspector.transcript import overview, to_bytes, transcript
from worktop.stores import Cursor, Index, Key, SessionInfo, Store, open_index

try:
    from starlette.applications import Starlette
    from starlette.requests import Request
    from starlette.responses import Response
    from starlette.routing import Route
except ImportError as error:
    raise MissingExtra("Serving the inspector", "server") from error

PATHS = PAGE, SESSIONS, SESSION = "/", "/api/sessions", "/api/session"
SHORTEST_TOKEN = 16
PAGE_SIZE = 30  # sessions

_HEADERS = {
    "cache-control": "no-store",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
}


def check_token(token: str) -> None:
    if len(token) < SHORTEST_TOKEN or not all("!" <= character <= "~" for character in token):
        raise SettingsError(f"The inspector's token needs at least {SHORTEST_TOKEN} ASCII characters, with no spaces.")


def inspector_app(store: Store, token: str, *, index: Index | None = None, show_retracted: bool = False) -> Starlette:
    """Whoever has `token` can read every session in `store`, of every tenant and user.

    `index` holds the memories that the calls showed, if they are not in the store.
    """
    check_token(token)
    html, index = page(), index or open_index(store)

    def guarded(answer: Callable[[Request], Response]) -> Callable[[Request], Response]:
        def endpoint(request: Request) -> Response:
            if not compare_digest(request.headers.get("authorization", "").encode(), f"Bearer {token}".encode()):
                return _json({"error": "The inspector's token is missing or wrong."}, 401)
            try:
                return answer(request)
            except StoreError as error:
                return _json({"error": str(error)}, 503)

        return endpoint

    def sessions(request: Request) -> Response:
        wanted, start = request.query_params.get("filter", "").casefold(), request.query_params.get("start", "0")
        if not (start.isdecimal() and len(start) < 10):
            return _json({"error": "start: expected a number."}, 400)
        found = [info for info in store.sessions(None, None) if wanted in "\n".join(info.key).casefold()]
        return _json({"total": len(found), "sessions": [_row(store, info) for info in found[int(start) :][:PAGE_SIZE]]})

    def session(request: Request) -> Response:
        key = Key(*(request.query_params.get(name, "") for name in Key._fields))
        bodies = store.read(key, Cursor())[1] if "\0" not in "".join(key) else []
        if not bodies:
            return _json({"error": "There is no such session."}, 404)
        return _json(transcript(key, bodies, index, show_retracted=show_retracted))

    return Starlette(
        routes=[
            Route(PAGE, lambda request: Response(html, headers=_HEADERS, media_type="text/html")),
            Route(SESSIONS, guarded(sessions)),
            Route(SESSION, guarded(session)),
        ]
    )


def _row(store: Store, info: SessionInfo) -> Json:
    row = info.key._asdict() | {"updated": info.updated}
    cursor, bodies = store.read(info.key, Cursor())
    try:
        return row | overview(info.key, cursor, bodies)
    except StoreError as error:  # one damaged session does not hide the others
        return row | {"opening": str(error)}


def _json(value: Json, status: int = 200) -> Response:
    return Response(to_bytes(value), status, _HEADERS, "application/json")
