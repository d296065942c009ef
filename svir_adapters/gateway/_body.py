"""Receiving a request's body, within the limits on its size, its time and its memory."""

from collections.abc import Mapping

import anyio

from svir_core import Error

from ._asgi import CallerLeft, Receive, http_error
from ._memory import Charge

_SLOWEST_UPLOAD = 16 * 1024  # bytes a second


async def receive_body(
    receive: Receive, headers: Mapping[str, str], charge: Charge, max_body: int, timeout: float
) -> bytearray:
    """Return the body's bytes, which are added to `charge` as they arrive.

    The caller has `timeout` seconds in hand. Waiting uses them up, and each byte earns a little
    back. So a large upload may take long, but one that stops or only trickles is soon refused.
    """
    too_large = f"the body is larger than {max_body} bytes"
    declared = headers.get("content-length", "").lstrip("0")
    if declared.isdecimal():
        if len(declared) > 18 or int(declared) > max_body:
            raise http_error(413, too_large)
        charge.check(int(declared))
    if headers.get("content-encoding", "identity").lower() != "identity":
        raise http_error(415, "the body is compressed; send it plain")

    body = bytearray()
    due = anyio.current_time() + timeout
    with anyio.CancelScope(deadline=due) as clock:
        while True:
            message = await receive()
            if message["type"] == "http.disconnect":
                raise CallerLeft
            if len(body) + len(piece := message.get("body", b"")) > max_body:
                raise http_error(413, too_large)
            charge.add(len(piece))
            body += piece
            if not message.get("more_body"):
                return body
            due = min(due + len(piece) / _SLOWEST_UPLOAD, anyio.current_time() + timeout)
            clock.deadline = due
    raise Error("timeout", "the request's body arrived too slowly", status=408)
