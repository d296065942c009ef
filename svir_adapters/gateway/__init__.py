"""An ASGI app that serves every protocol from one back end, or from several.

For each HTTP request the `Gateway` (`_gateway`) checks the key, finds the route, and has the core
read the body. A `BackendCall` (`_backend_call`) fits the request to the back end. An `Exchange`
(`_exchange`) writes the answer or the failure, keeps a quiet stream alive, and stops all when the
caller leaves.

`_asgi` has the plain reading of a request, `_keys` finds its key, and `_counting` estimates tokens.
"""

from .._extras import needs

with needs("serve"):
    from ._gateway import Gateway

__all__ = ["Gateway"]
