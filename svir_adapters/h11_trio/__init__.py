"""The transport on raw h11, under trio.

`_transport` keeps a pool of the connections of `_connection`, each of which speaks HTTP/1.1 on one
socket, through a proxy if need be.
"""

from .._extras import needs

with needs("trio"):
    from ._transport import H11TrioTransport

__all__ = ["H11TrioTransport"]
