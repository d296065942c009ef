"""The I/O of svir: clients that drive `svir_core` over an HTTP stack, on asyncio or trio.

A `Client` passes a request through its `layers`, sends it over a `Transport` (`aiohttp`, `httpx` or
`h11_trio`), and gives the answer as an `EventStream`. `SyncClient` runs a `Client` in a thread.
`typed`, `testing`, `gateway` and `cli` are built on these.
"""

from typing import TYPE_CHECKING

from svir_core._lazy import lazy_getattr

from ._attachments import embed_files
from ._extras import STACKS, needs
from ._transport import HttpRequest, HttpResponse, Transport

if TYPE_CHECKING:
    from ._blocking import SyncClient, SyncStream
    from ._client.client import Client
    from ._client.files import encode_files, stream_body
    from ._streams import ByteStream, EventStream
else:
    # These need anyio, which `svir decode` does not, so they are imported on first use.
    __getattr__ = needs(*STACKS)(
        lazy_getattr(
            __name__,
            ByteStream="._streams",
            Client="._client.client",
            EventStream="._streams",
            SyncClient="._blocking",
            SyncStream="._blocking",
            encode_files="._client.files",
            stream_body="._client.files",
        )
    )

__all__ = [
    "ByteStream",
    "Client",
    "EventStream",
    "HttpRequest",
    "HttpResponse",
    "SyncClient",
    "SyncStream",
    "Transport",
    "embed_files",
    "encode_files",
    "stream_body",
]
