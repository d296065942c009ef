"""The calls that started in the last so many seconds. It is told the time, and never waits."""

import math
import threading
from collections import OrderedDict
from dataclasses import dataclass


@dataclass(eq=False, slots=True)
class Reservation:
    tokens: int
    expires: float = math.inf


class Window:
    """Not a token bucket, which lets twice the limit start in the window around a refill."""

    def __init__(self, most_requests: float, most_tokens: float, seconds: float) -> None:
        self._most_requests = most_requests
        self._most_tokens = most_tokens
        self._seconds = seconds
        self._started: OrderedDict[Reservation, None] = OrderedDict()
        self._tokens = 0
        self._held_until = -math.inf
        self._lock = threading.Lock()  # loops in several threads may share a limit

    def admit(self, reservation: Reservation, now: float) -> float | None:
        """Count the call and return None, or else return when there may be room for it."""
        with self._lock:
            if now < self._held_until:
                return self._held_until
            while self._started and (oldest := next(iter(self._started))).expires <= now:
                self._remove(oldest)
            # A call that is larger than the whole budget goes when it has the window to itself.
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

    def hold(self, seconds: float, now: float) -> None:
        """Admit no call for so long, but for at most one window."""
        with self._lock:
            self._held_until = max(self._held_until, now + min(seconds, self._seconds))

    def _remove(self, reservation: Reservation) -> None:
        del self._started[reservation]
        self._tokens -= reservation.tokens
