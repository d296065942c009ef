"""The contract between the client and an HTTP library. A transport only moves bytes."""

from collections.abc import AsyncIterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol


@dataclass(frozen=True)
class HttpRequest:
    """A request that is ready to be sent. Its headers include the Content-Length.

    `body` is bytes, unless files are attached. Then it is an async iterable of bytes, which starts
    again from the beginning each time that it is iterated.
    """

    method: str
    url: str = field(repr=False)  # its query can hold a key
    headers: Sequence[tuple[str, str]] = field(repr=False)
    body: bytes | AsyncIterable[bytes] = field(repr=False)


class HttpResponse(Protocol):
    """A response whose headers have come, and whose body is yet to be read."""

    @property
    def status(self) -> int:
        """The status code."""
        ...

    @property
    def headers(self) -> Sequence[tuple[str, str]]:
        """The names and values, as they came."""
        ...

    async def read(self) -> bytes:
        """Return the next bytes of the body, and b"" only at its clean end."""
        ...

    async def aclose(self) -> None:
        """Keep the connection if the body was read to its end, else close it, without waiting."""
        ...


class Transport(Protocol):
    """Sends requests. It raises only `Error` (`transport` or `timeout`), or the body's own error.

    It belongs to one event loop. Both `aclose` methods may be called twice.
    """

    async def send(self, request: HttpRequest) -> HttpResponse:
        """Return when the response's headers have come."""
        ...

    async def aclose(self) -> None:
        """Close every connection."""
        ...
