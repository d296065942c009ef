"""A response while it is read: its deadlines, its hooks, and the end of its connection."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable, Generator, Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import anyio

from svir_core import Completed, Error, Event
from svir_core._internal import BaseDecoder, check, header_dict, request_id_of

from .._transport import HttpResponse
from .._transport.waiting import check_duration

T = TypeVar("T")

_DRAIN_SECONDS = 0.05
_DRAIN_BYTES = 64 * 1024
_GLANCE_SECONDS = 0.05  # for a first token that came in time to a caller who reads late


class Stream(ABC, Generic[T]):
    """An iterator object, not a generator: any task may read it, one at a time, or close it."""

    def __init__(self, response: HttpResponse, idle: float, open_streams: set[Any]) -> None:
        self.status = response.status
        self.headers: Sequence[tuple[str, str]] = tuple(response.headers)
        self._response = response
        self._idle = idle
        self._open_streams = open_streams
        self._has_ended = False  # nothing more will be delivered
        self._failure: Error | None = None
        self._reading: anyio.CancelScope | None = None
        self._read_ended: anyio.Event | None = None
        open_streams.add(self)

    def __aiter__(self) -> Self:
        return self

    @abstractmethod
    async def __anext__(self) -> T: ...

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Stop reading. Before the end this closes the connection, which stops the server."""
        if not self._has_ended:
            self._has_ended = True
            self._failure = self._abandoned()
        await self._release()

    async def _batch(self) -> list[T]:
        """Wait for the next item, and return it with all that have arrived; at the end, []."""
        try:
            return [await self.__anext__()]
        except StopAsyncIteration:
            return []

    def _abandoned(self) -> Error:
        return Error(
            "truncated_stream",
            "the stream was closed or cancelled before its end; read it inside its `with` block",
            retryable=False,
        )

    def _ending(self) -> Exception:
        """What every read raises once the stream has ended."""
        return self._failure or StopAsyncIteration()

    async def _read(self, deadline: float) -> bytes | None:
        """Return the next bytes, or None at the deadline or when another task closes the stream."""
        self._reading = scope = anyio.CancelScope(deadline=deadline)
        try:
            with scope:
                return await self._response.read()
            return None
        except Error as error:
            if error.kind != "transport":
                raise
            detail = error.detail
        finally:
            self._reading = None
            if self._read_ended:
                self._read_ended.set()
        raise Error("truncated_stream", detail)

    def _check_not_busy(self) -> None:
        if self._reading:
            raise anyio.BusyResourceError("reading from")

    async def _release(self) -> None:
        with anyio.CancelScope(shield=True):
            if self._reading:
                self._reading.cancel()
                self._read_ended = self._read_ended or anyio.Event()
                await self._read_ended.wait()
            if self in self._open_streams:
                self._open_streams.remove(self)
                await self._response.aclose()

    def _silence(self) -> Error:
        return Error("timeout", f"the server was silent for {self._idle:g} s")


class ByteStream(Stream[bytes]):
    """The body of a response, as the server sent it. It has the `status` and the `headers`."""

    async def __anext__(self) -> bytes:
        if not self._has_ended:
            self._check_not_busy()
            try:
                data = await self._read(anyio.current_time() + self._idle)
                if data:
                    return data
                if data is None and not self._has_ended:
                    raise self._silence()
            except Error as error:
                self._failure = error
            except BaseException:
                await self.aclose()
                raise
            self._has_ended = True
            await self._release()
        raise self._ending()


