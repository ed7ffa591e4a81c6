"""Where each scope's memories are kept, and how they change atomically."""

import json
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

import msgspec

from worktop.errors import StoreUnavailable
from worktop.memory.facts import MemorySet, Scope
from worktop.stores.index import MemoryIndex

_ATTEMPTS = 200


class Namespace(NamedTuple):
    owner: str
    name: str


@lru_cache(maxsize=1024)
def by_scope(tenant: str, user: str, session: str, workflow: str) -> Mapping[Scope, Namespace]:
    """The namespaces within a caller's reach. Names are quoted, so that no two callers' can run together."""
    own = "memory:" + json.dumps([tenant, user])
    found: dict[Scope, Namespace] = {"organisation": Namespace("memory:" + json.dumps([tenant]), "organisation")}
    if user:
        found["user"] = Namespace(own, "user")
    if workflow:
        found["workflow"] = Namespace(own, "workflow:" + json.dumps(workflow))
    if session:
        found["session"] = Namespace(own, "session:" + json.dumps(session))
    return found


def shown_in(index: MemoryIndex, tenant: str, user: str, session: str) -> dict[str, str]:
    """The texts of all the facts that a session may have shown, in any workflow, by id."""
    scopes = by_scope(tenant, user, session, "")
    own = scopes["session"].owner
    workflows = [Namespace(own, name) for name in index.namespaces(own) if name.startswith("workflow:")]
    return {f.id: f.text for one in (*scopes.values(), *workflows) for f in decoded(index.memories(*one)).facts}


def change[T](index: MemoryIndex, namespace: Namespace, edit: Callable[[MemorySet], T]) -> T:
    """Apply an edit by compare-and-set. It runs again if another worker wrote first."""
    for _ in range(_ATTEMPTS):
        old = index.memories(*namespace)
        stored = decoded(old)
        result = edit(stored)
        new = msgspec.json.encode(stored) if stored.facts or stored.claims else None
        if new == old or index.swap_memories(*namespace, old, new):
            return result
    raise StoreUnavailable("Too many writers are changing these memories at once. Try again.")


def decoded(body: bytes | None) -> MemorySet:
    return msgspec.json.decode(body, type=MemorySet) if body else MemorySet()
