"""The I/O of svir: clients that drive `svir_core` over an HTTP stack, on asyncio or trio."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._embedding import embed_files
from ._extras import STACKS, needs
from ._transport import HttpRequest, HttpResponse, Transport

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

if TYPE_CHECKING:
    from ._blocking import SyncClient, SyncStream
    from ._client.client import Client
    from ._client.files import encode_files, stream_body
    from ._client.stream import ByteStream, EventStream
else:
    # These need anyio, which `svir decode` does not, so they are imported on first use.
    _MODULES = {
        "ByteStream": "._client.stream",
        "Client": "._client.client",
        "EventStream": "._client.stream",
        "SyncClient": "._blocking",
        "SyncStream": "._blocking",
        "encode_files": "._client.files",
        "stream_body": "._client.files",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with needs(*STACKS):
            return getattr(import_module(_MODULES[name], __name__), name)
