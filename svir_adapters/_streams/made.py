"""The sources of the streams that layers make."""

from collections import Counter
from collections.abc import AsyncIterable, AsyncIterator, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count

import anyio.lowlevel

from svir_core import (
    Completed,
    Completion,
    Error,
    Event,
    PartCompleted,
    ReasoningDelta,
    TextDelta,
    ToolCall,
)
from svir_core._values.checks import check, frozen_headers

from .._transport.reading import ScopedReader
from .deltas import add_up, events_of
from .source import Items, Source, add_headers

_EVENTS_BETWEEN_CHECKPOINTS = 64


class CompletionSource(Source):
    """An answer that is whole already."""

    def __init__(self, completion: Completion, headers: Sequence[tuple[str, str]]) -> None:
        self._events = list(events_of(_with_headers(completion, headers)))
        self._headers = headers

    async def read(self, deadline: float, idle: float) -> Items:
        await anyio.lowlevel.checkpoint()  # or a loop of such calls could not be cancelled
        return [*self._events]

    async def aclose(self) -> None:
        """There is nothing to let go of."""

    def abort(self, error: Error) -> Error:
        error.partial = add_up(self._events, None)
        return add_headers(error, self._headers)


class IterableSource(Source):
    """Whatever an async iterable yields, up to its `Completed`."""

    def __init__(self, iterable: AsyncIterable[Event], headers: Sequence[tuple[str, str]]) -> None:
        iterator = aiter(iterable)
        self._headers = headers
        self._reader = ScopedReader(
            partial(_next_event, iterator, count()), getattr(iterator, "aclose", _do_nothing)
        )
        self._events: list[Event] = []  # all that came out

    async def read(self, deadline: float, idle: float) -> Items | None:
        try:
            if (yielded := await self._reader.read(deadline, idle)) is None:
                return None
            events = self._pass_on(yielded)
        except StopAsyncIteration:
            return [self.abort(self._early_end())]
        except Error as error:
            return [self.abort(error)]
        self._events += events
        return [*events]

    async def aclose(self) -> None:
        await self._reader.aclose()

    def abort(self, error: Error) -> Error:
        usage = self.usage or (error.partial.usage if error.partial else None)
        error.partial = add_up(self._events, usage)
        return error if error.headers else add_headers(error, self._headers)

    def renew(self) -> None:
        self._reader.renew()

    def _early_end(self) -> Error:
        return Error("truncated_stream", "a layer's events ended without `Completed`")

    def _pass_on(self, event: Event) -> list[Event]:
        """Return what comes out for an event that was yielded."""
        if isinstance(event, TextDelta | ReasoningDelta) and not event.text:
            return []  # a caller never gets an empty delta
        if not isinstance(event, Completed):
            return [event]
        completion = _with_headers(event.completion, self._headers)
        return [*self._unannounced(completion), Completed(completion)]

    def _unannounced(self, completion: Completion) -> list[PartCompleted]:
        """Return the `PartCompleted` events that the layer did not yield itself."""
        announced: Counter[type] = Counter(
            type(e.part) for e in self._events if isinstance(e, PartCompleted)
        )
        rest = []
        for part in completion.parts:
            announced[type(part)] -= 1
            if announced[type(part)] < 0 and not isinstance(part, ToolCall):
                rest.append(PartCompleted(part))
        return rest


def _with_headers(completion: Completion, headers: Sequence[tuple[str, str]]) -> Completion:
    return replace(completion, headers=frozen_headers(headers)) if headers else completion


async def _next_event(iterator: AsyncIterator[Event], numbers: Iterator[int]) -> Event:
    if next(numbers) % _EVENTS_BETWEEN_CHECKPOINTS == 0:
        await anyio.lowlevel.checkpoint()  # the iterator may never wait
    event = await anext(iterator)
    check("each event of a stream", event, Event)
    return event


async def _do_nothing() -> None:
    pass
