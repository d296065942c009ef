"""The blocking client.

A `SyncClient` (`client`) hands each call to an async `Client` on svir's own event loop (`loop`),
and waits. Its `SyncStream` (`stream`) fetches from the async stream all that has arrived.
"""

from .client import SyncClient
from .stream import SyncStream

__all__ = ["SyncClient", "SyncStream"]
