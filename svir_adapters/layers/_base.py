"""What the layers share: their types, and the checks of their options."""

import math
from abc import ABC, abstractmethod
from typing import Any, Literal, TypeAlias, get_args

from svir_adapters import EventStream
from svir_core import Request

from .._client.layering import Call, CallNext, Layer

__all__ = [
    "BaseLayer",
    "Call",
    "CallNext",
    "Layer",
    "Until",
    "call_and_read_ahead",
    "check_range",
    "check_until",
]

Until: TypeAlias = Literal["response", "first_token", "end"]


class BaseLayer(ABC):
    """Gives svir's layers a common type, without which mypy sees a list of them as of `object`."""

    keeps_words = True

    @abstractmethod
    async def __call__(self, request: Request, call_next: CallNext) -> EventStream: ...


def check_range(name: str, value: Any, kind: Any = int, *, least: float = 0) -> None:
    """Require a finite number of the type `kind`, which may allow None."""
    if isinstance(value, bool) or not isinstance(value, kind):
        wanted = "a number" if isinstance(0.5, kind) else "a whole number"
        raise TypeError(f"{name} must be {wanted}, not {type(value).__name__}")
    if value is not None and not least <= value < math.inf:
        raise ValueError(f"{name} must be finite and at least {least}")


def check_until(until: object) -> None:
    if until not in get_args(Until):
        raise ValueError(f"until must be one of {', '.join(map(repr, get_args(Until)))}")


async def call_and_read_ahead(call_next: CallNext, request: Request, until: Until) -> EventStream:
    """Call on, and raise any failure that comes before `until`."""
    stream = await call_next(request)
    return stream if until == "response" else await stream.prefetch(until)
