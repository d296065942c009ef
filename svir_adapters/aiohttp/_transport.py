"""Requests and responses on aiohttp."""

import asyncio
import math
import ssl
from collections.abc import Awaitable
from contextlib import suppress

import aiohttp
import anyio
import yarl

from svir_core import Error
from svir_core._values.checks import check

from .._transport.base import (
    CONNECT_SECONDS,
    IDLE_SECONDS,
    MAX_HEADER_BYTES,
    Attempt,
    BaseTransport,
    Fault,
    Response,
    broken_by,
    forget_frames,
)
from .._transport.reading import Reader, silence
from ._connection import CheckedResponse, Connector, Upload, abort


class AiohttpTransport(BaseTransport[aiohttp.ClientSession]):
    """Sends with aiohttp.

    session: your own `ClientSession`. It is left open, and its settings apply, except for
        timeouts, redirects and decompression.
    ssl_context: by default, TLS is verified against the system's certificates.
    connect_timeout: the seconds to make a connection. None is no limit.
    """

    def __init__(
        self,
        session: aiohttp.ClientSession | None = None,
        *,
        ssl_context: ssl.SSLContext | None = None,
        connect_timeout: float | None = CONNECT_SECONDS,
    ) -> None:
        super().__init__(ssl_context=ssl_context, connect_timeout=connect_timeout)
        check("session", session, aiohttp.ClientSession | None)
        self._session = session
        # `connect` also covers the name lookup and the wait for a free connection. A user's own
        # session may limit its connections, and waiting for one of those is no failure to connect.
        self._timeout = (
            aiohttp.ClientTimeout(total=None, connect=self._connect_timeout)
            if session is None
            else aiohttp.ClientTimeout(total=None, sock_connect=self._connect_timeout)
        )

    def _open_pool(self) -> aiohttp.ClientSession:
        if anyio.get_cancelled_exc_class() is not asyncio.CancelledError:
            raise Error("config", "AiohttpTransport runs on asyncio; on trio, choose another")
        return self._session or aiohttp.ClientSession(
            connector=Connector(IDLE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            response_class=CheckedResponse,
        )

    async def _close_pool(self, pool: aiohttp.ClientSession) -> None:
        if pool is not self._session:
            await pool.close()

    async def _exchange(self, pool: aiohttp.ClientSession, attempt: Attempt) -> Response:
        if pool.closed:
            raise Error("config", "the transport's session is closed")
        # A connection with stray bytes is dropped before the request is written to it, so going
        # round again is not a resend. The loop ends because each round removes a pooled connection.
        while True:
            upload = Upload(attempt) if attempt.request.body else None
            try:
                response = await self._request(pool, attempt, upload)
            except BaseException as failure:
                if upload:
                    abort(upload.transport)
                if not (upload and upload.was_stale and isinstance(failure, Exception)):
                    raise
                forget_frames(failure)
            else:
                transport = upload.transport if upload else None
                if not (upload and upload.got_stray_response(response)):
                    return _AiohttpResponse(response, transport)
                await _close(response, transport)
            finally:
                if upload:
                    upload.end()

    def _request(
        self, pool: aiohttp.ClientSession, attempt: Attempt, upload: Upload | None
    ) -> Awaitable[aiohttp.ClientResponse]:
        request, is_own = attempt.request, pool is not self._session
        uses_tls = attempt.url.scheme == "https" or (attempt.proxy or "").startswith("https")
        return pool.request(
            request.method,
            yarl.URL(request.url, encoded=True),
            headers=request.headers,
            data=upload,
            ssl=self._ssl_context if uses_tls and is_own else self._given_context or True,
            proxy=attempt.proxy if is_own else None,
            timeout=self._timeout,
            allow_redirects=False,
            auto_decompress=False,
            raise_for_status=False,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
            max_headers=MAX_HEADER_BYTES // 16,
        )

    def _diagnose(self, failure: Exception, attempt: Attempt) -> Fault:
        if isinstance(failure, aiohttp.ConnectionTimeoutError):
            return Fault.CONNECT_TIMEOUT
        is_tunnel = attempt.proxy and attempt.url.scheme == "https" and attempt.request.body
        if isinstance(failure, aiohttp.ClientConnectorError | aiohttp.ClientHttpProxyError) or (
            is_tunnel and not attempt.is_connected
        ):
            return Fault.CONNECT
        is_hang_up = isinstance(failure, aiohttp.ClientConnectionError) and not attempt.has_response
        return Fault.HANG_UP if is_hang_up else Fault.BAD_RESPONSE


class _AiohttpResponse(Response):
    def __init__(
        self, response: aiohttp.ClientResponse, transport: asyncio.Transport | None
    ) -> None:
        super().__init__(response.status, response.raw_headers)
        self._response = response
        self._transport = transport

    def reader(self) -> Reader[bytes]:
        return _TimerReader(self._response, self._transport)

    async def _read(self) -> bytes:
        try:
            return await self._response.content.readany()
        except Exception:
            if data := _unread(self._response.content):
                return data  # the next read raises again
            raise

    async def _close(self) -> None:
        await _close(self._response, self._transport)


class _TimerReader:
    """A `Reader` that keeps all the deadlines of a response with one asyncio timer.

    A stream makes one read for each token, and a cancel scope around a read costs as much as the
    read itself. But deadlines almost never pass, and each is normally later than the one before.
    So a read only records when it is due (`_due`), and leaves the timer alone unless that would
    fire too late (`_timer_due`). When the timer fires, `_check` finds one of three cases:

    - No read is waiting, or its bytes have just arrived. The next read sets the timer again.
    - The waiting read is due later than the one that set the timer. The timer is set for then.
    - The waiting read is late, and is woken.

    Without a cancel scope, the way to wake a read is to set an exception on aiohttp's stream. That
    ruins the stream, which is why a reader can only be closed afterwards. `_is_late` and
    `_is_interrupted` tell `read` that the exception came from here and not from the network.
    """

    def __init__(
        self, response: aiohttp.ClientResponse, transport: asyncio.Transport | None
    ) -> None:
        self._response = response
        self._transport = transport
        self._content = response.content
        self._loop = asyncio.get_running_loop()
        self._due = math.inf  # when the current read is due
        self._received = 0  # how many bytes had arrived when that read began
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = math.inf
        self._is_reading = self._is_late = self._is_interrupted = self._is_closed = False

    async def read(self, deadline: float, idle: float) -> bytes | None:
        due = self._loop.time() + idle
        self._due = due = deadline if deadline < due else due
        if due < self._timer_due and not self._content.is_eof():
            self._set_timer(due)
        self._received, self._is_reading = self._content.total_bytes, True
        try:
            return await self._content.readany()
        except Exception as failure:
            if self._is_interrupted or (self._is_late and due == deadline):
                return None
            if not self._is_late and (data := _unread(self._content)):
                return data  # the next read raises again
            problem = broken_by(failure)
            failure.__traceback__ = None  # aiohttp keeps the exception, which holds this frame
        finally:
            self._is_reading = False
        raise silence(idle) if self._is_late else Error("transport", problem)

    @property
    def is_at_end(self) -> bool:
        return self._content.at_eof()

    def interrupt(self) -> None:
        if self._is_reading and not self._has_bytes():  # with bytes, it is about to return anyway
            self._is_interrupted = True
            self._wake()

    async def aclose(self) -> None:
        if not self._is_closed:
            self._is_closed = self._is_interrupted = True
            self._set_timer(math.inf)
            self._wake()
            await _close(self._response, self._transport)

    def _set_timer(self, due: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None if due == math.inf else self._loop.call_at(due, self._check)
        self._timer_due = due

    def _has_bytes(self) -> bool:
        return self._content.total_bytes > self._received or self._content.is_eof()

    def _check(self) -> None:
        if self._has_bytes() or not self._is_reading:
            self._set_timer(math.inf)  # the next read sets it
        elif self._due > self._timer_due:
            self._set_timer(self._due)
        else:
            self._is_late = True
            self._wake()

    def _wake(self) -> None:
        if self._is_reading:
            self._content.set_exception(TimeoutError())
            # If the end of an HTTP chunk has just woken the read, it goes back to waiting without
            # looking at the exception. So repeat this until the read has ended.
            self._loop.call_soon(self._wake)


async def _close(response: aiohttp.ClientResponse, transport: asyncio.Transport | None) -> None:
    """Close the connection at once, unless the response has ended and the pool keeps it."""
    if connection := response.connection:  # None once the body has been read to its end
        abort(connection.transport)
        response.close()
    elif transport and transport.is_closing():
        abort(transport)
    else:
        return
    with anyio.CancelScope(shield=True):
        await asyncio.sleep(0)  # asyncio closes the socket in its next step


def _unread(content: aiohttp.StreamReader) -> bytes:
    """Return what had arrived when the connection broke, which aiohttp would throw away.

    The method is private. If it is ever removed, those bytes are lost and the stream is
    `truncated_stream`.
    """
    with suppress(Exception):
        return content._read_nowait(-1)
    return b""
