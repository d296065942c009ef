"""The client: its options, its calls, and closing what they leave open."""

from __future__ import annotations

import hashlib
import math
import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, Self, TypeVar
from weakref import WeakKeyDictionary

import anyio

from svir_core import (
    Completion,
    Endpoint,
    Error,
    Limits,
    Model,
    Request,
    WireProtocol,
    error_for,
    openai_chat,
)
from svir_core._building.think import Think
from svir_core._decoding.decoder import DEFAULT_LIMITS, Mode
from svir_core._encoding.adjustments import Adjuster
from svir_core._endpoint import is_key_header
from svir_core._http.error_body import is_failure
from svir_core._values.checks import Headers, check, each, freeze, header_dict
from svir_core._values.jsontext import parse

from .._native import current_loop, timekeeping
from .._options import ApiKey, Constructors
from .._streams import ByteStream, EventStream, Opening, Stream
from .._streams.source import ResponseSource
from .._transport import Transport
from .._transport.base import check_duration
from .first_bytes import StartedResponse
from .layering import Destination, Layer, Open, Terms, wrap
from .server import Server

S = TypeVar("S", bound=Stream[Any])

_MOST_PAGES = 100
# Not taken from the protocols: the keys of stored caches depend on it, so it must not change.
_API_KEY_HEADERS = {
    "authorization",
    "proxy-authorization",
    "api-key",
    "x-api-key",
    "x-goog-api-key",
    "ocp-apim-subscription-key",
}


