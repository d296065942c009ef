"""A cap on the calls in flight."""

from weakref import WeakKeyDictionary

import anyio
import anyio.lowlevel

from svir_core import Request
from svir_core._internal import check_number

from .._client.layering import BaseLayer, CallNext
from .._client.stream import EventStream


class Concurrency(BaseLayer):
    """At most `n` calls in flight on an event loop, each until its stream closes.

    It belongs outside `Timeout`, or the wait for a slot counts against the deadline.
    """

    def __init__(self, n: int) -> None:
        check_number("the number of calls", n, least=1)
        self._n = n
        # For each loop: after a fork, the parent's calls must not keep their slots in the child.
        self._slots: WeakKeyDictionary[object, anyio.Semaphore] = WeakKeyDictionary()

    async def __call__(self, request: Request, call_next: CallNext) -> EventStream:
        loop = anyio.lowlevel.current_token().native_token
        if loop not in self._slots:
            self._slots[loop] = anyio.Semaphore(self._n)
        slots = self._slots[loop]
        await slots.acquire()
        try:
            stream = await call_next(request)
        except BaseException:
            slots.release()
            raise
        return stream.on_close(slots.release)
