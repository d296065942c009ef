"""The requests that wait on one event loop, in the order in which they came."""

import heapq
import itertools
from dataclasses import dataclass, field

import anyio


@dataclass(eq=False, slots=True)
class Waiter:
    ticket: int
    model: int
    woken: anyio.Event = field(default_factory=anyio.Event)
    has_left: bool = False

    async def wait(self) -> None:
        self.woken = anyio.Event()
        await self.woken.wait()


class Line:
    """Only the first waiter looks for room, so only that one is ever woken.

    If its model is held back by a 429, it steps aside so that requests for other models can pass.
    It keeps its ticket, and with it gets its old place back when the hold ends.
    """

    def __init__(self) -> None:
        self._tickets = itertools.count()
        self._heap: list[tuple[int, Waiter]] = []
        self._aside: dict[int, set[Waiter]] = {}  # by model

    def join(self, model: int) -> Waiter:
        waiter = Waiter(next(self._tickets), model)
        heapq.heappush(self._heap, (waiter.ticket, waiter))
        return waiter

    def first(self) -> Waiter | None:
        while self._heap and self._heap[0][1].has_left:
            heapq.heappop(self._heap)
        return self._heap[0][1] if self._heap else None

    def step_aside(self, waiter: Waiter) -> None:
        """Let the others pass, if this waiter is in their way."""
        if self.first() is waiter:
            heapq.heappop(self._heap)
            self._aside.setdefault(waiter.model, set()).add(waiter)
            self.wake_first()

    def bring_back(self, model: int) -> None:
        """Return all of a model's waiters at once, since their timers fire in no fixed order."""
        if waiters := self._aside.pop(model, None):
            for waiter in waiters:
                heapq.heappush(self._heap, (waiter.ticket, waiter))
            self.wake_first()

    def leave(self, waiter: Waiter) -> None:
        was_first = self.first() is waiter
        waiter.has_left = True
        if aside := self._aside.get(waiter.model):
            aside.discard(waiter)
            if not aside:
                del self._aside[waiter.model]
        if was_first:
            self.wake_first()

    def wake_first(self) -> None:
        if first := self.first():
            first.woken.set()
