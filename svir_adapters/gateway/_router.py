"""Choosing the backends for a request by its model, and failing over between them."""

import fnmatch
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache, partial
from typing import Any, TypeVar

from svir_adapters import Client, EventStream
from svir_adapters.layers import Call, Concurrency, Retry
from svir_core import Embeddings, Error, Model, Request

from .._retrying import with_retries
from ..layers._failover import Failover, Target, for_another_server
from ._asgi import http_error
from ._calls import CallRecord, current_call

T = TypeVar("T")

BACKEND_NAME = re.compile(r"[A-Za-z0-9_.-]+")  # it is sent in a header
NO_SUCH_MODEL = "this gateway has no such model; /v1/models lists its models"
_COOLDOWN = 30
# If a backend asks for a longer wait, the next target is tried, or the caller is told to wait.
_LONGEST_RETRY_AFTER = 5


@dataclass(frozen=True)
class ModelRoute:
    """Where a `Router` sends the requests for one model.

    targets: tried in order. Each is "backend/model", or only "backend" to pass the caller's name
        for the model on.
    max_tokens: a ceiling on the tokens of an answer, and the limit where the caller gives none.
    retries: how often each target is tried again before the next gets its turn.
    """

    targets: Sequence[str]
    _: KW_ONLY
    max_tokens: int | None = None
    retries: int = 1

    def __post_init__(self) -> None:
        if isinstance(self.targets, str) or not self.targets:
            raise ValueError('targets must be a list such as ["backend/model"]')
        if self.max_tokens is not None and self.max_tokens < 1:
            raise ValueError("max_tokens must be above 0")


class Router:
    """The backend of a `Gateway` that serves several models.

        router = Router(
            {"claude": claude, "local": local},
            {"big": ModelRoute(["claude/claude-opus-5", "local/qwen3:32b"])},
        )

    backends: the clients by name. Requests pass through their layers, and embeddings through a
        `Concurrency` among those. The clients stay yours to close.
    models: the routes by the name that callers use. In a name, `*` stands for any text. An exact
        name wins, and then the first pattern that matches. Any other model is a 404.

    Targets give way to each other as with `Fallback(cooldown=30)`. If the request's context has a
    list of `models`, as `Keys` can give it, then any other model is a 403.
    """

    def __init__(self, backends: Mapping[str, Client], models: Mapping[str, ModelRoute]) -> None:
        if not all(map(BACKEND_NAME.fullmatch, backends)):
            raise ValueError("a backend's name may have only letters, digits, '_', '.' and '-'")
        self._routes = dict(models)
        self._patterns = [name for name in models if "*" in name]
        self._clients = {name: _RouteClient(name, each, backends) for name, each in models.items()}

    def __call__(self, request: Request) -> Client:
        """Return the client that answers this request, or raise the `Error` for its caller."""
        name = self._route_name(request.model)
        if name is None:
            raise http_error(404, NO_SUCH_MODEL)
        _call().model = name
        if not self._may_use(request.context, name, request.model):
            raise http_error(403, "this key may not use that model; /v1/models lists its models")
        if request.origin and (paths := request.origin.model_choices):
            # The backend would follow these fields to a model that the routes do not offer.
            detail = "this gateway chooses the model, so the request may name no other"
            raise Error("invalid_request", detail, param=paths[0])
        return self._clients[name]

    def list_models(self, context: Mapping[str, Any]) -> list[Model]:
        """Return the models with an exact name that a caller with this context may use."""
        exact = (name for name in self._routes if "*" not in name)
        return [Model(name) for name in exact if self._may_use(context, name, name)]

    def _route_name(self, model: str) -> str | None:
        if model in self._routes:
            return model
        return next((name for name in self._patterns if matcher(name)(model)), None)

    def _may_use(self, context: Mapping[str, Any], route_name: str, model: str) -> bool:
        """A key's patterns apply to the route's name, and not to the name that the caller sent.

        Otherwise a key for "*small*" could reach the route "big*" by asking for "big-small". The
        exception is a route that passes the caller's name on, where that name is the real model.
        """
        allowed = context.get("models")
        # An exact name in the list allows that model, but a pattern sent as a name is no such name.
        if allowed is None or (model in allowed and "*" not in model):
            return True
        names = [route_name]
        if not any("/" in target for target in self._routes[route_name].targets):
            names.append(model)
        return any(matcher(pattern)(name) for pattern in allowed for name in names)


