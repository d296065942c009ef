"""Where a stream's events come from, and the usual source: an HTTP response with its decoder."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import TypeAlias

import anyio

from svir_core import Completed, Error, Event, Usage
from svir_core._decoding.decoder import BaseDecoder
from svir_core._fitting.answers import AnswerFilter
from svir_core._fitting.fitted import Fitted
from svir_core._values.wire import Provenance

from .._transport.reading import Reader
from .deltas import DELTAS

Items: TypeAlias = list[Event | Error]

# What a read returns for a token that the source holds back. It counts as progress all the same.
HELD_TOKEN: Items = []

_DRAIN_SECONDS = 0.05
_DRAIN_BYTES = 64 * 1024


class Source(ABC):
    @abstractmethod
    async def read(self) -> Items | None:
        """Return the next events. `Completed` or an `Error` is the last of all.

        An empty list is a keep-alive. None means that the read was interrupted, after which the
        source can only be closed.
        """

    @abstractmethod
    def interrupt(self) -> None:
        """Make the read that is under way return at once. Closing the source does so too."""

    @abstractmethod
    async def aclose(self) -> None:
        """Release everything, even in a task that is cancelled. It may be called twice."""

    @abstractmethod
    def abort(self, error: Error) -> Error:
        """Return `error`, with what has arrived as its `partial`."""

    @property
    def usage(self) -> Usage | None:
        """The token counts so far, where they are known before the end."""
        return None

    @property
    def opening(self) -> Provenance | None:
        """How a relayed answer began, where that is known before its first event."""
        return None


class ResponseSource(Source):
    """Reads a response, and decodes it.

    first_bytes: those that have already been read, to see what kind of response it is.
    idle: the client's `idle_timeout`, which limits each read as a socket's timeout would.
    scrub: removes the request's credentials from an error.
    """

    def __init__(
        self,
        reader: Reader[bytes],
        first_bytes: bytes,
        idle: float,
        decoder: BaseDecoder,
        fitted: Fitted,
        scrub: Callable[[Error], Error],
    ) -> None:
        self._reader = reader
        self._first_bytes = first_bytes
        self._idle = idle
        self._decoder = decoder
        self._filter = AnswerFilter(fitted, decoder.so_far)
        self._may_drain = self._is_closed = False
        self._scrub = scrub

    async def read(self) -> Items | None:
        decoder = self._decoder
        try:
            if self._first_bytes:
                data, self._first_bytes = self._first_bytes, b""
            elif (received := await self._reader.read(math.inf, self._idle)) is None:
                return None
            else:
                data = received
            items: Items = decoder.push(data) if data else [*decoder.finish()]
        except Error as error:
            return [self.abort(as_cut(error))]
        if not items or (type(items[-1]) in DELTAS and not self._filter.changes_deltas):
            return items
        if self._filter.changes_deltas or decoder.is_done:
            self._may_drain = type(items[-1]) is Completed
            items = self._filter.push(items) or HELD_TOKEN
        if items and isinstance(items[-1], Error):
            self._scrub(items[-1])
        return items

    def interrupt(self) -> None:
        self._reader.interrupt()

    async def aclose(self) -> None:
        if self._is_closed:
            return
        try:
            if self._may_drain and not self._reader.is_at_end:
                self._may_drain = False
                await self._drain()
        finally:
            await self._reader.aclose()
            self._is_closed = True

    def abort(self, error: Error) -> Error:
        return self._scrub(self._decoder.abort(error))

    @property
    def usage(self) -> Usage | None:
        return self._decoder.partial.usage

    @property
    def opening(self) -> Provenance | None:
        return self._decoder.opening

    async def _drain(self) -> None:
        """Read what follows the answer, briefly, so that the connection can be used again."""
        deadline, room = anyio.current_time() + _DRAIN_SECONDS, _DRAIN_BYTES
        with suppress(Error):
            while data := await self._reader.read(deadline, math.inf):
                room -= len(data)
                if room <= 0 or anyio.current_time() >= deadline:
                    break


def as_cut(error: Error) -> Error:
    """Once a response has started, a connection that breaks is a stream that is cut."""
    return Error("truncated_stream", error.detail) if error.kind == "transport" else error
