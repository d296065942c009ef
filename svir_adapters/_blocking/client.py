"""The blocking client: the async one, driven from any thread."""

import weakref
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Generic, Self, TypeVar, Unpack

import anyio

from svir_core import Completion, Error, Event, Model, Request, WireProtocol, openai_chat
from svir_core._internal import header_dict

from .._client.client import Client, closed_error
from .._client.default import default_transport
from .._client.layering import CallNext
from .._client.stream import Stream
from .._options import Constructors, Options
from . import loop as _loop

T = TypeVar("T")
R = TypeVar("R")


class SyncClient(Constructors):
    """`Client` for blocking code, with the same options. Any thread may use it.

    Layers, their hooks and an `api_key` function run on svir's own event loop, in another thread.
    """

    def __init__(
        self,
        base_url: str,
        *,
        protocol: WireProtocol = openai_chat.PROTOCOL,
        **options: Unpack[Options],
    ) -> None:
        if options.get("transport") is None:
            options["transport"] = default_transport("asyncio", "trio")
        options["headers"] = header_dict(options.get("headers", ()))
        self._backend: str = getattr(options["transport"], "backend", "asyncio")
        self._make_client = partial(Client, base_url, protocol=protocol, **options)
        self._client = self._make_client()
        self._loop: _loop.Loop | None = None
        self._is_closed = False

    def __repr__(self) -> str:
        return repr(self._client).replace("Client", "SyncClient", 1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the client's streams and its transport. Calls that are under way raise `Error`."""
        with _loop._lock:
            if self._is_closed:
                return
            loop, client = self._here()
            loop.check_outside()
            self._is_closed = True
            self._finalizer.detach()
        with suppress(Error):  # the loop may stop before it has confirmed the job
            loop.run(partial(loop.leave, client))
        loop.wait_if_stopping()

    def complete(self, request: Request) -> Completion:
        """Return the whole answer."""
        loop, client = self._here()
        return loop.run(partial(client.complete, request))

    def stream(self, request: Request) -> "SyncStream[Event]":
        """Open the answer's events. Use it in `with`, or call its `close()`."""
        loop, client = self._here()
        return SyncStream(self, loop, client.stream(request))

    def send(self, request: Request) -> "SyncStream[bytes]":
        """Like `stream`, but yield the server's bytes unchanged. It passes through no layer."""
        loop, client = self._here()
        return SyncStream(self, loop, client.send(request))

    def list_models(self) -> list[Model]:
        """Return the server's models. It passes through no layer."""
        loop, client = self._here()
        return loop.run(client.list_models)

    def _opener(self) -> CallNext:
        """For `Fallback`."""
        if not _loop.is_inside(self._backend):
            detail = f"only a SyncClient on {self._backend} can fall back to this one"
            raise Error("config", f"{detail}; give Fallback a client of the same kind")
        return lambda request: self._here()[1]._open(request)

    def _here(self) -> tuple[_loop.Loop, Client]:
        """Return the loop and the async client of this process."""
        with _loop._lock:
            if self._is_closed:
                raise closed_error()
            if self._loop is None or self._loop.is_inherited:
                if self._loop is not None:
                    self._client = self._make_client()  # the old one has the parent's streams
                self._loop = loop = _loop.join(self._backend, self._client)
                leave = partial(loop.leave, self._client)
                self._finalizer = weakref.finalize(self, loop.start, leave)
                self._finalizer.atexit = False
            return self._loop, self._client


class SyncStream(Generic[T]):
    """A stream for blocking code, with the response's `status` and `headers`.

    Each trip to the event loop fetches all that has arrived, and waits for no more than that.
    """

    status: int
    headers: Sequence[tuple[str, str]]

    def __init__(self, client: SyncClient, loop: _loop.Loop, opening: Awaitable[Stream[T]]) -> None:
        self._client = client  # kept alive
        self._loop = loop
        self._items: deque[T] = deque()
        self._stream: Stream[T] | None = None
        self._is_abandoned = False
        self._failure: Error | None = None
        self._run(partial(self._open, opening))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        if self._failure:
            raise self._failure
        if not self._items and self._stream:
            self._items.extend(self._run(self._stream._batch))
        if not self._items:
            raise StopIteration
        return self._items.popleft()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop reading. Before the end this closes the connection, which stops the server."""
        with suppress(Error):  # the client is closed, and so is the stream
            self._loop.run(self._aclose)
        self._finalizer.detach()
        if self._items and self._stream:  # they were never delivered, though they had arrived
            self._items.clear()
            self._failure = self._stream._abandoned()

    def _run(self, fn: Callable[[], Awaitable[R]]) -> R:
        try:
            return self._loop.run(fn)
        except (Error, anyio.BusyResourceError):
            raise
        except BaseException:  # from a signal, such as Ctrl-C
            self._loop.start(self._aclose)  # the job may have won the race with its cancellation
            raise

    async def _open(self, opening: Awaitable[Stream[T]]) -> None:
        self._stream = stream = await opening
        self.status, self.headers = stream.status, stream.headers
        self._finalizer = weakref.finalize(self, self._loop.start, stream.aclose)
        self._finalizer.atexit = False
        if self._is_abandoned:
            await stream.aclose()

    async def _aclose(self) -> None:
        self._is_abandoned = True
        if self._stream:
            await self._stream.aclose()
