"""Where sessions, knowledge and memory are kept."""

from contextlib import suppress
from pathlib import Path

from worktop.errors import MissingExtra, NotFound, SettingsError
from worktop.stores.base import ConnectionLost, Copyable, Cursor, Erasing, Key, SessionInfo, Store
from worktop.stores.index import Index
from worktop.stores.sqlite.connection import Database
from worktop.stores.sqlite.store import SQLiteStore

__all__ = [
    "ConnectionLost",
    "Copyable",
    "Cursor",
    "Erasing",
    "Index",
    "Key",
    "SessionInfo",
    "Store",
    "index_at",
    "open_index",
    "open_store",
]

DEFAULT_FILE = Path(".worktop", "worktop.db")
IN_MEMORY = ("memory://", "sqlite:///:memory:")

_REDIS, _POSTGRES = ("redis://", "rediss://"), ("postgresql://", "postgres://")


def open_store(url: str | None, *, create: bool = True) -> Store:
    """The store at a URL, or the default one in the working directory.

    A server that is down is not an error until the store is used. Without `create`, raises `NotFound` for a new one.
    """
    if url is None:
        store = _sqlite_store(DEFAULT_FILE, create)
        with suppress(OSError):  # the store works without it
            DEFAULT_FILE.with_name(".gitignore").write_text("*\n")
        return store
    if url in IN_MEMORY:
        return SQLiteStore(Database(None))
    if url.startswith("sqlite:///") and (path := url.removeprefix("sqlite:///")):
        return _sqlite_store(Path(path).expanduser(), create)
    if url.startswith(_REDIS):
        return _redis_store(url, create)
    if url.startswith(_POSTGRES):
        return _postgres_store(url, create)
    from worktop.stores.plugins import open_plugin

    return open_plugin(url)


def open_index(store: Store) -> Index | None:
    """Where knowledge and memory live beside a store, if it has such a place."""
    return store.open_index() if hasattr(store, "open_index") else None


def index_at(url: str, *, create: bool = True) -> Index:
    """The index at a URL."""
    if url.startswith(_REDIS):
        raise SettingsError("index: Redis cannot hold knowledge and memory. Use postgresql://... or sqlite:///...")
    if (index := open_index(open_store(url, create=create))) is None:
        raise SettingsError("index: this store has no open_index(). Use postgresql://... or sqlite:///...")
    return index


def _sqlite_store(path: Path, create: bool) -> Store:
    if not create and not path.exists():
        raise NotFound(f"There is no store at {path}.")
    return SQLiteStore(Database(path.absolute()))


def _redis_store(url: str, create: bool) -> Store:
    try:
        from worktop.stores.redis.connection import Redis
        from worktop.stores.redis.store import RedisStore
    except ImportError as error:
        raise MissingExtra("A Redis store", "redis") from error
    server = Redis(url)
    server.open(create)
    return RedisStore(server)


def _postgres_store(url: str, create: bool) -> Store:
    try:
        from worktop.stores.postgres.connection import Postgres
        from worktop.stores.postgres.store import PostgresStore
    except ImportError as error:
        raise MissingExtra("A PostgreSQL store", "postgres") from error
    database = Postgres(url)
    if not create:
        database.must_exist()
    return PostgresStore(database)
