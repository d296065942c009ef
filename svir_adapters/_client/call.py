"""A request's way through a client's layers.

A layer is `async (request, call_next) -> EventStream`. Its `call_next` is a `Call`, which is a
position in the client's list of layers, together with the deadlines that layers further out have
set. Awaiting it runs the layer at that position, with a `Call` for the next position. Past the last
layer, the `Sender` sends the request.
"""

import math
import sys
import weakref
from collections.abc import AsyncIterable, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeAlias

import anyio

from svir_core import Endpoint, Event, Request
from svir_core._values.checks import check, check_choice, check_duration

from .._streams import EventStream
from .._streams.deadline import Deadline, DeadlineKind
from .._streams.events import ReadAhead
from .._streams.made import IterableSource
from .._streams.rewriting import forget_partials
from .._transport.progress import Progress
from .sender import Sender

Layer: TypeAlias = Callable[[Request, "Call"], Awaitable[EventStream]]


@dataclass(frozen=True)
class LayerStack:
    """One client's layers, the first outermost, and what lies beneath them."""

    layers: Sequence[Layer]
    sender: Sender
    options: Mapping[str, Any]


class AnyClient(Protocol):
    """A `Client` or a `SyncClient`."""

    def _layer_stack(self) -> LayerStack: ...


class Call:
    """The `call_next` that a layer gets. `await call_next(request)` runs the rest of the layers.

    async def limit_output(request: Request, call_next: Call) -> EventStream:
        return await call_next(request.replace(max_tokens=request.max_tokens or 1000))
    """

    def __init__(
        self,
        stack: LayerStack,
        until: ReadAhead,
        position: int = 0,
        deadlines: tuple[Deadline, ...] = (),
        opened: "_Opened | None" = None,
    ) -> None:
        self._stack = stack
        self._until: ReadAhead = until
        self._position = position
        self._deadlines = deadlines
        self._opened = opened  # by the layer that holds this object, if a layer does

    @property
    def endpoint(self) -> Endpoint:
        """The client's `Endpoint`, with its `protocol`."""
        return self._stack.sender.endpoint

    @property
    def vendor(self) -> str:
        """Whose protocol the endpoint speaks, as OpenTelemetry's conventions name the vendor."""
        return self.endpoint.vendor

    @property
    def options(self) -> Mapping[str, Any]:
        """The client's options that bear on the answer, as JSON that cannot be changed.

        They are `headers`, `mode`, `think`, `include_usage`, `lean` and `adapt`, and `extra` if it
        is set. The headers lack the API key, and have a digest in place of any other secret.
        """
        return self._stack.options

    @property
    def unseen_until(self) -> ReadAhead:
        """How far a layer can read ahead without delaying the caller.

        That is the "end" for `complete()`, and the "first_token" for `stream()`.
        """
        return self._until

    @property
    def time_left(self) -> float:
        """The seconds until the nearest deadline that a layer further out has set, or infinity."""
        due = min((deadline.due for deadline in self._deadlines), default=math.inf)
        return max(0.0, due - anyio.current_time())

    async def __call__(self, request: Request) -> EventStream:
        check("the request", request, Request)
        sender = self._stack.sender
        if self._position:
            stream = await self._run_next(request)
        else:  # the request enters a client here, and closing that client must end it
            stream = await sender.open_streams.open(partial(self._run_next, request))
        stream._delivers_parts, stream._read_ahead_limit = True, sender.limits.wire_bytes
        stream._report_to(self._deadlines)
        if self._opened:
            self._opened.add(stream)
        return stream

    async def within(self, kind: DeadlineKind, seconds: float, request: Request) -> EventStream:
        """Run the next layer under a deadline that covers the wait for its stream and the stream.

        `kind` is "first_token", "idle", "stall" or "total", as in `Timeout`.
        """
        check_choice("kind", kind, DeadlineKind)
        check_duration("seconds", seconds)
        deadline = Deadline(kind, seconds)
        if kind == "stall" and self._position == len(self._stack.layers):
            stream = await self(request)  # no layer can read ahead, so nothing stalls meanwhile
        else:
            deadlines = (*self._deadlines, deadline)
            inner = Call(self._stack, self._until, self._position, deadlines, self._opened)
            stream = await deadline.wait(partial(inner, request))
            stream._outer_deadlines = self._deadlines  # the new one now guards the stream instead
        stream._guard(deadline)
        return stream

    def via(self, client: AnyClient) -> "Call":
        """Return a `Call` through another client and its layers, under the same deadlines.

        Give a `Client` a `Client`, and a `SyncClient` a `SyncClient`; else this raises `config`.
        """
        return Call(client._layer_stack(), self._until, 0, self._deadlines, self._opened)

    async def sleep(self, seconds: float) -> None:
        """Wait before a retry. A deadline that passes meanwhile knows that nothing is in flight."""
        with Progress(self._deadlines, is_pause=True):
            await anyio.sleep(seconds)

    async def _run_next(self, request: Request) -> EventStream:
        """Run the layer at this position, and close the streams that it has no more use for."""
        if self._position == len(self._stack.layers):
            is_watched = self._opened is not None or self._until != "end"  # by a layer or a caller
            return await self._stack.sender.open_events(request, self._deadlines, parts=is_watched)
        opened = _Opened()
        call_next = Call(self._stack, self._until, self._position + 1, self._deadlines, opened)
        try:
            stream = await self._stack.layers[self._position](request, call_next)
            check("what a layer returns", stream, EventStream, "; return await call_next(request)")
            opened.keep_for(stream)
            return stream
        finally:
            for unused in opened.streams:
                await unused.aclose()


class _Opened:
    """The streams that one run of a layer has opened, and that nobody else will close."""

    def __init__(self) -> None:
        self.streams: list[EventStream] = []
        self._made: weakref.ref[EventStream] | None = None

    def add(self, stream: EventStream) -> None:
        # The generator behind a made stream may open streams after its layer has returned.
        if made := self._made and self._made():
            made._own(stream)
        else:
            self.streams.append(stream)

    def keep_for(self, returned: EventStream) -> None:
        """Keep open the stream that the layer returned, or those that may feed it."""
        if returned in self.streams:
            self.streams.remove(returned)
        elif isinstance(returned._source, IterableSource):
            self._made = weakref.ref(returned)
            for stream in self.streams:
                returned._own(stream)
                returned.adjustments = stream.adjustments
            self.streams = []


async def rewrite(
    call_next: Call, request: Request, fn: Callable[[EventStream], AsyncIterable[Event]]
) -> EventStream:
    """Do the work of the `Rewrite` layer.

    A layer further in may read ahead, and the answer may fail meanwhile. The error's `partial`
    then holds text that `fn` has had no chance to see, so that text is removed. The same goes for
    the error that a deadline further out will raise, if it is what ended the wait.
    """
    earlier = sys.exception()
    try:
        stream = await call_next(request)
    except BaseException as failure:
        for deadline in call_next._deadlines:
            deadline.forget_partial()
        forget_partials(failure, earlier)
        raise
    return stream._rewritten(fn)
