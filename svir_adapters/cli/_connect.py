"""Making the client, and choosing the model, from the command line's options."""

from argparse import Namespace
from typing import TypeVar, Unpack

from svir_core._protocol import protocol_named

from .. import Client, SyncClient
from .._options import Options
from ._arguments import UsageError
from ._terminal import one_line

AnyClient = TypeVar("AnyClient", bound=Client | SyncClient)


def connect(kind: type[AnyClient], arguments: Namespace, **options: Unpack[Options]) -> AnyClient:
    """Make a `Client` or a `SyncClient`, with `options` beside those of the command line."""
    if arguments.protocol == "ollama":  # the one server that has a usual address on this machine
        arguments.url = arguments.url or protocol_named("ollama").api.vendor_url
    if not arguments.url:
        raise UsageError("name the server with --url or SVIR_URL, or try `svir demo`")
    options["api_key_env"] = arguments.api_key_env
    options["key_header"] = arguments.key_header
    options["allow_http"] = arguments.allow_http
    options["num_ctx"] = arguments.num_ctx
    return kind(arguments.url, protocol=arguments.protocol, **options)


def choose_model(arguments: Namespace, client: SyncClient) -> str:
    if arguments.model:
        return str(arguments.model)
    models = client.list_models()
    if len(models) == 1:
        return models[0].id
    listed = "".join(f"\n  {one_line(model.id)}" for model in models) or " none"
    raise UsageError(f"name a model with --model or SVIR_MODEL; the server lists:{listed}")
