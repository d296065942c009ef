"""asyncio and trio themselves, where anyio has no way or is too slow.

It cannot start a task outside a task group, and it looks up the running library at each call.
"""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context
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
    return type(anyio.CancelScope())


def call_soon(loop: Any, fn: Callable[[], object]) -> None:
    """Have the loop call `fn`, unless it has ended. Any thread or finalizer may ask."""
    with suppress(RuntimeError):
        if isinstance(loop, asyncio.AbstractEventLoop):
            loop.call_soon_threadsafe(fn)
        else:
            loop.run_sync_soon(fn)


def start_soon(loop: object, work: Work, context: Context) -> None:
    """Like `call_soon`, but run `work()` as a task. It must not raise."""
    call_soon(loop, partial(_start, loop, work, context))


def _start(loop: object, work: Any, context: Context) -> None:
    if sniffio := sys.modules.get("sniffio"):  # the context may name another thread's library
        context.run(sniffio.current_async_library_cvar.set, None)
    if isinstance(loop, asyncio.AbstractEventLoop):
        _tasks.add(task := loop.create_task(work(), context=context))
        task.add_done_callback(_tasks.discard)
    else:
        with suppress(RuntimeError):  # trio is ending
            sys.modules["trio"].lowlevel.spawn_system_task(work, context=context)
