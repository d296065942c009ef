"""The transport on aiohttp, under asyncio.

`_transport` makes the requests and reads their responses. `_connection` checks what aiohttp does
not: that a connection from the pool has nothing left to say, and that a response's head is short.
"""

from .._extras import needs

with needs("aiohttp"):
    from ._transport import AiohttpTransport

__all__ = ["AiohttpTransport"]
