"""`svir models` lists a server's models."""

from argparse import Namespace
from dataclasses import asdict

from ... import SyncClient
from .._connect import connect
from .._terminal import one_line, result, result_json


def run(arguments: Namespace) -> int:
    with connect(SyncClient, arguments) as client:
        models = client.list_models()
    if arguments.json:
        result_json([asdict(model) for model in models])
    else:
        for model in models:
            window = f"\t{model.context_tokens} tokens" if model.context_tokens else ""
            result(one_line(model.id) + window)
    return 0
