"""Async access to a blocking storage that may be slow, hung or down."""

import logging
import math
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

import anyio
import anyio.lowlevel
import anyio.to_thread

from svir_core import Error
from svir_core._values.checks import check, check_duration, each

from ..._native import current_loop
from .entries import KeyValueStore, entries_of

T = TypeVar("T")

_THREADS = 8  # for reading, and as many for writing, on each event loop
_TOO_SLOW = "it takes too long"


class Store:
    """Text by key, in any storage that `Cache` takes, without blocking the event loop.

        store = Store("notes.db")
        await store.set("greeting", "Hello", ttl=3600)
        text = await store.get("greeting")

    store: the path of an SQLite file, a dict, a `diskcache.Cache`, a `redis.Redis`, or anything
        else with `.get(key)` and `store[key] = text`. `delete` also needs `del store[key]`.
    timeout: the seconds for which one operation is waited. Under a deadline, it is at most half of
        the time that is left. `math.inf` waits for as long as it takes.
    user: who the warnings say is affected.

    Each outage is logged once, as a warning on the `svir` logger. A write that took too long is
    reported as failed, but it runs on and may still take effect.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | KeyValueStore,
        *,
        timeout: float = 2.0,
        user: str = "the cache",
    ) -> None:
        check_duration("timeout", timeout)
        self._entries = entries_of(store)
        can_block = type(store) is not dict
        # These are apart, because a storage that is full or locked can still be read.
        self._reading = _Access(f"{user} cannot read", timeout, can_block)
        self._writing = _Access(f"{user} cannot write to", timeout, can_block)

    async def get(self, key: str) -> str | None:
        """Return the text, or None if there is none. A failure is the error `unavailable`."""
        check("key", key, str)
        return (await self._reading.run(partial(self._entries.get, key))).result()

    async def get_many(self, keys: Sequence[str]) -> list[str | None]:
        """Return what `get` would for each key, in one operation."""
        work = partial(self._entries.get_many, each("keys", keys, str))
        return (await self._reading.run(work)).result()

    async def set(self, key: str, text: str, *, ttl: float | None = None) -> bool:
        """Store the text, for `ttl` seconds or else for good. Return whether that succeeded."""
        check("key", key, str)
        check("text", text, str)
        if ttl is not None:
            check_duration("ttl", ttl)
        work = partial(self._entries.set, key, text, None if ttl == math.inf else ttl)
        return not (await self._writing.run(work)).failure

    async def delete(self, key: str) -> bool:
        """Remove the entry. Return whether it is gone, as it also is if there was none."""
        check("key", key, str)
        return not (await self._writing.run(partial(self._entries.delete, key))).failure

    async def flush(self) -> None:
        """Make an SQLite store one complete file now, which it otherwise is a moment later."""
        if close := getattr(self._entries, "close_unless_in_use", None):
            limiter = anyio.CapacityLimiter(1)  # the program may have used up the default one
            await anyio.to_thread.run_sync(close, abandon_on_cancel=True, limiter=limiter)


class _Job(Generic[T]):
    """One operation on the storage.

    It keeps its own outcome, because a busy loop may notice the timeout before it notices that the
    thread has finished in time.
    """

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        self.failure: str | None = _TOO_SLOW  # until it has ended

    def result(self) -> T:
        if self.failure:
            raise Error("unavailable", f"the store cannot be read ({self.failure})")
        return self._result

    def run(self) -> None:
        try:
            self._result = self._work()
            self.failure = None
        except Exception as error:
            # Only the name is kept, because the message may quote an entry or a password.
            self.failure = getattr(error, "sqlite_errorname", type(error).__name__)


class _Access:
    """Runs the reads of a store, or its writes, and warns when they begin to fail."""

    def __init__(self, problem: str, timeout: float, can_block: bool) -> None:
        self._problem = problem
        self._timeout = timeout
        self._can_block = can_block
        # Each loop has its own, so that the child of a fork never waits for its parent's threads.
        self._threads: WeakKeyDictionary[Any, _Threads] = WeakKeyDictionary()
        self._last_failure: str | None = None

    async def run(self, work: Callable[[], T]) -> _Job[T]:
        job = _Job(work)
        if self._can_block:
            if (loop := current_loop()) not in self._threads:
                self._threads[loop] = _Threads(self._timeout)
            await self._threads[loop].run(job)
        else:
            job.run()
            await anyio.lowlevel.checkpoint()
        failure = job.failure
        if failure and failure != self._last_failure:
            logging.getLogger("svir").warning(
                "%s its store (%s)",
                self._problem,
                failure,
                extra={"store_error": None if failure == _TOO_SLOW else failure},
            )
        self._last_failure = failure
        return job


class _Threads:
    """Runs jobs in threads, a few at a time.

    A thread cannot be stopped, so one that is late is left behind. Once `_THREADS` of them are
    stuck, further jobs fail at once, until one returns. That bounds both the threads and the time
    that a hung storage can cost.
    """

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._turns = anyio.Semaphore(_THREADS, fast_acquire=True)
        self._unlimited = anyio.CapacityLimiter(math.inf)  # the default one is the program's
        self._running: dict[_Job[Any], float] = {}  # with the time at which each is late

    async def run(self, job: _Job[Any]) -> None:
        # Under a deadline, half of the time is kept for whatever the caller does instead.
        time_left = max(anyio.current_effective_deadline() - anyio.current_time(), 0)
        with anyio.move_on_after(math.inf if self._timeout == math.inf else time_left / 2):
            async with self._turns:  # a large batch waits here, which is no fault of the storage
                now = anyio.current_time()
                if sum(due <= now for due in self._running.copy().values()) >= _THREADS:
                    return
                with anyio.CancelScope(deadline=(due := now + self._timeout)):
                    await anyio.to_thread.run_sync(
                        self._work, job, due, abandon_on_cancel=True, limiter=self._unlimited
                    )

    def _work(self, job: _Job[Any], due: float) -> None:
        self._running[job] = due
        try:
            job.run()
        finally:
            del self._running[job]
