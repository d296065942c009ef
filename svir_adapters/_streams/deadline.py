"""A deadline: one object that follows a request from its start to the end of its stream.

A deadline has a time at which it is `due`. Progress moves that time, in a way that depends on the
deadline's kind:

    total        never moves
    first_token  is lifted by the first token
    stall        starts at the first token, and is pushed back by each further token
    idle         is pushed back by any byte, sent or received

Its life has two phases, which differ in how it takes effect.

**Waiting** (`wait`). The layers further in have not yet returned a stream. They may connect, retry,
sleep and read ahead, and the deadline can see none of that itself. So each HTTP attempt and each
stream further in reports its progress to it. When the deadline is due, it cancels the wait.

**Guarding** (`guard`). There is a stream, and the caller reads it when it likes. No task may be
waiting then, so the deadline sets a timer. Moving the deadline only changes a number: a timer that
rings too early sets itself again. That keeps the cost of each token low. When the deadline is due,
it interrupts the read that is under way. If there is none, the stream makes a read in the caller's
place, so that a caller who has stopped reading cannot hold a connection for ever.

Only tokens that can reach this deadline's layer count. If a `Rewrite` further in is still holding
back the token that the server sent, then as far as this deadline is concerned none has come.
"""

import math
import weakref
from collections.abc import Awaitable, Callable
from typing import Literal, Protocol, TypeAlias, TypeVar

import anyio
import anyio.lowlevel

from svir_core import Error

from .._native import call_at, timekeeping
from .._transport.progress import Progress

T = TypeVar("T")
DeadlineKind: TypeAlias = Literal["first_token", "idle", "stall", "total"]

# What a deadline waits for may have arrived in time, and be waiting to be read. A late read gets
# this long to find it.
_GRACE_SECONDS = 0.05
_PRECISION = 0.001  # of the duration; moving a cancel scope by less is not worth its cost


class Guarded(Protocol):
    """What a deadline needs of its stream."""

    def _deadline_passed(self) -> None: ...


