"""The transport on raw h11, under trio."""

from .._extras import needs

with needs("trio"):
    from ._transport import H11TrioTransport

__all__ = ["H11TrioTransport"]
