"""Building the gateway that the options and the config file describe."""

import hashlib
import os
from argparse import Namespace
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from svir_core import Embeddings, Request
from svir_core._endpoint import is_loopback

from ... import Client, EventStream
from ...gateway import CallRecord, Gateway, Keys, Router
from ...layers import Cache, Call, Concurrency, Layer, Timeout
from .._connect import connect
from .config import Config
from .recording import RecordingTransport

SHARED_STORE = "responses.db"  # in the workers' folder
_STALL_SECONDS = 600  # our keep-alives would hide a backend that sends only its own
_DEADLINES = Timeout.first_token(_STALL_SECONDS), Timeout.stall(_STALL_SECONDS)
_REDIS_SECONDS = 5
_SHORTEST_SECRET = 8  # a shorter value, such as "json", occurs in responses by chance


@dataclass(frozen=True)
class Plan:
    """All that a process needs in order to serve.

    config: None if the options name the one backend.
    client_key: the key of `--client-key-env`.
    shared_folder: a temporary folder that all workers share, if there are several.
    """

    arguments: Namespace
    config: Config | None
    client_key: str | None
    shared_folder: str | None = None

    @property
    def store(self) -> str | bool | None:
        """Where responses are stored: a path, a Redis URL, False, or None for the default."""
        if self.config and self.config.store is not None:
            return self.config.store
        return self.shared_folder and os.path.join(self.shared_folder, SHARED_STORE)


def assemble(plan: Plan, on_call: Callable[[CallRecord], object]) -> tuple[Gateway, list[Client]]:
    """Return the gateway, and the clients that must be closed after it."""
    arguments, config = plan.arguments, plan.config
    backend: Client | Router
    if config:
        cache = [Cache(_storage(config.cache))] if config.cache else []
        named = {name: _client(each, cache, arguments) for name, each in config.backends.items()}
        for name, client in named.items():
            client._sender.add_secrets(_secrets_sent(config.backends[name], config.secrets))
        backend, clients = Router(named, config.models), [*named.values()]
    else:
        backend = only_client(arguments)
        clients = [backend]
    keys = _keys(plan)
    gateway = Gateway(
        backend,
        authenticate=keys,
        # A web page can point its own domain at 127.0.0.1. Only the Host header gives that away.
        accept_host=None if keys else is_loopback,
        max_body=arguments.max_body,
        max_tokens=arguments.max_tokens,
        on_call=on_call,
        metrics=True,
        store=_storage(plan.store) if isinstance(plan.store, str) else plan.store,
    )
    return gateway, clients


def only_client(arguments: Namespace) -> Client:
    """Make the client of the one backend that the options name."""
    layers: list[Layer] = [partial(_use_model, arguments.model)] if arguments.model else []
    transport = RecordingTransport(arguments.protocol) if arguments.record else None
    client = connect(_OnlyClient, arguments, layers=[*layers, *_DEADLINES], transport=transport)
    client.model = arguments.model
    return client


class _OnlyClient(Client):
    """Embeddings pass through no layer, so `--model` has to be applied to them here."""

    model: str | None = None

    async def embed(
        self, model: str, texts: Iterable[str], *, dimensions: int | None = None, retries: int = 2
    ) -> Embeddings:
        name = self.model or model
        return await super().embed(name, texts, dimensions=dimensions, retries=retries)


async def _use_model(model: str, request: Request, call_next: Call) -> EventStream:
    return await call_next(request.replace(model=model))


def _client(options: dict[str, Any], cache: list[Cache], arguments: Namespace) -> Client:
    options = dict(options)
    layers: list[Layer] = [*cache]
    if concurrency := options.pop("concurrency", None):
        layers.append(Concurrency(max(1, concurrency // arguments.workers)))
    transport = RecordingTransport(options.get("protocol", "chat")) if arguments.record else None
    return Client(options.pop("url"), layers=[*layers, *_DEADLINES], transport=transport, **options)


def _secrets_sent(options: dict[str, Any], secrets: list[str]) -> list[str]:
    """Return the values from the environment that this backend gets, and so could quote."""
    url = urlsplit(options["url"])
    sent = [*options["headers"].values(), url.path, url.query]
    return [
        secret
        for secret in secrets
        if len(secret) >= _SHORTEST_SECRET and any(secret in text for text in sent)
    ]


def _keys(plan: Plan) -> Keys | None:
    if plan.client_key:
        # The gateway reads the bytes of a header as Latin-1.
        as_received = os.fsencode(plan.client_key).decode("latin-1")
        return Keys({"default": hashlib.sha256(as_received.encode()).hexdigest()})
    if plan.config and plan.config.digests is not None:
        return Keys(plan.config.digests, models=plan.config.key_models)
    return None


def _storage(place: str) -> Any:
    if "://" not in place:
        return place
    from redis import Redis  # here, since it is slow to import

    return Redis.from_url(
        place, socket_timeout=_REDIS_SECONDS, socket_connect_timeout=_REDIS_SECONDS
    )
