"""Keeping to a server's limits on requests and tokens.

`layer` has `RateLimit`, which estimates what a request will cost. Requests wait their turn in a
`line`, and the first of them asks the `window` of recent requests whether there is room for it.
"""

from .layer import RateLimit

__all__ = ["RateLimit"]
