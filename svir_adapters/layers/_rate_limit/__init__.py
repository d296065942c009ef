"""Keeping to a server's limits on requests and tokens.

`layer` has `RateLimit`, and the line in which calls wait. The first in line asks the `window`
whether it has room for its estimated tokens.
"""

from .layer import RateLimit

__all__ = ["RateLimit"]
