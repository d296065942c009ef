"""Deadlines on the wait for a response's headers.

A deadline is set above the transport, but only the code below it sees an upload advance, knows
that nothing was sent yet, or that the server has refused already. That code tells every deadline
around it through a context variable.
"""

import math
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

import anyio

from svir_core import Error
from svir_core._internal import check_number

T = TypeVar("T")


@dataclass(slots=True)
class _Wait:
    scope: anyio.CancelScope
    renewal: float | None
    has_sent: bool | None = None  # None where the transport does not tell
    refusal: Callable[[], Error] | None = None


_WAITS: ContextVar[tuple[_Wait, ...]] = ContextVar("svir_waits", default=())


def check_duration(name: str, seconds: float) -> None:
    if seconds != math.inf:
        check_number(name, seconds, int | float)
    if seconds == 0:
        raise ValueError(f"{name} must be more than 0 seconds")


async def within(
    seconds: float, start: Callable[[], Awaitable[T]], what: str, *, of_silence: bool = False
) -> T:
    """Raise `timeout` if `start()` takes `seconds`, or, `of_silence`, makes no progress so long."""
    scope = anyio.CancelScope(deadline=anyio.current_time() + seconds)
    wait = _Wait(scope, seconds if of_silence else None)
    token = _WAITS.set((*_WAITS.get(), wait))
    try:
        with scope:
            return await start()
    finally:
        _WAITS.reset(token)
    if refusal := wait.refusal:
        note_refusal(None)
        raise refusal()
    raise Error("timeout", f"{what} {seconds:g} s", unsent=wait.has_sent is False)


def note_connecting() -> None:
    for wait in _WAITS.get():
        wait.has_sent = bool(wait.has_sent)


def note_refusal(make_error: Callable[[], Error] | None) -> None:
    """While an error's body is read, a deadline raises that error in place of `timeout`."""
    for wait in _WAITS.get():
        wait.refusal = make_error


def note_sending() -> None:
    for wait in _WAITS.get():
        wait.has_sent = True
        if wait.renewal is not None:
            wait.scope.deadline = anyio.current_time() + wait.renewal
