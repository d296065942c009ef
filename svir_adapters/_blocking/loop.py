"""The event loop behind the blocking clients, in a thread of its own.

All blocking clients of a process share one loop for each backend, so that they can share layers.
It runs from the first call until the last client is closed. Its thread is a daemon, so a client
that is never closed cannot hold up the interpreter's exit.
"""

import asyncio
import os
import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from typing import Any, Generic, TypeVar

import anyio

from .._client.client import Client, closed_error

T = TypeVar("T")

_loops: dict[str, "Loop"] = {}
_lock = threading.RLock()


def _forget_the_parents_loops() -> None:
    global _lock
    _loops.clear()
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents_loops)


def join(backend: str, client: Client) -> "Loop":
    """Return the loop of this backend, which then runs until `client` has left it."""
    with _lock:
        if backend not in _loops:
            _loops[backend] = Loop(backend)
        _loops[backend].clients.add(client)
        return _loops[backend]


def is_inside(backend: str) -> bool:
    """Say whether the caller runs on the loop of this backend."""
    loop = _loops.get(backend)
    return loop is not None and loop.thread is threading.current_thread()


class _Job(Generic[T]):
    result: T

    def __init__(self, fn: Callable[[], Awaitable[T]]) -> None:
        self._fn = fn
        self._scope: anyio.CancelScope | None = None
        self._is_cancelled = False
        self.failure: BaseException | None = None
        self.done = threading.Lock()
        self.done.acquire()

    async def run(self) -> None:
        try:
            with anyio.CancelScope() as self._scope:
                if self._is_cancelled:
                    self._scope.cancel()
                self.result = await self._fn()
        except BaseException as failure:
            self.failure = failure
        finally:
            self.done.release()

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._scope:
            self._scope.cancel()


class Loop:
    """Not anyio's `BlockingPortal`, whose calls cross between the threads twice as often."""

    _native_call_soon: Callable[..., object]
    _native_spawn: Callable[..., object]

    def __init__(self, backend: str) -> None:
        # Held here, these are also never collected in the child of a fork, where closing their
        # sockets would take them out of the epoll instance that it shares with its parent.
        self.clients: set[Client] = set()
        self._jobs: dict[_Job[Any], object] = {}  # with its task, which asyncio holds only weakly
        self._backend = backend
        self._pid = os.getpid()
        self._is_stopping = False
        self._ready = threading.Event()
        run = partial(anyio.run, self._main, backend=backend)
        self.thread = threading.Thread(target=run, name="svir", daemon=True)
        self.thread.start()
        while not self._ready.wait(0.05):
            if not self.thread.is_alive():
                raise RuntimeError(f"svir could not start an event loop on {backend}")

    @property
    def is_inherited(self) -> bool:
        """Whether the loop ran in the parent of this process."""
        return self._pid != os.getpid()

    def check_outside(self) -> None:
        if threading.current_thread() is self.thread:
            raise RuntimeError("a layer or a hook called a SyncClient; use an async Client there")

    def run(self, fn: Callable[[], Awaitable[T]]) -> T:
        """Run `fn()` on the loop and wait for it. Ctrl-C cancels it."""
        self.check_outside()
        job = _Job(fn)
        try:
            if not self._submit(job):
                raise closed_error()
            job.done.acquire()
        except BaseException:
            self._call_soon(job.cancel)
            raise
        if job.failure:
            raise job.failure
        return job.result

    def start(self, fn: Callable[[], Awaitable[object]]) -> None:
        """Run `fn()` on the loop without waiting. A finalizer may call this."""
        self._submit(_Job(fn))

    async def leave(self, client: Client) -> None:
        try:
            await client.aclose()
        finally:
            with _lock:
                self.clients.discard(client)
                if not self.clients and not self._is_stopping:
                    del _loops[self._backend]
                    self._is_stopping = True
                    self._call_soon(self._stop.set)

    def wait_if_stopping(self) -> None:
        if self._is_stopping:
            self.thread.join(1)  # a name lookup, which cannot be cancelled, may keep it longer

    def _submit(self, job: _Job[Any]) -> bool:
        """Queue a job, and say whether it will run: it does if it is queued before the stop."""
        if self.is_inherited:
            return False
        self._call_soon(partial(self._spawn, job, copy_context()))
        return not self._is_stopping

    def _spawn(self, job: _Job[Any], context: Context) -> None:
        if sniffio := sys.modules.get("sniffio"):  # the caller's context may name another loop
            context.run(sniffio.current_async_library_cvar.set, None)
        if not self._stop.is_set():
            self._jobs[job] = self._native_spawn(partial(self._work, job), context=context)

    async def _work(self, job: _Job[Any]) -> None:
        await job.run()
        del self._jobs[job]

    def _call_soon(self, fn: Callable[[], object]) -> None:
        if not self.is_inherited:
            with suppress(RuntimeError):  # the loop has ended
                self._native_call_soon(fn)

    async def _main(self) -> None:
        if self._backend == "trio":
            import trio

            self._native_call_soon = trio.lowlevel.current_trio_token().run_sync_soon
            self._native_spawn = trio.lowlevel.spawn_system_task
        else:
            loop = asyncio.get_running_loop()
            self._native_call_soon = loop.call_soon_threadsafe
            self._native_spawn = lambda fn, context: loop.create_task(fn(), context=context)
        self._stop = anyio.Event()
        self._ready.set()
        await self._stop.wait()
        while self._jobs:  # their clients are closed, so they are ending
            await anyio.sleep(0.001)
