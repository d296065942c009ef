"""An ASGI app that serves every protocol from one backend, or from several.

For each HTTP request the `Gateway` (`_gateway`) finds the route, and `_admission` checks the key.
`_body` receives the body within the limits, of which `_memory` keeps the one that all callers
share, and `_reading` turns it into a `Request`, with the help of `_json`. `_backend` chooses a
`Client` for it. An `Exchange` (`_exchange`) sends the request, writes the answer or the error to a
`Response` (`_response`), keeps a quiet stream alive, and stops everything when the caller
disconnects or stops reading. The limits on connections belong to the HTTP server, and are in
`uvicorn`. `_embeddings` serves vectors, and `_responses` adds what only the Responses API has:
stored responses, compaction and a WebSocket.

For a team, `Keys` (`_keys`) names the callers, and a `Router` (`_router`) chooses backends by the
model. What happened is noted in a `CallRecord` (`_calls`), with names that `_names` has made safe,
and the log line and `_metrics` are made from that.

Apart from the event loop's clock and timer in `_native`, and the `Router`'s search for a backend's
`Concurrency` layers, this package uses only svir's public names. So it is also an example of a
server of your own.
"""

from .._extras import needs

with needs("serve"):
    from ._calls import CallRecord
    from ._gateway import Gateway
    from ._keys import Keys
    from ._router import ModelRoute, Router

__all__ = ["CallRecord", "Gateway", "Keys", "ModelRoute", "Router"]
