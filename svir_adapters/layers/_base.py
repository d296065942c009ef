"""What the layers share."""

from abc import ABC, abstractmethod
from typing import Literal, TypeAlias

from svir_core import Request
from svir_core._values.checks import check_choice

from .._client.call import Call
from .._streams import EventStream

Until: TypeAlias = Literal["response", "first_token", "end"]


class BaseLayer(ABC):
    """Gives svir's layers a common type, without which mypy sees a list of them as of `object`."""

    @abstractmethod
    async def __call__(self, request: Request, call_next: Call) -> EventStream: ...


def check_until(until: object) -> None:
    if until is not None:
        check_choice("until", until, Until)


async def open_and_read_ahead(
    call_next: Call, request: Request, until: Until | None
) -> EventStream:
    """Open the stream, and raise any failure that comes before `until`."""
    stream = await call_next(request)
    until = until or call_next.unseen_until
    return stream if until == "response" else await stream.prefetch(until)
