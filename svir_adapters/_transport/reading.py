"""Reads that have a deadline, and that another task can interrupt."""

from collections.abc import Awaitable, Callable
from typing import Generic, Protocol, TypeVar

import anyio

from svir_core import Error

from .._native import Timekeeping, timekeeping

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Reader(Protocol[T_co]):
    @property
    def is_at_end(self) -> bool:
        """Whether it is known, without another read, that nothing more will come."""
        ...

    async def read(self, deadline: float, idle: float) -> T_co | None:
        """Return what comes next, or None at `deadline` or if the read is interrupted.

        Raise `timeout` if nothing comes for `idle` seconds. After a timeout or None, the reader
        must not be read again, only closed.
        """
        ...

    def interrupt(self) -> None:
        """Make the read that is under way return at once. Closing the reader does so too."""
        ...

    async def aclose(self) -> None:
        """Close the source, even if the task is being cancelled. It may be called twice."""
        ...


class ScopedReader(Generic[T]):
    """A `Reader` for any source. It keeps deadlines with a cancel scope around each read."""

    is_at_end = False

    def __init__(
        self, read: Callable[[], Awaitable[T]], close: Callable[[], Awaitable[object]]
    ) -> None:
        self._read = read
        self._close = close
        self._timekeeping: Timekeeping | None = None  # a reader may be made outside any loop
        self._is_interrupted = False
        self._scope: anyio.CancelScope | None = None
        self._read_ended: anyio.Event | None = None
        self._is_closed = False

    async def read(self, deadline: float, idle: float) -> T | None:
        now, make_scope = self._timekeeping = self._timekeeping or timekeeping()
        self._is_interrupted = False
        self._scope = scope = make_scope(deadline=min(deadline, now() + idle))
        try:
            with scope:
                return await self._read()
        finally:
            self._scope = None
            if self._read_ended:
                self._read_ended.set()
        if scope.deadline < deadline and not self._is_interrupted:
            raise silence(idle)
        return None

    def interrupt(self) -> None:
        if self._scope:
            self._is_interrupted = True
            self._scope.cancel()

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            if self._scope:
                self.interrupt()
                self._read_ended = self._read_ended or anyio.Event()
                await self._read_ended.wait()
            if not self._is_closed:
                self._is_closed = True
                await self._close()


def silence(seconds: float) -> Error:
    return Error("timeout", f"the server was silent for {seconds:g} s")
