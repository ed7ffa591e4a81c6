"""What is closed while users share the provider's account. Whatever it stores could be another user's."""

import re

from starlette.types import Scope

from worktop.formats import FORMATS, Format
from worktop.server.asgi import route_of

_STATELESS_READS = re.compile(r"/v1/models(/.*)?")
_STATELESS_CALLS = re.compile(r"/v1/(embeddings|moderations|rerank|completions)")


def counted_in(path: str) -> Format | None:
    """The format that a route counts. It takes a whole request, so it is open only to one with no `stored_part`."""
    return next((fmt for fmt in FORMATS.values() if fmt.count_route == path), None)


def is_stateless(scope: Scope) -> bool:
    if scope["method"] == "POST":
        return bool(counted_in(route_of(scope)) or _STATELESS_CALLS.fullmatch(route_of(scope)))
    return scope["method"] == "GET" and bool(_STATELESS_READS.fullmatch(route_of(scope)))
