"""The parts of the Responses API that a backend is not asked for: state, compaction, WebSocket.

A `Turn` (`turn`) answers one request. It first puts what the request refers to into its JSON body,
so that the rest of the gateway sees a caller who sent the whole history. `stored` keeps responses
for that, by default in `memory`. `compaction` asks the backend for a summary. `websocket` runs each
message of a connection as an HTTP request.
"""

from .stored import Shelf, open_storage
from .turn import Turn
from .websocket import Connection, as_request, refusing_send

__all__ = ["Connection", "Shelf", "Turn", "as_request", "open_storage", "refusing_send"]
