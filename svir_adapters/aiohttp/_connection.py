"""aiohttp's connections, with two checks that it does not make itself.

A server may write to an idle connection, for instance a 408 before it closes it. aiohttp would
take those stray bytes for the response to the next request, so a reused connection is checked
before anything is written to it. And a response's headers must not grow without limit.

aiohttp has no hook for either check. It shows the connection only to the request's body
(`Upload.write`) and to the response (`CheckedResponse.start`), so the checks are made there.
"""

import asyncio
import select
import sys
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakSet

import aiohttp
from aiohttp.client_proto import ResponseHandler

from .._transport.base import MAX_HEADER_BYTES, Attempt

_used: WeakSet[ResponseHandler] = WeakSet()  # the connections that have carried a request


class Connector(aiohttp.TCPConnector):
    """Makes connections that resume reading only if they have ever paused.

    aiohttp resumes after every HTTP chunk that is read, and a stream has a chunk for each token.
    That is a third of its work on one. `_factory` is private; if it is ever renamed, this class
    will merely have no effect.
    """

    def __init__(self, keepalive_timeout: float) -> None:
        super().__init__(limit=0, keepalive_timeout=keepalive_timeout)
        handler: type[ResponseHandler] = _Handler
        self._factory = partial(handler, loop=asyncio.get_running_loop())


class _Handler(ResponseHandler):
    """One pause may need several resumes, so after the first pause they all go through.

    If aiohttp pauses at the last byte that has arrived, its parser acts on that only when more
    arrives, which may be after the first resume. It then holds the rest back until the next one.
    """

    _has_paused = False

    def pause_reading(self) -> None:
        self._has_paused = True
        super().pause_reading()

    def resume_reading(self, resume_parser: bool = True) -> None:
        if self._has_paused:
            super().resume_reading(resume_parser)


class CheckedResponse(aiohttp.ClientResponse):
    """Checks the connection of a GET, which has no `Upload` to do so."""

    async def start(self, connection: aiohttp.connector.Connection) -> aiohttp.ClientResponse:
        protocol, transport = connection.protocol, connection.transport
        if self.method != "GET" or protocol is None or transport is None:
            return await super().start(connection)
        if protocol in _used and protocol.should_close:
            abort(transport)
            raise aiohttp.ServerDisconnectedError  # this makes aiohttp send the GET again
        _used.add(protocol)
        guard = _HeadGuard(protocol, transport)
        try:
            return await super().start(connection)
        except aiohttp.ClientConnectionError:
            if guard.received:  # the server did respond, so aiohttp must not send it again
                raise aiohttp.ClientPayloadError from None
            raise
        finally:
            guard.remove()


class Upload(aiohttp.Payload):
    """A request's body, which checks the connection just before it is written."""

    def __init__(self, attempt: Attempt) -> None:
        super().__init__(attempt)
        self.was_stale = False  # the connection held stray bytes, so nothing was written to it
        self._attempt = attempt
        self.transport: asyncio.Transport | None = None
        self._guard: _HeadGuard | None = None
        # `write` finds out the truth. If it never runs, nothing was sent, and a resend is safe.
        attempt.is_reused = True

    async def write(self, writer: Any) -> None:
        protocol, transport = writer.protocol, writer.transport
        self.transport = transport
        self._attempt.is_reused = is_reused = protocol in _used
        try:
            if transport is None or (is_reused and _has_stray_bytes(protocol, transport)):
                self.was_stale = is_reused and not self._attempt.is_connected
                raise ConnectionResetError
            if not is_reused:
                _used.add(protocol)
            self.end()  # a caller's middleware may send the body twice
            self._guard = _HeadGuard(protocol, transport)
            async for block in self._attempt:
                await writer.write(block)
        except BaseException:
            abort(transport)
            raise

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        raise TypeError("the body can only be sent")

    def got_stray_response(self, response: aiohttp.ClientResponse) -> bool:
        """Return whether the response was already on the connection before the request was sent.

        aiohttp returns such a response at once, possibly before it has called `write`.
        """
        if self.was_stale or self.transport is not None:
            return self.was_stale
        return response.connection is not None and response.connection.protocol in _used

    def end(self) -> None:
        """Stop counting header bytes, because the headers have arrived or the attempt failed."""
        if self._guard:
            self._attempt.has_response = self._guard.received > 0
            self._guard.remove()


def _has_stray_bytes(protocol: ResponseHandler, transport: asyncio.Transport) -> bool:
    """Say whether an idle connection has bytes, which would pass for the next response."""
    if protocol.should_close or transport.is_closing():
        return True
    # If the event loop was busy, the bytes may still be in the socket, unseen by aiohttp.
    socket = transport.get_extra_info("socket")
    if sys.platform == "win32":
        return bool(select.select([socket], [], [], 0)[0])
    poller = select.poll()  # `selectors` would open and close an epoll instance
    poller.register(socket, select.POLLIN)
    return bool(poller.poll(0))


class _HeadGuard:
    """Stands in for aiohttp's protocol until the response's head has come, and counts its bytes.

    aiohttp limits each header and their number, but not their sum.
    """

    def __init__(self, protocol: ResponseHandler, transport: Any) -> None:
        self.received = 0
        self._protocol = protocol
        self._transport = transport
        self._is_on = True
        transport.set_protocol(self)

    def __getattr__(self, name: str) -> object:
        return getattr(self._protocol, name)

    def data_received(self, data: bytes) -> None:
        self.received += len(data)
        self._protocol.data_received(data)
        has_head = self._protocol.should_close  # true while a parsed response is unread
        if self.received > MAX_HEADER_BYTES and self._is_on and not has_head:
            abort(self._transport)

    def remove(self) -> None:
        self._is_on = False
        if not self._transport.is_closing() and self._transport.get_protocol() is self:
            self._transport.set_protocol(self._protocol)


def abort(transport: asyncio.Transport | None) -> None:
    """Drop a connection at once. aiohttp's own close is graceful, so it waits for the peer."""
    with suppress(AttributeError):  # asyncio raises it if a TLS transport is already closed
        if transport:
            transport.abort()
