"""`svir decode` prints the answer in a captured response. It needs nothing but the core."""

from argparse import Namespace
from collections.abc import Iterable
from itertools import tee
from pathlib import PurePath

from svir_core import Error, Partial
from svir_core._protocol import protocol_named
from svir_core._protocol_table import PROTOCOL_NAMES

from .._inputs import read_pieces
from .._terminal import completion_of, note, result, result_json, show, summary

# How a decoder fails on another protocol's answer.
_CANNOT_READ = ("truncated_stream", "protocol", "unsupported")


def run(arguments: Namespace) -> int:
    arguments.protocol = arguments.protocol or _protocol_in(arguments.file)
    protocol = protocol_named(arguments.protocol)
    decoder = protocol.Decoder("strict" if arguments.strict else "lenient")
    others = [name for name in PROTOCOL_NAMES if name != arguments.protocol]
    capture, *copies = tee(read_pieces(arguments.file), 1 + len(others))
    try:
        events = decoder.decode(capture)
        completion = completion_of(events) if arguments.json else show(events)
    except Error as error:
        if error.kind in _CANNOT_READ and not _has_content(decoder.partial):
            for name, copy in zip(others, copies, strict=True):
                if _reads_as(name, copy):
                    note(f"svir: this is not a {arguments.protocol} capture; try --protocol {name}")
                    return 1
        raise
    if arguments.json:
        result_json(completion.to_dict())
    (note if arguments.json else result)(summary(completion, with_speed=False))
    return 0


def _protocol_in(file: str) -> str:
    """`svir serve --record` gives a response a name such as "caller-response.messages.sse"."""
    suffix = PurePath(PurePath(file).stem).suffix.removeprefix(".")
    return suffix if suffix in PROTOCOL_NAMES else "chat"


def _reads_as(protocol: str, capture: Iterable[bytes]) -> bool:
    """Say whether this protocol finds an answer in the capture, or the beginning of one."""
    decoder = protocol_named(protocol).Decoder()
    try:
        completion_of(decoder.decode(capture))
    except Error:
        return _has_content(decoder.partial)
    return True


def _has_content(partial: Partial) -> bool:
    return bool(partial.text or partial.reasoning or partial.cut_calls)
