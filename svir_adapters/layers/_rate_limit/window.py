"""The requests that started recently. The window is told the time, and never waits."""

import math
import threading
from collections import OrderedDict
from dataclasses import dataclass

_MOST_HELD_MODELS = 1024


@dataclass(eq=False, slots=True)
class Reservation:
    model: int  # the hash of its name
    tokens: int = 0
    expires: float = math.inf


class Window:
    """A sliding window. A token bucket would let twice the limit start around a refill."""

    def __init__(self, most_requests: float, most_tokens: float, seconds: float) -> None:
        self._most_requests = most_requests
        self._most_tokens = most_tokens
        self._seconds = seconds
        self._started: OrderedDict[Reservation, None] = OrderedDict()
        self._tokens = 0
        self._held_until: dict[int, float] = {}  # by model, with the latest 429 last
        self._lock = threading.Lock()  # loops in several threads may share a limit

    def admit(self, reservation: Reservation, now: float) -> float | None:
        """Count the request and return None, or else return when there may be room for it."""
        with self._lock:
            while self._started and (oldest := next(iter(self._started))).expires <= now:
                self._remove(oldest)
            # A request that is larger than the whole budget goes when the window is empty.
            has_tokens = self._tokens + reservation.tokens <= self._most_tokens or not self._tokens
            if not has_tokens or len(self._started) >= self._most_requests:
                return oldest.expires
            reservation.expires = now + self._seconds
            self._started[reservation] = None
            self._tokens += reservation.tokens
            return None

    def set_tokens(self, reservation: Reservation, tokens: int) -> None:
        with self._lock:
            if reservation in self._started:
                self._tokens += tokens - reservation.tokens
                reservation.tokens = tokens

    def give_back(self, reservation: Reservation) -> None:
        with self._lock:
            if reservation in self._started:
                self._remove(reservation)

    def hold(self, model: int, seconds: float, now: float) -> None:
        """Note that a model's requests must wait so long, but for at most one window."""
        with self._lock:
            until = now + min(seconds, self._seconds)
            self._held_until[model] = max(self._held_until.pop(model, until), until)
            if len(self._held_until) > _MOST_HELD_MODELS:
                del self._held_until[next(iter(self._held_until))]

    def held_until(self, model: int) -> float:
        with self._lock:
            return self._held_until.get(model, -math.inf)

    def _remove(self, reservation: Reservation) -> None:
        del self._started[reservation]
        self._tokens -= reservation.tokens
