"""The seam between the client and an HTTP stack.

`interface` is the public contract: a `Transport` sends an `HttpRequest`, and gives an
`HttpResponse`. The built-in transports share `base`, which resends on a stale connection and words
their errors, and `proxy`. They tell how far a try has come through its `Progress`. Above the seam,
a `Reader` puts a deadline on each read of a response.
"""

from .interface import HttpRequest, HttpResponse, Transport

__all__ = ["HttpRequest", "HttpResponse", "Transport"]
