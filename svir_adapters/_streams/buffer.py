"""The machinery under an `EventStream`: reading its source, keeping deadlines, and closing.

Reading and delivering are separate steps. One read of the source may bring many events, and a
layer may read far ahead of the caller. So every event that has been read is kept in a list, with
a count of those that have been delivered:

    _events:   [ delivered ... | read, not yet delivered ... ]   then perhaps _failure
                               ^ _delivered

A stream passes through three stages, in order:

    reading         the source may have more
    _has_read_all   the list ends in `Completed`, or `_failure` follows it
    _has_ended      the caller has had the last item, or has closed the stream

A failure is never raised ahead of the events that came before it.

A layer may make a stream of its own that is fed by others. The made stream then *owns* those: it
closes them with itself, and only its own tokens count for the deadlines further out.
"""

import weakref
from collections.abc import Awaitable, Sequence
from contextlib import AsyncExitStack, suppress
from contextvars import copy_context
from typing import Any

import anyio

from svir_core import Completed, Error, Event

from .._native import current_loop, start_soon
from .base import Stream, abandoned
from .deadline import Deadline
from .deltas import DELTAS
from .hooks import Hooks
from .source import HELD_TOKEN, Source


class EventBuffer(Stream[Event]):
    def __init__(self, source: Source, status: int, headers: Sequence[tuple[str, str]]) -> None:
        super().__init__(status, headers)
        self._source = source
        self._hooks = Hooks()
        self._events: list[Event] = []
        self._delivered = 0
        self._has_token = self._has_read_all = self._has_ended = False
        # True once a read has raised. A rewrite uses it to tell that its input failed.
        self._has_raised = False

        self._deadlines: list[Deadline] = []  # those that guard this stream
        self._outer_deadlines: Sequence[Deadline] = ()  # they only hear of its progress
        self._owned: list[EventBuffer] = []
        self._owner: weakref.ref[EventBuffer] | None = None
        # While svir reads in the caller's place: an event that is set when it has finished.
        self._unattended_read: anyio.Event | None = None
        self._crash: Exception | None = None  # what a layer's code raised in such a read

    async def aclose(self) -> None:
        """Stop reading. Before `Completed` this closes the connection, which stops the server."""
        if not self._has_ended:
            self._has_ended = self._has_read_all = True
            self._failure = self._source.abort(abandoned())
            del self._events[self._delivered :]
            for deadline in self._token_listeners():
                deadline.answer_ended(self._failure)
        self._is_closed = True
        self._hooks.inspectors = []  # a rewrite's would keep a reference cycle alive
        for deadline in self._deadlines:
            deadline.stop()
        try:
            await self._release()
        finally:
            self._hooks.close()

    # Connecting streams and deadlines.

    def _guard(self, deadline: Deadline) -> None:
        if deadline.kind == "first_token" and self._has_token:
            return
        self._deadlines.append(deadline)
        deadline.guard(self, self._has_token)
        self._pass_down(deadline)

    def _pass_down(self, deadline: Deadline) -> None:
        """Let the streams that feed this one report the server's bytes, which it cannot see."""
        for stream in self._owned:
            if deadline not in stream._outer_deadlines:
                stream._outer_deadlines = [*stream._outer_deadlines, deadline]
            stream._pass_down(deadline)

    def _report_to(self, deadlines: Sequence[Deadline]) -> None:
        self._outer_deadlines = deadlines
        for deadline in deadlines:
            deadline.follow(self._has_token)

    def _own(self, stream: "EventBuffer") -> None:
        if stream not in self._owned:
            self._owned.append(stream)
            stream._owner = weakref.ref(self)

    def _token_listeners(self) -> Sequence[Deadline]:
        if self._owner or not self._outer_deadlines:
            return self._deadlines
        return [*self._deadlines, *self._outer_deadlines]

    # Reading.

    def _read(self) -> Awaitable[None]:
        """Read more events. After the last one, close the stream and raise what ends it.

        This is no coroutine itself, because each level of those costs time for every event.
        """
        if self._unattended_read:
            return self._wait_for(self._unattended_read)
        if self._is_reading:
            raise anyio.BusyResourceError("reading from")
        return self._end() if self._has_read_all else self._read_source()

    async def _wait_for(self, unattended_read: anyio.Event) -> None:
        try:
            await unattended_read.wait()
        except BaseException:
            await self._close_as_failed()
            raise

    async def _read_source(self) -> None:
        """Read past keep-alives, until there is a new event or the answer has ended."""
        self._is_reading = True
        try:
            for deadline in self._deadlines:
                deadline.read_began()
            while True:
                items: list[Any] | None = await self._source.read()
                if self._has_read_all:  # another task has closed the stream meanwhile
                    return
                is_midway = self._has_token and not self._outer_deadlines
                if is_midway and items and type(items[-1]) in DELTAS:
                    # Nearly every read is such, and for it the steps below come down to this.
                    for deadline in self._deadlines:
                        if not deadline.renew():
                            break
                    else:
                        self._events += items
                        return
                if items:
                    self._store(items)
                if self._deadlines or self._outer_deadlines:
                    self._keep_deadlines(items)
                if self._failure:
                    await self._release()
                if self._has_read_all:
                    return
                for deadline in self._outer_deadlines:
                    if deadline.has_passed:
                        await deadline.take_effect()
                if items:
                    return
        except BaseException:
            self._is_reading = False
            if not self._unattended_read:
                await self._close_as_failed()
            raise
        finally:
            self._is_reading = False

    def _store(self, items: list[Any]) -> None:
        if self._deadlines or self._outer_deadlines or not self._has_token:
            for item in items:
                if isinstance(item, DELTAS):
                    self._note_token()
                    break
        if isinstance(items[-1], (Completed, Error)):
            self._has_read_all = True
            if isinstance(items[-1], Error):
                self._failure = items.pop()
            for deadline in self._token_listeners():
                deadline.answer_ended(None)
        self._events += items

    def _note_token(self) -> None:
        for deadline in self._token_listeners():
            deadline.token_came(self)
        if not self._has_token:
            self._has_token = True
            if self._deadlines:
                self._drop_met_deadlines()

    def _drop_met_deadlines(self) -> None:
        """A `first_token` deadline has no more to do, and would cost time in every later read."""
        for deadline in [*self._deadlines]:
            if deadline.kind == "first_token":
                deadline.stop()
                self._deadlines.remove(deadline)

    def _note_held_token(self) -> None:
        """Count a token that the source holds back, here and in the streams that this one feeds.

        A `Rewrite` holds a tool call's deltas until the end. The streams further out get no event
        meanwhile, so their deadlines would take a long tool call for a stall.
        """
        self._note_token()
        if owner := self._owner and self._owner():
            owner._note_held_token()

    def _keep_deadlines(self, items: list[Any] | None) -> None:
        """Report the read that gave `items`, and fail the answer if a deadline has passed."""
        if items is HELD_TOKEN:
            self._note_held_token()
        if items is not None:
            for deadline in self._outer_deadlines:
                deadline.bytes_moved()
        nearest = None  # found by hand, since `min` with a key is slow and this runs for each read
        for deadline in self._deadlines:
            if items is not None and deadline.kind == "idle":
                deadline.bytes_moved()
            if nearest is None or deadline.due < nearest.due:
                nearest = deadline
        # The clock is read too, because under a flood no read waits and so no timer rings.
        if nearest and not self._has_read_all and (items is None or nearest.has_passed):
            self._store([self._source.abort(nearest.error())])

    # When nobody is reading.

    def _deadline_passed(self) -> None:
        if self._is_reading:
            self._source.interrupt()
        else:
            start_soon(current_loop(), self._read_unattended, copy_context())

    async def _read_unattended(self) -> None:
        """Make one read in the caller's place, and if the answer is then over, free its resources.

        The read runs under the same deadlines as the caller's would. If the server is healthy and
        the caller is merely slow, its events are kept for the caller. If not, the answer fails:
        the connection is closed and the hooks are called, which frees a `Concurrency` slot. The
        caller finds the events and the error when it comes back.

        One read is enough to show that the server is alive. But the whole answer may be waiting in
        the socket or in the streams that feed this one, and a `total` deadline allows no later
        chance to find it. In those cases, reading goes on to the end for a short period of grace.
        """
        if self._is_reading or self._unattended_read or self._is_closed:
            return
        self._unattended_read = done = anyio.Event()
        try:
            is_out_of_time = any(d.kind == "total" and d.has_passed for d in self._deadlines)
            if reads_to_end := is_out_of_time or self._has_all_input():
                for deadline in self._deadlines:
                    deadline.allow_grace()
            while not self._has_read_all:
                await self._read_source()
                if not reads_to_end:
                    break
            if self._has_read_all and not self._is_closed:
                await self._release()
                rest = [*self._events[self._delivered :], *filter(None, [self._failure])]
                for number, item in enumerate(rest, self._delivered + 1):
                    self._hooks.show(item, number)
                self._hooks.close()
        except Exception as crash:
            self._crash = crash
            with suppress(Exception):  # the first exception is the one to report
                await self._close_as_failed()
        finally:
            self._unattended_read = None
            done.set()
        # The stream that this one feeds may hold resources too, and must learn of the end.
        owner = self._owner and self._owner()
        if owner and (self._failure or owner._has_all_input()):
            while not (owner._has_read_all or owner._is_reading or owner._unattended_read):
                await owner._read_unattended()

    def _has_all_input(self) -> bool:
        """Say whether the server's whole answer has arrived, here or in the streams that feed."""
        owned = self._owned
        return self._has_read_all or (bool(owned) and all(s._has_all_input() for s in owned))

    # Ending.

    def _ending(self) -> Exception:
        crash, self._crash = self._crash, None
        return crash or super()._ending()

    async def _end(self) -> None:
        """Show the hooks the failure that follows the events, if there is one, close, and raise."""
        self._has_raised = True
        try:
            if self._failure and not self._has_ended:
                self._has_ended = True
                number = len(self._events) + 1
                del self._events[self._delivered :]  # read ahead, and now never to be delivered
                self._hooks.show(self._failure, number)
        finally:
            await self.aclose()
        raise self._ending()

    async def _close_as_failed(self) -> None:
        """Close after a cancellation or a hook's exception. No later read finds a clean end."""
        self._has_raised = True
        self._has_ended = False  # even at `Completed`, so that closing counts as a failure
        await self.aclose()

    async def _release(self) -> None:
        """Close the source and the streams that feed it. Events that were read stay readable."""
        if not self._owned:
            await self._source.aclose()
            return
        async with AsyncExitStack() as stack:
            for stream in self._owned:
                stack.push_async_callback(stream.aclose)
            await self._source.aclose()
