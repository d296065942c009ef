"""A timer that calls a function on the event loop, whether or not any task is waiting."""

import asyncio
import sys
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

from .._native import current_loop


def call_at(when: float, fn: Callable[[], None]) -> Callable[[], None]:
    """Call `fn` at `when`, on the running loop's clock. Return a function that cancels that.

    anyio has no such timer: its deadlines cancel a task, and so need a task to be waiting.
    """
    if isinstance(loop := current_loop(), asyncio.AbstractEventLoop):
        return loop.call_at(when, fn).cancel
    trio: Any = sys.modules["trio"]
    scope = trio.CancelScope()

    async def wait() -> None:
        with scope:
            await trio.sleep_until(when)
            if not scope.cancel_called:
                fn()

    trio.lowlevel.spawn_system_task(wait, context=copy_context())
    cancel: Callable[[], None] = scope.cancel
    return cancel
