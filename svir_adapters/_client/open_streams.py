"""What one client has open, so that closing the client closes all of it."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import anyio

from svir_core import Error

from .._native import current_loop, timekeeping
from .._streams import Stream

S = TypeVar("S", bound=Stream[Any])


class OpenStreams:
    def __init__(self) -> None:
        self.is_closed = False
        # A stream that its caller drops closes itself. Its response is held here until then, so
        # that the garbage collector does not take the HTTP library's objects apart first.
        self._streams: WeakKeyDictionary[Stream[Any], object] = WeakKeyDictionary()
        self._opening: set[anyio.CancelScope] = set()

    def add(self, stream: S, response: object = None) -> S:
        if stream not in self._streams:
            stream._loop = current_loop()
            self._streams[stream] = response
        return stream

    async def open(self, start: Callable[[], Awaitable[S]]) -> S:
        """Open a stream in such a way that closing the client ends the wait for it."""
        _, make_scope = timekeeping()
        with make_scope() as scope:
            self._opening.add(scope)
            try:
                if not self.is_closed:
                    stream = await start()
                    if not self.is_closed:
                        return self.add(stream)
                    await stream.aclose()
            except Error:
                if not self.is_closed:
                    raise
            finally:
                self._opening.remove(scope)
        raise closed_error()

    async def aclose(self) -> None:
        self.is_closed = True
        for scope in self._opening:
            scope.cancel()
        async with AsyncExitStack() as stack:
            for stream in self._streams:
                stack.push_async_callback(stream.aclose)


def closed_error() -> Error:
    return Error("config", "the client is closed; use it inside its `with` block")
