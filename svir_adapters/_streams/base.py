"""How every stream ends, the stream of plain bytes, and a stream that is yet to be opened."""

import copy
import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Generator, Sequence
from contextvars import Context
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import anyio

from svir_core import Error
from svir_core._http.status import add_headers

from .._native import start_soon
from .._transport.reading import Reader
from .source import as_cut

T = TypeVar("T")


class Stream(ABC, Generic[T]):
    """An iterator object, not a generator: any task may read it, one at a time, or close it."""

    def __init__(self, status: int, headers: Sequence[tuple[str, str]]) -> None:
        self.status = status
        self.headers: Sequence[tuple[str, str]] = tuple(headers)
        self._loop: object = None  # where to close the stream if a client's caller drops it
        self._is_reading = False
        self._is_closed = False
        self._failure: Error | None = None  # what a read raises after the last item

    def __aiter__(self) -> Self:
        return self

    @abstractmethod
    async def __anext__(self) -> T: ...

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __del__(self) -> None:
        if self._loop and not self._is_closed:
            start_soon(self._loop, self._close_dropped, Context())

    @abstractmethod
    async def aclose(self) -> None:
        """Stop reading. Before the end this closes the connection, which stops the server."""

    @property
    def has_pending(self) -> bool:
        """Whether the next item has already arrived, so that reading it would not wait."""
        return False

    def _ending(self) -> Exception:
        """Return what a read raises once the stream has ended."""
        if (failure := self._failure) is None:
            return StopAsyncIteration()
        # A raised error holds its frames, and they hold this stream and the request. Keeping it
        # would make a cycle, which only a full garbage collection frees. So a copy is kept.
        self._failure = copy.copy(failure)
        return failure

    async def _close_dropped(self) -> None:
        try:
            await self.aclose()
        except Exception:  # a layer's hook; there is no caller to raise it to
            logging.getLogger("svir").exception("closing a stream that was dropped failed")


class ByteStream(Stream[bytes]):
    """The body of a response, as the server sent it. It has the `status` and the `headers`."""

    def __init__(
        self, reader: Reader[bytes], status: int, headers: Sequence[tuple[str, str]], idle: float
    ) -> None:
        super().__init__(status, headers)
        self._reader = reader
        self._idle = idle

    async def __anext__(self) -> bytes:
        if not self._is_closed:
            if self._is_reading:
                raise anyio.BusyResourceError("reading from")
            self._is_reading = True
            try:
                if data := await self._reader.read(math.inf, self._idle):
                    return data
            except Error as error:
                self._failure = self._failure or add_headers(as_cut(error), self.headers)
            except BaseException:
                await self.aclose()
                raise
            finally:
                self._is_reading = False
            self._is_closed = True
            await self._reader.aclose()
        raise self._ending()

    async def aclose(self) -> None:
        """Stop reading. Before the end this closes the connection, which stops the server."""
        if not self._is_closed:
            self._is_closed = True
            self._failure = abandoned()
        await self._reader.aclose()


def abandoned() -> Error:
    return Error(
        "truncated_stream",
        "the stream was closed or cancelled before its end; read it inside its `with` block",
        retryable=False,
    )


S = TypeVar("S", bound=Stream[Any])


class Opening(Generic[S]):
    """A stream that is yet to be opened: by `async with`, or by `await` and a later `aclose()`."""

    def __init__(self, open: Callable[[], Awaitable[S]]) -> None:
        self._open = open

    def __await__(self) -> Generator[Any, None, S]:
        return self._open().__await__()

    if not TYPE_CHECKING:  # so that a type checker reports the mistake too

        def __aiter__(self):
            raise TypeError("open the stream first: `async with client.stream(request) as stream`")

    async def __aenter__(self) -> S:
        self._stream = await self._open()
        return self._stream

    async def __aexit__(self, *exc_info: object) -> None:
        await self._stream.aclose()
