"""A deadline on the wait for a stream. Once there is one, the stream keeps its own deadlines."""

import math
from collections.abc import Awaitable, Callable
from typing import Literal, TypeAlias, TypeVar

from svir_core import Error

from .._native import timekeeping
from .._transport.progress import Progress

T = TypeVar("T")

DeadlineKind: TypeAlias = Literal["first_token", "idle", "stall", "total"]

_PRECISION = 0.001  # of the duration; to move a timer by less is not worth its cost


class OpeningDeadline:
    """Layers further in may retry and read ahead, so each try and stream reports its progress."""

    def __init__(self, kind: DeadlineKind, seconds: float) -> None:
        self._kind = kind
        self._seconds = seconds
        self._now, make_scope = timekeeping()
        self.due = math.inf if kind == "stall" else self._now() + seconds
        self._scope = make_scope(deadline=self.due)
        self._is_waiting = True
        self._has_token = False
        self._has_lost_token = False  # the answer that had it is over, and no new try has begun
        self._has_sent = False  # in a try that is over
        self._tries: list[Progress] = []  # under way, or cut short by this deadline
        # After the wait, for a stream that a layer made: it cannot see the server's bytes itself.
        self.forward_bytes: Callable[[], None] | None = None

    async def wait(self, start: Callable[[], Awaitable[T]]) -> T:
        try:
            with self._scope:
                return await start()
            raise self._error()
        finally:
            self._is_waiting = False
            self._tries.clear()

    def try_began(self, progress: Progress) -> None:
        if self._is_waiting:
            self._tries.append(progress)
            if self._has_lost_token and not progress.is_pause:
                self._has_lost_token = False
                self.due = self._now() + self._seconds
                self._move_to(self.due)

    def try_ended(self, progress: Progress) -> None:
        if self._is_waiting and not self._scope.cancel_called:
            self._tries.remove(progress)
            self._has_sent |= not progress.is_unsent

    def bytes_moved(self) -> None:
        if self.forward_bytes:
            self.forward_bytes()
        elif self._kind == "idle" and self._is_waiting:
            self._move_to(self._now() + self._seconds)

    def token_came(self) -> None:
        self._has_token = True
        if self._kind == "first_token":
            self._move_to(math.inf)
        elif self._kind == "stall":
            self._move_to(self._now() + self._seconds)

    def answer_ended(self) -> None:
        """Another try may follow, whose answer has not begun."""
        if self._kind == "stall":
            self._move_to(math.inf)
        elif self._kind == "first_token" and self._has_token:
            self._has_token, self._has_lost_token = False, True

    def _move_to(self, due: float) -> None:
        if self._is_waiting and abs(due - self._scope.deadline) > self._seconds * _PRECISION:
            self._scope.deadline = due

    def _error(self) -> Error:
        for progress in self._tries:
            if progress.status_error:
                return progress.status_error()
        if self._kind == "idle":
            what = "the server was silent for"
        elif self._kind == "stall":
            what = "the answer stalled for"
        elif self._has_token and self._kind == "total":
            what = "the answer was not complete within Timeout.total,"
        else:
            what = f"no answer began within Timeout.{self._kind},"
        # With no try under way, a layer is at work, and it may have sent the request elsewhere.
        unsent = bool(self._tries) and not self._has_sent
        unsent = unsent and all(progress.is_unsent for progress in self._tries)
        return Error("timeout", f"{what} {self._seconds:g} s", unsent=unsent)
