"""The event loop behind the blocking clients, in a thread of its own.

All blocking clients of a process share one loop for each backend, so that they can share layers.
("Backend" has anyio's meaning here: asyncio or trio.) The loop runs from the first request until
the last client is closed. Its thread is a daemon, so a client that is never closed cannot hold up
the interpreter's exit.

A blocking method wraps its coroutine in a `_Job`, hands that to the loop, and waits on a plain
lock, which Ctrl-C can interrupt. The job runs as a task in a copy of the caller's context, so
context variables such as the current tracing span reach the layers.

Forks need care, because `multiprocessing` and many servers fork programs that have a client open.
The child gets a copy of all memory, but only the thread that forked. That has two consequences:

1. A lock that the loop's thread held at that instant, such as an import's, stays locked in the
   child for ever. So `_before_fork` parks each loop between two callbacks, where it holds none,
   and the parent resumes it afterwards.
2. The child's copy of a `Loop` has no thread, and shares its sockets and its epoll instance with
   the parent. The child must neither use nor close them. It forgets the inherited loops
   (`is_inherited` makes them refuse work), and each `SyncClient` starts afresh when next used.
"""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from contextvars import copy_context
from functools import partial
from typing import Any, Generic, TypeVar, TypeVarTuple

import anyio
import anyio.to_thread

from .._client.client import Client
from .._client.open_streams import closed_error
from .._native import call_soon, current_loop, start_soon

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_PAUSE_SECONDS = 2.0  # how long a fork waits for a loop that a layer blocks
_MAX_THREADS = 32

_loops: dict[str, "Loop"] = {}
lock = threading.RLock()  # guards `_loops`, and each client's joining and leaving of a loop
_paused: dict["Loop", threading.Event] = {}  # for a fork, each with the event that resumes it
_forking = threading.Lock()


def _before_fork() -> None:
    """Park every loop and take `lock`, so that the child inherits no lock that is held."""
    _forking.acquire()
    for loop in list(_loops.values()):  # before taking the lock, which a layer may be waiting for
        loop.pause()
    lock.acquire()
    for loop in _loops.values():  # one may have started meanwhile
        loop.pause()


def _after_fork_in_parent() -> None:
    lock.release()
    while _paused:
        _paused.popitem()[1].set()
    _forking.release()


def _after_fork_in_child() -> None:
    global lock, _forking
    _loops.clear()
    _paused.clear()
    lock, _forking = threading.RLock(), threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )


def join(backend: str, client: Client) -> "Loop":
    """Return the loop of this backend, which then runs until `client` has left it."""
    with lock:
        if backend not in _loops:
            _loops[backend] = Loop(backend)
        _loops[backend].clients.add(client)
        return _loops[backend]


def is_inside(backend: str) -> bool:
    """Say whether the caller runs on the loop of this backend."""
    loop = _loops.get(backend)
    return loop is not None and loop.thread is threading.current_thread()


class _Job(Generic[T]):
    """A coroutine that a blocking caller waits for. `done` is released when it has ended.

    The caller can be interrupted before the task has started, when there is no scope to cancel
    yet. `_is_cancelled` remembers that for `run`.
    """

    result: T

    def __init__(self, fn: Callable[[], Awaitable[T]]) -> None:
        self._fn = fn
        self._scope: anyio.CancelScope | None = None
        self._is_cancelled = False
        self.failures: list[BaseException] = []
        self.done = threading.Lock()
        self.done.acquire()

    async def run(self) -> None:
        try:
            with anyio.CancelScope() as self._scope:
                if self._is_cancelled:
                    self._scope.cancel()
                self.result = await self._fn()
        except BaseException as failure:
            self.failures.append(failure)
        finally:
            self.done.release()

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._scope:
            self._scope.cancel()


class Loop:
    """An event loop in its own thread.

    anyio's `BlockingPortal` does the same job, but crosses between the threads twice as often,
    and a stream pays for a crossing at every event that arrives alone.
    """

    def __init__(self, backend: str) -> None:
        # Holding the clients and jobs here also keeps the child of a fork from collecting them.
        # That would take their sockets out of the epoll instance that it shares with its parent.
        self.clients: set[Client] = set()
        self._jobs: set[_Job[Any]] = set()
        self._backend = backend
        self._pid = os.getpid()
        self._is_stopping = False
        self._ready = threading.Event()
        options = {"loop_factory": _AsyncioLoop} if backend == "asyncio" else {}
        run = partial(anyio.run, self._main, backend=backend, backend_options=options)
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
        if job.failures:
            # The traceback holds this frame, so a reference from here would make a cycle.
            raise job.failures.pop()
        return job.result

    def start(self, fn: Callable[[], Awaitable[object]]) -> None:
        """Run `fn()` on the loop without waiting. A finalizer may call this."""
        self._submit(_Job(fn))

    async def leave(self, client: Client) -> None:
        """Close a client, and stop the loop if it was the last one."""
        try:
            await client.aclose()
        finally:
            with lock:
                self.clients.discard(client)
                if not self.clients and not self._is_stopping:
                    del _loops[self._backend]
                    self._is_stopping = True
                    self._call_soon(self._stop.set)

    def pause(self) -> None:
        """Stop the loop between two of its steps, until the fork is over."""

        def wait() -> None:
            has_paused.set()
            may_resume.wait()

        if self not in _paused and threading.current_thread() is not self.thread:
            has_paused, may_resume = threading.Event(), threading.Event()
            _paused[self] = may_resume
            self._call_soon(wait)
            has_paused.wait(_PAUSE_SECONDS)

    def wait_if_stopping(self) -> None:
        if self._is_stopping:
            self.thread.join(1)  # a layer's own task may keep it longer

    def _submit(self, job: _Job[Any]) -> bool:
        """Queue a job and return True, unless the loop is stopping or belongs to another process.

        Finalizers call this, so it cannot take a lock. It adds the job before it looks at
        `_is_stopping`, and `_main` looks at the jobs after that is set. So either the job is
        refused here, or the loop waits for it.
        """
        if self.is_inherited:
            return False
        self._jobs.add(job)
        if self._is_stopping:
            self._jobs.remove(job)
            return False
        start_soon(self._native, partial(self._work, job), copy_context())
        return True

    async def _work(self, job: _Job[Any]) -> None:
        await job.run()
        self._jobs.remove(job)

    def _call_soon(self, fn: Callable[[], object]) -> None:
        if not self.is_inherited:
            call_soon(self._native, fn)

    async def _main(self) -> None:
        self._native = current_loop()
        self._stop = anyio.Event()
        self._ready.set()
        await self._stop.wait()
        while self._jobs:  # their clients are closed, so they are ending
            await anyio.sleep(0.001)


class _AsyncioLoop(asyncio.SelectorEventLoop):
    """An asyncio loop that can still resolve host names after the main thread has ended.

    asyncio resolves them in a `ThreadPoolExecutor`, which refuses work from that moment on. The
    program's other threads may still be sending requests, so this loop uses anyio's threads.
    """

    _threads: anyio.CapacityLimiter | None = None

    def run_in_executor(
        self, executor: Executor | None, func: Callable[[*Ts], T], *args: *Ts
    ) -> asyncio.Future[T]:
        if executor is not None:
            return super().run_in_executor(executor, func, *args)
        self._threads = self._threads or anyio.CapacityLimiter(_MAX_THREADS)
        work = anyio.to_thread.run_sync(func, *args, abandon_on_cancel=True, limiter=self._threads)
        return self.create_task(work)
