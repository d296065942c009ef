"""The stream of an answer's events, as callers and layers see it."""

import copy
from collections.abc import AsyncIterable, AsyncIterator, Callable, Sequence
from typing import Literal, Self, TypeAlias, cast

import anyio

from svir_core import Completed, Completion, Error, Event, PartCompleted, Partial, TextDelta, Usage
from svir_core._decoding.decoder import DEFAULT_LIMITS
from svir_core._values.checks import Headers, check, check_choice, check_duration, header_dict
from svir_core._values.wire import Provenance

from .buffer import EventBuffer
from .deadline import Deadline
from .deltas import DELTAS, Tally
from .hooks import Inspector
from .made import CompletionSource, IterableSource
from .rewriting import RewritingSource
from .source import Source

ReadAhead: TypeAlias = Literal["first_token", "end"]

_BYTES_AROUND_A_DELTA = 16  # fewer than any protocol has


class EventStream(EventBuffer):
    """The events of an answer, which end with `Completed` or raise `Error`.

        async with client.stream(request) as stream:
            async for text in stream.text():
                print(text, end="")
            usage = (await stream.completion()).usage

    It has the response's `status` and `headers`, and the `adjustments` that svir made to the
    request. The methods that return the stream itself are for layers.
    """

    def __init__(
        self,
        source: Source,
        status: int,
        headers: Sequence[tuple[str, str]],
        adjustments: Sequence[str] = (),
    ) -> None:
        super().__init__(source, status, headers)
        self.adjustments = adjustments
        self._tally: Tally | None = None
        # The client sets these two. Layers always get `PartCompleted`; a caller only on request.
        self._delivers_parts = False
        self._read_ahead_limit = DEFAULT_LIMITS.wire_bytes

    @classmethod
    def of(
        cls, source: Completion | AsyncIterable[Event], *, headers: Headers = ()
    ) -> "EventStream":
        """Make a stream from a `Completion`, or from an async iterable of events.

        A completion comes as deltas and then `Completed`. An iterable is read up to its `Completed`
        and closed with the stream; if it ends without one, that is `truncated_stream`. The status
        is 200. `headers` become those of the stream and of its completion.
        """
        pairs = list(header_dict(headers).items())
        if isinstance(source, Completion):
            return cls(CompletionSource(source, pairs), 200, pairs, source.adjustments)
        check("source", source, Completion | AsyncIterable)
        return cls(IterableSource(source, pairs), 200, pairs)

    # For callers.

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
                self._hooks.show(event, self._delivered)
            except BaseException:
                await self._close_as_failed()
                raise
            if self._delivers_parts or not isinstance(event, PartCompleted):
                return event

    @property
    def partial(self) -> Partial:
        """What has been delivered so far."""
        self._tally = tally = self._tally or Tally()
        return tally.add(self._events[tally.count : self._delivered]).partial(self._usage)

    @property
    def has_pending(self) -> bool:
        """Whether the next event has already arrived, so that reading it would not wait."""
        index = self._delivered
        while index < len(self._events):
            if self._delivers_parts or not isinstance(self._events[index], PartCompleted):
                return True
            index += 1
        return False

    def take_pending(self) -> Sequence[Event]:
        """Deliver at once events that have already arrived, which is quicker than one by one.

        It never waits, and may give fewer than there are. `Completed` comes only by iterating.
        """
        if self._hooks.inspectors:  # they must see each event as it is delivered
            return ()
        events = self._events[self._delivered :]
        if events and type(events[-1]) is Completed:
            events.pop()
        self._delivered += len(events)
        if self._delivers_parts:
            return events
        return [event for event in events if not isinstance(event, PartCompleted)]

    @property
    def opening(self) -> Provenance | None:
        """Behind a gateway, how the backend opened its answer, for a `Writer`'s `keep_alive`."""
        return self._source.opening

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

    # For layers.

    def inspect(self, fn: Callable[[Event | Error], object]) -> Self:
        """Call `fn` with every item as it is delivered, the final `Completed` or `Error` too."""
        check("fn", fn, Callable)
        self._hooks.inspectors.append(Inspector(fn, self._delivers_parts))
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
        self._guard(Deadline("first_token", deadline - anyio.current_time()))
        return self

    def complete_by(self, deadline: float) -> Self:
        """Raise `timeout` if the answer is not complete at `deadline`."""
        self._guard(Deadline("total", deadline - anyio.current_time()))
        return self

    def idle_timeout(self, seconds: float) -> Self:
        """Raise `timeout` if a read waits this long for any byte."""
        check_duration("seconds", seconds)
        self._guard(Deadline("idle", seconds))
        return self

    async def prefetch(self, until: ReadAhead) -> Self:
        """Read ahead to the "first_token" or the "end", and return the stream with none consumed.

        This is how `Retry` learns of a failure before the caller has seen anything. If the answer
        fails before that point, the stream is closed and the error is raised.

        Hooks that are already on the stream belong to layers further in, which must learn at once
        how the attempt went. So they see the events now, and once the end has been read, the
        connection is freed and their `on_close` functions are called. Hooks that are added later
        see the same events when those are delivered. No hook sees an event twice.
        """
        check_choice("until", until, ReadAhead)
        position, room = self._delivered, self._read_ahead_limit
        if until == "first_token" and any(isinstance(e, DELTAS) for e in self._events[:position]):
            return self  # it has been delivered already
        counts_bytes = isinstance(self._source, IterableSource)  # a decoder keeps the limit itself
        while not self._has_ended:
            while position >= len(self._events):
                await self._read()
            event = self._events[position]
            position += 1
            is_last = isinstance(event, Completed)
            if is_last and self._outer_deadlines:
                with anyio.CancelScope(shield=True):  # no deadline may end an answer that is whole
                    await self._release()
            elif is_last:
                await self._release()
            if is_last or self._hooks.inspectors:
                try:
                    self._hooks.show(event, position)
                except BaseException:
                    await self._close_as_failed()
                    raise
            if is_last or (until != "end" and isinstance(event, DELTAS)):
                return self
            if counts_bytes:
                room -= _size_of(event)
            if room < 0:
                del self._events[position:]
                self._store([self._source.abort(_too_long(self._read_ahead_limit))])
        if self._failure:
            raise self._ending()
        return self

    # For the rest of svir_adapters.

    def _rewritten(self, fn: Callable[["EventStream"], AsyncIterable[Event]]) -> "EventStream":
        """Return a stream of what `fn(self)` yields, which owns this one."""
        events = fn(self)
        check("what fn returns", events, AsyncIterable, "; write an `async def` that yields")
        source = RewritingSource(events, self)
        self.inspect(source.see_original)
        rewritten = EventStream(source, self.status, self.headers, self.adjustments)
        rewritten._own(self)
        return rewritten

    def _raised(self) -> Error | None:
        """Return the error that the stream ended in, if a read has raised it."""
        return copy.copy(self._failure) if self._has_raised else None

    @property
    def _usage(self) -> Usage | None:
        match self._owned:
            case [EventStream() as only]:  # a layer such as `Cache` made this stream from that one
                return self._source.usage or only._usage
        return self._source.usage


class _Texts:
    """An iterator class, because an async generator would have to be closed."""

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
