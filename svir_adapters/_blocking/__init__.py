"""The blocking client.

A `SyncClient` (`client`) hands each request to an async `Client` that runs on svir's own event
loop (`loop`), and waits for the result. A `SyncStream` (`stream`) does the same for an async
stream, and fetches all the events that have arrived in one trip to the loop.
"""

from .client import SyncClient
from .stream import SyncStream

__all__ = ["SyncClient", "SyncStream"]
