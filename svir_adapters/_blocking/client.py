"""The blocking client: the async one, driven from any thread."""

import weakref
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Self, Unpack

from svir_core import Completion, Embeddings, Endpoint, Error, Event, Model, Request, WireProtocol
from svir_core._values.checks import header_dict

from .._client.call import LayerStack
from .._client.client import Client
from .._client.default import default_transport
from .._client.open_streams import closed_error
from .._options import Constructors, Options
from . import loop as _loop
from .stream import SyncStream


class SyncClient(Constructors):
    """`Client` for blocking code, with the same options.

        with SyncClient.openai("http://localhost:8080/v1") as client:
            print(client.complete(Request("my-model").user("Hello!")).text)

    Any thread may use it. Layers, their hooks and an `api_key` function run on svir's own event
    loop, in another thread.
    """

    def __init__(
        self,
        base_url: str,
        *,
        protocol: WireProtocol | str = "chat",
        **options: Unpack[Options],
    ) -> None:
        if options.get("transport") is None:
            with _loop.lock:  # so that no other thread forks in the middle of the imports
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

    @property
    def endpoint(self) -> Endpoint:
        """Where the requests go, with its `protocol`."""
        return self._client.endpoint

    def close(self) -> None:
        """Close the client's streams and its transport. Requests in progress raise `Error`."""
        with _loop.lock:
            if self._is_closed:
                return
            loop, client = self._here()
            loop.check_outside()
            self._is_closed = True
            self._finalizer.detach()
        loop.run(partial(loop.leave, client))
        loop.wait_if_stopping()

    def complete(self, request: Request) -> Completion:
        """Return the whole answer."""
        loop, client = self._here()
        return loop.run(partial(client.complete, request))

    def stream(self, request: Request, *, parts: bool = False) -> SyncStream[Event]:
        """Open the answer's events. Use it in `with`, or call its `close()`.

        With `parts`, a `PartCompleted` comes at the end of each part except a tool call.
        """
        loop, client = self._here()
        return SyncStream(self, loop, client.stream(request, parts=parts))

    def send(self, request: Request) -> SyncStream[bytes]:
        """Like `stream`, but yield the server's bytes unchanged. It passes through no layer."""
        loop, client = self._here()
        return SyncStream(self, loop, client.send(request))

    def list_models(self) -> list[Model]:
        """Return the server's models. It passes through no layer."""
        loop, client = self._here()
        return loop.run(client.list_models)

    def embed(
        self, model: str, texts: Iterable[str], *, dimensions: int | None = None, retries: int = 2
    ) -> Embeddings:
        """Return a vector for each text, in order, as `Client.embed` does."""
        loop, client = self._here()
        # An iterator may block, or use this client, so it must not run on the event loop.
        texts = [*texts] if isinstance(texts, Iterator) else texts
        return loop.run(partial(client.embed, model, texts, dimensions=dimensions, retries=retries))

    def count_tokens(self, request: Request) -> int:
        """Return the request's input tokens, without asking the server."""
        loop, client = self._here()
        return loop.run(partial(client.count_tokens, request))

    def _layer_stack(self) -> LayerStack:
        """Give `Call.via` the layers of this client, so that another can fall back to it."""
        if not _loop.is_inside(self._backend):
            detail = f"only a SyncClient on {self._backend} can fall back to this one"
            raise Error("config", f"{detail}; give Fallback a client of the same kind")
        return self._here()[1]._layer_stack()

    def _here(self) -> tuple[_loop.Loop, Client]:
        """Return the loop and the async client of this process.

        The loop is joined at first use, and again in the child of a fork. The finalizer leaves it
        if this client is dropped without being closed.
        """
        with _loop.lock:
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
