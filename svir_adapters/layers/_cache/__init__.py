"""Answering a request that has been answered before.

`layer` has `Cache`, which turns answers into text and back, under the hash that `key` makes
of the fields in `key_form`.

`store` has `Store`, which reads and writes that text without blocking the event loop or waiting for
long. `entries` gives every kind of storage the same three methods, and `sqlite` is the storage that
a path stands for.
"""

from .layer import Cache
from .store import Store

__all__ = ["Cache", "Store"]
