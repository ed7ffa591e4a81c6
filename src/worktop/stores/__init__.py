"""Where sessions are kept."""

from pathlib import Path

from worktop.errors import SettingsError
from worktop.stores.base import Cursor, Key, SessionInfo, Store
from worktop.stores.sqlite import Database
from worktop.stores.sqlite_store import SQLiteStore

__all__ = ["Cursor", "Key", "SessionInfo", "Store", "open_store"]

DEFAULT_FILE = Path(".worktop", "worktop.db")


def open_store(url: str | None) -> Store:
    """The store at a URL, or the default one in the working directory."""
    if url is None:
        database = Database(DEFAULT_FILE.absolute())
        DEFAULT_FILE.with_name(".gitignore").write_text("*\n")
        return SQLiteStore(database)
    if url == "memory://":
        return SQLiteStore(Database(None))
    if url.startswith("sqlite:///") and (path := url.removeprefix("sqlite:///")):
        return SQLiteStore(Database(None if path == ":memory:" else Path(path).expanduser().absolute()))
    scheme = url.partition("://")[0]  # the rest may hold a password
    raise SettingsError(f"store: {scheme!r} is not a kind of store. Use sqlite:///path/to/file.db or memory://.")
