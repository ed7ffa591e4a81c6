"""Where sessions, knowledge and memory are kept."""

from pathlib import Path

from worktop.errors import MissingExtra, NotFound, SettingsError
from worktop.stores.base import ConnectionLost, Copyable, Cursor, Key, SessionInfo, Store
from worktop.stores.index import Index
from worktop.stores.sqlite import Database
from worktop.stores.sqlite_store import SQLiteStore

__all__ = [
    "ConnectionLost",
    "Copyable",
    "Cursor",
    "Index",
    "Key",
    "SessionInfo",
    "Store",
    "index_at",
    "open_index",
    "open_store",
]

DEFAULT_FILE = Path(".worktop", "worktop.db")

_REDIS, _POSTGRES = ("redis://", "rediss://"), ("postgresql://", "postgres://")


def open_store(url: str | None, *, create: bool = True) -> Store:
    """The store at a URL, or the default one in the working directory.

    A server that is down is not an error until the store is used. Without `create`, raises `NotFound` for a new one.
    """
    if url and url.startswith(_REDIS):
        return _redis_store(url, create)
    if url and url.startswith(_POSTGRES):
        return _postgres_store(url, create)
    if url in ("memory://", "sqlite:///:memory:"):
        return SQLiteStore(Database(None))
    path = DEFAULT_FILE if url is None else _sqlite_path(url)
    if not create and not path.exists():
        raise NotFound(f"There is no store at {path}.")
    database = Database(path.absolute())
    if url is None:
        DEFAULT_FILE.with_name(".gitignore").write_text("*\n")
    return SQLiteStore(database)


def open_index(store: Store) -> Index | None:
    """Where knowledge and memory live beside a store, if it has such a place."""
    return store.open_index() if hasattr(store, "open_index") else None


def index_at(url: str, *, create: bool = True) -> Index:
    """The index at a URL."""
    index = None if url.startswith(_REDIS) else open_index(open_store(url, create=create))
    if index is None:
        raise SettingsError("index: Redis cannot hold knowledge and memory. Use postgresql://... or sqlite:///...")
    return index


def _sqlite_path(url: str) -> Path:
    if url.startswith("sqlite:///") and (path := url.removeprefix("sqlite:///")):
        return Path(path).expanduser()
    scheme = url.partition(":")[0]  # the rest may hold a password
    raise SettingsError(
        f"store: {repr(scheme) if scheme.replace('+', '').isalnum() else 'this'} is not a kind of store. "
        "Use sqlite:///path/to/file.db, redis://..., postgresql://... or memory://."
    )


def _redis_store(url: str, create: bool) -> Store:
    try:
        from worktop.stores.redis import Redis
        from worktop.stores.redis_store import RedisStore
    except ImportError as error:
        raise MissingExtra("A Redis store", "redis") from error
    server = Redis(url)
    server.open(create)
    return RedisStore(server)


def _postgres_store(url: str, create: bool) -> Store:
    try:
        from worktop.stores.postgres import Postgres
        from worktop.stores.postgres_store import PostgresStore
    except ImportError as error:
        raise MissingExtra("A PostgreSQL store", "postgres") from error
    database = Postgres(url)
    if not create:
        database.must_exist()
    return PostgresStore(database)
