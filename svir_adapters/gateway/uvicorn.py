"""uvicorn's HTTP protocol, with the limits on connections that an ASGI app cannot enforce itself.

`svir serve` uses it. For a gateway in a program of your own:

    uvicorn module:app --http svir_adapters.gateway.uvicorn:HttpProtocol

An app hears of a request only once its head has been parsed, and it cannot close a socket. uvicorn
waits for a head for ever and, with its fast parser, buffers one of any size. This subclass leaves
all parsing and writing to uvicorn, and decides only when to give up on a connection. It also gives
the gateway a place for each connection's last request, so that an agent's history is parsed once.

uvicorn's other parser, h11, limits a head's size and ignores `Upgrade: h2c` by itself. But it costs
the gateway a sixth more CPU for each request and each event, as `benchmarks/bodies.py` shows.
"""

import asyncio
import math

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ._last_request import LAST_REQUEST, LastRequest

__all__ = ["HttpProtocol"]

_HEAD_TOO_LARGE = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\n"
    b"content-length: 0\r\nconnection: close\r\n\r\n"
)


class _StopParsing(Exception):
    """Raised in a callback of the parser, which has no other way to be stopped."""


class HttpProtocol(HttpToolsProtocol):
    """Limits the size of a request's head and the time for it, and ignores `Upgrade: h2c`.

    max_head: the most bytes of a request line with its headers.
    timeout: the seconds for a head to arrive, and for a caller to take more of what is still
        unsent when its connection is closed.
    """

    max_head = 64 * 1024
    timeout = 20.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._head_due = self.loop.time() + self.timeout
        self._buffered = 0  # the bytes since the parser last delivered a head or some of a body
        self._is_reading = True
        self._is_declining_upgrade = False
        self._unsent, self._unsent_due = 0, math.inf
        self._owner: object = self  # the protocol that has the connection
        self._last_request = LastRequest()
        self._check_deadlines()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._last_request.close()
        super().connection_lost(exc)

    def handle_websocket_upgrade(self) -> None:
        # Another protocol takes the connection over. The timer runs on, since that one too would
        # wait for ever to close a socket that is not read.
        self._last_request.close()
        super().handle_websocket_upgrade()
        self._owner = self.transport.get_protocol()

    def data_received(self, data: bytes) -> None:
        if not self._is_reading:
            return
        self._unset_keepalive_if_required()
        if self._head_due == math.inf and not self._is_answering():
            # This is the next head, or the rest of a body that was refused without being read.
            self._head_due = self.loop.time() + self.timeout
        self._buffered += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError:
            if self._is_reading:
                self.send_400_response("Invalid HTTP request received.")
        except httptools.HttpParserUpgrade as upgrade:
            if self._is_declining_upgrade:
                self._parse_again_without_upgrade(data[upgrade.args[0] :])
            elif self._should_upgrade():
                self.handle_websocket_upgrade()
            else:  # CONNECT
                self.transport.close()
        else:
            if self._buffered > self.max_head:  # a head, or the trailers of a chunked body
                self._refuse_head()

    # The parser's callbacks.

    def on_message_begin(self) -> None:
        if self._is_answering():
            # uvicorn would queue pipelined requests without limit. HTTP lets a server close the
            # connection after the current response instead, and the client then sends them again.
            self.cycle.keep_alive = self._is_reading = False
            raise _StopParsing
        super().on_message_begin()
        self.scope[LAST_REQUEST] = self._last_request  # type: ignore[literal-required]

    def on_headers_complete(self) -> None:
        # `_buffered` is no measure here, since the last read may hold much of the body too.
        if self._buffered > self.max_head and len(self._head()) > self.max_head:
            self._refuse_head()
            raise _StopParsing
        self._buffered, self._head_due = 0, math.inf
        self._is_declining_upgrade = (
            self.parser.should_upgrade()
            and not self._should_upgrade()
            and any(name == b"upgrade" for name, _ in self.headers)
        )
        if not self._is_declining_upgrade:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._buffered = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._buffered = 0
        if not self._is_declining_upgrade:
            super().on_message_complete()

    # Helpers.

    def _is_answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _head(self) -> bytes:
        """Write the head that has just been parsed."""
        version = self.parser.get_http_version().encode()
        lines = [b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, version)]
        return b"\r\n".join([*lines, *map(b": ".join, self.headers), b"", b""])

    def _parse_again_without_upgrade(self, rest: bytes) -> None:
        """Java's HTTP client offers `Upgrade: h2c` with every request, which a server may ignore.

        The parser takes all that follows such a head for the new protocol, so the body would be
        lost. A new parser therefore gets the same request without that header.
        """
        self.headers = [field for field in self.headers if field[0] != b"upgrade"]
        head = self._head()
        self.parser = httptools.HttpRequestParser(self)
        self.data_received(head + rest)

    def _refuse_head(self) -> None:
        self._is_reading = False
        if not self._is_answering():
            self.transport.write(_HEAD_TOO_LARGE)
        self.transport.close()

    def _check_deadlines(self) -> None:
        """One slow timer for the connection costs less than a new timer for each request."""
        if self._owner not in self.connections:
            return
        now = self.loop.time()
        if self.transport.is_closing():
            # Closing waits until all is sent, which is for ever if the caller does not read.
            if (unsent := self.transport.get_write_buffer_size()) != self._unsent:
                self._unsent, self._unsent_due = unsent, now + self.timeout
            elif now >= self._unsent_due:
                self.transport.abort()
        elif now >= self._head_due:
            self.transport.close()
        pause = self.timeout / 10
        if now < self._head_due:
            pause = min(pause, self._head_due - now)
        self._timer = self.loop.call_later(pause, self._check_deadlines)
