"""Sending a request again when its refusal comes inside the stream.

Some servers send status 200 before they look at the request, and then refuse it in the first event.
The stream has been handed to the layers or to the caller by then, but nobody has seen an event. So
the request can still be adjusted, and the new response can take the place of the old one.

That happens inside a read. A deadline therefore covers it as it would any slow read: by cancelling
the reading task, or by calling `interrupt`.
"""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NamedTuple

import anyio

from svir_core import Error, Usage
from svir_core._values.wire import Provenance

from .source import HELD_TOKEN, Items, Source


class Resender(NamedTuple):
    # Returns the source of the next attempt, or None if no adjustment helps with this error.
    resend: Callable[[Error], Awaitable[Source | None]]
    # Called once an attempt that `resend` made has begun its answer.
    accepted: Callable[[], None]


class ResendingSource(Source):
    def __init__(self, source: Source, resender: Resender) -> None:
        self._source = source
        self._resender: Resender | None = resender  # None once the response is final
        self._has_resent = False
        self._scope: anyio.CancelScope | None = None

    def read(self) -> Coroutine[Any, Any, Items | None]:
        # This is no `async def`, so that each later token is spared a coroutine.
        return self._read_first(self._resender) if self._resender else self._source.read()

    async def _read_first(self, resender: Resender) -> Items | None:
        items = await self._source.read()
        if not items and items is not HELD_TOKEN:
            return items
        if not (items and isinstance(items[0], Error)):
            self._resender = None
            if self._has_resent:
                resender.accepted()
            return items
        if not self._resender:  # interrupted just as the refusal came
            return items
        with anyio.CancelScope() as self._scope:
            await self._source.aclose()
            try:
                source = await resender.resend(items[0])
            except Error as error:
                return [error]
            if not source:
                return items
            if not self._scope.cancel_called:
                self._source, self._has_resent = source, True
                return []
            await source.aclose()
        return None

    def _give_up(self) -> None:
        self._resender = None
        if self._scope:
            self._scope.cancel()

    def interrupt(self) -> None:
        self._give_up()
        self._source.interrupt()

    async def aclose(self) -> None:
        self._give_up()
        await self._source.aclose()

    def abort(self, error: Error) -> Error:
        return self._source.abort(error)

    @property
    def usage(self) -> Usage | None:
        return self._source.usage

    @property
    def opening(self) -> Provenance | None:
        return self._source.opening
