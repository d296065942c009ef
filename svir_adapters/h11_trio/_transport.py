"""A small pool of connections, behind the transport protocol."""

import math
from collections.abc import Callable
from functools import partial

import h11
import trio

from svir_core import Error

from .._transport.base import IDLE_SECONDS, MAX_IDLE, Attempt, BaseTransport, Fault, Response
from ._connection import Connection

_Origin = tuple[str, str]


class _Pool:
    def __init__(self) -> None:
        self.busy: set[Connection] = set()
        self._idle: dict[Connection, _Origin] = {}  # the oldest first

    def take(self, origin: _Origin) -> Connection | None:
        self._expire()
        for connection in [c for c in reversed(self._idle) if self._idle[c] == origin]:
            del self._idle[connection]
            if connection.is_usable():
                return connection
            connection.close()
        return None

    def give_back(self, origin: _Origin, connection: Connection) -> None:
        if connection in self.busy and connection.make_idle():
            self._idle[connection] = origin
        else:
            connection.close()
        self.busy.discard(connection)
        self._expire()

    def close(self) -> None:
        for connection in (*self._idle, *self.busy):
            connection.close()
        self._idle.clear()
        self.busy.clear()

    def _expire(self) -> None:
        while oldest := next(iter(self._idle), None):
            is_fresh = trio.current_time() - oldest.idle_since < IDLE_SECONDS
            if is_fresh and len(self._idle) <= MAX_IDLE:
                return
            del self._idle[oldest]
            oldest.close()


class H11TrioTransport(BaseTransport[_Pool]):
    """Sends with h11 over trio's own sockets.

    ssl_context: by default, TLS is verified against the system's certificates.
    connect_timeout: the seconds to make a connection. None is no limit.
    """

    backend = "trio"

    def _open_pool(self) -> _Pool:
        if not trio.lowlevel.in_trio_run():
            raise Error("config", "H11TrioTransport runs on trio; on asyncio, choose another")
        return _Pool()

    async def _close_pool(self, pool: _Pool) -> None:
        pool.close()

    async def _exchange(self, pool: _Pool, attempt: Attempt) -> Response:
        origin = attempt.url.scheme, attempt.url.netloc
        connection = None if attempt.is_resend else pool.take(origin)
        attempt.is_reused = connection is not None
        if connection is None:
            with trio.fail_after(self._connect_timeout or math.inf):
                connection = await Connection.open(attempt, lambda: self._ssl_context)
        pool.busy.add(connection)
        attempt.begin()
        try:
            head = await connection.exchange(attempt)
        except BaseException:
            attempt.has_response = connection.has_response
            pool.busy.discard(connection)
            connection.close()
            raise
        return _H11Response(head, connection, partial(pool.give_back, origin))

    def _diagnose(self, failure: Exception, attempt: Attempt) -> Fault:
        if not attempt.is_connected:
            is_timeout = isinstance(failure, trio.TooSlowError)
            return Fault.CONNECT_TIMEOUT if is_timeout else Fault.CONNECT
        return Fault.BAD_RESPONSE if attempt.has_response else Fault.HANG_UP


class _H11Response(Response):
    def __init__(
        self, head: h11.Response, connection: Connection, give_back: Callable[[Connection], None]
    ) -> None:
        super().__init__(head.status_code, head.headers)
        self._connection = connection
        self._give_back = give_back

    async def _read(self) -> bytes:
        return await self._connection.read()

    async def _close(self) -> None:
        self._give_back(self._connection)
