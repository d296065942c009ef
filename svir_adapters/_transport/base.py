"""The behaviour that all built-in transports share. A subclass adds only its library's calls."""

import math
import os
import ssl
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable, Iterator
from enum import Enum, auto
from functools import cached_property
from typing import Generic, Self, TypeVar
from urllib.parse import SplitResult, urlsplit

import anyio.lowlevel

from svir_core import Error
from svir_core._values.checks import check, check_duration

from .._native import current_loop
from .interface import HttpRequest, HttpResponse
from .progress import progress_of
from .proxy import proxy_for
from .reading import Reader, ScopedReader

Pool = TypeVar("Pool")

BLOCK = 3 * 64 * 1024
CONNECT_SECONDS = 10.0
IDLE_SECONDS = 15.0  # how long a pool keeps a connection that is not used
MAX_IDLE = 100
MAX_HEADER_BYTES = 100 * 1024
_MAX_RESENDS = 3


class Fault(Enum):
    """What an HTTP library's exception means, in terms that are the same for every library."""

    CONNECT = auto()
    CONNECT_TIMEOUT = auto()
    HANG_UP = auto()  # the connection ended before any byte of the response
    BAD_RESPONSE = auto()


class Attempt:
    """One attempt to send a request over one connection.

    The HTTP library iterates over this object to get the body, which is how svir sees the upload
    advance. The subclass of `BaseTransport` fills in what it learns about the connection:

    is_connected: writing has begun, so the server may have seen the request.
    is_reused: the connection came from the pool, and has carried an earlier request.
    has_response: at least one byte of the response has arrived.
    """

    def __init__(
        self, request: HttpRequest, url: SplitResult, proxy: str | None, is_resend: bool
    ) -> None:
        self.request = request
        self.url = url
        self.proxy = proxy
        self.is_resend = is_resend
        self.is_connected = self.is_reused = self.has_response = False
        self.sent = 0
        self.body_error: Exception | None = None
        self._blocks: AsyncIterator[bytes] | None = None

    def begin(self) -> None:
        """Note that the request is being written."""
        self.is_connected = True
        progress_of(self.request).note_bytes()

    def __aiter__(self) -> Self:
        self.sent, self._blocks = 0, None  # the auth flow of a user's client may send it twice
        return self

    async def __anext__(self) -> bytes:
        body = self.request.body
        if isinstance(body, bytes):
            if not (block := body[self.sent : self.sent + BLOCK]):
                raise StopAsyncIteration
            if self.sent:
                await anyio.lowlevel.checkpoint()  # lets the library notice an early response
        else:
            self._blocks = self._blocks or aiter(body)
            try:
                block = await anext(self._blocks)
            except StopAsyncIteration:
                raise
            except Exception as error:
                self.body_error = error  # kept, because the library may wrap or swallow it
                raise
        self.begin()
        self.sent += len(block)
        return block


