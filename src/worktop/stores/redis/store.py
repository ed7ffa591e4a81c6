"""Sessions in Redis. One user's keys share a hash tag, so in a cluster one script can change them together.

    PREFIX:{TENANT:USER}:sessions        hash: a session's name -> "epoch length checksum updated"
    PREFIX:{TENANT:USER}:records:NAME    list: each record, after its checksum
    PREFIX:{TENANT:USER}:aliases         hash: a prefix hash -> a session's name
    PREFIX:{TENANT:USER}:aliases:NAME    set: the prefix hashes that the session was given
    PREFIX:{TENANT:USER}:parts           hash: a part's hash -> its body, and "uses HASH" -> how many records have it
    PREFIX:{TENANT:USER}:parts:NAME      list: "number offset hash" for each part that the session's records have
    PREFIX:tally:NAME                    hash: a counter -> its total

A session's length is thus held in two keys. If Redis evicts one of them, they disagree.
"""

import math
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any
from urllib.parse import quote, unquote

from worktop.errors import StoreError
from worktop.stores.base import Cursor, Key, SessionInfo, StoredCounters, StoredSession
from worktop.stores.parts import joined, split
from worktop.stores.redis.connection import Redis
from worktop.stores.remote import checksum, checksums

_WIDTH = 16  # of a checksum, in characters

_SESSION = f"""
local sessions, records, hashes, own_hashes, parts, own_parts = unpack(KEYS)
local name = ARGV[1]
local epoch, length, checksum = string.match(redis.call('HGET', sessions, name) or ' 0  ', '(%S*) (%d+) (%S*) ')
length = tonumber(length)
local function checksum_at(count) return string.sub(redis.call('LINDEX', records, count - 1) or '', 1, {_WIDTH}) end
local function add_hash(hash)
    redis.call('HSET', hashes, hash, name)
    redis.call('SADD', own_hashes, hash)
end
"""
_WHOLE = _SESSION + "if redis.call('LLEN', records) ~= length then return -1 end"

_READ = f"""{_WHOLE}
local known = tonumber(ARGV[3])
if ARGV[2] ~= epoch or ARGV[4] ~= (known == length and checksum or checksum_at(known)) then known = 0 end
local found = {{}}
for _, entry in ipairs(known < length and redis.call('LRANGE', own_parts, 0, -1) or {{}}) do
    local number, offset, hash = string.match(entry, '(%d+) (%d+) (%x+)')
    if tonumber(number) >= known then
        local body = redis.call('HGET', parts, hash)
        if not body then return -1 end
        table.insert(found, {{tonumber(number), tonumber(offset), body}})
    end
end
return {{epoch, length, checksum, redis.call('LRANGE', records, known, -1), found}}
"""
_APPEND = f"""{_WHOLE}
local at, new_epoch, new_checksum = tonumber(ARGV[3]), ARGV[5], ARGV[6]
if ARGV[2] ~= epoch or at ~= length or ARGV[4] ~= checksum then
    return (ARGV[2] == epoch or at == 0) and checksum_at(at + 1) == new_checksum and epoch
end
local now = redis.call('TIME')
local entry = string.format('%s %d %s %d.%06d', new_epoch, at + 1, new_checksum, now[1], now[2])
redis.call('RPUSH', records, new_checksum .. ARGV[7])
redis.call('HSET', sessions, name, entry)
local after_parts = 9 + 3 * ARGV[8]
for i = 9, after_parts - 1, 3 do
    redis.call('RPUSH', own_parts, at .. ' ' .. ARGV[i] .. ' ' .. ARGV[i + 1])
    redis.call('HSETNX', parts, ARGV[i + 1], ARGV[i + 2])
    redis.call('HINCRBY', parts, 'uses ' .. ARGV[i + 1], 1)
end
for i = after_parts, #ARGV do add_hash(ARGV[i]) end
return new_epoch
"""
_DELETE = f"""{_SESSION}
if ARGV[2] ~= '' and tonumber(ARGV[2]) ~= length then return 0 end
for _, hash in ipairs(redis.call('SMEMBERS', own_hashes)) do
    if redis.call('HGET', hashes, hash) == name then redis.call('HDEL', hashes, hash) end
end
for _, entry in ipairs(redis.call('LRANGE', own_parts, 0, -1)) do
    local hash = string.match(entry, '%x+$')
    if redis.call('HINCRBY', parts, 'uses ' .. hash, -1) <= 0 then redis.call('HDEL', parts, hash, 'uses ' .. hash) end
end
return redis.call('HDEL', sessions, name) + redis.call('UNLINK', records, own_hashes, own_parts)
"""
_RESTORE = f"""{_WHOLE}
if length > 0 then return 0 end
redis.call('HSET', sessions, name, ARGV[2])
for i = 4, #ARGV do
    if i < 4 + ARGV[3] then redis.call('RPUSH', records, ARGV[i]) else add_hash(ARGV[i]) end
end
return 1
"""
_PREFIX_HASHES = f"""{_SESSION}
local held = {{}}
for _, hash in ipairs(redis.call('SMEMBERS', own_hashes)) do
    if redis.call('HGET', hashes, hash) == name then table.insert(held, hash) end
end
return held
"""
_INCREMENT = """
for i = 2, #ARGV, 2 do redis.call('HINCRBY', KEYS[1], ARGV[i], ARGV[i + 1]) end
local totals = redis.call('HGETALL', KEYS[1])
if #ARGV > 1 then redis.call('PEXPIRE', KEYS[1], ARGV[1]) end
return totals
"""


