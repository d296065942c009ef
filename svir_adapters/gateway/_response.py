"""Writing an HTTP response to an ASGI server."""

from collections.abc import Mapping

import anyio

from .._native import timekeeping
from ._asgi import CallerLeft, Message, Send
from ._calls import CallRecord

# A large body is written in pieces, so that a caller who reads it slowly is seen to make progress.
_PIECE = 256 * 1024


class Response:
    """One response, and how far it has come. A write raises `CallerLeft` if the server says so.

    headers: sent with the status, beside those that describe the body.
    status: None until it has been sent.
    is_ending: whether the last write has begun.
    is_over: whether nothing more will be written, because all is sent or the caller is gone.
    is_writing: whether a write is waiting for the caller to read.
    now: the event loop's clock.
    last_write: when the latest write began, on that clock.
    """

    def __init__(self, send: Send, call: CallRecord) -> None:
        self._send = send
        self._call = call
        self.headers: dict[str, str] = {}
        self.status: int | None = None
        self.is_ending = False
        self.is_over = False
        self.is_writing = False
        self.now, _ = timekeeping()
        self.last_write = self.now()

    async def send_whole(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        await self.send_status(status, {**headers, "content-length": str(len(body))})
        await self.send_body(body, is_last=True)

    async def send_status(self, status: int, headers: Mapping[str, str]) -> None:
        self.headers["x-svir-call-id"] = self._call.id
        if self._call.backend:
            self.headers["x-svir-backend"] = self._call.backend
        fields = [(n.encode(), v.encode()) for n, v in {**headers, **self.headers}.items()]
        self.status = status
        try:
            await self._write({"type": "http.response.start", "status": status, "headers": fields})
        except anyio.get_cancelled_exc_class():
            self.status = None
            raise

    async def send_body(self, body: bytes, is_last: bool) -> None:
        if len(body) > _PIECE:
            for start in range(0, len(body), _PIECE):
                end = start + _PIECE
                await self.send_body(body[start:end], is_last and end >= len(body))
        elif not self.is_over:
            self.is_ending = is_last
            await self._write(
                {"type": "http.response.body", "body": body, "more_body": not is_last}
            )
            self.is_over |= is_last

    async def _write(self, message: Message) -> None:
        self.is_writing, self.last_write = True, self.now()
        try:
            await self._send(message)
        except OSError:
            raise CallerLeft from None
        finally:
            self.is_writing = False
