"""The client: from a request to a stream, over any transport."""

import asyncio
import inspect
import logging
import math
import os
from collections.abc import AsyncIterable, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any, Self

import anyio

from svir_core import (
    Completed,
    Completion,
    Endpoint,
    Error,
    Limits,
    Model,
    Request,
    WireProtocol,
    error_for,
    is_event_stream,
    openai_chat,
)
from svir_core._internal import (
    DEFAULT_LIMITS,
    MAX_BODY,
    Adjuster,
    Headers,
    Layout,
    Mode,
    Think,
    api_of,
    check,
    each,
    is_failure,
    make_body,
    parse,
)

from .._options import ApiKey, Constructors
from .._transport import HttpRequest, HttpResponse, Transport
from .._transport.waiting import check_duration, note_refusal, within
from .default import default_transport
from .files import measure, payload
from .layering import CallNext, Layer, wrap
from .stream import ByteStream, EventStream, Opening, S, Stream

_ERROR_BODY_SECONDS = 2.0
_MOST_PAGES = 100
# Stacks differ in what they add and in how they fail on compressed bodies, so neither is left to
# them.
_HEADERS = {"accept-encoding": "identity", "user-agent": "svir"}


class Client(Constructors):
    """Streams answers from one server. It belongs to one event loop; close it when done."""

    def __init__(
        self,
        base_url: str,
        *,
        protocol: WireProtocol = openai_chat.PROTOCOL,
        api_key: ApiKey | None = None,
        api_key_env: str | None = None,
        headers: Headers = (),
        allow_http: bool = False,
        transport: Transport | None = None,
        layers: Sequence[Layer] = (),
        mode: Mode = "lenient",
        limits: Limits = DEFAULT_LIMITS,
        think: Think = "leading",
        include_usage: bool = True,
        lean: bool = False,
        adapt: bool = True,
        context_tokens: int | None = None,
        idle_timeout: float | None = 300.0,
    ) -> None:
        key = _choose_key(api_key, api_key_env)
        self._get_key = key if callable(key) else None
        self._endpoint = Endpoint(
            base_url,
            protocol=protocol,
            # A function's key replaces this stand-in on every try, and is held to the same rules.
            api_key="-" if callable(key) else key,
            headers=headers,
            allow_http=allow_http,
        )
        self._encoder = protocol.Encoder(include_usage, lean, context_tokens)
        self._make_decoder = partial(protocol.Decoder, mode, limits=limits, think=think)
        self._make_decoder()  # so that wrong options fail here
        self._limits = limits
        check("adapt", adapt, bool)
        self._adjuster = Adjuster(self._encoder, enabled=adapt)
        self._idle = math.inf if idle_timeout is None else idle_timeout
        check_duration("idle_timeout", self._idle)
        if transport is not None and (
            isinstance(transport, type) or not hasattr(transport, "send")
        ):
            raise TypeError("transport must be an object with send and aclose: HttpxTransport()")
        self._transport = transport
        self._layers = each("layers", layers, Callable)
        if any(isinstance(layer, type) for layer in self._layers):
            raise TypeError("a layer is an object or a function, not a class: Retry.transient(3)")
        self._streams: set[Stream[Any]] = set()
        self._starting: set[anyio.CancelScope] = set()
        self._is_closed = False

    def __repr__(self) -> str:
        return f"<Client of {self._endpoint!r}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Close the client's streams and its transport. Calls that are under way raise `Error`."""
        self._is_closed = True
        for scope in self._starting:
            scope.cancel()
        with anyio.CancelScope(shield=True):
            async with AsyncExitStack() as stack:
                if self._transport is not None:
                    stack.push_async_callback(self._transport.aclose)
                for stream in self._streams:
                    stack.push_async_callback(stream.aclose)

    async def complete(self, request: Request) -> Completion:
        """Return the whole answer."""
        async with self.stream(request) as stream:
            async for event in stream:
                if isinstance(event, Completed):
                    return event.completion
        raise RuntimeError("a layer read the answer to its end, and returned the empty stream")

    def stream(self, request: Request) -> Opening[EventStream]:
        """Open the answer's events, with `async with`, or with `await` and a later `aclose()`."""
        check("request", request, Request)
        return Opening(partial(self._open, request))

    def send(self, request: Request) -> Opening[ByteStream]:
        """Like `stream`, but yield the server's bytes unchanged. It passes through no layer."""
        check("request", request, Request)
        return Opening(partial(self._unless_closed, partial(self._open_bytes, request)))

    async def list_models(self) -> list[Model]:
        """Return the server's models. It passes through no layer."""
        models: list[Model] = []
        cursors: list[str | None] = [None]
        while len(cursors) <= _MOST_PAGES:
            page, cursor = api_of(self._endpoint.protocol).read_models(
                await self._get_json(self._endpoint.models_url(cursors[-1]))
            )
            models += page
            if cursor is None:
                return models
            if cursor in cursors:
                raise Error("protocol", "the list of models repeats a page")
            cursors.append(cursor)
        raise Error("response_limit", f"the list of models has more than {_MOST_PAGES} pages")

    async def _open(self, request: Request) -> EventStream:
        stream = await self._unless_closed(partial(wrap(self._open_events, self._layers), request))
        if stream not in self._streams:  # a layer had it from another client
            self._streams.add(stream)
            stream.on_close(partial(self._streams.discard, stream))
        return stream

    def _opener(self) -> CallNext:
        """For `Fallback`."""
        return self._open

    async def _unless_closed(self, open: Callable[[], Awaitable[S]]) -> S:
        """Open a stream in such a way that closing the client ends the wait for it."""
        with anyio.CancelScope() as scope:
            self._starting.add(scope)
            try:
                if not self._is_closed:
                    stream = await open()
                    if not self._is_closed:
                        return stream
                    await stream.aclose()
            except Error:
                if not self._is_closed:
                    raise
            finally:
                self._starting.remove(scope)
        raise closed_error()

    async def _open_bytes(self, request: Request) -> ByteStream:
        response = await self._post_until_accepted(request)
        return ByteStream(response, self._idle, self._streams)

    async def _open_events(self, request: Request) -> EventStream:
        response = await self._post_until_accepted(request)
        decoder = self._make_decoder(max_tokens=request.max_tokens)
        return EventStream(response, self._idle, self._streams, decoder)

    async def _post_until_accepted(self, request: Request) -> HttpResponse:
        tries = self._adjuster.tries(request)
        while True:
            try:
                response = await self._post(request, tries.lay_out())
                break
            except Error as error:
                failure = tries.rejected(error)
            if failure:
                raise failure
        if learned := tries.accepted():
            logging.getLogger("svir").warning(
                "the server refused a request for the model %r; from now on svir adjusts: %s",
                request.model,
                ", ".join(learned),
            )
        return response

    async def _post(self, request: Request, layout: Layout) -> HttpResponse:
        body = make_body(self._encoder, request, await measure(layout))
        headers = self._endpoint.headers(body, request.headers, api_key=await self._key())
        response = await self._start(
            "POST", self._endpoint.url_for(request), headers, payload(body)
        )
        if is_event_stream(response.status, response.headers):
            return response
        raise await self._error_of(response)

    async def _get(self, url: str) -> ByteStream:
        headers = self._endpoint.headers(None, api_key=await self._key())
        response = await self._start("GET", url, headers, b"")
        if not 200 <= response.status < 300:
            raise await self._error_of(response)
        return ByteStream(response, self._idle, self._streams)

    async def _get_json(self, url: str) -> object:
        body = bytearray()
        async with await self._unless_closed(partial(self._get, url)) as stream:
            async for data in stream:
                body += data
                if len(body) > min(self._limits.event_bytes, self._limits.wire_bytes):
                    raise Error(
                        "response_limit", "the list of models is too long; raise the limits"
                    )
        value = parse(body.decode("utf-8-sig", "replace"))
        if value is None or (isinstance(value, dict) and is_failure(value)):
            raise error_for(stream.status, stream.headers, bytes(body))
        return value

    async def _key(self) -> str | None:
        if self._get_key is None:
            return None
        key = self._get_key()
        key = await key if inspect.isawaitable(key) else key
        check("what the api_key function returns", key, str)
        return key

    async def _start(
        self, method: str, url: str, headers: dict[str, str], body: bytes | AsyncIterable[bytes]
    ) -> HttpResponse:
        if self._transport is None:
            on_asyncio = anyio.get_cancelled_exc_class() is asyncio.CancelledError
            self._transport = default_transport("asyncio" if on_asyncio else "trio")
        request = HttpRequest(method, url, tuple((_HEADERS | headers).items()), body)
        send = partial(self._transport.send, request)
        return await within(self._idle, send, "the server was silent for", of_silence=True)

    async def _error_of(self, response: HttpResponse) -> Error:
        """The status is known, so nothing that happens to the body may hide it or hold it up."""
        body = bytearray()

        def make_error() -> Error:
            return error_for(response.status, response.headers, bytes(body))

        note_refusal(make_error)
        try:
            with anyio.move_on_after(min(_ERROR_BODY_SECONDS, self._idle)), suppress(Error):
                while len(body) < MAX_BODY and (data := await response.read()):
                    body += data
        finally:
            with anyio.CancelScope(shield=True):
                await response.aclose()
        note_refusal(None)
        return make_error()


def closed_error() -> Error:
    return Error("config", "the client is closed; use it inside its `with` block")


def _choose_key(api_key: ApiKey | None, variable: str | None) -> ApiKey | None:
    if variable is None:
        return api_key
    if api_key is not None:
        raise Error("config", "give api_key or api_key_env, not both")
    if key := os.environ.get(variable, "").strip():
        return key
    # What is no variable's name may well be the key itself.
    named = variable if variable.isidentifier() and variable.isupper() else "named by api_key_env"
    raise Error("config", f"the environment variable {named} is not set; set it to the API key")
