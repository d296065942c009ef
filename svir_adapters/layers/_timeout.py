"""Deadlines that cover the wait for a response and then its stream."""

from dataclasses import dataclass
from functools import partial
from typing import Literal, Self

import anyio

from svir_core import Request

from .._client.layering import BaseLayer, CallNext
from .._client.stream import EventStream
from .._transport.waiting import check_duration, within


@dataclass(frozen=True)
class Timeout(BaseLayer):
    """Make one with `first_token`, `idle`, `stall` or `total`. Each raises `timeout`."""

    _kind: Literal["first_token", "idle", "stall", "total"]
    _seconds: float = 0

    def __post_init__(self) -> None:
        if not isinstance(self._kind, str):
            raise TypeError("say which deadline: Timeout.first_token, .idle, .stall or .total")
        check_duration("a timeout", self._seconds)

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
        seconds, start = self._seconds, partial(call_next, request)
        if self._kind == "stall":
            return (await start()).stall_timeout(seconds)
        if self._kind == "idle":
            stream = await within(seconds, start, "the server was silent for", of_silence=True)
            return stream.idle_timeout(seconds)
        deadline = anyio.current_time() + seconds
        stream = await within(seconds, start, f"no response began within Timeout.{self._kind},")
        if self._kind == "total":
            return stream.complete_by(deadline)
        return stream.first_token_by(deadline)
