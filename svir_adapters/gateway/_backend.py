"""Asking a gateway's backend, in any of its three forms, for a client or for its models."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from svir_adapters import Client
from svir_core import Error, Model, Request

from ._asgi import awaited, http_error
from ._exchange import for_the_caller
from ._router import NO_SUCH_MODEL, Router

Backend: TypeAlias = Client | Callable[[Request], Client | Awaitable[Client]]


async def choose_client(backend: Backend, request: Request) -> Client:
    if isinstance(backend, Client):
        return backend
    client = await awaited(backend(request))
    if not isinstance(client, Client):
        raise TypeError(f"the backend function must return a Client, not {type(client)}")
    return client


async def list_models(
    backend: Backend, context: Mapping[str, Any], name: str | None
) -> list[Model]:
    """Return all the models that a caller may use, or only the one with this name."""
    if not isinstance(backend, Router):
        models = await _models_of_the_client(backend, Request(name or "*", context=context))
    elif name:
        backend(Request(name, context=context))  # which raises if it has no such route
        models = [Model(name)]
    else:
        models = backend.list_models(context)
    if name and not (models := [m for m in models if m.id in (name, f"{name}:latest")]):
        raise http_error(404, NO_SUCH_MODEL)
    return [replace(model, name=model.name or model.id) for model in models]


async def _models_of_the_client(backend: Backend, request: Request) -> list[Model]:
    try:
        client = await choose_client(backend, request)
    except (Error, LookupError):  # a function that goes by the model has no list
        return []
    try:
        return await client.list_models()
    except Error as error:
        raise for_the_caller(error) from None
