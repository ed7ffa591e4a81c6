"""Stores of other packages. Each is an entry point, named after its URL scheme, that takes a URL and gives a store."""

import secrets
from contextlib import suppress
from importlib.metadata import entry_points
from typing import get_protocol_members

from worktop.errors import SettingsError, StoreUnavailable, WorktopError
from worktop.stores.base import Cursor, Key, Store

GROUP = "worktop.stores"


def open_plugin(url: str) -> Store:
    scheme, plugins = url.partition(":")[0], entry_points(group=GROUP)  # the rest of the URL may hold a password
    if scheme not in plugins.names:
        known = "".join(f"{name}:..., " for name in sorted(plugins.names))
        raise SettingsError(
            f"store: {repr(scheme) if scheme.replace('+', '').isalnum() else 'this'} is not a kind of store. "
            f"Use {known}sqlite:///path/to/file.db, redis://..., postgresql://... or memory://."
        )
    name = f"The store for {scheme!r} ({plugins[scheme].value})"
    try:
        store: Store = plugins[scheme].load()(url)
        if missing := sorted(method for method in get_protocol_members(Store) if not hasattr(store, method)):
            raise SettingsError(f"{name} lacks {', '.join(missing)}. See worktop.stores.Store.")
        with suppress(StoreUnavailable):  # workers may start while a store is down
            if fault := _fault(store):
                store.close()
                raise SettingsError(f"{name} {fault}. Test it with worktop.testing.StoreContract.")
    except WorktopError:
        raise
    except Exception as error:
        raise SettingsError(f"{name} raised {type(error).__name__} while it was opened and tried.") from error
    return store


def _fault(store: Store) -> str | None:
    """Try a throwaway session. These faults would raise nothing later, but lose messages or show them to others."""
    key, record = Key("worktop", "probe", secrets.token_hex(8)), bytes(range(256))
    try:
        end = store.append(key, Cursor(), record)
        if not (isinstance(end, Cursor) and end.epoch and end.length == 1):
            return "does not return the session's new end from append"
        if store.append(key, Cursor(), b"late") is not None:
            return "appends even if the session no longer ends at the given cursor"
        if store.read(key, Cursor()) != (end, [record]) or store.read(key, end) != (end, []):
            return "does not read back exactly the records past a cursor"
        if any(store.read(other, Cursor())[1] for other in (key._replace(tenant=""), key._replace(user=""))):
            return "does not keep tenants and users apart"
    finally:
        store.delete(key)
    return "does not delete a session" if store.read(key, Cursor())[1] else None
