"""The layer. A request reserves an estimate of its tokens, which is corrected when it ends."""

import math
from functools import partial
from weakref import WeakKeyDictionary

import anyio.lowlevel

from svir_adapters import EventStream
from svir_core import Completed, Error, Event, Request, Usage, estimate_tokens
from svir_core._values.checks import check_duration, check_number

from ..._client.call import Call
from ..._client.files import file_sizes
from ..._native import current_loop
from .._base import BaseLayer
from .._clock import SharedClock
from .line import Line, Waiter
from .window import Reservation, Window

_USUAL_OUTPUT = 1000
_LONG_OUTPUT = 4096
# The kinds of error with which a server turns a request down before the model runs.
_REJECTIONS = (
    "authentication",
    "context_overflow",
    "invalid_request",
    "quota_exceeded",
    "rate_limited",
)


class RateLimit(BaseLayer):
    """Makes requests wait, in order, so that no `per` seconds see more than the limits.

        Client.openai(url, layers=[Retry.transient(5), RateLimit(requests=500, tokens=200_000)])

    requests: the most requests that may start in a window.
    tokens: the most tokens in a window, input and output together. A request reserves an estimate,
        which the answer's usage then replaces. One that the server rejects returns its tokens.
    per: the window's length in seconds.

    After a 429 with a `retry_after`, requests for that model wait so long, but at most `per`
    seconds. Clients and threads may share the layer; it counts within one process. Put it inside
    `Retry`, so that it counts each attempt, and outside `Timeout`, or the wait counts against the
    deadline.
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
        self._clock = SharedClock()
        self._lines: WeakKeyDictionary[object, Line] = WeakKeyDictionary()  # by event loop

    async def __call__(self, request: Request, call_next: Call) -> EventStream:
        line = self._lines.setdefault(current_loop(), Line())
        # A gateway's caller chooses the model's name, of any length, so only its hash is kept.
        reservation = Reservation(hash(request.model))
        waiter = line.join(reservation.model)
        try:
            await anyio.lowlevel.checkpoint_if_cancelled()
            if self._tokens:
                reservation.tokens = estimate_tokens(request, file_sizes=await file_sizes(request))
                reservation.tokens += _expected_output(request.max_tokens, self._tokens)
            await self._wait_for_room(line, waiter, reservation)
        finally:
            line.leave(waiter)

        settle = partial(self._settle, line, reservation, call_next)
        try:
            stream = await call_next(request)
        except Error as error:
            settle(error)
            raise
        return stream.inspect(settle)

    async def _wait_for_room(self, line: Line, waiter: Waiter, reservation: Reservation) -> None:
        while True:
            now = self._clock.now()
            due = self._window.held_until(waiter.model)
            if now < due:
                line.step_aside(waiter)
            else:
                line.bring_back(waiter.model)
                if line.first() is not waiter:
                    await waiter.wait()
                    continue
                if (room_at := self._window.admit(reservation, now)) is None:
                    return
                due = room_at
                if not self._clock.has_one_loop:  # another loop cannot wake this one, so it polls
                    due = min(due, now + self._per / 60) + 0.001
            with self._clock.until(due):
                await waiter.wait()

    def _settle(
        self, line: Line, reservation: Reservation, call: Call, item: Event | Error
    ) -> None:
        """Correct the reservation once the request has ended."""
        if isinstance(item, Completed):
            if usage := item.completion.usage:
                self._window.set_tokens(reservation, _counted(usage, call))
            line.wake_first()
        elif isinstance(item, Error):
            if item.retry_after and (item.kind == "rate_limited" or item.status == 429):
                self._window.hold(reservation.model, item.retry_after, self._clock.now())
            if item.unsent:
                self._window.give_back(reservation)
            elif item.partial and (usage := item.partial.usage):
                so_far = _counted(usage, call)  # which may lag behind the text
                self._window.set_tokens(reservation, max(so_far, reservation.tokens))
            elif _was_rejected(item):
                self._window.set_tokens(reservation, 0)
            line.wake_first()


def _expected_output(max_tokens: int | None, budget: int) -> int:
    """Return how many tokens to reserve for the answer.

    A huge `max_tokens` says that the caller wants no limit, and little about the answer. If it
    were reserved in full, that one request would make all others wait.
    """
    if not max_tokens:
        return min(_USUAL_OUTPUT, budget // 10)
    if max_tokens > budget:
        return budget // 4
    return min(max_tokens, max(budget // 4, _LONG_OUTPUT))


def _counted(usage: Usage, call: Call) -> int:
    """Anthropic's limits leave out what was read from the prompt cache. The others count it."""
    free = (usage.cached or 0) if call.endpoint.vendor == "anthropic" else 0
    return max(usage.input - free, 0) + usage.output


def _was_rejected(error: Error) -> bool:
    if error.status:
        return 400 <= error.status < 500 and error.kind != "timeout"
    so_far = error.partial
    has_output = so_far and (so_far.text or so_far.reasoning or so_far.cut_calls)
    return error.kind in _REJECTIONS and not has_output
