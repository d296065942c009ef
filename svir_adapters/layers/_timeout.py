"""Deadlines that cover the wait for a response and then its stream."""

import math
from typing import Literal, Self

from svir_adapters import EventStream
from svir_core import Request

from ._base import BaseLayer, Call, CallNext, check_range


class Timeout(BaseLayer):
    """Make one with `first_token`, `idle`, `stall` or `total`. Each raises `timeout`."""

    def __init__(
        self, kind: Literal["first_token", "idle", "stall", "total"], seconds: float = 0, /
    ) -> None:
        if kind not in ("first_token", "idle", "stall", "total"):
            raise TypeError("say which deadline: Timeout.first_token, .idle, .stall or .total")
        if seconds != math.inf:
            check_range("a timeout", seconds, int | float)
        if not seconds:
            raise ValueError("a timeout must be more than 0 seconds")
        self._kind = kind
        self._seconds = seconds

    def __repr__(self) -> str:
        return f"Timeout.{self._kind}({self._seconds})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Timeout) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self._kind, self._seconds))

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
