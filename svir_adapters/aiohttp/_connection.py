"""Checks on one of aiohttp's connections, which it does not make itself."""

import asyncio
import select
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from aiohttp.client_proto import ResponseHandler

from .._transport.base import HEADER_BYTES

used: WeakSet[ResponseHandler] = WeakSet()  # the connections that have carried a request


def has_spoken(protocol: ResponseHandler, transport: asyncio.Transport) -> bool:
    """Say whether an idle connection has bytes, which would pass for the next request's answer."""
    if protocol.should_close or transport.is_closing():
        return True
    # They may not have been read yet, if the loop was busy.
    socket = transport.get_extra_info("socket")
    if not hasattr(select, "poll"):  # Windows
        return bool(select.select([socket], [], [], 0)[0])
    poll = select.poll()
    poll.register(socket, select.POLLIN)
    return bool(poll.poll(0))


class HeadGuard:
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
        has_head = self._protocol.should_close  # as long as any of a response is unread
        if self.received > HEADER_BYTES and self._is_on and not has_head:
            abort(self._transport)

    def remove(self) -> None:
        self._is_on = False
        if not self._transport.is_closing() and self._transport.get_protocol() is self:
            self._transport.set_protocol(self._protocol)


def abort(transport: asyncio.Transport | None) -> None:
    """aiohttp closes a connection politely, which waits for the peer."""
    with suppress(AttributeError):  # from a TLS transport of asyncio that was closed twice
        if transport:
            transport.abort()
