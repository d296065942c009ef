"""The transport on aiohttp, under asyncio."""

from .._extras import needs

with needs("aiohttp"):
    from ._transport import AiohttpTransport

__all__ = ["AiohttpTransport"]
