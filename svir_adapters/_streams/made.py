"""The sources of the streams that layers make."""

import math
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
    ToolCallDelta,
)
from svir_core._building.open_parts import OpenParts
from svir_core._building.pending import Finished
from svir_core._http.status import add_headers
from svir_core._values.checks import check, header_dict
from svir_core._values.wire import Provenance, provenance_of, with_provenance

from .._transport.reading import ScopedReader
from .deltas import add_up, events_of
from .source import HELD_TOKEN, Items, Source

_EVENTS_BETWEEN_CHECKPOINTS = 64


class CompletionSource(Source):
    """An answer that is whole already."""

    def __init__(self, completion: Completion, headers: Sequence[tuple[str, str]]) -> None:
        self._events = list(events_of(_with_headers(completion, headers)))
        self._headers = headers
        # A `Writer` should wait for the completion, which has the fields for its first event.
        protocol = completion.wire.protocol if completion.wire else None
        whole = Provenance(protocol, completion.id, completion.model, is_whole=True)
        with_provenance(self._events[0], whole)

    async def read(self) -> Items:
        await anyio.lowlevel.checkpoint()  # or a loop of such calls could not be cancelled
        return [*self._events]

    def interrupt(self) -> None:
        """A read never waits."""

    async def aclose(self) -> None:
        """There is nothing to release."""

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
        self._open_parts = OpenParts()

    async def read(self) -> Items | None:
        try:
            if (yielded := await self._reader.read(math.inf, math.inf)) is None:
                return None
            events = self._pass_on(yielded)
        except StopAsyncIteration:
            return [self.abort(self._early_end())]
        except Error as error:
            return [self.abort(error)]
        self._events += events
        return HELD_TOKEN if not events and isinstance(yielded, ToolCallDelta) else [*events]

    async def aclose(self) -> None:
        await self._reader.aclose()

    def abort(self, error: Error) -> Error:
        usage = self.usage or (error.partial.usage if error.partial else None)
        error.partial = add_up(self._events, usage)
        return error if error.headers else add_headers(error, self._headers)

    def interrupt(self) -> None:
        self._reader.interrupt()

    def _early_end(self) -> Error:
        return Error("truncated_stream", "a layer's events ended without `Completed`")

    def _pass_on(self, event: Event) -> list[Event]:
        """Return what comes out for a yielded event, with all that a decoder would have added."""
        if isinstance(event, TextDelta | ReasoningDelta):
            if not event.text:
                return []  # a caller never gets an empty delta
            part_id = self._open_parts.add(event)
            if part_id == event.part_id:
                return [event]
            return [with_provenance(replace(event, part_id=part_id), provenance_of(event))]
        if isinstance(event, PartCompleted):
            return [
                with_provenance(self._announce(event.part, event.part_id), provenance_of(event))
            ]
        if not isinstance(event, Completed):
            return [event]
        completion = _with_headers(event.completion, self._headers)
        rest = self._open_parts.unannounced(completion)
        ends = [self._announce(part) for part in rest if not isinstance(part, ToolCall)]
        return [*ends, Completed(completion)]

    def _announce(self, part: Finished, label: int | None = None) -> PartCompleted:
        return PartCompleted(part, part_id=self._open_parts.end(part, label).part_id)


def _with_headers(completion: Completion, headers: Sequence[tuple[str, str]]) -> Completion:
    fields = header_dict(headers)
    return completion if fields in ({}, completion.headers) else replace(completion, headers=fields)


async def _next_event(iterator: AsyncIterator[Event], numbers: Iterator[int]) -> Event:
    if next(numbers) % _EVENTS_BETWEEN_CHECKPOINTS == 0:
        await anyio.lowlevel.checkpoint()  # the iterator may never wait
    event = await anext(iterator)
    check("each event of a stream", event, Event)
    return event


async def _do_nothing() -> None:
    pass
