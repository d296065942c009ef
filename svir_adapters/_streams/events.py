"""The stream of an answer's events: delivering them, reading ahead, and closing."""

from __future__ import annotations

import math
from collections.abc import AsyncIterable, AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack
from typing import Any, Literal, Self, TypeAlias, cast

import anyio

from svir_core import Completed, Completion, Error, Event, PartCompleted, Partial, TextDelta, Usage
from svir_core._decoding.decoder import DEFAULT_LIMITS
from svir_core._values.checks import Headers, check, check_choice, header_dict

from .._transport.base import check_duration
from .base import Stream, abandoned, copy_without_frames
from .deadlines import StreamDeadlines, Watcher
from .deltas import DELTAS, Tally
from .hooks import Hooks, Inspector
from .made import CompletionSource, IterableSource
from .rewriting import RewritingSource
from .source import Items, Source

ReadAhead: TypeAlias = Literal["first_token", "end"]

_BYTES_AROUND_A_DELTA = 16  # fewer than any protocol has


class EventStream(Stream[Event]):
    """The events of an answer, which end with `Completed` or raise `Error`.

    It has the response's `status` and `headers`. Callers iterate over it, or use `text()` or
    `completion()`. The methods that return a stream are for layers.
    """

    def __init__(
        self,
        source: Source,
        status: int,
        headers: Sequence[tuple[str, str]],
        idle: float = math.inf,
    ) -> None:
        super().__init__(status, headers)
        self._source = source
        self._events: list[Event] = []  # all that have been read
        self._delivered = 0
        self._has_read_all = False  # the events end in `Completed`, or `_failure` follows them
        self._has_token = False
        self._has_ended = False  # the last item has been delivered, or none more will be
        self._has_raised = False  # a read has, which tells a transform that its input failed
        self._tally: Tally | None = None
        self._hooks = Hooks()
        self._idle = idle
        self._deadlines: StreamDeadlines | None = None
        self._with_parts = False  # the source may have them though nobody asked
        self._most_ahead = DEFAULT_LIMITS.wire_bytes
        self._owned: list[EventStream] = []  # closed with this one
        self._inner: EventStream | None = None  # of a transform

    @classmethod
    def of(cls, source: Completion | AsyncIterable[Event], *, headers: Headers = ()) -> EventStream:
        """Make a stream from a `Completion`, or from an async iterable of events.

        A completion comes as deltas and then `Completed`. An iterable is read up to its `Completed`
        and closed with the stream; if it ends without one, that is `truncated_stream`. The status
        is 200. `headers` become those of the stream and of its completion.
        """
        pairs = list(header_dict(headers).items())
        if isinstance(source, Completion):
            return cls(CompletionSource(source, pairs), 200, pairs)
        check("source", source, Completion | AsyncIterable)
        return cls(IterableSource(source, pairs), 200, pairs)

    @property
    def partial(self) -> Partial:
        """What has been delivered so far."""
        self._tally = tally = self._tally or Tally()
        return tally.add(self._events[tally.count : self._delivered]).partial(self._usage)

    async def completion(self) -> Completion:
        """Read the rest, and return the whole answer."""
        while not self._has_ended:
            if not self._hooks.inspectors:  # nobody looks at the deltas, so skip them
                self._delivered = max(self._delivered, len(self._events) - 1)
            await anext(self)
        await self.aclose()
        if self._failure:
            raise self._ending()
        return cast(Completed, self._events[-1]).completion

    def text(self) -> AsyncIterator[str]:
        """Iterate over the text deltas as strings. Afterwards `completion()` has the answer."""
        return _Texts(self)

    def inspect(self, fn: Callable[[Event | Error], object]) -> Self:
        """Call `fn` with every item as it is delivered, the final `Completed` or `Error` too."""
        check("fn", fn, Callable)
        self._hooks.inspectors.append(Inspector(fn))
        return self

    def on_close(self, fn: Callable[[], object]) -> Self:
        """Call `fn` once: at the last item or at `aclose`, whichever is first."""
        check("fn", fn, Callable)
        self._hooks.closers.append(fn)
        if self._has_ended:
            self._hooks.close()
        return self

    def first_token_by(self, deadline: float) -> Self:
        """Raise `timeout` if no delta has come at `deadline`, on `anyio.current_time()`."""
        deadlines = self._ensure_deadlines()
        deadlines.first_token_by = min(deadlines.first_token_by, deadline)
        return self

    def complete_by(self, deadline: float) -> Self:
        """Raise `timeout` if the answer is not complete at `deadline`."""
        deadlines = self._ensure_deadlines()
        deadlines.complete_by = min(deadlines.complete_by, deadline)
        return self

    def idle_timeout(self, seconds: float) -> Self:
        """Raise `timeout` if a read waits so long for any byte."""
        check_duration("seconds", seconds)
        self._idle = min(self._idle, seconds)
        return self

    def stall_timeout(self, seconds: float) -> Self:
        """Once the answer has begun, raise `timeout` if a read waits so long for a delta."""
        check_duration("seconds", seconds)
        deadlines = self._ensure_deadlines()
        deadlines.stall = min(deadlines.stall, seconds)
        return self

    async def prefetch(self, until: ReadAhead) -> Self:
        """Read ahead to the "first_token" or the "end", and return the stream with none consumed.

        The hooks so far see what is read ahead now, and those added later when it is delivered. If
        the answer fails before that point, the stream is closed and the error is raised. Once the
        end is read, the connection is free and the `on_close` hooks so far have been called.
        """
        check_choice("until", until, ReadAhead)
        position, room = self._delivered, self._most_ahead
        if until == "first_token" and any(isinstance(e, DELTAS) for e in self._events[:position]):
            return self  # it has been delivered already
        while not self._has_ended:
            while position >= len(self._events):
                await self._read()
            event = self._events[position]
            position += 1
            if isinstance(event, Completed):
                with anyio.CancelScope(shield=True):  # no deadline may end an answer that is whole
                    await self._release()
            try:
                self._show(event, position)
            except BaseException:
                await self._close_as_failed()
                raise
            if isinstance(event, Completed) or (until != "end" and isinstance(event, DELTAS)):
                return self
            room -= _size_of(event)
            if room < 0:
                del self._events[position:]
                self._store([self._source.abort(_too_long(self._most_ahead))])
        if self._failure:
            raise self._ending()
        return self

    def transform(self, fn: Callable[[EventStream], AsyncIterable[Event]]) -> EventStream:
        """Return a stream of what `fn(events)`, an async generator, yields. It closes this one.

        Its deltas must add up to its completion's text and reasoning, or it raises `config`. Where
        they changed, svir takes out what may repeat the old words: those parts' `opaque`, and the
        `logprobs` and `extra`. Calls are for `fn` to look after. An error's `partial` has only what
        came out, and if this stream fails, so does the new one.
        """
        check("fn", fn, Callable)
        events = fn(self)
        check("what fn returns", events, AsyncIterable, "; write an `async def` that yields")
        source = RewritingSource(events, self)
        self.inspect(source.see_inner)
        self._ensure_deadlines().watchers = [*self._ensure_deadlines().watchers, source]
        outer = EventStream(source, self.status, self.headers)
        outer._attach((), self._with_parts, self._most_ahead)
        outer._inner, outer._owned, outer._loop = self, [self], self._loop
        return outer

    async def __anext__(self) -> Event:
        events = self._events
        while True:
            while self._delivered == len(events):
                await self._read()
            event = events[self._delivered]
            self._delivered += 1
            if not self._hooks.inspectors and type(event) in DELTAS:
                return event
            try:
                self._has_ended = isinstance(event, Completed)
                self._show(event, self._delivered)
            except BaseException:
                await self._close_as_failed()
                raise
            if self._with_parts or not isinstance(event, PartCompleted):
                return event

    async def aclose(self) -> None:
        """Stop reading. Before `Completed` this closes the connection, which stops the server."""
        if not self._has_ended:
            self._has_ended = self._has_read_all = True
            self._failure = self._source.abort(abandoned())
            del self._events[self._delivered :]
        self._is_closed = True
        self._hooks.inspectors, self._deadlines = [], None  # a transform's would keep a cycle
        try:
            await self._release()
        finally:
            self._hooks.close()

    # For the client, its layering, and a transform.

    def _attach(self, watchers: Sequence[Watcher], with_parts: bool, most_ahead: int) -> None:
        """Make the stream one of a call, whoever has made it."""
        if watchers or self._deadlines:
            self._ensure_deadlines().watchers = watchers
        self._with_parts, self._most_ahead = with_parts, most_ahead

    def _may_read(self, other: EventStream) -> bool:
        """Say whether this stream's events may come from `other`."""
        if self._inner:
            return other is self or self._inner._may_read(other)
        return other is self or isinstance(self._source, IterableSource)

    def _origin(self) -> EventStream:
        """Return the stream under all transforms."""
        return self._inner._origin() if self._inner else self

    def _raised(self) -> Error | None:
        """Return the error that the stream ended in, if a read has raised."""
        return copy_without_frames(self._failure) if self._has_raised and self._failure else None

    def _has_arrived(self) -> bool:
        """A part that nobody asked for is skipped, so it does not count."""
        index = self._delivered
        while index < len(self._events):
            if self._with_parts or not isinstance(self._events[index], PartCompleted):
                return True
            index += 1
        return False

    @property
    def _usage(self) -> Usage | None:
        return self._source.usage

    # Reading the source.

    def _ensure_deadlines(self) -> StreamDeadlines:
        self._deadlines = self._deadlines or StreamDeadlines()
        return self._deadlines

    async def _read(self) -> None:
        """Read once more, or, after the last event, close the stream and raise what ends it."""
        if self._is_reading:
            raise anyio.BusyResourceError("reading from")
        if self._has_read_all:
            await self._end()
            raise self._ending()
        self._is_reading = True
        try:
            items: Items | None
            if self._deadlines:
                items = await self._deadlines.read(self._source, self._idle, self._has_token)
            else:
                items = await self._source.read(math.inf, self._idle)
            if items and not self._has_ended:  # another task may have closed it meanwhile
                self._store(items)
                if self._failure:
                    await self._release()
        except BaseException:
            await self._close_as_failed()
            raise
        finally:
            self._is_reading = False

    def _store(self, items: list[Any]) -> None:
        """Keep the items of one read, and tell the watchers."""
        watchers = self._deadlines.watchers if self._deadlines else ()
        if (watchers or not self._has_token) and any(isinstance(item, DELTAS) for item in items):
            self._has_token = True
            for watcher in watchers:
                watcher.token_came()
        if isinstance(items[-1], (Completed, Error)):
            self._has_read_all = True
            if isinstance(items[-1], Error):
                self._failure = items.pop()
            for watcher in watchers:
                watcher.answer_ended()
        self._events += items

    # Hooks and closing.

    def _show(self, item: Event | Error, number: int) -> None:
        if self._with_parts or not isinstance(item, PartCompleted):
            self._hooks.show(item, number)
        if isinstance(item, Completed):
            self._hooks.close()

    async def _end(self) -> None:
        """Show the hooks the failure that follows the events, if one does, and close."""
        self._has_raised = True
        try:
            if self._failure and not self._has_ended:
                self._has_ended = True
                number = len(self._events) + 1
                del self._events[self._delivered :]  # read ahead, and now never to be delivered
                self._show(self._failure, number)
        finally:
            await self.aclose()

    async def _close_as_failed(self) -> None:
        """Close after a cancellation or a hook's exception. No later read finds a clean end."""
        self._has_raised = True
        self._has_ended = False  # even at `Completed`, so that closing counts as a failure
        await self.aclose()

    async def _release(self) -> None:
        if not self._owned:
            await self._source.aclose()
            return
        async with AsyncExitStack() as stack:
            for stream in self._owned:
                stack.push_async_callback(stream.aclose)
            await self._source.aclose()


class _Texts:
    """Not an async generator, which would have to be closed."""

    def __init__(self, stream: EventStream) -> None:
        self._stream = stream

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        while not isinstance(event := await anext(self._stream), TextDelta):
            pass
        return event.text


def _size_of(event: Event) -> int:
    return _BYTES_AROUND_A_DELTA + len(
        getattr(event, "text", "") or getattr(event, "arguments", "")
    )


def _too_long(limit: int) -> Error:
    detail = f"more than {limit} bytes would be read ahead; raise Limits.wire_bytes to allow it"
    return Error("response_limit", detail)
