"""Deadlines that cover the wait for a response and then its stream."""

import math
from dataclasses import dataclass
from typing import Literal, Self

from svir_adapters import EventStream
from svir_core import Request

from ._base import BaseLayer, Call, CallNext, check_range


@dataclass(frozen=True)
class Timeout(BaseLayer):
    """Make one with `first_token`, `idle`, `stall` or `total`. Each raises `timeout`."""

    _kind: Literal["first_token", "idle", "stall", "total"]
    _seconds: float = 0

    def __post_init__(self) -> None:
        if not isinstance(self._kind, str):
            raise TypeError("say which deadline: Timeout.first_token, .idle, .stall or .total")
        if self._seconds != math.inf:
            check_range("a timeout", self._seconds, int | float)
        if not self._seconds:
            raise ValueError("a timeout must be more than 0 seconds")

    @classmethod
    def first_token(cls, seconds: float) -> Self:
        """No text, reasoning or piece of a call so long after the call began."""
        return cls("first_token", seconds)

    @classmethod
    def idle(cls, seconds: float) -> Self:
        """The server is silent so long. The caller's time between reads does not count."""
        return cls("idle", seconds)

    @classmethod
    def stall(cls, seconds: float) -> Self:
        """Once the answer has begun, no new piece of it so long, whatever keep-alives come."""
        return cls("stall", seconds)

    @classmethod
    def total(cls, seconds: float) -> Self:
        """The answer is not complete so long after the call began."""
        return cls("total", seconds)

    async def __call__(self, request: Request, call_next: CallNext) -> EventStream:
        return await Call.of(call_next).within(self._kind, self._seconds, request)
