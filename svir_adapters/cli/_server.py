"""The server and the model that the options name."""

from argparse import Namespace

from .._blocking import SyncClient
from ._arguments import PROTOCOLS, UsageError
from ._terminal import one_line


def connect(arguments: Namespace, *, adapt: bool = True) -> SyncClient:
    if not arguments.url:
        raise UsageError("name the server with --url or SVIR_URL, or try `svir demo`")
    return SyncClient(
        arguments.url,
        protocol=PROTOCOLS[arguments.protocol],
        api_key_env=arguments.api_key_env,
        allow_http=arguments.allow_http,
        adapt=adapt,
    )


def choose_model(arguments: Namespace, client: SyncClient) -> str:
    if arguments.model:
        return str(arguments.model)
    models = client.list_models()
    if len(models) == 1:
        return models[0].id
    listed = "".join(f"\n  {one_line(model.id)}" for model in models) or " none"
    raise UsageError(f"name a model with --model or SVIR_MODEL; the server lists:{listed}")
