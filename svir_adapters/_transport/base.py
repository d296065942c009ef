"""What the built-in transports share, so that they behave alike: each adds only its own calls."""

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
MOST_IDLE = 100
HEADER_BYTES = 100 * 1024
_RESENDS = 3


class Fault(Enum):
    """What a library's exception means."""

    CONNECT = auto()
    CONNECT_TIMEOUT = auto()
    HANG_UP = auto()  # the connection ended before any byte of the response
    BAD_REPLY = auto()


class Attempt:
    """One attempt to send a request over one connection, and an iterator over its body."""

    def __init__(
        self, request: HttpRequest, url: SplitResult, proxy: str | None, is_resend: bool
    ) -> None:
        self.request = request
        self.url = url
        self.proxy = proxy
        self.is_resend = is_resend
        self.is_connected = self.is_reused = self.has_reply = False
        self.sent = 0
        self.body_error: Exception | None = None
        self._blocks: AsyncIterator[bytes] | None = None

    def begin(self) -> None:
        """Note that the request is being written."""
        self.is_connected = True
        progress_of(self.request).note_bytes()

    def __aiter__(self) -> Self:
        self.sent, self._blocks = 0, None  # the auth of a caller's own client may send it again
        return self

    async def __anext__(self) -> bytes:
        body = self.request.body
        if isinstance(body, bytes):
            if not (block := body[self.sent : self.sent + BLOCK]):
                raise StopAsyncIteration
            if self.sent:
                await anyio.lowlevel.checkpoint()  # so that an early answer is seen
        else:
            self._blocks = self._blocks or aiter(body)
            try:
                block = await anext(self._blocks)
            except StopAsyncIteration:
                raise
            except Exception as error:
                self.body_error = error  # kept, because a stack may wrap or swallow it
                raise
        self.begin()
        self.sent += len(block)
        return block


class Response(ABC):
    def __init__(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
        self.status = status
        self.headers = [(k.decode("latin-1").lower(), v.decode("latin-1")) for k, v in headers]
        self._problem: str | None = None
        self._is_closed = False

    async def read(self) -> bytes:
        # After a failed or cancelled read, some stacks would report a clean end.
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
        """A stack that has a cheaper way to keep a deadline overrides this."""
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
        """Return when the response's headers have come."""
        url, pool = urlsplit(request.url), self._pool_here()
        origin = url.scheme, url.netloc
        if origin not in self._proxies:
            self._proxies[origin] = proxy_for(url)
        if request.body:  # which `Attempt` sees being written
            progress_of(request).note_nothing_sent()
        errors: list[Exception] = []
        for resends in range(_RESENDS + 1):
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
                if resends == _RESENDS or not (attempt.is_reused and _is_idle_timeout(response)):
                    return response
                await response.aclose()
        # Outside `except`, since the stack's own exception can quote the key; and under no name,
        # since this frame would then hold the error that holds it, and with it the body.
        raise errors.pop()

    async def aclose(self) -> None:
        """Close the connections. A later call opens new ones."""
        if self._pool is not None and self._owner == _here():
            pool, self._pool = self._pool, None
            with anyio.CancelScope(shield=True):
                await self._close_pool(pool)

    @cached_property
    def _ssl_context(self) -> ssl.SSLContext:
        return self._given_context or ssl.create_default_context()

    def _pool_here(self) -> Pool:
        """A pool serves one event loop of one process."""
        here = _here()
        if self._pool is None or self._owner != here:
            if self._owner and self._owner[0] != here[0]:
                self._inherited.append(self._pool)  # to collect it would disturb the parent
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
            sent = f"after {attempt.sent} bytes of the request" if is_long else "unanswered"
            return Error("transport", f"the connection to {host} ended {sent} ({name})")
        return Error("transport", f"the reply of {host} is not HTTP, or is cut short ({name})")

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
    return f"the connection broke in the response ({type(failure).__name__})"


def _here() -> tuple[int, object]:
    return os.getpid(), current_loop()


def _is_idle_timeout(response: Response) -> bool:
    """Say whether this is the 408 with which a server closes an idle connection."""
    headers = ((name, value.lower()) for name, value in response.headers)
    return response.status == 408 and ("connection", "close") in headers


def forget_frames(failure: BaseException) -> None:
    """The libraries leave their exceptions in cycles, where the frames would keep the request."""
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
