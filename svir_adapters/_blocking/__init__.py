"""The blocking client."""

from .client import SyncClient, SyncStream

__all__ = ["SyncClient", "SyncStream"]
