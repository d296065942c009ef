"""Choosing the backends for a request by its model, and failing over between them."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import lru_cache
from typing import Any

from svir_adapters import Client, EventStream
from svir_adapters.layers import Call, Concurrency, Fallback, Layer, Retry
from svir_core import Completion, Embeddings, Error, FinishReason, Model, Request

from ._asgi import http_error
from ._calls import CallRecord, current_call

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
        self._chains = {name: _chain(name, route, backends) for name, route in models.items()}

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
        return self._chains[name]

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


@dataclass
class _Embedding:
    texts: list[str]
    dimensions: int | None
    result: Embeddings = field(init=False)


class _Target(Client):
    """A link in a route's chain: it sends to one target, and falls back on the next link.

    `Fallback` connects clients, but a backend's client is shared by many routes, which each need
    layers of their own. So a link is a client that has only layers. They hand the request to the
    backend's client, and nothing is ever sent to the link's own URL.

    Embeddings pass through no layer, but must fail over and skip dead targets like answers. So an
    empty request goes down the chain `for_embeddings` with an `_Embedding` in its context, and the
    link that gets its turn does that work in place of sending the request. Of the backend's layers,
    it passes only through a `Concurrency`, since the others would act on the empty request.
    """

    def __init__(
        self, target: str, route: ModelRoute, backends: Mapping[str, Client], rest: "_Target | None"
    ) -> None:
        self._name, has_model, self._model = target.partition("/")
        if self._name not in backends or (has_model and not self._model):
            raise ValueError(f"the target {target!r} must be a backend's name, or 'backend/model'")
        self._backend = backends[self._name]
        self.for_embeddings: Client = self
        self._ceiling = route.max_tokens
        self._retry = Retry.transient(route.retries, max_retry_after=_LONGEST_RETRY_AFTER)
        layers: list[Layer] = [Fallback(rest, cooldown=_COOLDOWN)] if rest else []
        slots = [layer for layer in self._backend.layers if isinstance(layer, Concurrency)]
        layers += [self._attempt, *slots, self._embed]
        super().__init__("http://unused.invalid", layers=layers)

    async def count_tokens(self, request: Request) -> int:
        return await self._backend.count_tokens(self._for_backend(request))

    async def embed(
        self, model: str, texts: Iterable[str], *, dimensions: int | None = None, retries: int = 2
    ) -> Embeddings:
        """The route's `retries` apply, and not this argument."""
        work = _Embedding([*texts], dimensions)
        await self.for_embeddings.complete(Request(model, context={"embedding": work}))
        return work.result

    async def _embed(self, request: Request, call_next: Call) -> EventStream:
        work: _Embedding = request.context["embedding"]
        work.result = await self._backend.embed(
            request.model, work.texts, dimensions=work.dimensions, retries=0
        )
        return EventStream.of(Completion(FinishReason.STOP, ()))

    async def _attempt(self, request: Request, call_next: Call) -> EventStream:
        if not isinstance(request.context.get("embedding"), _Embedding):
            call_next = call_next.via(self._backend)
        call = _call()
        call.backend = None  # a keep-alive may send the headers before it is known who answers
        try:
            return await self._retry(self._for_backend(request), call_next)
        except Error as error:
            if not error.unsent or error.retryable:  # or else the request was at fault
                call.failures = (*call.failures, (self._name, error.kind.value))
            raise
        finally:
            call.backend = self._name

    def _for_backend(self, request: Request) -> Request:
        changes: dict[str, Any] = {"model": self._model} if self._model else {}
        if self._ceiling:  # set even where it changes nothing, so that it is never given up
            changes["max_tokens"] = min(request.max_tokens or self._ceiling, self._ceiling)
        return request.replace(**changes) if changes else request


def _chain(name: str, route: ModelRoute, backends: Mapping[str, Client]) -> _Target:
    def link(targets: Sequence[str]) -> _Target:
        return _Target(targets[0], route, backends, link(targets[1:]) if targets[1:] else None)

    def model_of(target: str) -> str:
        return target.partition("/")[2] or name

    chain = link(route.targets)
    # Another model's vectors cannot be compared with those that the caller already has.
    first_model = model_of(route.targets[0])
    chain.for_embeddings = link([each for each in route.targets if model_of(each) == first_model])
    return chain


def _call() -> CallRecord:
    """Outside a gateway there is no record, and what is noted goes nowhere."""
    return current_call.get(None) or CallRecord("")


@lru_cache(maxsize=4096)
def matcher(pattern: str) -> Callable[[str], object]:
    """Only `*` is special, since names of models have brackets: "claude-opus-5[1m]"."""
    return re.compile(fnmatch.translate(re.sub(r"[\[?]", r"[\g<0>]", pattern))).match
