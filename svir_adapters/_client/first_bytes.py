"""A successful response that is not labelled as a stream: its first bytes say what it is."""

import math
from codecs import BOM_UTF8
from collections.abc import Sequence
from typing import Literal, NamedTuple

from svir_core import Error, error_for, is_event_stream
from svir_core._http.error_body import MAX_BODY
from svir_core._http.status import first_bytes_say
from svir_core._values.checks import header_dict
from svir_core._values.jsontext import parse

from .._transport.progress import Progress
from .._transport.reading import Reader

_CHECKED_READS = 16  # an error's body comes in a few; to parse after each one of many would be slow


class StartedResponse(NamedTuple):
    """A response whose headers have come, and what has been read of its body."""

    status: int
    headers: Sequence[tuple[str, str]]
    reader: Reader[bytes]
    first_bytes: bytes = b""
    kind: Literal["stream", "json", "other"] = "stream"  # of "json", all has been read


def may_be_an_answer(started: StartedResponse) -> bool:
    """Say whether only its label keeps the response from being a stream."""
    relabelled = header_dict(started.headers) | {"content-type": "text/event-stream"}
    return is_event_stream(started.status, relabelled)


async def sniff(
    started: StartedResponse, progress: Progress, idle: float, most_bytes: int
) -> StartedResponse:
    """Read until it is plain what the body is, and JSON to its end. An error's body is "other"."""
    body, start, json_reads = bytearray(), b"", 0
    kind = None
    while data := await started.reader.read(math.inf, idle):
        progress.note_bytes()
        body += data
        if kind is None:
            start = (start + data).removeprefix(BOM_UTF8).lstrip()
            kind = first_bytes_say(start)
        if kind in ("stream", "other"):
            break
        if len(body) > most_bytes:
            detail = f"the response is no stream, and longer than {most_bytes} bytes"
            raise Error("response_limit", f"{detail}; raise the limits to read it")
        json_reads += kind == "json"
        if 0 < json_reads <= _CHECKED_READS and _is_an_error(started, body):
            break  # without waiting for an end that may never come
    if kind is None or (kind == "json" and _is_an_error(started, body)):
        kind = "other"
    return started._replace(first_bytes=bytes(body), kind=kind)


def _is_an_error(started: StartedResponse, body: bytearray) -> bool:
    if len(body) > MAX_BODY or parse(body.decode("utf-8-sig", "replace")) is None:
        return False
    return error_for(started.status, started.headers, bytes(body)).kind != "unsupported"
