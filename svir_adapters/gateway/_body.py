"""Receiving a request's body, within the limits on its size, its time and its memory."""

import sys
import zlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import anyio
import anyio.lowlevel

from svir_core import Error

from .._native import timekeeping
from ._asgi import CallerLeft, Receive, http_error
from ._memory import Charge

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_SLOWEST_UPLOAD = 16 * 1024  # bytes a second
_DECOMPRESSORS: Mapping[str, Callable[[], Any]] = {
    **dict.fromkeys(("gzip", "x-gzip"), partial(zlib.decompressobj, wbits=16 + zlib.MAX_WBITS)),
    "zstd": zstd.ZstdDecompressor,
}
# One step of decompressing takes in and gives out at most this, so that others get their turn.
_STEP = 256 * 1024
_MOST_FRAMES = 2000  # empty ones would cost time without ever reaching `max_body`


async def receive_body(
    receive: Receive, headers: Mapping[str, str], charge: Charge, max_body: int, timeout: float
) -> bytearray:
    """Return the body's bytes, decompressed. They are added to `charge` as they arrive."""
    declared = headers.get("content-length", "").lstrip("0")
    if declared.isdecimal():
        if len(declared) > 18 or int(declared) > max_body:
            raise _too_large(max_body)
        charge.check(int(declared))
    encoding = headers.get("content-encoding", "").lower() or "identity"
    if encoding != "identity" and encoding not in _DECOMPRESSORS:
        raise http_error(415, "the body's Content-Encoding must be gzip or zstd, or absent")
    body = await _receive(receive, charge, max_body, timeout)
    if encoding == "identity":
        return body
    try:
        return await _decompress(memoryview(body), _DECOMPRESSORS[encoding], charge, max_body)
    except (zlib.error, zstd.ZstdError, EOFError):
        raise http_error(400, f"the body is not valid {encoding}, or is cut short") from None


async def _receive(receive: Receive, charge: Charge, max_body: int, timeout: float) -> bytearray:
    """The caller has `timeout` seconds in hand. Waiting uses them up, and each byte earns a little
    back. So a large upload may take long, but one that stops or only trickles is soon refused.
    """
    body = bytearray()
    now, make_scope = timekeeping()
    due = now() + timeout
    with make_scope(deadline=due) as clock:
        while True:
            message = await receive()
            if message["type"] == "http.disconnect":
                raise CallerLeft
            if len(body) + len(piece := message.get("body", b"")) > max_body:
                raise _too_large(max_body)
            charge.add(len(piece))
            body += piece
            if not message.get("more_body"):
                return body
            due = min(due + len(piece) / _SLOWEST_UPLOAD, now() + timeout)
            clock.deadline = due
    raise Error("timeout", "the request's body arrived too slowly", status=408)


async def _decompress(
    packed: memoryview, new_decompressor: Callable[[], Any], charge: Charge, max_body: int
) -> bytearray:
    """Both formats allow several frames in a row, and each needs a decompressor of its own."""
    body, decompressor, frames = bytearray(), new_decompressor(), 1
    for start in range(0, len(packed), _STEP):
        data, has_more_output = packed[start : start + _STEP], False
        while data or has_more_output:
            if decompressor.eof:
                if (frames := frames + 1) > _MOST_FRAMES:
                    raise http_error(413, f"the body has more than {_MOST_FRAMES} frames")
                decompressor = new_decompressor()
            piece = decompressor.decompress(data, _STEP)
            if len(body) + len(piece) > max_body:
                raise _too_large(max_body)
            charge.add(len(piece))
            body += piece
            if decompressor.eof:
                data, has_more_output = decompressor.unused_data, False
            else:  # zlib hands back the input that it has not used, whereas zstd keeps it
                data = getattr(decompressor, "unconsumed_tail", packed[:0])
                has_more_output = len(piece) == _STEP
            await anyio.lowlevel.checkpoint()
    if not decompressor.eof:
        raise EOFError
    return body


def _too_large(max_body: int) -> Error:
    return http_error(413, f"the body is larger than {max_body} bytes")
