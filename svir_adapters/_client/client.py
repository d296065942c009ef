"""The client: its options, and the methods that start a request."""

import hashlib
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, Self

from svir_core import (
    Completion,
    Embeddings,
    Endpoint,
    Error,
    Limits,
    Model,
    Request,
    WireProtocol,
    estimate_tokens,
)
from svir_core._building.think import Think
from svir_core._decoding.decoder import DEFAULT_LIMITS, Mode
from svir_core._embedder import Embedder
from svir_core._endpoint import is_key_header
from svir_core._fitting.fitted import Adapt
from svir_core._values.checks import (
    EMPTY,
    Headers,
    check,
    check_choice,
    check_duration,
    check_number,
    each,
    freeze,
    header_dict,
)
from svir_core._values.jsontext import with_path

from .._options import ApiKey, Constructors
from .._streams import ByteStream, EventStream, Opening
from .._transport import Transport
from . import json_requests
from .call import Call, Layer, LayerStack
from .files import file_sizes
from .secrets import possible_secrets
from .sender import Sender, work_on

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

        async with Client.openai("http://localhost:8080/v1") as client:
            answer = await client.complete(Request("my-model").user("Hello!"))
            print(answer.text)

    base_url: the server's root, its path with the version, or the whole endpoint.
    protocol: a name such as "messages", or a protocol package's `PROTOCOL`. The named
        constructors choose it for you.
    api_key: a string, or a plain or async function that is called for each attempt.
    api_key_env: the environment variable that holds the key. None is read unasked.
    key_header: the name of the key's header. "authorization" means a bearer token.
    headers: sent with every request.
    extra: fields for every body. Where a request sets the same field, the request wins.
    num_ctx: the size of the context in tokens, on Ollama's protocol. Ollama has a default.
    allow_http: lets a key go unencrypted to another machine.
    transport: by default, the first HTTP stack that is installed.
    layers: wrap each `complete` and `stream`, the first outermost. Without them, none is retried.
    mode: "lenient" repairs a server's dialect, and "strict" holds it to the protocol.
    limits: how much of a response is read.
    think: what becomes of `<think>` tags in the text, as on the decoders.
    include_usage: asks a chat server for token counts, where the request does not say.
    lean: leaves out the optional fields that small servers reject.
    adapt: what svir may change so that a server accepts a request. True allows changes that keep
        its meaning, "all" also lets preferences be given up, and False allows none.
    context_tokens: raises `context_overflow`, before sending, for a request that cannot fit.
    count_tokens: a function from a request to its tokens, for `context_tokens`.
    idle_timeout: the longest silence in seconds, in the upload too. None is no limit.
    """

    def __init__(
        self,
        base_url: str,
        *,
        protocol: WireProtocol | str = "chat",
        api_key: ApiKey | None = None,
        api_key_env: str | None = None,
        key_header: str | None = None,
        headers: Headers = (),
        extra: Mapping[str, Any] = EMPTY,
        num_ctx: int | None = None,
        allow_http: bool = False,
        transport: Transport | None = None,
        layers: Sequence[Layer] = (),
        mode: Mode = "lenient",
        limits: Limits = DEFAULT_LIMITS,
        think: Think = "leading",
        include_usage: bool = True,
        lean: bool = False,
        adapt: Adapt = True,
        context_tokens: int | None = None,
        count_tokens: Callable[[Request], int] | None = None,
        idle_timeout: float | None = 300.0,
    ) -> None:
        key, headers = _choose_key(api_key, api_key_env), header_dict(headers)
        endpoint = Endpoint(
            base_url,
            protocol=protocol,
            # A function's key replaces this stand-in on every attempt, under the same rules.
            api_key="-" if callable(key) else key,
            key_header=key_header,
            headers=headers,
            allow_http=allow_http,
        )
        encoder = endpoint.protocol.Encoder(
            include_usage=include_usage,
            lean=lean,
            context_tokens=context_tokens,
            count_tokens=count_tokens,
            extra=_with_num_ctx(extra, num_ctx, endpoint.protocol),
        )
        decoder = partial(endpoint.protocol.Decoder, mode, limits=limits, think=think)
        decoder()  # so that wrong options fail here
        idle = math.inf if idle_timeout is None else idle_timeout
        check_duration("idle_timeout", idle)
        if not isinstance(adapt, bool):
            check_choice("adapt, if not a bool,", adapt, Literal["all"])
        self._count_tokens = count_tokens
        self._sender = Sender(
            endpoint=endpoint,
            encoder=encoder,
            adapt=adapt,
            make_decoder=decoder,
            limits=limits,
            get_key=key if callable(key) else None,
            transport=_checked_transport(transport),
            idle=idle,
            is_strict=mode == "strict",
            other_secrets=[*possible_secrets(headers)],
        )
        options = {
            "headers": _without_keys(headers, key_header),
            "mode": mode,
            "think": think,
            "include_usage": include_usage,
            "lean": lean,
            "adapt": adapt,
            **({"extra": encoder.extra} if encoder.extra else {}),
        }
        self._stack = LayerStack(_checked_layers(layers), self._sender, freeze("options", options))

    def __repr__(self) -> str:
        return f"<Client of {self.endpoint!r}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    @property
    def endpoint(self) -> Endpoint:
        """Where requests go, with its `protocol`."""
        return self._sender.endpoint

    async def aclose(self) -> None:
        """Close the client's streams and its transport. Requests under way raise `Error`."""
        await self._sender.aclose()
        for layer in self._stack.layers:  # a `Cache` completes its file, so that it can be copied
            if on_close := getattr(layer, "_on_client_close", None):
                await on_close()

    async def complete(self, request: Request) -> Completion:
        """Return the whole answer."""
        stream = await Call(self._stack, until="end")(request)
        return await stream.completion()  # which closes it, however it ends

    def stream(self, request: Request, *, parts: bool = False) -> Opening[EventStream]:
        """Open the answer's events, with `async with`, or with `await` and a later `aclose()`.

        With `parts`, a `PartCompleted` comes at the end of each part that is no tool call.
        """
        check("request", request, Request)
        check("parts", parts, bool)

        async def open() -> EventStream:
            stream = await Call(self._stack, until="first_token")(request)
            stream._delivers_parts = parts
            return stream

        return Opening(open)

    def send(self, request: Request) -> Opening[ByteStream]:
        """Like `stream`, but yield the server's bytes unchanged. It passes through no layer."""
        check("request", request, Request)
        open_bytes = partial(self._sender.open_bytes, request)
        return Opening(partial(self._sender.open_streams.open, open_bytes))

    async def count_tokens(self, request: Request) -> int:
        """Return the request's input tokens, without asking the server.

        The count is that of the `count_tokens` option, or else an estimate that errs high.
        """
        request = (await work_on(request, self._sender.fit, request)).request
        if self._count_tokens is None:
            estimate = partial(estimate_tokens, high=True, file_sizes=await file_sizes(request))
            return await work_on(request, estimate, request)
        count = await work_on(request, self._count_tokens, request)
        check_number("what count_tokens returns", count)
        return count

    async def list_models(self) -> list[Model]:
        """Return the server's models. It passes through no layer."""
        return await json_requests.list_models(self._sender)

    async def embed(
        self, model: str, texts: Iterable[str], *, dimensions: int | None = None, retries: int = 2
    ) -> Embeddings:
        """Return a vector for each text, in order. It passes through no layer.

        Texts that are too many for one request are sent in several. Each request is tried again up
        to `retries` times after a retryable error, with the waits of `Retry`. `dimensions` asks for
        shorter vectors. A text that is too long for the model raises `context_overflow`.
        """
        check_number("retries", retries)
        embedder = Embedder(self.endpoint, model, texts, dimensions, self._sender.encoder.extra)
        return await json_requests.embed(self._sender, embedder, retries)

    @property
    def layers(self) -> Sequence[Layer]:
        """The client's layers, from the outermost in."""
        return tuple(self._stack.layers)

    def _layer_stack(self) -> LayerStack:
        return self._stack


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


def _with_num_ctx(
    extra: Mapping[str, Any], num_ctx: int | None, protocol: WireProtocol
) -> Mapping[str, Any]:
    check_number("num_ctx", num_ctx, int | None, least=1)
    if num_ctx is None:
        return extra
    if protocol.name != "ollama":
        raise Error("config", "only Ollama's own protocol has num_ctx; use Client.ollama")
    return with_path(freeze("extra", extra), "options.num_ctx", num_ctx)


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
