"""Deadlines that cover the wait for a response and then its stream."""

from dataclasses import dataclass
from typing import Literal, Self

from svir_adapters import EventStream
from svir_core import Request
from svir_core._values.checks import check_duration

from .._client.call import Call
from ._base import BaseLayer


@dataclass(frozen=True)
class Timeout(BaseLayer):
    """Make one with `first_token`, `idle`, `stall` or `total`. Each raises `timeout`.

    Client.openai(url, layers=[Timeout.first_token(60), Timeout.stall(30)])
    """

    kind: Literal["first_token", "idle", "stall", "total"]
    seconds: float = 0

    def __post_init__(self) -> None:
        if self.kind not in ("first_token", "idle", "stall", "total"):
            raise TypeError("say which deadline: Timeout.first_token, .idle, .stall or .total")
        check_duration("a timeout", self.seconds)

    @classmethod
    def first_token(cls, seconds: float) -> Self:
        """Fail if no text, reasoning or tool call has begun this long after the request did."""
        return cls("first_token", seconds)

    @classmethod
    def idle(cls, seconds: float) -> Self:
        """Fail if the server is silent this long. The caller's time between reads is left out."""
        return cls("idle", seconds)

    @classmethod
    def stall(cls, seconds: float) -> Self:
        """Fail if an answer that has begun does not grow for this long, despite any keep-alives."""
        return cls("stall", seconds)

    @classmethod
    def total(cls, seconds: float) -> Self:
        """Fail if the answer is not complete this long after the request began."""
        return cls("total", seconds)

    async def __call__(self, request: Request, call_next: Call) -> EventStream:
        return await call_next.within(self.kind, self.seconds, request)
