"""Answers in a store that may be slow, hung, down or damaged, none of which may cost a call."""

import inspect
import json
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any, Generic, Protocol, TypeVar
from weakref import WeakKeyDictionary

import anyio
import anyio.lowlevel
import anyio.to_thread

from svir_core import Completion

T = TypeVar("T")

_THREADS = 8  # for reading, and as many for writing, on each event loop
_PATIENCE_SECONDS = 2.0
_PATIENCE_WHILE_HUNG = 0.2  # enough to find that the store is back
_MOST_HUNG_THREADS = 32


class KeyValueStore(Protocol):
    def get(self, key: str, /) -> Any: ...

    def __setitem__(self, key: str, text: str, /) -> object: ...


class Store:
    """`is_only_source` says that there is no server to turn to, so a slow store is waited for."""

    def __init__(self, given: object, *, is_only_source: bool) -> None:
        self._entries = entries = _entries_of(given)
        # Such mappings as a shelf or an LRU cache break when two threads use them at once.
        is_fragile = isinstance(entries, Mapping) and not isinstance(entries, dict)
        self._lock = threading.Lock() if is_fragile else nullcontext()
        threads = 0 if type(entries) is dict else 1 if is_fragile else _THREADS
        # Apart, because a store that is full or locked still has its answers.
        self._reading = _Access("read", threads, is_patient=is_only_source)
        self._writing = _Access("write to", threads, is_patient=False)

    async def read(self, key: str) -> Completion | None:
        return await self._reading.attempt(partial(self._read, key))

    async def write(self, key: str, completion: Completion) -> None:
        await self._writing.attempt(partial(self._write, key, completion))

    def _read(self, key: str) -> Completion | None:
        with self._lock:
            text = self._entries.get(key)
        try:
            return None if text is None else Completion.from_dict(json.loads(text))
        except (TypeError, ValueError, RecursionError):  # damaged, and soon to be replaced
            return None

    def _write(self, key: str, completion: Completion) -> None:
        text = json.dumps(completion.to_dict(), separators=(",", ":"))
        with self._lock:
            self._entries[key] = text


def _entries_of(given: Any) -> KeyValueStore:
    if isinstance(given, str | os.PathLike):
        from .sqlite import SqliteStore  # here, since most programs need no sqlite3

        path = os.fsdecode(given)
        if path in ("", ":memory:") or "://" in path or "\0" in path:
            raise ValueError("store is no path of a file; give a path, a dict or a redis.Redis")
        return SqliteStore(os.path.abspath(os.path.expanduser(path)))
    get = getattr(given, "get", None)
    if isinstance(given, type) or not (callable(get) and hasattr(given, "__setitem__")):
        raise ValueError("store must be a path, or an object with .get(key) and store[key] = text")
    if inspect.iscoroutinefunction(get) or hasattr(given, "__aenter__"):
        raise ValueError("store must not be async: Cache calls it in a thread")
    entries: KeyValueStore = given
    return entries


class _Access:
    """Reading a store, or writing to it. With no `threads`, the work is done on the loop."""

    def __init__(self, verb: str, threads: int, *, is_patient: bool) -> None:
        self._verb = verb
        self._threads = threads
        self._is_patient = is_patient
        # For each loop: the child of a fork must not wait for its parent's threads.
        self._pools: WeakKeyDictionary[object, _Pool] = WeakKeyDictionary()
        self._last_failure: type | None = None

    async def attempt(self, work: Callable[[], T]) -> T | None:
        """Return what `work` gives, or None if it fails or takes too long."""
        job = _Job(work)
        if self._threads:
            loop = anyio.lowlevel.current_token().native_token
            if loop not in self._pools:
                self._pools[loop] = _Pool(self._threads)
            await self._pools[loop].run(job, self._is_patient)
        else:
            job.run()
            await anyio.lowlevel.checkpoint()
        result, failure = job.outcome
        self._report(failure)
        return result

    def _report(self, failure: Exception | None) -> None:
        """Warn once for each outage. A store's own message may quote an answer or a password."""
        is_new = type(failure) is not self._last_failure
        self._last_failure = type(failure)
        if failure is not None and is_new:
            name = getattr(failure, "sqlite_errorname", type(failure).__name__)
            is_late = isinstance(failure, _LateError)
            logging.getLogger("svir").warning(
                "the cache cannot %s its store (%s)",
                self._verb,
                "it takes too long" if is_late else name,
                extra={"store_error": None if is_late else name},
            )


class _LateError(Exception):
    """The outcome of a job that has not ended."""


class _Job(Generic[T]):
    """It keeps its own outcome, since a busy loop may hear of the timeout before the result."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        self.outcome: tuple[T | None, Exception | None] = None, _LateError()

    def run(self) -> None:
        try:
            self.outcome = self._work(), None
        except Exception as failure:
            self.outcome = None, failure.with_traceback(None)


class _Pool:
    """Threads that one event loop waits for, but not for long. A job that is late runs on."""

    def __init__(self, size: int) -> None:
        self._turns = anyio.Semaphore(size, fast_acquire=True)
        self._unlimited = anyio.CapacityLimiter(math.inf)  # the default one is the program's
        self._started: dict[_Job[Any], float] = {}

    async def run(self, job: _Job[Any], is_patient: bool) -> None:
        # Under a deadline, half of the time that is left is kept for the call itself.
        time_left = anyio.current_effective_deadline() - anyio.current_time()
        with anyio.move_on_after(math.inf if is_patient else max(time_left / 2, 0)):
            async with self._turns:  # the wait for a turn is no fault of the store
                if patience := math.inf if is_patient else self._patience():
                    with anyio.move_on_after(patience):
                        await anyio.to_thread.run_sync(
                            self._work, job, abandon_on_cancel=True, limiter=self._unlimited
                        )

    def _patience(self) -> float:
        started = self._started.copy().values()
        if time.monotonic() - min(started, default=math.inf) < _PATIENCE_SECONDS / 2:
            return _PATIENCE_SECONDS
        return _PATIENCE_WHILE_HUNG if len(started) < _MOST_HUNG_THREADS else 0

    def _work(self, job: _Job[Any]) -> None:
        self._started[job] = time.monotonic()
        try:
            job.run()
        finally:
            del self._started[job]
