"""Limiting how many requests are in flight at once."""

from contextlib import AbstractAsyncContextManager
from weakref import WeakKeyDictionary

import anyio

from svir_adapters import EventStream
from svir_core import Request
from svir_core._values.checks import check_number

from .._client.call import Call
from .._native import current_loop
from ._base import BaseLayer


class Concurrency(BaseLayer):
    """Allows at most `n` requests at once on an event loop. Each counts until its stream closes.

    List it before `Timeout`, or the wait for a slot counts against the deadline.

    A request that passes the same instance twice, as on a client and on its fallback, takes only
    one slot, because the second pass is recognized by its task. If a layer between the two calls
    `call_next` from another task or from inside its stream, the request needs a second slot, and
    can deadlock.
    """

    def __init__(self, n: int) -> None:
        check_number("n", n, least=1)
        self._n = n
        # Each loop has its own slots, so that a forked child does not inherit taken ones.
        self._slots: WeakKeyDictionary[object, anyio.Semaphore] = WeakKeyDictionary()
        # The tasks that hold a slot but have no stream yet.
        self._opening: set[tuple[object, int]] = set()

    async def __call__(self, request: Request, call_next: Call) -> EventStream:
        task = current_loop(), anyio.get_current_task().id
        if task in self._opening:  # waiting for a second slot could deadlock
            return await call_next(request)
        slots = self._slots_here()
        await slots.acquire()
        self._opening.add(task)
        try:
            stream = await call_next(request)
        except BaseException:
            slots.release()
            raise
        finally:
            self._opening.remove(task)
        return stream.on_close(slots.release)

    def slot(self) -> AbstractAsyncContextManager[object]:
        """Hold a slot for an `async with` block, around a request that passes through no layer."""
        return self._slots_here()

    def _slots_here(self) -> anyio.Semaphore:
        if (loop := current_loop()) not in self._slots:
            self._slots[loop] = anyio.Semaphore(self._n)
        return self._slots[loop]
