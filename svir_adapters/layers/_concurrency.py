"""A cap on the calls in flight."""

from weakref import WeakKeyDictionary

import anyio
import anyio.lowlevel

from svir_adapters import EventStream
from svir_core import Request
from svir_core._values.checks import check_number

from .._client.call import Call
from ._base import BaseLayer


class Concurrency(BaseLayer):
    """At most `n` calls in flight on an event loop, each until its stream closes.

    It belongs outside `Timeout`, or the wait for a slot counts against the deadline. A call
    that passes it twice, as on a client and on its fallback, takes one slot. That fails, and can
    deadlock, if a layer between the two calls on from another task or from within its stream.
    """

    def __init__(self, n: int) -> None:
        check_number("n", n, least=1)
        self._n = n
        # For each loop: after a fork, the parent's calls must not keep their slots in the child.
        self._slots: WeakKeyDictionary[object, anyio.Semaphore] = WeakKeyDictionary()
        self._opening: set[tuple[object, int]] = set()  # the tasks that wait for a stream in a slot

    async def __call__(self, request: Request, call_next: Call) -> EventStream:
        loop = anyio.lowlevel.current_token().native_token
        task = loop, anyio.get_current_task().id
        if task in self._opening:  # to wait for a second slot could be to wait for itself
            return await call_next(request)
        if loop not in self._slots:
            self._slots[loop] = anyio.Semaphore(self._n)
        slots = self._slots[loop]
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
