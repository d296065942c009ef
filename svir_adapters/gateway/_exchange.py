"""One request's answer: its status, its events, its keep-alives, and every way that it can end."""

import json
import logging
import re
import time
import traceback
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress

import anyio

from svir_adapters import Client, EventStream
from svir_core import Completed, Completion, Error, Repair, Request
from svir_core.server import BaseWriter, ServerRole

from ._asgi import CallerLeft, Receive, Send

_log = logging.getLogger("svir.gateway")

_JSON = {"content-type": "application/json"}
_STREAM = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}
_SECONDS_TO_SAY_GOODBYE = 1
_CALLER_LEFT = 499  # as nginx has it
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_MOST_DROPPED = 32


class Exchange:
    """`role` is that of the caller's protocol, in whose form errors are written."""

    def __init__(self, role: ServerRole, receive: Receive, send: Send) -> None:
        self.action = "-"  # for the log, which must hold no text that the caller chose
        self.headers: dict[str, str] = {}  # beside those of the body
        self._role = role
        self._receive = receive
        self._send = send
        self._tasks = anyio.create_task_group()
        self._write_lock = anyio.Lock(fast_acquire=True)  # keep-alives are sent by another task
        self._writer: BaseWriter | None = None  # of a stream
        self._unsent: list[bytes] = []
        self._last_write = 0.0
        self._status: int | None = None  # once it is sent
        self._is_over = False  # all is sent, or the caller has left
        self._outcome = ""

    async def run(self, serve: Callable[[], Awaitable[None]]) -> None:
        """Call `serve`, which answers through this exchange. However it ends, the caller hears."""
        began = time.monotonic()
        try:
            async with self._tasks:
                try:
                    await self._serve(serve)
                except CallerLeft:
                    self._note_leaving()
                self.stop()
        finally:
            if not self._is_over:  # it was stopped, or cancelled by a server that shuts down
                with anyio.move_on_after(_SECONDS_TO_SAY_GOODBYE, shield=True):
                    await self._fail_unless_left(
                        Error("unavailable", "the gateway is shutting down")
                    )
            if not self._status:
                await self._answer_nobody()
            fields = self._role.name, self.action, self._status or "-", self._outcome
            _log.info("%s %s %s %s %.3f s", *fields, time.monotonic() - began)

    def stop(self) -> None:
        self._tasks.cancel_scope.cancel()

    def watch_caller(self) -> None:
        """From now on, stop when the caller leaves. The body must have been read."""
        self._tasks.start_soon(self._wait_for_leaving)

    # Answering.

    async def send_json(self, value: object) -> None:
        self._outcome = "ok"
        await self._send_whole(200, _JSON, json.dumps(value, separators=(",", ":")).encode())

    async def send_whole(self, client: Client, request: Request, writer: BaseWriter) -> None:
        try:
            completion = await client.complete(request)
        except Error as error:
            raise without_secrets(error) from None
        self._note_adjustments(completion.adjustments)
        self._note_answer(completion)
        await self._send_whole(200, _JSON, writer.whole(completion))

    async def send_stream(
        self, client: Client, request: Request, writer: BaseWriter, keep_alive: float
    ) -> None:
        self._writer, self._last_write = writer, anyio.current_time()
        self._tasks.start_soon(self._keep_alive, writer, keep_alive)
        try:
            async with client.stream(request, parts=True) as stream:
                self._note_adjustments(stream.adjustments)
                self._unsent.append(writer.start())
                await self._flush(is_last=False)
                await self._relay(stream, writer)
        except Error as error:
            raise without_secrets(error) from None

    async def _relay(self, stream: EventStream, writer: BaseWriter) -> None:
        """All the events of one read go out in one write, and the next read waits for it."""
        async for event in stream:
            if type(event) is Completed:
                self._note_answer(event.completion)
            self._unsent.append(writer.push(event))
            if not stream.has_pending:
                await self._flush(is_last=writer.is_done)
                if writer.is_done and type(event) is not Completed:
                    return  # the protocol could not carry a part, and the error has been written

    def _note_adjustments(self, names: Sequence[str]) -> None:
        if names:
            self.headers["x-svir-dropped"] = _listed(names)

    def _note_answer(self, completion: Completion) -> None:
        if completion.cut_calls and Repair.CUT_ARGUMENTS in completion.repairs:
            raise Error("truncated_stream", "the backend ended its answer inside a tool call")
        self._outcome = completion.finish
        if usage := completion.usage:
            self._outcome += f" in={usage.input} out={usage.output}"

    # Ending.

    async def _serve(self, serve: Callable[[], Awaitable[None]]) -> None:
        try:
            await serve()
        except CallerLeft:
            raise
        except Error as error:
            await self._fail(error)
        except Exception as failure:  # of the operator's own function or layer
            # Not its message, which may quote the request.
            where = "".join(traceback.format_tb(failure.__traceback__))
            _log.error("a call raised %s at:\n%s", type(failure).__name__, where.rstrip())
            await self._fail(Error("config", "the gateway failed; its log says where"))

    async def _fail(self, error: Error) -> None:
        if self._is_over:
            return
        self._outcome = error.kind
        async with self._write_lock:  # a keep-alive may be sending the status just now
            writer, self._writer = self._writer, None
        if writer and self._status:
            self._unsent.append(writer.push(error))
            await self._flush(is_last=True)
        elif not self._status:
            await self._send_whole(*self._role.Writer.error_response(error))

    async def _fail_unless_left(self, error: Error) -> None:
        try:
            await self._fail(error)
        except CallerLeft:
            self._note_leaving()

    async def _answer_nobody(self) -> None:
        """Middleware around the app takes it for a fault if no response comes at all."""
        with suppress(OSError), anyio.move_on_after(_SECONDS_TO_SAY_GOODBYE, shield=True):
            await self._send({"type": "http.response.start", "status": _CALLER_LEFT, "headers": []})
            await self._send({"type": "http.response.body"})

    async def _wait_for_leaving(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self._note_leaving()

    def _note_leaving(self) -> None:
        # A server also says "disconnect" once the response is whole. To stop then would cost the
        # backend's connection, which is being put back.
        if not self._is_over:
            self._is_over, self._outcome = True, "left"
            self.stop()

    # Writing.

    async def _keep_alive(self, writer: BaseWriter, seconds: float) -> None:
        while True:
            await anyio.sleep_until((last_write := self._last_write) + seconds)
            if writer.is_done or not self._writer:
                return
            if self._last_write == last_write:
                self._last_write = anyio.current_time()
                self._unsent.append(writer.keep_alive())
                try:
                    await self._flush(is_last=False)
                except CallerLeft:
                    self._note_leaving()

    async def _flush(self, *, is_last: bool) -> None:
        if self._status and not (is_last or any(self._unsent)):  # a piece of a call, say
            self._unsent.clear()
            return
        async with self._write_lock:
            if not self._status:
                await self._send_status(200, _STREAM)
            body = b"".join(self._unsent)
            self._unsent.clear()
            await self._send_body(body, is_last)
            self._last_write = anyio.current_time()

    async def _send_whole(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        await self._send_status(status, {**headers, "content-length": str(len(body))})
        await self._send_body(body, is_last=True)

    async def _send_status(self, status: int, headers: Mapping[str, str]) -> None:
        fields = [(n.encode(), v.encode()) for n, v in {**headers, **self.headers}.items()]
        self._status = status
        try:
            await self._send({"type": "http.response.start", "status": status, "headers": fields})
        except OSError:
            raise CallerLeft from None

    async def _send_body(self, body: bytes, is_last: bool) -> None:
        if self._is_over:
            return
        try:
            await self._send({"type": "http.response.body", "body": body, "more_body": not is_last})
        except OSError:
            raise CallerLeft from None
        self._is_over |= is_last


def without_secrets(error: Error) -> Error:
    """The caller cannot fix the backend's key, and the backend's message may quote that key."""
    if error.kind == "authentication" or error.status == 401:
        what = (
            "denied the gateway access" if error.status == 403 else "refused the gateway's own key"
        )
        return Error("server", f"the backend {what}")
    return error


def _listed(names: Iterable[str]) -> str:
    """The caller chose these names, so only a few plain ones get into a header."""
    plain = sorted({name if _PLAIN_NAME.fullmatch(name) else "other" for name in names})
    return ", ".join(plain if len(plain) <= _MOST_DROPPED else [*plain[:_MOST_DROPPED], "..."])
