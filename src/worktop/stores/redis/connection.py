"""A Redis or Valkey server, or a cluster of them: connections, errors and the format's version."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from hashlib import sha1
from typing import Any
from urllib.parse import urlencode

import redis
from redis import exceptions
from redis.backoff import NoBackoff
from redis.retry import Retry

from worktop.errors import NotFound, SettingsError, StoreError, StoreUnavailable
from worktop.stores.base import ConnectionLost, check_format
from worktop.stores.remote import CONNECT_SECONDS, REPLY_SECONDS, Address

FORMAT = 1

_PASSING = (
    *(exceptions.ConnectionError, exceptions.TimeoutError, exceptions.OutOfMemoryError, exceptions.ReadOnlyError),
    *(exceptions.ClusterError, exceptions.TryAgainError, exceptions.RedisClusterException),
)
_PASSING_REPLIES = ("BUSY", "MISCONF", "NOREPLICAS")  # a slow script, a full disk, too few replicas


class Redis:
    def __init__(self, url: str) -> None:
        self.address = Address(url)
        options = dict(self.address.options)
        self.prefix = options.pop("prefix", "worktop")
        if not re.fullmatch(r"[\w.-]+", self.prefix):
            raise SettingsError("store: a prefix may hold letters, digits, dots, hyphens and underscores.")
        if not re.fullmatch(r"/?\d*", self.address.path):  # redis-py would quietly take database 0
            raise self.address.malformed
        self._url = f"{url.partition('?')[0]}?{urlencode(options)}"
        self._client: Any = None
        self._lock = threading.Lock()

    def open(self, create: bool) -> None:
        """Check the format: now, or if the server is down, before it is first used."""
        with suppress(StoreUnavailable) if create else nullcontext(), self._translated():
            self._client = self._connect(create)

    @contextmanager
    def client(self) -> Iterator[Any]:
        with self._translated():
            if self._client is None:
                client = self._connect(create=True)
                with self._lock:
                    self._client = self._client or client
            yield self._client

    def run(self, script: str, keys: Sequence[str], *arguments: object) -> Any:
        """A Lua script, which is atomic. Its keys must share a hash tag."""
        with self.client() as client:
            try:
                return client.evalsha(sha1(script.encode()).hexdigest(), len(keys), *keys, *arguments)
            except exceptions.NoScriptError:
                return client.eval(script, len(keys), *keys, *arguments)

    def keys(self, pattern: str) -> set[str]:
        with self.client() as client:
            return {key.decode() for key in client.scan_iter(f"{self.prefix}:{pattern}", count=1000)}

    def _connect(self, create: bool) -> Any:
        # Left to itself, redis-py sends a command again when its reply is lost, which would add to a counter twice.
        options: dict[str, Any] = {"retry": Retry(NoBackoff(), 0), "max_connections": 1000}
        options |= {"socket_connect_timeout": CONNECT_SECONDS, "socket_timeout": REPLY_SECONDS}
        try:
            client: Any = redis.Redis.from_url(self._url, **options)
            if _in_cluster(client):
                client.close()
                client = redis.RedisCluster.from_url(self._url, **options)
        except TypeError, ValueError:
            raise self.address.malformed from None
        if create and not client.exists(f"{self.prefix}:format"):  # a full server must still let sessions be deleted
            client.set(f"{self.prefix}:format", FORMAT, nx=True)
        if not (version := client.get(f"{self.prefix}:format")):
            raise NotFound(f"There is no store at {self.address}.")
        check_format(self.address, "sessions", int(version), FORMAT)
        return client

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (exceptions.RedisError, exceptions.RedisClusterException) as error:
            raise _kind(error)(f"Cannot use the store at {self.address}: {error}") from error

    def close(self) -> None:
        if self._client:
            self._client.close()


def _in_cluster(client: Any) -> bool:
    try:
        return bool(client.info("cluster").get("cluster_enabled"))
    except exceptions.NoPermissionError:  # INFO is among the @dangerous commands, which applications are often denied
        return False


def _kind(error: Exception) -> type[StoreError]:
    if isinstance(error, exceptions.AuthenticationError | exceptions.AuthorizationError):
        return StoreError
    if type(error) is exceptions.ConnectionError and "connecting to" not in str(error):
        return ConnectionLost
    return StoreUnavailable if isinstance(error, _PASSING) or str(error).startswith(_PASSING_REPLIES) else StoreError