class EventStream(Stream[Event]):
    """The events of an answer, which end with `Completed` or raise `Error`.

    It has the response's `status` and `headers`. The methods that return it are for layers.
    """

    def __init__(
        self, response: HttpResponse, idle: float, open_streams: set[Any], decoder: BaseDecoder
    ) -> None:
        super().__init__(response, idle, open_streams)
        self._decoder = decoder
        self._items: deque[Event | Error] = deque()
        self._inspectors: list[Callable[[Event | Error], object]] = []
        self._closers: list[Callable[[], object]] = []
        self._first_token_by = self._complete_by = self._stall = math.inf
        self._has_begun = False
        self._is_whole = False  # the last item has been decoded, and it is `Completed`

    def inspect(self, fn: Callable[[Event | Error], object]) -> Self:
        """Call `fn` with every item as it is delivered, the final `Completed` or `Error` too."""
        check("fn", fn, Callable)
        self._inspectors.append(fn)
        return self

    def on_close(self, fn: Callable[[], object]) -> Self:
        """Call `fn` once: at the last item or at `aclose`, whichever is first."""
        check("fn", fn, Callable)
        self._closers.append(fn)
        if self._has_ended:
            self._call_closers()
        return self

    def first_token_by(self, deadline: float) -> Self:
        """Raise `timeout` if no delta has come at `deadline`, on `anyio.current_time()`."""
        self._first_token_by = min(self._first_token_by, deadline)
        return self

    def complete_by(self, deadline: float) -> Self:
        """Raise `timeout` if the answer is not complete at `deadline`."""
        self._complete_by = min(self._complete_by, deadline)
        return self

    def idle_timeout(self, seconds: float) -> Self:
        """Raise `timeout` if a read waits so long for any byte."""
        check_duration("seconds", seconds)
        self._idle = min(self._idle, seconds)
        return self

    def stall_timeout(self, seconds: float) -> Self:
        """Once the answer has begun, raise `timeout` if a read waits so long for a delta."""
        check_duration("seconds", seconds)
        self._stall = min(self._stall, seconds)
        return self

    async def __anext__(self) -> Event:
        items = self._items
        if not items:
            await self._fill()
        item = items.popleft()
        is_last = not items and self._decoder.is_done
        if is_last or self._inspectors:
            try:
                self._deliver(item, is_last)
            except BaseException:
                await self.aclose()
                raise
        if isinstance(item, Error):
            raise item
        return item

    async def aclose(self) -> None:
        """Stop reading. Before `Completed` this closes the connection, which stops the server."""
        self._items.clear()
        try:
            if self._is_whole and not self._reading and self in self._open_streams:
                await self._drain()
        finally:
            try:
                await super().aclose()
            finally:
                self._call_closers()

    async def _batch(self) -> list[Event]:
        batch = await super()._batch()
        while self._items and not isinstance(self._items[0], Error):
            batch.append(await self.__anext__())
        return batch

    def _abandoned(self) -> Error:
        return self._decoder.abort(super()._abandoned())

    def _deliver(self, item: Event | Error, is_last: bool) -> None:
        for inspector in self._inspectors:
            inspector(item)
        if is_last:
            self._has_ended = True
            self._failure = item if isinstance(item, Error) else None
            self._call_closers()

    def _call_closers(self) -> None:
        closers, self._closers = self._closers, []
        with ExitStack() as stack:  # so that each is called, whatever another raises
            for closer in reversed(closers):
                stack.callback(closer)

    async def _fill(self) -> None:
        """Read until there is an item to deliver, or raise what ends the stream."""
        self._check_not_busy()
        try:
            if not self._has_ended:
                items = await self._decode()
                if not self._has_ended:  # which another task may have done meanwhile
                    self._has_begun = True
                    if self._decoder.is_done:
                        items[-1] = await self._last(items[-1])
                    self._items.extend(items)
        except BaseException:
            await self.aclose()
            raise
        if self._has_ended:
            await self.aclose()
            raise self._ending()

    async def _decode(self) -> list[Event | Error]:
        decoder = self._decoder
        now = anyio.current_time()
        piece_by = now + self._stall if self._has_begun else self._first_token_by
        deadline = min(piece_by if piece_by > now else now + _GLANCE_SECONDS, self._complete_by)
        try:
            # The clock is read too: under a flood no read waits, so no cancel scope would fire.
            while now < deadline:
                data = await self._read(min(deadline, now + self._idle))
                if data is None:
                    if now + self._idle < deadline:
                        raise self._silence()
                    break
                if not data:
                    return [*decoder.finish()]
                if items := decoder.push(data):
                    return items
                now = anyio.current_time()
        except Error as error:
            failure = error
        else:
            failure = Error("timeout", self._missed(deadline))
        return [decoder.abort(failure)]

    def _missed(self, deadline: float) -> str:
        if deadline == self._complete_by:
            return "the answer was not complete by its deadline"
        if self._has_begun:
            return f"the answer stalled for {self._stall:g} s"
        return "no token came by the deadline for the first"

    async def _last(self, item: Event | Error) -> Event | Error:
        request_id = request_id_of(header_dict(self.headers))
        if isinstance(item, Error):
            item.request_id = request_id or item.request_id
            await self._release()
        elif isinstance(item, Completed):
            self._is_whole = True
            if request_id:
                return Completed(dataclasses.replace(item.completion, request_id=request_id))
        return item

    async def _drain(self) -> None:
        """Read what follows the answer, briefly, so that the connection can be used again."""
        self._is_whole = False
        deadline, room = anyio.current_time() + _DRAIN_SECONDS, _DRAIN_BYTES
        with suppress(Error):
            while room > 0 and anyio.current_time() < deadline:
                if not (data := await self._read(deadline)):
                    break
                room -= len(data)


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