class Response(ABC):
    """An `HttpResponse` that keeps raising once a read has failed or has been cancelled."""

    def __init__(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
        self.status = status
        self.headers = [(k.decode("latin-1").lower(), v.decode("latin-1")) for k, v in headers]
        self._problem: str | None = None
        self._is_closed = False

    async def read(self) -> bytes:
        # After a failed or cancelled read, some libraries report a clean end of the body, which
        # would make half an answer look complete. So assume the worst until the read returns.
        if self._problem is None:
            self._problem = "a read of the response was cancelled"
            try:
                data = await self._read()
            except Exception as failure:
                self._problem = broken_by(failure)
                forget_frames(failure)
            else:
                self._problem = None
                return data
        raise Error("transport", self._problem)

    async def aclose(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._problem = "the response is closed"
            with anyio.CancelScope(shield=True):
                await self._close()

    def reader(self) -> Reader[bytes]:
        """Return a `Reader` of the body. A subclass may have a cheaper way to keep deadlines."""
        return ScopedReader(self.read, self.aclose)

    @abstractmethod
    async def _read(self) -> bytes: ...

    @abstractmethod
    async def _close(self) -> None: ...


class BaseTransport(ABC, Generic[Pool]):
    def __init__(
        self,
        *,
        ssl_context: ssl.SSLContext | None = None,
        connect_timeout: float | None = CONNECT_SECONDS,
    ) -> None:
        check("ssl_context", ssl_context, ssl.SSLContext | None)
        if connect_timeout is not None:
            check_duration("connect_timeout", connect_timeout)
        self._connect_timeout = None if connect_timeout == math.inf else connect_timeout
        self._given_context = ssl_context
        self._proxies: dict[tuple[str, str], str | None] = {}
        self._pool: Pool | None = None
        self._owner: tuple[int, object] | None = None
        self._inherited: list[object] = []

    async def send(self, request: HttpRequest) -> HttpResponse:
        """Send the request, and return when the response's headers have arrived.

        A server may close an idle connection at any time, and llama.cpp closes one after every
        stream although it announces keep-alive. If that happens just as the pool hands the
        connection out, the request fails through no fault of its own. Such a stale connection
        shows in one of two ways: it ends before the first byte of a response, or it delivers the
        408 with `Connection: close` that the server sent when it gave up waiting.

        In both cases the request is sent again, but only if the connection was a reused one. The
        same failure on a new connection is a real one, and whether to retry it is the user's
        choice. Several pooled connections can be stale at once, so a few resends are allowed.

        A stale connection looks just like a server that read the request and then died. That is
        why an error after a resend never claims to be `unsent`.
        """
        url, pool = urlsplit(request.url), self._pool_here()
        origin = url.scheme, url.netloc
        if origin not in self._proxies:
            self._proxies[origin] = proxy_for(url)
        if request.body:  # only with a body does `Attempt` always see the writing begin
            progress_of(request).note_nothing_sent()
        errors: list[Exception] = []
        for resends in range(_MAX_RESENDS + 1):
            attempt = Attempt(request, url, self._proxies[origin], is_resend=resends > 0)
            try:
                response = await self._exchange(pool, attempt)
            except Error:
                raise
            except Exception as failure:
                fault = self._diagnose(failure, attempt)
                is_stale = fault is Fault.HANG_UP and attempt.is_reused and not attempt.body_error
                errors.append(attempt.body_error or self._explain(failure, fault, attempt))
                attempt.body_error = None
                forget_frames(failure)
                if not is_stale:
                    break
            else:
                is_stale = attempt.is_reused and _is_idle_timeout(response)
                if not is_stale or resends == _MAX_RESENDS:
                    return response
                await response.aclose()
        # This is outside `except` so that the library's exception, which can quote the API key,
        # is not chained. The error is popped so that no local variable refers to it: its traceback
        # holds this frame, and that cycle would keep the request's body in memory.
        raise errors.pop()

    async def aclose(self) -> None:
        """Close the connections. A later request opens new ones."""
        if self._pool is not None and self._owner == _here():
            pool, self._pool = self._pool, None
            with anyio.CancelScope(shield=True):
                await self._close_pool(pool)

    @cached_property
    def _ssl_context(self) -> ssl.SSLContext:
        return self._given_context or ssl.create_default_context()

    def _pool_here(self) -> Pool:
        """Return the pool for this process and event loop, and open one if there is none.

        After a fork, the parent's pool is kept alive but never used. If it were garbage collected,
        its sockets would be removed from the epoll instance that the parent still uses.
        """
        here = _here()
        if self._pool is None or self._owner != here:
            if self._owner and self._owner[0] != here[0]:
                self._inherited.append(self._pool)
            self._pool, self._owner = self._open_pool(), here
        return self._pool

    def _explain(self, failure: Exception, fault: Fault, attempt: Attempt) -> Error:
        host = attempt.url.netloc + (" through the proxy" if attempt.proxy else "")
        name, unsent = type(failure).__name__, not attempt.is_resend
        if _is_bad_certificate(failure):
            detail = f"the certificate of {host} is not trusted; give the transport an ssl_context"
            return Error("transport", f"{detail} that trusts it", unsent=unsent, retryable=False)
        if fault is Fault.CONNECT_TIMEOUT:
            limit = f"{self._connect_timeout:g} s" if self._connect_timeout else "time"
            return Error("timeout", f"no connection to {host} in {limit}", unsent=unsent)
        if fault is Fault.CONNECT:
            return Error("transport", f"could not connect to {host} ({name})", unsent=unsent)
        if fault is Fault.HANG_UP:
            is_long = attempt.sent > BLOCK
            sent = f"after {attempt.sent} bytes of the request" if is_long else "without a response"
            return Error("transport", f"the connection to {host} ended {sent} ({name})")
        return Error("transport", f"the response of {host} is not HTTP, or is cut off ({name})")

    @abstractmethod
    def _open_pool(self) -> Pool: ...

    @abstractmethod
    async def _close_pool(self, pool: Pool) -> None: ...

    @abstractmethod
    async def _exchange(self, pool: Pool, attempt: Attempt) -> Response: ...

    @abstractmethod
    def _diagnose(self, failure: Exception, attempt: Attempt) -> Fault: ...


def reader_of(response: HttpResponse) -> Reader[bytes]:
    if isinstance(response, Response):
        return response.reader()
    return ScopedReader(response.read, response.aclose)


def broken_by(failure: Exception) -> str:
    return f"the connection broke during the response ({type(failure).__name__})"


def _here() -> tuple[int, object]:
    return os.getpid(), current_loop()


def _is_idle_timeout(response: Response) -> bool:
    """Say whether this is the 408 with which a server closes an idle connection."""
    headers = ((name, value.lower()) for name, value in response.headers)
    return response.status == 408 and ("connection", "close") in headers


def forget_frames(failure: BaseException) -> None:
    """Drop the tracebacks of an exception and of its causes.

    HTTP libraries leave their exceptions in reference cycles. The frames in a traceback would keep
    the request's body in memory until the garbage collector next runs.
    """
    for link in _chain_of(failure):
        link.__traceback__ = None


def _is_bad_certificate(failure: BaseException) -> bool:
    return any(isinstance(link, ssl.SSLCertVerificationError) for link in _chain_of(failure))


def _chain_of(failure: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if failure is None:
            return
        yield failure
        failure = failure.__cause__ or failure.__context__
