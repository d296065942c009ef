"""Where a stream's events come from, and the usual source: an HTTP response with its decoder."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeAlias

import anyio

from svir_core import Completed, Error, Event, Usage
from svir_core._decoding.decoder import BaseDecoder
from svir_core._http.status import request_id_of
from svir_core._values.checks import frozen_headers

from .._transport.reading import Reader

Items: TypeAlias = list[Event | Error]

_DRAIN_SECONDS = 0.05
_DRAIN_BYTES = 64 * 1024


class Source(ABC):
    @abstractmethod
    async def read(self, deadline: float, idle: float) -> Items | None:
        """Return the next events. `Completed` or an `Error` is the last of all.

        An empty list is a keep-alive. None says that `deadline` has passed, or that another task
        has closed the source. A silence of `idle` seconds is an `Error`.
        """

    @abstractmethod
    async def aclose(self) -> None:
        """Let go of everything, also in a task that is cancelled. It may be called twice."""

    @abstractmethod
    def abort(self, error: Error) -> Error:
        """Return `error`, with what has come as its `partial`."""

    def renew(self) -> None:  # noqa: B027
        """Count the silence from now: bytes have come that this source does not see itself."""

    @property
    def usage(self) -> Usage | None:
        """The counts so far, where they are known before the end."""
        return None


class ResponseSource(Source):
    """`first_bytes` are those that were read to see what the response is."""

    def __init__(
        self,
        reader: Reader[bytes],
        headers: Sequence[tuple[str, str]],
        decoder: BaseDecoder,
        first_bytes: bytes,
    ) -> None:
        self._reader = reader
        self._headers = headers
        self._decoder = decoder
        self._first_bytes = first_bytes
        self._may_drain = False

    async def read(self, deadline: float, idle: float) -> Items | None:
        decoder = self._decoder
        try:
            if self._first_bytes:
                data, self._first_bytes = self._first_bytes, b""
            elif (received := await self._reader.read(deadline, idle)) is None:
                return None
            else:
                data = received
            items: Items = decoder.push(data) if data else [*decoder.finish()]
        except Error as error:
            return [self.abort(as_cut(error))]
        if items and decoder.is_done:
            items[-1] = self._with_headers(items[-1])
        return items

    async def aclose(self) -> None:
        try:
            if self._may_drain and not self._reader.is_at_end:
                self._may_drain = False
                await self._drain()
        finally:
            await self._reader.aclose()

    def abort(self, error: Error) -> Error:
        return add_headers(self._decoder.abort(error), self._headers)

    @property
    def usage(self) -> Usage | None:
        return self._decoder.partial.usage

    def _with_headers(self, last: Event | Error) -> Event | Error:
        if not isinstance(last, Completed):
            return add_headers(last, self._headers) if isinstance(last, Error) else last
        self._may_drain = True
        headers = frozen_headers(self._headers)
        request_id = request_id_of(headers) or last.completion.request_id
        return Completed(replace(last.completion, headers=headers, request_id=request_id))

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


def add_headers(error: Error, headers: Sequence[tuple[str, str]]) -> Error:
    """Give an error the headers of the response in which it happened."""
    error.headers = fields = frozen_headers(headers)
    error.request_id = request_id_of(fields) or error.request_id
    return error
