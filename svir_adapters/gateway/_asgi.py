"""The ASGI interface: its types, and reading a request's head from its scope."""

import inspect
from collections import defaultdict
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any, TypeAlias

from svir_core import Error

Message: TypeAlias = MutableMapping[str, Any]
Scope: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Message]]
Send: TypeAlias = Callable[[Message], Awaitable[None]]

# Middleware around the app sees a WebSocket's messages. To see each turn as an HTTP request, it
# puts an `async (app, scope, receive, send)` that returns the app's result into the scope here.
TURN_MIDDLEWARE = "svir.turn_middleware"


class CallerLeft(Exception):
    """The caller has disconnected, so there is nobody to answer."""


def http_error(status: int, detail: str) -> Error:
    return Error("authentication" if status == 401 else "invalid_request", detail, status=status)


def headers_of(scope: Scope) -> dict[str, str]:
    """Return the headers by their names in lower case. A repeated one has its values joined."""
    values = defaultdict(list)
    for name, value in scope["headers"]:
        values[name.decode("latin-1").lower()].append(value.decode("latin-1"))
    return {name: ", ".join(repeated) for name, repeated in values.items()}


def path_of(scope: Scope) -> str:
    """Return the path below where the app is mounted."""
    path: str = scope["path"]
    root = scope.get("root_path", "").rstrip("/")
    return path.removeprefix(root) if path.startswith(f"{root}/") else path


async def serve_lifespan(receive: Receive, send: Send) -> None:
    """There is nothing to start or stop, but a server waits to be told so."""
    for step in "startup", "shutdown":
        await receive()
        await send({"type": f"lifespan.{step}.complete"})


async def awaited(value: Any) -> Any:
    """Return the result of calling one of the operator's functions, which may be plain or async."""
    return await value if inspect.isawaitable(value) else value
