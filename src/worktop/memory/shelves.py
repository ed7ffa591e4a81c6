"""Where each scope's memories are kept, and how they change atomically."""

import json
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

import msgspec

from worktop.errors import StoreUnavailable
from worktop.memory.facts import Scope, Shelf
from worktop.stores.index import Index

_ATTEMPTS = 200


class Place(NamedTuple):
    owner: str
    name: str


@lru_cache(maxsize=1024)
def places(tenant: str, user: str, session: str, workflow: str) -> Mapping[Scope, Place]:
    """The shelves within a caller's reach. Names are quoted, so that no two callers' can run together."""
    own = "memory:" + json.dumps([tenant, user])
    found: dict[Scope, Place] = {"organisation": Place("memory:" + json.dumps([tenant]), "organisation")}
    if user:
        found["user"] = Place(own, "user")
    if workflow:
        found["workflow"] = Place(own, "workflow:" + json.dumps(workflow))
    if session:
        found["session"] = Place(own, "session:" + json.dumps(session))
    return found


def shown_in(index: Index, tenant: str, user: str, session: str) -> dict[str, str]:
    """The texts of all the facts that a session may have shown, in any workflow, by id."""
    reach = places(tenant, user, session, "")
    own = reach["session"].owner
    workflows = [Place(own, name) for name in index.shelves(own) if name.startswith("workflow:")]
    return {f.id: f.text for place in (*reach.values(), *workflows) for f in decoded(index.shelf(*place)).facts}


def change[T](index: Index, place: Place, edit: Callable[[Shelf], T]) -> T:
    """Apply an edit by compare-and-set. It runs again if another worker wrote first."""
    for _ in range(_ATTEMPTS):
        old = index.shelf(*place)
        shelf = decoded(old)
        result = edit(shelf)
        new = msgspec.json.encode(shelf) if shelf.facts or shelf.claims else None
        if new == old or index.swap_shelf(*place, old, new):
            return result
    raise StoreUnavailable("Too many writers are changing these memories at once. Try again.")


def decoded(body: bytes | None) -> Shelf:
    return msgspec.json.decode(body, type=Shelf) if body else Shelf()
