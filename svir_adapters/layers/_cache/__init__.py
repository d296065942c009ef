"""Answering a request that has been answered before.

`layer` has `Cache`. It names each call by the hash that `key` makes, and reads and writes answers
through `store`, which keeps the trouble of any store away from the call. `sqlite` is the store
that a path stands for.
"""

from .layer import Cache

__all__ = ["Cache"]
