"""The transport on raw h11, under trio.

`_connection` speaks HTTP/1.1 on one socket, through a proxy if there is one. `_transport` keeps a
pool of those connections.
"""

from .._extras import needs

with needs("trio"):
    from ._transport import H11TrioTransport

__all__ = ["H11TrioTransport"]
