"""The transport on aiohttp, under asyncio.

`_transport` makes the requests and reads their responses. `_connection` checks what aiohttp does
not: that a pooled connection holds no stray bytes, and that a response's headers are not too long.
"""

from .._extras import needs

with needs("aiohttp"):
    from ._transport import AiohttpTransport

__all__ = ["AiohttpTransport"]
