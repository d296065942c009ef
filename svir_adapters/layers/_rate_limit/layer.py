"""The layer: calls wait in line for room in the window, and are settled when they end."""

import math
import time
from collections import OrderedDict
from functools import partial
from weakref import WeakKeyDictionary

import anyio
import anyio.lowlevel

from svir_adapters import EventStream
from svir_core import Completed, Error, Event, Request, estimate_tokens
from svir_core._values.checks import check_duration, check_number

from ..._client.call import Call
from ..._client.files import file_sizes
from .._base import BaseLayer
from .window import Reservation, Window

_USUAL_OUTPUT = 1000


class RateLimit(BaseLayer):
    """Makes calls wait, in order, so that no window of `per` seconds starts more than the limits.

    requests: the most calls in a window.
    tokens: the most tokens, input and output. A call reserves an estimate of its input and its
        `max_tokens`, and is settled by its usage. Without usage it keeps the reservation, and if
        it was not sent it returns it. One that is larger than the whole budget goes alone.
    per: the window's length in seconds.

    A 429's `retry_after` holds back every call, for at most `per` seconds. Clients and threads may
    share the layer; it counts in one process. It belongs inside `Retry`, so that it counts each
    try, and outside `Timeout`, or the wait counts against the deadline.
    """

    def __init__(
        self, *, requests: int | None = None, tokens: int | None = None, per: float = 60
    ) -> None:
        if requests is None and tokens is None:
            raise ValueError("say what to limit: requests=, tokens= or both")
        for name, limit in ("requests", requests), ("tokens", tokens):
            check_number(name, limit, int | float | None, least=1)
            if limit and limit % 1:
                raise ValueError(f"{name} must be a whole number")
        check_number("per", per, int | float)
        check_duration("per", per)
        self._tokens = tokens
        self._per = per
        self._window = Window(requests or math.inf, tokens or math.inf, per)
        self._lines: WeakKeyDictionary[object, _Line] = WeakKeyDictionary()
        # The first loop's clock minus the system's. By it, other loops tell the window's time.
        self._clock_lead: float | None = None
        self._has_one_loop = True

    async def __call__(self, request: Request, call_next: Call) -> EventStream:
        line = self._line()
        reservation = await self._wait_for_room(line, request)
        try:
            stream = await call_next(request)
        except Error as error:
            self._record_end(line, reservation, error)
            raise
        return stream.inspect(partial(self._record_end, line, reservation))

    def _line(self) -> "_Line":
        loop = anyio.lowlevel.current_token().native_token
        if loop not in self._lines:
            lead = anyio.current_time() - time.monotonic()
            if self._clock_lead is None:
                self._clock_lead = lead
            else:
                self._has_one_loop = False
            self._lines[loop] = _Line(self._clock_lead - lead)
        return self._lines[loop]

    async def _wait_for_room(self, line: "_Line", request: Request) -> Reservation:
        reservation = Reservation(0)
        line.join(reservation)
        try:
            await anyio.lowlevel.checkpoint_if_cancelled()
            if self._tokens:
                output = request.max_tokens or min(_USUAL_OUTPUT, self._tokens // 10)
                sizes = await file_sizes(request)
                reservation.tokens = estimate_tokens(request, file_sizes=sizes) + output
            if not line.is_first(reservation):
                await line.signal_for(reservation).wait()
            while (due := self._window.admit(reservation, line.now())) is not None:
                if not self._has_one_loop:  # another loop cannot wake this one when it settles
                    due = min(due, line.now() + self._per / 60) + 0.001
                with line.until(due):
                    await line.signal_for(reservation).wait()
        finally:
            line.leave(reservation)
        return reservation

    def _record_end(self, line: "_Line", reservation: Reservation, item: Event | Error) -> None:
        if isinstance(item, Completed):
            if usage := item.completion.usage:
                self._window.set_tokens(reservation, usage.input + usage.output)
                line.wake_first()
        elif isinstance(item, Error):
            if item.retry_after and (item.kind == "rate_limited" or item.status == 429):
                self._window.hold(item.retry_after, line.now())
            if item.unsent:
                self._window.give_back(reservation)
                line.wake_first()
            elif item.partial and (usage := item.partial.usage):
                so_far = usage.input + usage.output  # which may lag behind the text
                self._window.set_tokens(reservation, max(so_far, reservation.tokens))


class _Line:
    """The calls that wait on one event loop. Only the first is ever woken."""

    def __init__(self, clock_offset: float) -> None:
        self._clock_offset = clock_offset  # from the loop's clock to the window's
        self._waiting: OrderedDict[Reservation, anyio.Event | None] = OrderedDict()

    def now(self) -> float:
        return anyio.current_time() + self._clock_offset

    def join(self, call: Reservation) -> None:
        self._waiting[call] = None

    def is_first(self, call: Reservation) -> bool:
        return next(iter(self._waiting)) is call

    def signal_for(self, call: Reservation) -> anyio.Event:
        """Return an event that is set when the call is first and should look for room."""
        self._waiting[call] = woken = anyio.Event()
        return woken

    def until(self, due: float) -> anyio.CancelScope:
        return anyio.CancelScope(deadline=due - self._clock_offset)

    def leave(self, call: Reservation) -> None:
        was_first = self.is_first(call)
        del self._waiting[call]
        if was_first:
            self.wake_first()

    def wake_first(self) -> None:
        if woken := next(iter(self._waiting.values()), None):
            woken.set()
