"""`svir models`"""

from argparse import Namespace

from ._server import connect
from ._terminal import one_line, result


def run(arguments: Namespace) -> int:
    with connect(arguments) as client:
        for model in client.list_models():
            window = f"\t{model.context_tokens} tokens" if model.context_tokens else ""
            result(one_line(model.id) + window)
    return 0