class RedisStore:
    """See `Store` for what each method promises."""

    def __init__(self, server: Redis) -> None:
        self._server = server

    def read(self, key: Key, after: Cursor) -> tuple[Cursor, list[bytes]]:
        epoch, length, new_checksum, records, parts = self._run(_READ, key, *after)
        whole = joined([record[_WIDTH:] for record in records], length - len(records), parts)
        return Cursor(epoch.decode(), length, new_checksum.decode()), whole

    def append(self, key: Key, at: Cursor, record: bytes, prefix_hashes: Sequence[bytes] = ()) -> Cursor | None:
        new_epoch, new_checksum = at.epoch or secrets.token_hex(8), checksum(at.checksum, record)
        rest, parts = split(record)
        flat: list[int | str | bytes] = [len(parts)]
        for part in parts:
            flat += [part.offset, part.hash.hex(), part.body]
        epoch = self._run(_APPEND, key, *at, new_epoch, new_checksum, rest, *flat, *prefix_hashes)
        return Cursor(epoch.decode(), at.length + 1, new_checksum) if epoch else None

    def find(self, tenant: str, user: str, prefix_hashes: Sequence[bytes]) -> str | None:
        with self._server.client() as client:
            names = client.hmget(f"{self._owner(tenant, user)}:aliases", prefix_hashes) if prefix_hashes else []
        return next((name.decode() for name in reversed(names) if name), None)

    def sessions(self, tenant: str | None, user: str | None, before: float = math.inf) -> list[SessionInfo]:
        found: dict[Key, SessionInfo] = {}
        owners = set() if tenant is None or user is None else {(tenant, user)}
        if not owners:
            tag = ":".join("*" if part is None else quote(part, safe="") for part in (tenant, user))
            for name in self._server.keys(f"{{{tag}}}:*"):
                _, left, right, kind, *session = name.split(":", 4)
                owners.add(owner := (unquote(left[1:]), unquote(right[:-1])))
                if kind == "records":  # listed even if its entry was evicted, so that it can be deleted
                    key = Key(*owner, *session)
                    found[key] = SessionInfo(key, 0, time.time())
        with self._server.client() as client, client.pipeline(transaction=False) as batch:
            for owner in owners:
                batch.hgetall(f"{self._owner(*owner)}:sessions")
            for owner, entries in zip(owners, batch.execute(), strict=True):
                for name, entry in entries.items():
                    _, length, _, updated = entry.split()
                    key = Key(*owner, name.decode())
                    found[key] = SessionInfo(key, int(length), float(updated))
        return sorted((info for info in found.values() if info.updated < before), key=lambda info: -info.updated)

    def delete(self, key: Key, length: int | None = None) -> bool:
        return bool(self._run(_DELETE, key, "" if length is None else length))

    def delete_many(self, sessions: Sequence[SessionInfo]) -> list[Key]:
        with self._server.client() as client, client.pipeline(transaction=False) as batch:
            for key, length, _ in sessions:
                keys = self._keys(key)
                batch.execute_command("EVAL", _DELETE, len(keys), *keys, key.session, length)
            return [info.key for info, deleted in zip(sessions, batch.execute(), strict=True) if deleted]

    def drop_counters(self, chosen: Callable[[str], bool]) -> int:
        keys = [key for key in self._server.keys("tally:*") if chosen(key.split(":", 2)[2])]
        with self._server.client() as client:
            return sum(client.delete(key) for key in keys)

    def increment(self, name: str, amounts: Mapping[str, int], seconds: float) -> dict[str, int]:
        key = f"{self._server.prefix}:tally:{name}"
        flat = self._server.run(_INCREMENT, [key], math.ceil(seconds * 1000), *chain(*amounts.items()))
        return {counter.decode(): int(total) for counter, total in zip(flat[::2], flat[1::2], strict=True)}

    def contents(self) -> Iterator[StoredSession | StoredCounters]:
        for info in self.sessions(None, None):
            end, records = self.read(info.key, Cursor())
            if records:
                yield StoredSession(info.key, end.epoch, info.updated, records, self._run(_PREFIX_HASHES, info.key))
        for key in self._server.keys("tally:*"):
            with self._server.client() as client:
                left = client.pttl(key) / 1000
            name = key.split(":", 2)[2]
            if left > 0:
                yield StoredCounters(name, self.increment(name, {}, 0), left)

    def restore(self, session: StoredSession) -> bool:
        sums = checksums(session.records)
        entry = f"{session.epoch} {len(sums)} {sums[-1]} {session.updated}"
        records = [one.encode() + record for one, record in zip(sums, session.records, strict=True)]
        return bool(self._run(_RESTORE, session.key, entry, len(records), *records, *session.prefix_hashes))

    def close(self) -> None:
        self._server.close()

    def _owner(self, tenant: str, user: str) -> str:
        return f"{self._server.prefix}:{{{quote(tenant, safe='')}:{quote(user, safe='')}}}"

    def _keys(self, key: Key) -> list[str]:
        owner, name = self._owner(key.tenant, key.user), key.session
        keys = [f"{owner}:sessions", f"{owner}:records:{name}", f"{owner}:aliases", f"{owner}:aliases:{name}"]
        return [*keys, f"{owner}:parts", f"{owner}:parts:{name}"]

    def _run(self, script: str, key: Key, *arguments: str | bytes | float) -> Any:
        name = key.session
        if (reply := self._server.run(script, self._keys(key), name, *arguments)) == -1:
            raise StoreError(
                f"Part of session {name!r} is missing from {self._server.address}, most likely evicted. Set Redis's "
                "maxmemory-policy to noeviction, and delete the session to start it again."
            )
        return reply
