"""Requests and responses on httpx or httpx2.

httpx2 is a fork of httpx with the same interface, so the code takes the module as a value.
"""

import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

import anyio

from svir_core import Error

from .._transport.base import (
    CONNECT_SECONDS,
    IDLE_SECONDS,
    MAX_IDLE,
    Attempt,
    BaseTransport,
    Fault,
    Response,
)

# One of the library's transports for each pair of a scheme and a proxy.
_Pool = dict[tuple[str, str | None], Any]

_MAX_IDLE_ON_HTTPX = 20  # its pool takes time quadratic in its idle connections
# No read from a socket holds more chunks. The bound is for a mock stream, which may never wait.
_MAX_BUFFERED_CHUNKS = 64 * 1024


def installed_library() -> Any:
    with suppress(ModuleNotFoundError):
        return import_module("httpx2")
    return import_module("httpx")


class HttpxTransport(BaseTransport[_Pool]):
    """Sends with httpx2 if it is installed, else with httpx.

    client: your own `AsyncClient`, of either library. It is left open, and its settings apply,
        except for timeouts and redirects.
    ssl_context: by default, TLS is verified against the system's certificates.
    connect_timeout: the seconds to make a connection. None is no limit.
    """

    def __init__(
        self,
        client: Any = None,
        *,
        ssl_context: ssl.SSLContext | None = None,
        connect_timeout: float | None = CONNECT_SECONDS,
    ) -> None:
        super().__init__(ssl_context=ssl_context, connect_timeout=connect_timeout)
        self._client = client
        self._httpx = installed_library() if client is None else _library_of(client)
        if client is not None and ssl_context is not None:
            raise ValueError("your own client has its own TLS settings: give it verify=")

    def _open_pool(self) -> _Pool:
        return {}

    async def _close_pool(self, pool: _Pool) -> None:
        for transport in pool.values():
            await transport.aclose()

    async def _exchange(self, pool: _Pool, attempt: Attempt) -> Response:
        if self._client is not None and self._client.is_closed:
            raise Error("config", "the transport's client is closed")
        tracker = _ConnectionTracker(attempt)
        timeouts = {"connect": self._connect_timeout, "read": None, "write": None, "pool": None}
        request = self._request(attempt, {"timeout": timeouts, "trace": tracker.trace})
        try:
            if self._client is not None:
                response = await self._client.send(request, stream=True, follow_redirects=False)
            else:
                route = attempt.url.scheme, attempt.proxy
                if route not in pool:
                    pool[route] = self._new_transport(*route)
                response = await pool[route].handle_async_request(request)
        except BaseException:
            await tracker.close_unused_socket()
            raise
        return _HttpxResponse(response)

    def _request(self, attempt: Attempt, extensions: dict[str, Any]) -> Any:
        httpx, given = self._httpx, attempt.request
        build = httpx.Request if self._client is None else self._client.build_request
        request = build(
            given.method,
            given.url,
            headers=given.headers,
            content=given.body,
            extensions=extensions,
        )
        request.stream = _upload_class(httpx)(attempt)
        return request

    def _new_transport(self, scheme: str, proxy: str | None) -> Any:
        httpx = self._httpx
        proxy_context = self._ssl_context if proxy and proxy.lower().startswith("https") else None
        # Loading the certificates takes 40 ms, so plain HTTP gets an empty context.
        context = (
            self._ssl_context if scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        )
        max_idle = _MAX_IDLE_ON_HTTPX if httpx.__name__ == "httpx" else MAX_IDLE
        return httpx.AsyncHTTPTransport(
            verify=context,
            proxy=proxy and httpx.Proxy(proxy, ssl_context=proxy_context),
            trust_env=False,
            limits=httpx.Limits(
                max_connections=None,
                max_keepalive_connections=max_idle,
                keepalive_expiry=IDLE_SECONDS,
            ),
        )

    def _diagnose(self, failure: Exception, attempt: Attempt) -> Fault:
        httpx = self._httpx
        if isinstance(failure, httpx.ConnectTimeout | httpx.PoolTimeout):
            return Fault.CONNECT_TIMEOUT
        if isinstance(failure, httpx.ConnectError | httpx.ProxyError) or (
            attempt.proxy and self._client is None and not attempt.is_connected
        ):
            return Fault.CONNECT
        if isinstance(failure, httpx.NetworkError) or "Server disconnected" in str(failure):
            return Fault.HANG_UP
        return Fault.BAD_RESPONSE


def _library_of(client: object) -> Any:
    for base in type(client).__mro__:
        package = base.__module__.partition(".")[0]
        if package in ("httpx", "httpx2") and base.__name__ == "AsyncClient":
            return import_module(package)
    raise TypeError(
        f"client must be an AsyncClient of httpx or httpx2, not {type(client).__name__}"
    )


@cache
def _upload_class(httpx: Any) -> Any:
    """Return a class of request bodies for this library.

    httpx wraps a body in an async generator, which nothing closes when a write fails. This class
    hands over the `Attempt` itself, a plain iterator that needs no closing.
    """

    class Upload(httpx.AsyncByteStream):  # type: ignore[misc]
        def __init__(self, attempt: Attempt) -> None:
            self._attempt = attempt

        def __aiter__(self) -> Attempt:
            return aiter(self._attempt)

    return Upload


class _ConnectionTracker:
    """Follows httpcore's trace events, the only way to learn whether a connection is new."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._socket: Any = None

    async def trace(self, event: str, info: dict[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "connect_unix_socket.complete")):
            self._socket = info["return_value"]
        elif (
            event.endswith("send_request_headers.started") and info["request"].method != b"CONNECT"
        ):
            self._attempt.is_reused = self._socket is None
            self._attempt.begin()

    async def close_unused_socket(self) -> None:
        """Close the socket that httpcore leaks if it is cancelled just after connecting."""
        if self._socket is not None and not self._attempt.is_connected:
            with anyio.CancelScope(shield=True):
                await self._socket.aclose()


class _HttpxResponse(Response):
    def __init__(self, response: Any) -> None:
        super().__init__(response.status_code, response.headers.raw)
        self._response = response
        self._chunks: AsyncIterator[bytes] = aiter(response.stream)

    async def _read(self) -> bytes:
        async for chunk in self._chunks:
            if chunk:
                return chunk
        return b""

    async def _close(self) -> None:
        # The chunks come from a chain of async generators, and closing one does not close those
        # inside it. A read that is cancelled unwinds them all.
        with anyio.CancelScope() as scope, suppress(Exception):
            scope.cancel()
            for _ in range(_MAX_BUFFERED_CHUNKS):
                await anext(self._chunks)
        # httpcore would take stray bytes for the response to the next request. Shutting the socket
        # down makes its pool drop the connection.
        if _has_trailing_bytes(self._response):
            with suppress(OSError):
                network = self._response.extensions["network_stream"]
                network.get_extra_info("socket").shutdown(socket.SHUT_RDWR)
        await self._response.aclose()


def _has_trailing_bytes(response: Any) -> bool:
    """Say whether bytes came after the end of the response, in the same read.

    These are the only private names of httpx that svir uses. If a release changes them, such bytes
    go unnoticed, and nothing else breaks.
    """
    with suppress(AttributeError):
        stream = getattr(response.stream, "_stream", response.stream)  # a client wraps it once more
        return bool(stream._httpcore_stream._stream._connection._h11_state.trailing_data[0])
    return False