class _RouteClient(Client):
    """Sends a request to the targets of one route, in turn.

    A gateway's backend must be a client, so this is one. Its only layer hands each request to the
    backends' clients, and nothing is sent to its own URL.
    """

    def __init__(self, name: str, route: ModelRoute, backends: Mapping[str, Client]) -> None:
        super().__init__("http://unused.invalid", layers=[self._answer])
        self._backends = dict(backends)
        self._ceiling = route.max_tokens
        self._retry = Retry.transient(route.retries, max_retry_after=_LONGEST_RETRY_AFTER)
        # Each is a backend's name and a model, which is empty to pass the caller's on.
        self._targets = [_read_target(target, backends) for target in route.targets]
        # Another model's vectors cannot be compared with those that the caller already has.
        first_model = self._targets[0][1] or name
        self._embedding_targets = [t for t in self._targets if (t[1] or name) == first_model]
        # These are apart, since a backend may refuse a model's embeddings and give its answers.
        self._answers, self._embeddings = Failover(_COOLDOWN), Failover(_COOLDOWN)

    async def list_models(self) -> list[Model]:
        """Only the `Router` knows which models a caller may use."""
        return []

    async def count_tokens(self, request: Request) -> int:
        name, model = self._targets[0]
        return await self._backends[name].count_tokens(self._for_target(request, model))

    async def embed(
        self, model: str, texts: Iterable[str], *, dimensions: int | None = None, retries: int = 2
    ) -> Embeddings:
        """The route's `retries` apply, and not this argument."""
        texts, targets = [*texts], []
        for position, (name, own_model) in enumerate(self._embedding_targets):
            once = partial(_embed, self._backends[name], own_model or model, texts, dimensions)
            send = partial(
                with_retries, once, self._retry.retries, max_retry_after=_LONGEST_RETRY_AFTER
            )
            targets.append(Target(position, name, model, {}, partial(_recorded, name, send)))
        return await self._embeddings.run(targets)

    async def _answer(self, request: Request, call_next: Call) -> EventStream:
        if len(self._targets) > 1:
            return await self._answers.run(self._targets_for(request, call_next))
        [(name, model)] = self._targets
        return await self._send(name, self._for_target(request, model), call_next)

    def _targets_for(self, request: Request, call_next: Call) -> Iterator[Target[EventStream]]:
        for position, (name, model) in enumerate(self._targets):
            sent = self._for_target(for_another_server(request) if position else request, model)
            attempt = partial(self._send, name, sent, call_next)
            yield Target(position, name, sent.model, sent.headers, attempt)

    def _send(self, name: str, request: Request, call_next: Call) -> Awaitable[EventStream]:
        return _recorded(name, partial(self._retry, request, call_next.via(self._backends[name])))

    def _for_target(self, request: Request, model: str) -> Request:
        changes: dict[str, Any] = {"model": model} if model else {}
        if self._ceiling:  # set even where it changes nothing, so that it is never given up
            changes["max_tokens"] = min(request.max_tokens or self._ceiling, self._ceiling)
        return request.replace(**changes) if changes else request


def _read_target(target: str, backends: Mapping[str, Client]) -> tuple[str, str]:
    name, has_model, model = target.partition("/")
    if name not in backends or (has_model and not model):
        raise ValueError(f"the target {target!r} must be a backend's name, or 'backend/model'")
    return name, model


async def _embed(
    backend: Client, model: str, texts: Sequence[str], dimensions: int | None
) -> Embeddings:
    async with AsyncExitStack() as stack:
        for limit in dict.fromkeys(x for x in backend.layers if isinstance(x, Concurrency)):
            await stack.enter_async_context(limit.slot())
        return await backend.embed(model, texts, dimensions=dimensions, retries=0)


async def _recorded(backend_name: str, send: Callable[[], Awaitable[T]]) -> T:
    """Await `send()`, and note the backend and any failure in the gateway's record."""
    call = _call()
    call.backend = None  # a keep-alive may send the headers before it is known who answers
    try:
        return await send()
    except Error as error:
        if not error.unsent or error.retryable:  # or else the request was at fault
            call.failures = (*call.failures, (backend_name, error.kind.value))
        raise
    finally:
        call.backend = backend_name


def _call() -> CallRecord:
    """Outside a gateway there is no record, and what is noted goes nowhere."""
    return current_call.get(None) or CallRecord("")


@lru_cache(maxsize=4096)
def matcher(pattern: str) -> Callable[[str], object]:
    """Only `*` is special, since names of models have brackets: "claude-opus-5[1m]"."""
    return re.compile(fnmatch.translate(re.sub(r"[\[?]", r"[\g<0>]", pattern))).match
