"""Putting layers around a call, and what travels with the call on its way through them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol, TypeAlias

import anyio

from svir_core import Endpoint, Error, Partial, Request, WireProtocol
from svir_core._values.checks import check, check_choice

from .._streams import EventStream
from .._streams.made import IterableSource
from .._transport.base import check_duration
from .._transport.progress import Progress
from .deadline import DeadlineKind, OpeningDeadline

CallNext: TypeAlias = Callable[[Request], Awaitable[EventStream]]
Layer: TypeAlias = Callable[[Request, CallNext], Awaitable[EventStream]]


class Terms(NamedTuple):
    """What holds for one call, also where it goes on to another client."""

    with_parts: bool
    deadlines: tuple[OpeningDeadline, ...] = ()
    # The gateway's: it fits the request to each client, before that client's layers.
    fit: Callable[[Request, WireProtocol], Request] | None = None


@dataclass(frozen=True)
class Destination:
    """What a client's layers may know of it."""

    endpoint: Endpoint
    options: Mapping[str, Any]
    most_ahead: int


Open: TypeAlias = Callable[[Request, Terms], Awaitable[EventStream]]


class AnyClient(Protocol):
    def _opener(self) -> Open: ...


class Call:
    """The `call_next` that a client gives a layer. `await call_next(request)` calls on.

    `CallNext`, the type of that parameter, is any function from a request to a stream. Use
    `Call.of(call_next)` in a layer that is type-checked, or that may be given a plain function.
    """

    def __init__(self, open: Open, terms: Terms, destination: Destination | None) -> None:
        self._open = open
        self._terms = terms
        self._destination = destination
        self._opened: list[EventStream] = []
        self._unseen: Partial | None = None  # of an answer that failed before the layer got it

    @classmethod
    def of(cls, call_next: CallNext) -> Call:
        """Return `call_next` as a `Call`. Of a plain function, nothing more is known."""
        if isinstance(call_next, Call):
            return call_next
        # The caller may have asked for parts, and its client takes them out if not.
        return cls(lambda request, terms: call_next(request), Terms(with_parts=True), None)

    @property
    def endpoint(self) -> Endpoint | None:
        """The client's `Endpoint`, with its `protocol`. None for a plain function."""
        return self._destination.endpoint if self._destination else None

    @property
    def vendor(self) -> str | None:
        """Whose protocol the endpoint speaks, as OpenTelemetry's conventions name the vendor."""
        return self.endpoint.vendor if self.endpoint else None

    @property
    def options(self) -> Mapping[str, Any]:
        """The client's options that bear on the answer, as JSON that cannot be changed.

        They are `headers`, `mode`, `think`, `include_usage`, `lean` and `adapt`. The headers lack
        the API key, and have a digest for any other secret. For a plain function there are none.
        """
        return self._destination.options if self._destination else MappingProxyType({})

    async def __call__(self, request: Request) -> EventStream:
        return await self._call_on(self._open, self._terms, request)

    async def within(self, kind: DeadlineKind, seconds: float, request: Request) -> EventStream:
        """Go on under a deadline, which covers the wait for the stream and then the stream.

        `kind` is "first_token", "idle", "stall" or "total", as in `Timeout`.
        """
        check_choice("kind", kind, DeadlineKind)
        check_duration("seconds", seconds)
        deadline = OpeningDeadline(kind, seconds)
        terms = self._terms._replace(deadlines=(*self._terms.deadlines, deadline))
        stream = await deadline.wait(partial(self._call_on, self._open, terms, request))
        origin = stream._origin()  # what was read ahead counts, also under a transform
        if kind == "first_token":
            return stream if origin._has_token else stream.first_token_by(deadline.due)
        if kind == "total":
            return stream if origin._has_read_all else stream.complete_by(deadline.due)
        if kind == "stall":
            return stream.stall_timeout(seconds)
        if isinstance(origin._source, IterableSource):
            deadline.forward_bytes = stream._source.renew
        return stream.idle_timeout(seconds)

    def via(self, client: AnyClient) -> CallNext:
        """Return a way on through another client and its layers, as a part of this same call.

        Give a `Client` a `Client`, and a `SyncClient` a `SyncClient`; else this raises `config`.
        """
        return partial(self._call_on, client._opener(), self._terms)

    async def sleep(self, seconds: float) -> None:
        """Wait between tries. A deadline that passes meanwhile knows that nothing is being sent."""
        with Progress(self._terms.deadlines, is_pause=True):
            await anyio.sleep(seconds)

    async def _call_on(self, open: Open, terms: Terms, request: Request) -> EventStream:
        check("what a layer passes to call_next", request, Request)
        try:
            stream = await open(request, terms)
        except Error as error:
            self._unseen = error.partial
            raise
        self._opened.append(stream)
        if self._destination:
            stream._attach(terms.deadlines, terms.with_parts, self._destination.most_ahead)
        return stream


def wrap(open: Open, layers: Sequence[Layer], destination: Destination) -> Open:
    """The first layer is the outermost."""
    for layer in reversed(layers):
        open = partial(_through, layer, open, destination)
    return open


async def _through(
    layer: Layer, inner: Open, destination: Destination, request: Request, terms: Terms
) -> EventStream:
    """Call a layer, and close the streams that it opened and has no more use for."""
    call = Call(inner, terms, destination)
    stream = None
    try:
        returned = await layer(request, call)
        check("what a layer returns", returned, EventStream, "; return await call_next(request)")
        stream = returned
    except Error as error:
        # The layer may be one that redacts, and it has had no stream in which to do so.
        may_redact = getattr(layer, "keeps_words", False) is not True
        if may_redact and error.partial and error.partial is call._unseen:
            error.partial = Partial(usage=error.partial.usage)
        raise
    finally:
        opened, call._opened = call._opened, []
        for other in opened:
            if not (stream and stream._may_read(other)):
                await other.aclose()
    if stream not in opened:  # the layer made it, and what feeds it may yet call on
        stream._owned += opened
        call._opened = stream._owned
    return stream
