"""The boundary between the client and an HTTP library.

`interface` is the public contract: a `Transport` sends an `HttpRequest` and returns an
`HttpResponse`. The built-in transports share `base`, which resends a request after a stale
connection and turns the library's exceptions into `Error`s, and `proxy`, which reads the proxy
variables. They report how far an attempt has come through its `Progress`. The client reads a
response through a `Reader`, which puts a deadline on each read.
"""

from .interface import HttpRequest, HttpResponse, Transport

__all__ = ["HttpRequest", "HttpResponse", "Transport"]
