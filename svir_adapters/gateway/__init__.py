"""An ASGI app that serves every protocol from one backend, or from several.

For each HTTP request the `Gateway` (`_gateway`) checks the key, finds the route, and has
`svir_core.server` read the body. An `Exchange` (`_exchange`) sends the request through a `Client`,
writes the answer or the error, keeps a quiet stream alive, and stops everything when the caller
leaves. `_asgi` reads the HTTP request.

This package uses only svir's public names, so it is also an example of a server of your own.
"""

from .._extras import needs

with needs("serve"):
    from ._gateway import Gateway

__all__ = ["Gateway"]
