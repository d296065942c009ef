"""Finding out what a successful response is when its Content-Type is not that of a stream.

Some servers mislabel a stream, send one whole answer as JSON, or put an error under status 200.
A lenient client tells these apart by the first bytes of the body.
"""

import math
from codecs import BOM_UTF8
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from svir_core import Error, error_for, is_event_stream
from svir_core._http.error_body import MAX_BODY
from svir_core._http.framing import JSON_LINES, Framing
from svir_core._http.status import first_bytes_say
from svir_core._values.jsontext import parse

from .._transport.progress import Progress
from .._transport.reading import Reader
from .secrets import Secrets

# An error body arrives in a few reads. Parsing a long body after every read would be quadratic.
_MAX_CHECKED_READS = 16


class StartedResponse(NamedTuple):
    """A response whose headers have come, and what has been read of its body."""

    status: int
    headers: Sequence[tuple[str, str]]
    fields: Mapping[str, str]  # the same headers, by their names
    reader: Reader[bytes]
    secrets: Secrets  # of the request, to be removed from any error
    first_bytes: bytes = b""
    kind: Literal["stream", "json", "other"] = "stream"  # a "json" body has been read in full


def may_be_an_answer(started: StartedResponse, framing: Framing) -> bool:
    """Return whether the response would count as a stream if it had the right Content-Type."""
    relabelled = {**started.fields, "content-type": framing.media_type}
    return is_event_stream(started.status, relabelled)


async def sniff(
    started: StartedResponse, framing: Framing, progress: Progress, idle: float, max_bytes: int
) -> StartedResponse:
    """Read enough of the body to tell its kind, or all of it if it is JSON.

    A JSON body that reports an error gets the kind "other", like anything else that is no answer.
    """
    body, start, json_reads = bytearray(), b"", 0
    kind = None
    while data := await started.reader.read(math.inf, idle):
        progress.note_bytes()
        body += data
        if kind is None:
            start = (start + data).removeprefix(BOM_UTF8).lstrip()
            kind = first_bytes_say(start)
        if kind == "json" and framing is JSON_LINES:
            kind = "stream"  # its parser tells lines of JSON from one value by itself
        if kind in ("stream", "other"):
            break
        if len(body) > max_bytes:
            detail = f"the response is not a stream, and is longer than {max_bytes} bytes"
            raise Error("response_limit", f"{detail}; raise the limits to read it")
        json_reads += kind == "json"
        if 0 < json_reads <= _MAX_CHECKED_READS and _is_an_error(started, body):
            break  # the server may keep the response open after its error
    if kind is None or (kind == "json" and _is_an_error(started, body)):
        kind = "other"
    return started._replace(first_bytes=bytes(body), kind=kind)


def _is_an_error(started: StartedResponse, body: bytearray) -> bool:
    if len(body) > MAX_BODY or parse(body.decode("utf-8-sig", "replace")) is None:
        return False
    return error_for(started.status, started.headers, bytes(body)).kind != "unsupported"
