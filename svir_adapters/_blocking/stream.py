"""A stream for blocking code."""

from collections import deque
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any, Generic, Self, TypeVar

import anyio

from svir_core import Completed, Completion, Error, Event, Partial, TextDelta

from .._streams import EventStream, Stream
from .._streams.base import abandoned
from .._streams.deltas import Tally, add_up
from .loop import Loop

T = TypeVar("T")


class SyncStream(Generic[T]):
    """A stream for blocking code, with the response's `status` and `headers`.

    Crossing to the event loop's thread is slow, so each trip fetches all the items that have
    arrived. It never waits for more than one, so no item is delayed.
    """

    status: int
    headers: Sequence[tuple[str, str]]

    def __init__(self, client: object, loop: Loop, opening: Awaitable[Stream[T]]) -> None:
        self._client = client  # a client that is garbage collected would close this stream
        self._loop = loop
        self._stream: Stream[T] | None = None
        # The loop's thread adds to `_items` and then to `_ending`, and only readers take from them.
        self._items: deque[T] = deque()
        self._ending: list[Exception] = []  # what the async stream raised right after the items
        self._has_ended = False  # the async stream ended without an error
        self._delivered: list[Any] = []  # events; bytes are not kept
        self._tally = Tally()
        self._is_closed = False
        self._is_broken = False  # a signal may have lost an item on its way to the caller
        try:
            loop.run(partial(self._open, opening))
        except BaseException:
            loop.start(self._aclose)  # the stream may have opened before Ctrl-C cancelled the job
            raise

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        try:
            while True:
                has_ended = self._has_ended  # read first, since the loop adds the items first
                if self._is_broken or (self._is_closed and self._items):
                    raise self._abandoned()
                try:
                    item = self._items.popleft()
                except IndexError:
                    pass
                else:
                    if type(item) is not bytes:
                        self._delivered.append(item)
                    return item
                if has_ended:
                    raise StopIteration
                if self._ending and not self._items:
                    raise self._ending.pop()  # the async stream raises again at the next read
                self._loop.run(self._fetch)
        except (Error, StopIteration, anyio.BusyResourceError):
            raise
        except BaseException:  # from a hook, or from a signal such as Ctrl-C
            self._is_broken = True
            self._loop.start(self._aclose)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    @property
    def partial(self: "SyncStream[Event]") -> Partial:
        """What has been delivered so far."""
        usage = self._events()._usage
        return self._tally.add(self._delivered[self._tally.count :]).partial(usage)

    def completion(self: "SyncStream[Event]") -> Completion:
        """Read the rest, and return the whole answer."""
        self._events()
        if not self._delivered or not isinstance(self._delivered[-1], Completed):
            deque(self, maxlen=0)
        self.close()
        completion: Completion = self._delivered[-1].completion
        return completion

    def text(self: "SyncStream[Event]") -> Iterator[str]:
        """Iterate over the text deltas as strings. Afterwards `completion()` has the answer."""
        self._events()
        return map(attrgetter("text"), filter(lambda event: isinstance(event, TextDelta), self))

    def close(self) -> None:
        """Stop reading. Before the end this closes the connection, which stops the server."""
        self._is_closed = True
        with suppress(Error):  # the client is closed, and so is the stream
            self._loop.run(self._aclose)

    def _events(self) -> EventStream:
        if not isinstance(self._stream, EventStream):
            raise TypeError("`send` gives bytes; for an answer, use `stream`")
        return self._stream

    def _abandoned(self) -> Error:
        error = abandoned()
        if isinstance(self._stream, EventStream):
            arrived: list[Any] = [*self._delivered, *self._items.copy()]
            error.partial = add_up(arrived, self._stream._usage)
        return error

    async def _open(self, opening: Awaitable[Stream[T]]) -> None:
        self._stream = stream = await opening
        self.status, self.headers = stream.status, stream.headers
        if self._is_closed:
            await stream.aclose()

    async def _fetch(self) -> None:
        """Wait for the next item, and take all that have arrived with it."""
        assert self._stream is not None
        try:
            self._items.append(await anext(self._stream))
            while self._stream.has_pending:
                self._items.append(await anext(self._stream))
        except StopAsyncIteration:
            self._has_ended = True
        except Exception as failure:
            if not self._items or isinstance(failure, anyio.BusyResourceError):
                raise
            self._ending.append(failure)

    async def _aclose(self) -> None:
        self._is_closed = True
        if self._stream:
            await self._stream.aclose()
