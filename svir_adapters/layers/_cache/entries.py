"""The same blocking methods for each kind of storage that a user may give."""

import heapq
import inspect
import math
import os
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import Any, Protocol

# Where the storage cannot expire an entry, its text follows this mark, a Unix time and a newline.
_EXPIRES = "\x1esvir-expires "
_MOST_FREED_BY_A_WRITE = 16


class KeyValueStore(Protocol):
    """What a user may give in place of a path."""

    def get(self, key: str, /) -> Any: ...

    def __setitem__(self, key: str, text: str, /) -> object: ...


class Entries(Protocol):
    def get(self, key: str) -> str | None: ...

    def get_many(self, keys: Sequence[str]) -> list[str | None]: ...

    def set(self, key: str, text: str, ttl: float | None) -> None: ...

    def delete(self, key: str) -> None: ...


def entries_of(given: Any) -> Entries:
    if isinstance(given, str | os.PathLike):
        from .sqlite import SqliteEntries  # here, since most programs need no sqlite3

        path = os.fsdecode(given)
        if path in ("", ":memory:") or "://" in path or "\0" in path:
            raise ValueError("store is no path of a file; give a path, a dict or a redis.Redis")
        return SqliteEntries(os.path.abspath(os.path.expanduser(path)))

    # The class is asked, because an object's `__getattr__` may raise anything for an unknown name.
    kind = type(given)
    if not (hasattr(kind, "__setitem__") and callable(getattr(given, "get", None))):
        raise ValueError("store must be a path, or an object with .get(key) and store[key] = text")
    if inspect.iscoroutinefunction(given.get) or hasattr(kind, "__aenter__"):
        raise ValueError("store must not be async: svir calls it in a thread")

    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    if packages & {"redis", "valkey"}:
        return _RedisEntries(given)
    if "diskcache" in packages and hasattr(kind, "expire"):
        return _DiskcacheEntries(given)
    return _PlainEntries(given)


def _as_text(value: object) -> str | None:
    if isinstance(value, bytes | bytearray):
        with suppress(UnicodeDecodeError):
            return value.decode()
    return value if isinstance(value, str) else None  # what is not text counts as missing


class _ObjectEntries:
    def __init__(self, storage: Any) -> None:
        self._storage = storage

    def get(self, key: str) -> str | None:
        return _as_text(self._storage.get(key))

    def get_many(self, keys: Sequence[str]) -> list[str | None]:
        return [*map(self.get, keys)]

    def delete(self, key: str) -> None:
        with suppress(KeyError):
            del self._storage[key]


class _RedisEntries(_ObjectEntries):
    def get_many(self, keys: Sequence[str]) -> list[str | None]:
        with self._storage.pipeline(transaction=False) as pipeline:  # MGET fails on a cluster
            for key in keys:
                pipeline.get(key)
            return [*map(_as_text, pipeline.execute())]

    def set(self, key: str, text: str, ttl: float | None) -> None:
        if ttl is None:
            self._storage[key] = text
        else:
            self._storage.set(key, text, px=math.ceil(ttl * 1000))


class _DiskcacheEntries(_ObjectEntries):
    """diskcache removes a few expired entries with each write."""

    def set(self, key: str, text: str, ttl: float | None) -> None:
        if ttl is None:
            self._storage[key] = text
        else:  # without `retry`, a FanoutCache that is busy drops the write
            self._storage.set(key, text, expire=ttl, retry=True)


class _PlainEntries(_ObjectEntries):
    """A dict, or another storage that knows nothing of expiry.

    The time is kept in the entry, so that it holds for every reader. An expired entry is removed
    when it is read, or by a later write through this object.
    """

    def __init__(self, storage: Any) -> None:
        super().__init__(storage)
        # Such mappings as a shelf or an LRU cache break when two threads use them at once.
        is_fragile = isinstance(storage, Mapping) and not isinstance(storage, dict)
        self._lock = threading.RLock() if is_fragile else nullcontext()
        self._expiries: list[tuple[float, str]] = []  # a heap of times and keys

    def get(self, key: str) -> str | None:
        with self._lock:
            text = super().get(key)
            if text is None or not text.startswith(_EXPIRES):
                return text
            head, _, text = text.partition("\n")
            if time.time() < float(head.removeprefix(_EXPIRES)):
                return text
            if hasattr(type(self._storage), "__delitem__"):
                self.delete(key)
            return None

    def set(self, key: str, text: str, ttl: float | None) -> None:
        expires = time.time() + (ttl or math.inf)
        if ttl or text.startswith(_EXPIRES):  # text must never be taken for the mark
            text = f"{_EXPIRES}{expires}\n{text}"
        with self._lock:
            self._free_expired()
            self._storage[key] = text
            if ttl:
                heapq.heappush(self._expiries, (expires, key))

    def delete(self, key: str) -> None:
        with self._lock:
            super().delete(key)

    def _free_expired(self) -> None:
        with suppress(IndexError):  # the heap is empty
            for _ in range(_MOST_FREED_BY_A_WRITE):
                if time.time() < self._expiries[0][0]:
                    return
                self.get(heapq.heappop(self._expiries)[1])  # which keeps one that was renewed
