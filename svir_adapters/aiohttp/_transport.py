"""aiohttp closes connections politely, which waits for the peer; svir aborts them."""

import asyncio
import ssl
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import aiohttp
import anyio
import yarl

from svir_core import Error
from svir_core._internal import check

from .._transport.base import (
    CONNECT_SECONDS,
    HEADER_BYTES,
    IDLE_SECONDS,
    Attempt,
    Fault,
    Response,
    Stack,
)

_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS)
_OWN_TIMEOUT = aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS)  # with the name lookup

_used: WeakSet[object] = WeakSet()  # the connections that have carried a request


class AiohttpTransport(Stack[aiohttp.ClientSession]):
    """Sends with aiohttp.

    `session` is the caller's own. It is left open, and its settings apply, but for timeouts,
    redirects and decompression.
    """

    def __init__(
        self,
        session: aiohttp.ClientSession | None = None,
        *,
        ssl_context: ssl.SSLContext | None = None,
    ) -> None:
        super().__init__(ssl_context)
        check("session", session, aiohttp.ClientSession | None)
        self._session = session

    def _open_pool(self) -> aiohttp.ClientSession:
        if anyio.get_cancelled_exc_class() is not asyncio.CancelledError:
            raise Error("config", "AiohttpTransport runs on asyncio; on trio, choose another")
        return self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            response_class=_NotingResponse,
        )

    async def _close_pool(self, pool: aiohttp.ClientSession) -> None:
        if pool is not self._session:
            await pool.close()

    async def _exchange(self, pool: aiohttp.ClientSession, attempt: Attempt) -> Response:
        request, is_own = attempt.request, pool is not self._session
        if pool.closed:
            raise Error("config", "the transport's session is closed")
        uses_tls = attempt.url.scheme == "https" or (attempt.proxy or "").startswith("https")
        upload = _Upload(attempt) if request.body else None
        try:
            response = await pool.request(
                request.method,
                yarl.URL(request.url, encoded=True),
                headers=request.headers,
                data=upload,
                ssl=self._ssl_context if uses_tls and is_own else self._given_context or True,
                proxy=attempt.proxy if is_own else None,
                timeout=_OWN_TIMEOUT if is_own else _TIMEOUT,
                allow_redirects=False,
                auto_decompress=False,
                raise_for_status=False,
                max_line_size=HEADER_BYTES,
                max_field_size=HEADER_BYTES,
                max_headers=HEADER_BYTES // 16,
            )
        except BaseException:
            _abort(upload.transport if upload else None)
            raise
        return _AiohttpResponse(response)

    def _diagnose(self, failure: Exception, attempt: Attempt) -> Fault:
        if isinstance(failure, aiohttp.ConnectionTimeoutError):
            return Fault.CONNECT_TIMEOUT
        is_tunnel = attempt.proxy and attempt.url.scheme == "https" and attempt.request.body
        if isinstance(failure, aiohttp.ClientConnectorError | aiohttp.ClientHttpProxyError) or (
            is_tunnel and not attempt.is_connected
        ):
            return Fault.CONNECT
        if isinstance(failure, aiohttp.ServerDisconnectedError):
            # Its message is the part of a response that came, if one did.
            return Fault.HANG_UP if isinstance(failure.message, str) else Fault.BAD_REPLY
        is_hang_up = isinstance(failure, aiohttp.ClientConnectionError)
        return Fault.HANG_UP if is_hang_up else Fault.BAD_REPLY


class _NotingResponse(aiohttp.ClientResponse):
    """Notes the connection of a request that has no `_Upload`."""

    async def start(self, connection: aiohttp.connector.Connection) -> aiohttp.ClientResponse:
        protocol = connection.protocol
        await super().start(connection)
        _used.add(protocol)
        return self


class _Upload(aiohttp.Payload):
    """The body. Writing it is the one moment at which aiohttp shows the connection."""

    def __init__(self, attempt: Attempt) -> None:
        super().__init__(attempt)
        self.transport: asyncio.Transport | None = None
        self._attempt = attempt
        attempt.is_reused = True  # until it is known: what was never written is safe to resend

    async def write(self, writer: Any) -> None:
        self.transport = writer.transport
        self._attempt.is_reused = writer.protocol in _used
        _used.add(writer.protocol)
        try:
            async for block in self._attempt:
                await writer.write(block)
        except BaseException:
            _abort(self.transport)
            raise

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        raise TypeError("the body can only be sent")


class _AiohttpResponse(Response):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        super().__init__(response.status, response.raw_headers)
        self._response = response

    async def _read(self) -> bytes:
        try:
            return await self._response.content.readany()
        except Exception:
            if data := _unread(self._response.content):
                return data  # the next read raises again
            raise

    async def _close(self) -> None:
        if connection := self._response.connection:  # which it has no more after a clean end
            _abort(connection.transport)
        self._response.close()
        await asyncio.sleep(0)  # asyncio closes the socket in its next step


def _unread(content: aiohttp.StreamReader) -> bytes:
    """Return what had arrived when the connection broke, which aiohttp would throw away.

    This is the one private name of aiohttp that svir uses. Without it, those bytes are lost and
    the stream is `truncated_stream`.
    """
    with suppress(Exception):
        return content._read_nowait(-1)
    return b""


def _abort(transport: asyncio.Transport | None) -> None:
    with suppress(AttributeError):  # from a TLS transport of asyncio that was closed twice
        if transport:
            transport.abort()
