"""The few things for which svir calls asyncio and trio directly instead of through anyio.

anyio cannot start a task outside a task group, which a finalizer or another thread has to do.
Nor has it a timer that rings while no task waits. And a task group, for the one task that waits
for a caller to leave, would add about 7% to a gateway's bytecodes on a short request.

anyio also looks up the running library at every call. With `anyio.lowlevel.current_token()`,
`anyio.current_time` and `anyio.CancelScope` in place of `current_loop` and `timekeeping`, a short
request on asyncio measured 9% more CPU time, and an event that arrives alone 26% more.

trio is taken from `sys.modules` because it is optional: if nobody imported it, it is not running.
"""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context, copy_context
from functools import cache, partial
from typing import Any

import anyio

Work = Callable[[], Awaitable[None]]
Timekeeping = tuple[Callable[[], float], type[anyio.CancelScope]]

_tasks: set[asyncio.Task[None]] = set()  # asyncio itself holds a task only weakly


def current_loop() -> object:
    """Return asyncio's running loop, or trio's token."""
    if (trio := sys.modules.get("trio")) and trio.lowlevel.in_trio_task():
        return trio.lowlevel.current_trio_token()
    return asyncio.get_running_loop()


def timekeeping() -> Timekeeping:
    """Return the running loop's `current_time` and `CancelScope`."""
    if isinstance(loop := current_loop(), asyncio.AbstractEventLoop):
        return loop.time, _scope_on_asyncio()
    return sys.modules["trio"].current_time, sys.modules["trio"].CancelScope


@cache
def _scope_on_asyncio() -> type[anyio.CancelScope]:
    """Return anyio's scope class for asyncio, which `anyio.CancelScope()` looks up each time."""
    return type(anyio.CancelScope())


def call_at(when: float, fn: Callable[[], None]) -> Callable[[], object]:
    """Call `fn` at `when`, on the running loop's clock. Return a function that cancels that.

    anyio has no such timer: its deadlines cancel a task, and so need a task to be waiting.
    """
    if isinstance(loop := current_loop(), asyncio.AbstractEventLoop):
        return loop.call_at(when, fn).cancel

    async def wait() -> None:
        trio = sys.modules["trio"]
        await trio.sleep_until(when)
        await trio.lowlevel.checkpoint_if_cancelled()  # it may have been cancelled as it woke
        fn()

    return spawn(wait)


def spawn(work: Work) -> Callable[[], object]:
    """Run `work()` as a task, and return a function that cancels it. It must not raise."""
    if isinstance(loop := current_loop(), asyncio.AbstractEventLoop):
        return _create_task(loop, work, None).cancel
    trio: Any = sys.modules["trio"]
    scope = trio.CancelScope()

    async def run() -> None:
        with scope:
            if not scope.cancel_called:  # as on asyncio, it then never starts
                await work()

    trio.lowlevel.spawn_system_task(run, context=copy_context())
    cancel: Callable[[], None] = scope.cancel
    return cancel


def call_soon(loop: Any, fn: Callable[[], object]) -> None:
    """Have the loop call `fn`, unless it has ended. This is safe in any thread or finalizer."""
    with suppress(RuntimeError):
        if isinstance(loop, asyncio.AbstractEventLoop):
            loop.call_soon_threadsafe(fn)
        else:
            loop.run_sync_soon(fn)


def start_soon(loop: object, work: Work, context: Context) -> None:
    """Like `call_soon`, but run `work()` as a task. It must not raise."""
    call_soon(loop, partial(_start, loop, work, context))


def _start(loop: object, work: Any, context: Context) -> None:
    # The context was copied from another thread, which may be running the other async library.
    if sniffio := sys.modules.get("sniffio"):
        context.run(sniffio.current_async_library_cvar.set, None)
    if isinstance(loop, asyncio.AbstractEventLoop):
        _create_task(loop, work, context)
    else:
        with suppress(RuntimeError):  # trio is ending
            sys.modules["trio"].lowlevel.spawn_system_task(work, context=context)


def _create_task(
    loop: asyncio.AbstractEventLoop, work: Any, context: Context | None
) -> asyncio.Task[None]:
    task: asyncio.Task[None] = loop.create_task(work(), context=context)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task
