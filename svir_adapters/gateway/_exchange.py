"""Answering one request: the status, the events, the keep-alives, and every way that it can end."""

import json
import logging
import time
import traceback
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress

import anyio
import anyio.lowlevel

from svir_adapters import Client, EventStream
from svir_core import Completed, Completion, Error, Repair, Request
from svir_core.server import BaseWriter, ServerRole

from .._native import call_at, spawn, timekeeping
from ._asgi import CallerLeft, Receive, Send
from ._calls import CallRecord, current_call, note_error
from ._names import for_a_header, for_the_log
from ._response import Response

_log = logging.getLogger("svir.gateway")

_JSON = {"content-type": "application/json"}
_STREAM = {
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}
_SECONDS_TO_SAY_GOODBYE = 1
_CALLER_LEFT = 499  # nginx's status for this


class Exchange:
    """One request and its response.

    role: that of the caller's protocol, in whose form errors are written.
    keep_alive, caller_timeout: the `Gateway`'s options.
    before_last_event: if set, it is awaited once the writer has the whole answer, and before the
        end of that is sent.
    error: what the request failed with, if it did.
    """

    def __init__(
        self,
        role: ServerRole,
        receive: Receive,
        send: Send,
        *,
        keep_alive: float,
        caller_timeout: float,
    ) -> None:
        self.call = CallRecord(role.name)  # it must hold no text that the caller chose
        self.response = Response(send, self.call)
        self.before_last_event: Callable[[], Awaitable[None]] | None = None
        self.error: Error | None = None
        self._began = time.monotonic()
        self._role = role
        self._receive = receive
        self._keep_alive = keep_alive
        self._caller_timeout = caller_timeout
        self._scope = timekeeping()[1]()
        self._is_stopped = False
        self._abandoned_as: str | None = None  # the outcome, even if an answer comes after all
        # The functions that cancel the timer and the tasks which work beside `run`, by their jobs.
        self._helpers: dict[str, Callable[[], object]] = {}
        # Set while another task sends a keep-alive. A lock would cost time in every write.
        self._keep_alive_sent: anyio.Event | None = None
        self._writer: BaseWriter | None = None  # set while the response is a stream
        self._stream: EventStream | None = None  # and this once the backend has answered
        self._unsent: list[bytes] = []

    async def run(self, serve: Callable[[], Awaitable[None]]) -> None:
        """Run `serve`, which answers through this exchange. If it fails, send the error."""
        token = current_call.set(self.call)
        self._check_writes()
        try:
            with self._scope:
                try:
                    await serve()
                except CallerLeft:
                    raise
                except Exception as failure:
                    await self._fail(failure if isinstance(failure, Error) else _logged(failure))
        except CallerLeft:
            self._abandon("left")
        finally:
            for cancel in self._helpers.values():
                cancel()
            self._helpers.clear()  # they refer to this object, which holds the request
            # It was stopped or cancelled for a shutdown, or a keep-alive's write has yet to end.
            if not self.response.is_over or self._keep_alive_sent:
                with anyio.move_on_after(_SECONDS_TO_SAY_GOODBYE, shield=True):
                    try:
                        await self._fail(Error("unavailable", "the gateway is shutting down"))
                    except CallerLeft:
                        self._abandon("left")
            current_call.reset(token)
            self.call.status = self.response.status
            self.call.outcome = self._abandoned_as or self.call.outcome
            self.call.seconds = time.monotonic() - self._began
            if not self.response.status:
                await self._answer_nobody()

    def stop(self) -> None:
        self._is_stopped = True
        self._scope.cancel()

    def answer_as(self, role: ServerRole) -> None:
        """Change the caller's protocol, for a path that several protocols share."""
        self._role, self.call.protocol = role, role.name

    def watch_caller(self) -> None:
        """From now on, stop when the caller disconnects. The body must have been read."""
        self._helpers["disconnect"] = spawn(self._wait_for_disconnect)

    # Answering.

    async def send_json(self, value: object) -> None:
        await self.send_encoded_json(json.dumps(value, separators=(",", ":")).encode())

    async def send_encoded_json(self, body: bytes, adjustments: Sequence[str] = ()) -> None:
        self.call.outcome = "ok"
        self._add_headers(adjustments, {})
        await self.response.send_whole(200, _JSON, body)

    async def complete(self, answer: Callable[[], Awaitable[Completion]]) -> Completion:
        """Get a whole answer, and note what the headers and the log are to say of it."""
        try:
            completion = await answer()
        except Error as error:
            raise for_the_caller(error) from None
        self._add_headers(completion.adjustments, completion.headers)
        self._note_answer(completion)
        if (timing := completion.timing) and not self.call.is_cache_hit:
            generating = timing.last_delta - timing.first_delta
            self.call.first_token = time.monotonic() - self._began - generating
        return completion

    async def send_at_once(
        self, answer: Callable[[], Awaitable[Completion]], writer: BaseWriter, is_stream: bool
    ) -> None:
        """Send an answer once all of it is there. Until then, a stream has only keep-alives."""
        if is_stream:
            self._begin_stream(writer)
            await self._push_last(writer, Completed(await self.complete(answer)))
            if writer.error:
                raise writer.error
            await self._flush(is_last=True)
        else:
            body = writer.whole(await self.complete(answer))
            if self.before_last_event:
                await self.before_last_event()
            await self.response.send_whole(200, _JSON, body)

    async def send_stream(self, client: Client, request: Request, writer: BaseWriter) -> None:
        self._begin_stream(writer)
        try:
            async with client.stream(request, parts=True) as stream:
                self._add_headers(stream.adjustments, dict(stream.headers))
                self._stream = stream
                await self._flush(is_last=False)  # the status; the ids come with the first event
                try:
                    await self._relay(stream, writer)
                finally:  # an answer that was cut or abandoned has used tokens too
                    if not self.call.usage:
                        self.call.usage = stream.partial.usage
        except Error as error:
            raise for_the_caller(error) from None

    def _begin_stream(self, writer: BaseWriter) -> None:
        self._writer, self.response.last_write = writer, self.response.now()
        self._stream_headers = {"content-type": writer.framing.content_type, **_STREAM}

    async def _push_last(self, writer: BaseWriter, completed: Completed) -> None:
        events = writer.push(completed)
        if self.before_last_event and not writer.error:
            # Even a shutdown waits for this, since the writer can no longer write an error.
            with anyio.CancelScope(shield=True):
                await self.before_last_event()
        self._unsent.append(events)

    async def _relay(self, stream: EventStream, writer: BaseWriter) -> None:
        """All the events of one read go out in one write, and the next read waits for it."""
        call = self.call
        async for event in stream:
            if call.first_token is None:
                call.first_token = time.monotonic() - self._began
            if type(event) is Completed:
                self._note_answer(event.completion)
                await self._push_last(writer, event)
            elif stream.has_pending:
                self._unsent.append(writer.push(event, *stream.take_pending()))
                if stream.has_pending:
                    continue
            else:
                self._unsent.append(writer.push(event))
            if (is_last := writer.is_done) and writer.error:
                raise writer.error  # the protocol cannot carry the answer; `_fail` sends the rest
            await self._flush(is_last=is_last)
            if is_last:
                return

    async def _flush(self, *, is_last: bool, is_keep_alive: bool = False) -> None:
        """Write what is unsent, after the status if that has not gone yet."""
        response, unsent = self.response, self._unsent
        if response.status and not (is_last or any(unsent)):
            unsent.clear()  # the writer is holding events back, or its framing has no keep-alive
            return
        if self._is_stopped:  # under a flood nothing else waits, and so nothing can be cancelled
            await anyio.lowlevel.checkpoint()
        while self._keep_alive_sent and not is_keep_alive:
            await self._keep_alive_sent.wait()
        if not response.status:
            await response.send_status(200, self._stream_headers)
        body = b"".join(unsent)
        unsent.clear()
        await response.send_body(body, is_last)

    def _add_headers(self, adjustments: Sequence[str], of_answer: Mapping[str, str]) -> None:
        self.response.headers |= self._role.Writer.response_headers(of_answer)
        if adjustments:
            self.response.headers["x-svir-dropped"] = for_a_header(adjustments)
            self.call.adjustments = for_the_log(adjustments)
        if of_answer.get("x-svir-cache") == "hit":
            self.response.headers["x-svir-cache"] = "hit"
            self.call.is_cache_hit = True

    def _note_answer(self, completion: Completion) -> None:
        self.call.usage = completion.usage
        if completion.cut_calls and Repair.CUT_ARGUMENTS in completion.repairs:
            raise Error("truncated_stream", "the backend ended its answer inside a tool call")
        self.call.outcome = completion.finish.value
        if completion.adjustments:  # there may be more than were known when the stream began
            self.call.adjustments = for_the_log(completion.adjustments)

    # Watching the caller.

    async def _wait_for_disconnect(self) -> None:
        with suppress(Exception):  # a server that cannot be read from has lost the caller too
            while (await self._receive())["type"] != "http.disconnect":
                pass
        # A server also reports a disconnect once it has the whole response, and Hypercorn does so
        # before the last write returns. Cancelling that write would leave its connection hanging.
        if not self.response.is_ending:
            self._abandon("left")

    def _check_writes(self) -> None:
        """Give up on a caller who has stopped reading, and keep a quiet stream alive.

        A timeout around each write would cost a timer for every event. One timer instead rings
        when either could next be due, and this then looks at the time of the latest write.
        """
        response, now = self.response, self.response.now()
        allowed = self._caller_timeout if response.is_writing else self._keep_alive
        wait = min(self._keep_alive, self._caller_timeout)
        if (left := response.last_write + allowed - now) > 0:
            wait = min(wait, left)
        elif response.is_writing:
            self._abandon("unread")
        elif self._writer and not self._keep_alive_sent:
            # This is a task of its own, since that write may block as well.
            self._helpers["keep-alive"] = spawn(self._send_keep_alive)
        self._helpers["timer"] = call_at(now + wait, self._check_writes)

    async def _send_keep_alive(self) -> None:
        writer, response = self._writer, self.response
        if not writer or writer.is_done or response.is_writing or self._keep_alive_sent:
            return
        self._keep_alive_sent = sent = anyio.Event()
        try:
            self._unsent.append(writer.keep_alive(self._stream.opening if self._stream else None))
            await self._flush(is_last=False, is_keep_alive=True)
        except Exception:  # however the write failed, nothing more can be written
            self._abandon("left")
        finally:
            self._keep_alive_sent = None
            sent.set()

    def _abandon(self, outcome: str) -> None:
        """Stop the backend's request, and write nothing more."""
        # Stopping after a complete response would close the backend's connection, which is just
        # being returned to its pool.
        if not self.response.is_over:
            self.response.is_over, self._abandoned_as = True, outcome
            self.stop()

    # Failing.

    async def _fail(self, error: Error) -> None:
        # The frames hold this object, so the request would stay in memory in a reference cycle.
        error.__traceback__ = error.__context__ = None
        if not self.response.is_over:
            self.error = error
            note_error(self.call, error)
        while self._keep_alive_sent:  # it may be sending the status just now
            await self._keep_alive_sent.wait()
        if self.response.is_over:
            return
        writer, self._writer = self._writer, None
        if writer and self.response.status:
            self._unsent.append(writer.push(error))
            await self._flush(is_last=True)
        elif not self.response.status:
            await self.response.send_whole(*self._role.Writer.error_response(error))

    async def _answer_nobody(self) -> None:
        """Middleware around the app reports an error if there is no response at all."""
        self.response.is_over = False
        # A server may have taken a status whose write was cancelled, and then refuses this one.
        with suppress(Exception), anyio.move_on_after(_SECONDS_TO_SAY_GOODBYE, shield=True):
            await self.response.send_whole(_CALLER_LEFT, {}, b"")


def _logged(failure: Exception) -> Error:
    """Log what the operator's own function or layer raised, and return an error for the caller."""
    where = "".join(traceback.format_tb(failure.__traceback__))
    # Its message is not logged, because it may quote the request.
    _log.error("a request raised %s at:\n%s", type(failure).__name__, where.rstrip())
    return Error("config", "the gateway failed; its log says where")


def for_the_caller(error: Error) -> Error:
    """Turn a backend's 401 or 403 into a 502, or the caller would take it to be about its own key.

    The client has already removed the operator's secrets from the error.
    """
    if error.kind == "authentication" or error.status == 401:
        if error.status == 403:
            return Error("server", "the backend denied the gateway access")
        return Error("server", "the backend refused the gateway's own key")
    if error.status == 403 and error.kind != "context_overflow":  # an overflow is always a 400
        message, wait = error.server_message, error.retry_after
        return Error("server", error.detail, server_message=message, retry_after=wait)
    return error