class Client(Constructors):
    """Streams answers from one server. It belongs to one event loop; close it when done.

    base_url: the server's root, its path with the version, or the whole endpoint.
    protocol: a protocol package's `PROTOCOL`. The named constructors choose it for you.
    api_key: a string, or a plain or async function that is called for each try.
    api_key_env: the environment variable that holds the key. None is read unasked.
    key_header: the name of the key's header. "authorization" means a bearer token.
    headers: sent with every call.
    allow_http: lets a key go unencrypted to another machine.
    transport: by default, the first HTTP stack that is installed.
    layers: wrap each `complete` and `stream`, the first outermost. Without them, none is retried.
    mode: "lenient" repairs a server's dialect, and "strict" holds it to the protocol.
    limits: how much of a response is read.
    think: what becomes of `<think>` tags in the text, as on the decoders.
    include_usage: asks a chat server for token counts, where the request does not say.
    lean: leaves out the optional fields that small servers reject.
    adapt: sends a request again, adjusted, when the server rejects a field of svir's own.
    context_tokens: raises `context_overflow`, before sending, for a request that cannot fit.
    count_tokens: a function from a request to its tokens, for `context_tokens`.
    idle_timeout: the longest silence in seconds, in the upload too. None is no limit.
    """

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
        key_header: str | None = None,
        count_tokens: Callable[[Request], int] | None = None,
    ) -> None:
        key, headers = _choose_key(api_key, api_key_env), header_dict(headers)
        self._endpoint = Endpoint(
            base_url,
            protocol=protocol,
            # A function's key replaces this stand-in on every try, and is held to the same rules.
            api_key="-" if callable(key) else key,
            key_header=key_header,
            headers=headers,
            allow_http=allow_http,
        )
        encoder = protocol.Encoder(include_usage, lean, context_tokens, count_tokens=count_tokens)
        self._make_decoder = partial(protocol.Decoder, mode, limits=limits, think=think)
        self._make_decoder()  # so that wrong options fail here
        self._limits = limits
        self._count_tokens = count_tokens
        self._most_unlabelled = (
            0 if mode == "strict" else min(limits.event_bytes, limits.wire_bytes)
        )
        self._idle = math.inf if idle_timeout is None else idle_timeout
        check_duration("idle_timeout", self._idle)
        check("adapt", adapt, bool)
        self._server = Server(
            self._endpoint,
            Adjuster(encoder, enabled=adapt),
            key if callable(key) else None,
            _checked_transport(transport),
            self._idle,
        )
        self._layers = _checked_layers(layers)
        options = {
            "headers": _without_keys(headers, key_header),
            "mode": mode,
            "think": think,
            "include_usage": include_usage,
            "lean": lean,
            "adapt": adapt,
        }
        self._destination = Destination(
            self._endpoint, freeze("options", options), limits.wire_bytes
        )
        # A stream that its caller drops closes itself. Its response is held here until then, so
        # that the garbage collector does not take the HTTP library's objects apart first.
        self._streams: WeakKeyDictionary[Stream[Any], StartedResponse | None] = WeakKeyDictionary()
        self._starting: set[anyio.CancelScope] = set()
        self._is_closed = False

    def __repr__(self) -> str:
        return f"<Client of {self._endpoint!r}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    @property
    def endpoint(self) -> Endpoint:
        """Where the calls go, with its `protocol`."""
        return self._endpoint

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
        check("request", request, Request)
        stream = await self._open(request, Terms(with_parts=False))
        return await stream.completion()  # which closes it, however it ends

    def stream(self, request: Request, *, parts: bool = False) -> Opening[EventStream]:
        """Open the answer's events, with `async with`, or with `await` and a later `aclose()`.

        With `parts`, a `PartCompleted` comes at the end of each part that is no call.
        """
        check("request", request, Request)
        check("parts", parts, bool)
        return Opening(partial(self._open, request, Terms(parts)))

    def send(self, request: Request) -> Opening[ByteStream]:
        """Like `stream`, but yield the server's bytes unchanged. It passes through no layer."""
        check("request", request, Request)
        post = partial(self._server.post, request)
        return Opening(partial(self._unless_closed, partial(self._open_bytes, post)))

    async def list_models(self) -> list[Model]:
        """Return the server's models. It passes through no layer."""
        models: list[Model] = []
        cursors: list[str | None] = [None]
        room = self._limits.wire_bytes  # for all pages together
        while len(cursors) <= _MOST_PAGES:
            url = self._endpoint.models_url(cursors[-1])
            value, size = await self._get_json(url, min(room, self._limits.event_bytes))
            page, cursor = self._endpoint.protocol.api.read_models(value)
            models += page
            room -= size
            if cursor is None:
                return models
            if cursor in cursors:
                raise Error("protocol", "the list of models repeats a page")
            cursors.append(cursor)
        raise Error("response_limit", f"the list of models has more than {_MOST_PAGES} pages")

    @property
    def _transport(self) -> Transport | None:
        return self._server.transport

    def _opener(self) -> Open:
        """For `Call.via`."""
        return self._open

    async def _open(self, request: Request, terms: Terms) -> EventStream:
        if terms.fit:
            request = terms.fit(request, self._endpoint.protocol)
        through_layers = wrap(self._open_events, self._layers, self._destination)
        stream = await self._unless_closed(partial(through_layers, request, terms))
        stream._attach(terms.deadlines, terms.with_parts, self._limits.wire_bytes)
        return stream if stream in self._streams else self._track(stream, None)

    async def _unless_closed(self, open: Callable[[], Awaitable[S]]) -> S:
        """Open a stream in such a way that closing the client ends the wait for it."""
        _, make_scope = timekeeping()
        with make_scope() as scope:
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

    async def _open_events(self, request: Request, terms: Terms) -> EventStream:
        if self._is_closed:  # a layer has kept its `call_next`
            raise closed_error()
        started = await self._server.post(request, terms.deadlines, self._most_unlabelled)
        decoder = self._make_decoder(max_tokens=request.max_tokens, parts=terms.with_parts)
        source = ResponseSource(started.reader, started.headers, decoder, started.first_bytes)
        stream = EventStream(source, started.status, started.headers, self._idle)
        if started.kind == "json":  # JSON that is no answer fails here, like any other response
            try:
                await stream.prefetch("end")
            except Error as error:
                error.status = started.status
                raise
        return self._track(stream, started)

    async def _open_bytes(self, start: Callable[[], Awaitable[StartedResponse]]) -> ByteStream:
        started = await start()
        stream = ByteStream(started.reader, started.status, started.headers, self._idle)
        return self._track(stream, started)

    def _track(self, stream: S, started: StartedResponse | None) -> S:
        stream._loop = current_loop()
        self._streams[stream] = started
        return stream

    async def _get_json(self, url: str, most_bytes: int) -> tuple[object, int]:
        """Return the value and its size."""
        body = bytearray()
        open = partial(self._open_bytes, partial(self._server.get, url))
        async with await self._unless_closed(open) as stream:
            async for data in stream:
                body += data
                if len(body) > most_bytes:
                    raise Error(
                        "response_limit", "the list of models is too long; raise the limits"
                    )
        value = parse(body.decode("utf-8-sig", "replace"))
        if value is None or (isinstance(value, dict) and is_failure(value)):
            raise error_for(stream.status, stream.headers, bytes(body))
        return value, len(body)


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


def _checked_transport(transport: Transport | None) -> Transport | None:
    if transport is not None and (isinstance(transport, type) or not hasattr(transport, "send")):
        raise TypeError("transport must be an object with send and aclose: HttpxTransport()")
    return transport


def _checked_layers(layers: Sequence[Layer]) -> Sequence[Layer]:
    layers = each("layers", layers, Callable)
    if any(isinstance(layer, type) for layer in layers):
        raise TypeError("a layer is an object or a function, not a class: Retry.transient(3)")
    return layers


def _without_keys(headers: dict[str, str], key_header: str | None) -> dict[str, str]:
    """Any other secret is given as a digest, since it may choose a provider or a model."""
    names = headers.keys() - _API_KEY_HEADERS - {(key_header or "").lower()}
    return {
        name: _digest(headers[name]) if is_key_header(name) else headers[name]
        for name in sorted(names)
    }


def _digest(secret: str) -> str:
    return f"sha256:{hashlib.sha256(secret.encode()).hexdigest()}"