class Deadline:
    def __init__(self, kind: DeadlineKind, seconds: float) -> None:
        self.kind = kind
        self._seconds = seconds
        self._now, self._make_scope = timekeeping()
        self.due = math.inf if kind == "stall" else self._now() + seconds
        self._has_token = False
        self._time_left = seconds  # of a first_token deadline, at the moment when it was lifted

        # While waiting.
        self._scope: anyio.CancelScope | None = None
        self._attempts: list[Progress] = []  # under way, or cut short by this deadline
        self._has_sent = False  # in an attempt that is over
        self._interrupted: Error | None = None  # how the stream that was being read ahead ended

        # While guarding. The reference is weak, or the timer would keep a dropped stream open.
        self._stream: weakref.ref[Guarded] | None = None
        self._cancel_timer: Callable[[], object] | None = None
        self._timer_due = math.inf

    # Waiting.

    async def wait(self, start: Callable[[], Awaitable[T]], *under_way: Progress) -> T:
        """Return what `start` gives, or raise `timeout`. `under_way` has attempts already begun."""
        self._attempts += under_way
        self._scope = self._make_scope(deadline=self.due)
        try:
            with self._scope:
                return await start()
            raise self._error_while_waiting()
        finally:
            self._scope = self._interrupted = None
            self._attempts.clear()

    def attempt_began(self, progress: Progress) -> None:
        if self._scope:
            self._attempts.append(progress)
            if self.kind == "first_token" and self._has_token and not progress.is_pause:
                self._has_token = False  # that answer failed, and this one gets the whole time
                self._move_to(self._now() + self._seconds)

    def attempt_ended(self, progress: Progress) -> None:
        if self._scope and not self._scope.cancel_called:
            self._attempts.remove(progress)
            self._has_sent |= not progress.is_unsent

    def follow(self, has_token: bool) -> None:
        """Take up the stream that a layer further in has returned.

        The layer may have made it from another stream, whose token this deadline has counted. If
        the new stream has no token yet, that one has not come through, and the wait for it resumes.
        """
        if self._scope and self._has_token and not has_token:
            self._has_token = False
            if self.kind == "first_token":
                self._move_to(self._now() + max(self._time_left, _GRACE_SECONDS))
            elif self.kind == "stall":
                self._move_to(math.inf)

    def answer_ended(self, failure: Error | None) -> None:
        """Note that a stream further in has ended.

        If this deadline ended it, `failure` has the `partial` for the timeout. Otherwise a retry
        may follow, and an answer that has not yet begun cannot stall.
        """
        if self._scope and self._scope.cancel_called:
            self._interrupted = failure
        elif self._scope and self.kind == "stall":
            self._move_to(math.inf)

    def forget_partial(self) -> None:
        """Keep the interrupted answer's text out of the error, since a `Rewrite` never saw it."""
        self._interrupted = None

    # Progress, in both phases.

    def bytes_moved(self) -> None:
        if self.kind == "idle":
            self._move_to(self._now() + self._seconds)

    def token_came(self, stream: Guarded) -> None:
        if self._has_token and self.kind != "stall":
            return  # only the first one matters
        if self._stream and self._stream() is not stream:
            return  # it is only on its way to the guarded stream
        if self.kind == "stall":
            self._move_to(self._now() + self._seconds)
        elif self.kind == "first_token":
            self._time_left = self.due - self._now()
            self._move_to(math.inf)
        self._has_token = True

    # Guarding.

    def guard(self, stream: Guarded, has_token: bool) -> None:
        """Take effect on this stream from now on, until `stop`."""
        self._stream = weakref.ref(stream)
        if has_token:
            self.token_came(stream)
        self.read_began()

    def read_began(self) -> None:
        """Restart the count of the server's silence, which leaves out the time between reads."""
        if self.kind == "idle" or (self.kind == "stall" and self._has_token):
            self._move_to(self._now() + self._seconds)
        elif self.kind == "first_token" and not self._has_token:
            self.allow_grace()
        elif self.due < self._timer_due:  # no timer is set yet, or it has rung
            self._move_to(self.due)

    def renew(self) -> bool:
        """Note a token after the first, and say whether the answer may go on."""
        if self.kind == "total":
            return not self.has_passed
        self._move_to(self._now() + self._seconds)
        return True

    def allow_grace(self) -> None:
        """If the deadline passed while nobody was reading, allow time to read what has arrived."""
        self._move_to(self._now() + _GRACE_SECONDS if self.has_passed else self.due)

    @property
    def has_passed(self) -> bool:
        return self.due <= self._now()

    async def take_effect(self) -> None:
        """End a read further in, now that the deadline has passed.

        The deadline does that by cancelling, which only reaches a task that waits. Under a flood
        no read waits, so the stream that is being read awaits this between its reads.
        """
        if self._scope:
            self._scope.cancel()
        await anyio.lowlevel.checkpoint()

    def stop(self) -> None:
        if self._cancel_timer:
            self._cancel_timer()
        self._stream = self._cancel_timer = None

    def _move_to(self, due: float) -> None:
        self.due = due
        if self._scope:
            if abs(due - self._scope.deadline) > self._seconds * _PRECISION:
                self._scope.deadline = due
        elif due < self._timer_due and self._stream:
            if self._cancel_timer:
                self._cancel_timer()
            self._cancel_timer, self._timer_due = call_at(due, self._ring), due

    def _ring(self) -> None:
        self._cancel_timer, self._timer_due = None, math.inf
        if not self.has_passed:
            self._move_to(self.due)
        elif stream := self._stream and self._stream():
            stream._deadline_passed()

    # The error.

    def error(self) -> Error:
        if self.kind == "idle":
            what = "the server was silent for"
        elif self.kind == "stall":
            what = "the answer stalled for"
        elif self.kind == "total":
            what = "the answer was not complete within Timeout.total,"
        else:
            what = "no answer began within Timeout.first_token,"
        return Error("timeout", f"{what} {self._seconds:g} s")

    def _error_while_waiting(self) -> Error:
        for progress in self._attempts:
            if progress.status_error:  # a failing status says more than a timeout would
                return progress.status_error()
        error = self.error()
        # With no attempt under way, a layer is at work, and it may have sent the request elsewhere.
        error.unsent = bool(self._attempts) and not self._has_sent
        error.unsent &= all(progress.is_unsent for progress in self._attempts)
        if cut := self._interrupted:
            error.partial, error.headers, error.request_id = (
                cut.partial,
                cut.headers,
                cut.request_id,
            )
        return error
