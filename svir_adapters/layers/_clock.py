"""One time for a layer that event loops in several threads share."""

import time
from weakref import WeakKeyDictionary

import anyio

from .._native import current_loop


class SharedClock:
    """Tells the time of the first event loop that used it, on any loop.

    Each loop's clock has an origin of its own, so their readings cannot be compared. The system's
    clock would do, but it does not follow the virtual clock of a test.
    """

    def __init__(self) -> None:
        self.has_one_loop = True
        self._first_lead: float | None = None  # the first loop's clock minus the system's
        self._offsets: WeakKeyDictionary[object, float] = WeakKeyDictionary()

    def now(self) -> float:
        return anyio.current_time() + self._offset()

    def until(self, due: float) -> anyio.CancelScope:
        """Return a scope that is cancelled when `now()` reaches `due`."""
        return anyio.CancelScope(deadline=due - self._offset())

    def _offset(self) -> float:
        if (loop := current_loop()) not in self._offsets:
            lead = anyio.current_time() - time.monotonic()
            if self._first_lead is None:
                self._first_lead = lead
            else:
                self.has_one_loop = False
            self._offsets[loop] = self._first_lead - lead
        return self._offsets[loop]
