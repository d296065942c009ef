"""One HTTP/1.1 connection: opening it, and one exchange at a time on it."""

import ssl
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import SplitResult, unquote, urlsplit

import h11
import trio

from .._transport.base import MAX_HEADER_BYTES, Attempt

_READ_BYTES = 64 * 1024


class TunnelDenied(Exception):
    """The proxy answered CONNECT with a failing status."""


class Connection:
    def __init__(self, tcp: trio.SocketStream) -> None:
        self.has_response = False  # whether any byte of the current response has come
        self.idle_since = 0.0
        self._tcp = tcp
        self._stream: trio.abc.Stream = tcp
        self._h11 = _new_state()
        self._failure: h11.RemoteProtocolError | None = None

    @classmethod
    async def open(cls, attempt: Attempt, context: Callable[[], ssl.SSLContext]) -> "Connection":
        url, proxy = attempt.url, attempt.proxy and urlsplit(attempt.proxy)
        peer = proxy or url
        self = cls(await trio.open_tcp_stream(peer.hostname or "", _port(peer)))
        try:
            if peer.scheme == "https":
                await self._start_tls(peer, context())
            if proxy and url.scheme == "https":
                await self._tunnel(url, proxy)
                await self._start_tls(url, context())
        except BaseException:
            self.close()
            raise
        return self

    def close(self) -> None:
        """Close the socket directly, because a graceful TLS shutdown would wait for the peer."""
        self._tcp.socket.close()

    def is_usable(self) -> bool:
        """An idle connection is readable only if the server has closed it or sent stray bytes."""
        return not self._tcp.socket.is_readable()

    def make_idle(self) -> bool:
        """Get ready for another exchange, and say whether that is possible."""
        state = self._h11
        if state.our_state is not h11.DONE or state.their_state is not h11.DONE:
            return False
        state.start_next_cycle()
        self.has_response, self.idle_since = False, trio.current_time()
        return state.trailing_data == (b"", False)

    async def exchange(self, attempt: Attempt) -> h11.Response:
        """Send the request, and return the response's status and headers.

        The upload runs in a task of its own, because a server may respond early (with a 413, for
        instance) and stop reading. Writing first and reading afterwards would then hang.
        """
        # Failures are collected here, because a nursery would raise them in an exception group,
        # possibly together with the cancellation from a deadline.
        failures: list[Exception] = []

        async def upload() -> None:
            try:
                await self._upload(attempt)
            except Exception as failure:
                failures.append(failure)
                nursery.cancel_scope.cancel()

        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(upload)
                try:
                    head = await self._receive_head()
                except Exception as failure:
                    failures.append(failure)
                if failures or head.status_code >= 300:
                    nursery.cancel_scope.cancel()
            if failures:
                raise failures[0]
            return head
        finally:
            failures.clear()  # their tracebacks hold this frame, and so the request's body

    async def read(self) -> bytes:
        """Return all of the body that has arrived, waiting only if none has."""
        state, pieces = self._h11, []
        while state.their_state is h11.SEND_BODY:
            try:
                event = state.next_event()
            except h11.RemoteProtocolError as failure:
                self._failure = failure  # raised once what came before it has been delivered
                break
            if isinstance(event, h11.Data):
                pieces.append(event.data)
            elif event is h11.NEED_DATA:
                if pieces:
                    break
                await self._receive()
        if self._failure and not pieces:
            raise self._failure
        return b"".join(pieces)

    async def _upload(self, attempt: Attempt) -> None:
        request, url = attempt.request, attempt.url
        target = url._replace(scheme="", netloc="").geturl() or "/"
        headers = list(request.headers)
        if all(name.lower() != "host" for name, _ in headers):
            headers.insert(0, ("host", url.netloc))
        if attempt.proxy and url.scheme == "http":
            target, headers = request.url, headers + _credentials(urlsplit(attempt.proxy))
        data = self._h11.send(h11.Request(method=request.method, target=target, headers=headers))
        # A write can fail because the server responded early, so the reading side decides.
        with suppress(trio.BrokenResourceError):
            async for block in attempt:
                await self._stream.send_all(data + self._h11.send(h11.Data(block)))
                data = b""
            if data := data + self._h11.send(h11.EndOfMessage()):
                await self._stream.send_all(data)

    async def _receive_head(self) -> h11.Response:
        while not isinstance(event := self._h11.next_event(), h11.Response):
            if event is h11.NEED_DATA:
                await self._receive()
            elif not isinstance(event, h11.InformationalResponse):
                raise h11.RemoteProtocolError("the connection ended without a response")
        return event

    async def _receive(self) -> None:
        data = bytes(await self._stream.receive_some(_READ_BYTES))
        self.has_response |= bool(data)
        self._h11.receive_data(data)

    async def _start_tls(self, peer: SplitResult, context: ssl.SSLContext) -> None:
        self._stream = stream = trio.SSLStream(
            self._stream, context, server_hostname=peer.hostname, https_compatible=True
        )
        await stream.do_handshake()

    async def _tunnel(self, url: SplitResult, proxy: SplitResult) -> None:
        target = url.netloc if url.port else f"{url.netloc}:{_port(url)}"
        headers = [("host", target), *_credentials(proxy)]
        head = self._h11.send(h11.Request(method="CONNECT", target=target, headers=headers))
        await self._stream.send_all(head + self._h11.send(h11.EndOfMessage()))
        if not 200 <= (await self._receive_head()).status_code < 300:
            raise TunnelDenied
        self._h11, self.has_response = _new_state(), False


def _new_state() -> h11.Connection:
    return h11.Connection(h11.CLIENT, max_incomplete_event_size=MAX_HEADER_BYTES)


def _port(url: SplitResult) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def _credentials(proxy: SplitResult) -> list[tuple[str, str]]:
    if proxy.username is None:
        return []
    pair = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return [("proxy-authorization", f"Basic {b64encode(pair.encode()).decode()}")]
