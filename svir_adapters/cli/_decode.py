"""`svir decode`, which needs nothing but the core."""

from argparse import Namespace
from contextlib import ExitStack

from ._arguments import PROTOCOLS, UsageError
from ._terminal import note, result, show, summary


def run(arguments: Namespace) -> int:
    decoder = PROTOCOLS[arguments.protocol].Decoder("strict" if arguments.strict else "lenient")
    with ExitStack() as stack:
        try:
            source = 0 if arguments.file == "-" else arguments.file
            file = stack.enter_context(open(source, "rb", closefd=arguments.file != "-"))
        except OSError as failure:
            raise UsageError(f"cannot read {arguments.file!r}: {failure.strerror}") from None
        completion = show(decoder.decode(iter(file.read1, b"")), as_json=arguments.json)
    (note if arguments.json else result)(summary(completion, with_speed=False))
    return 0
