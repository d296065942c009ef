"""Putting layers around a call."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeAlias

from svir_core import Request
from svir_core._internal import check

from .stream import EventStream

CallNext: TypeAlias = Callable[[Request], Awaitable[EventStream]]
Layer: TypeAlias = Callable[[Request, CallNext], Awaitable[EventStream]]


class BaseLayer(ABC):
    """The base of svir's own layers, which lets a type checker see a list of them as layers."""

    @abstractmethod
    async def __call__(self, request: Request, call_next: CallNext) -> EventStream: ...


def wrap(call: CallNext, layers: Sequence[Layer]) -> CallNext:
    """The first layer is the outermost."""
    for layer in reversed(layers):
        call = partial(_through, layer, call)
    return call


async def _through(layer: Layer, inner: CallNext, request: Request) -> EventStream:
    opened: list[EventStream] = []

    async def call_next(request: Request) -> EventStream:
        check("what a layer passes to call_next", request, Request)
        opened.append(stream := await inner(request))
        return stream

    stream = None
    try:
        stream = await layer(request, call_next)
        check("what a layer returns", stream, EventStream)
        return stream
    finally:
        for other in opened:
            if other is not stream:
                await other.aclose()
