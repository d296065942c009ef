"""The transport on httpx2 or httpx, under asyncio or trio."""

from .._extras import needs

with needs("httpx"):
    from ._transport import HttpxTransport, installed_library

    installed_library()
del installed_library

__all__ = ["HttpxTransport"]
