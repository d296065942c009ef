"""The WebSocket at `/responses`.

Each message is handed to the gateway as the body of an HTTP request that has the handshake's
headers, and the server-sent events of its response are sent on as messages. So keys, limits,
routing, the log and the metrics cannot differ from those of HTTP.
"""

import json
import re
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

from svir_core import Error
from svir_core.openai_responses import Writer

from .._asgi import Message, Receive, Scope, Send, headers_of
from .._exchange import Exchange
from .._memory import Charge
from .stored import History

_LIFETIME = 3600
# More messages than this close the socket. To stop reading instead would hide a disconnect.
_MOST_WAITING = 1000
_NORMAL, _POLICY_VIOLATION, _SERVICE_RESTART = 1000, 1008, 1012  # codes with which to close
_TOO_OLD = {
    "type": "invalid_request_error",
    "code": "websocket_connection_limit_reached",
    "message": "a connection lasts 60 minutes at most; open a new one",
}

_RunTurn: TypeAlias = Callable[[Receive, Send], Awaitable[Exchange]]
_Waiting: TypeAlias = tuple[bytes, Charge] | Error  # a message, or why it is refused


def as_request(handshake: Scope) -> Scope:
    """Return the scope of a turn: the handshake's, without what is only about the socket."""
    headers = headers_of(handshake)
    betas = re.sub(r"responses_websockets[^,]*,?", "", headers.get("openai-beta", ""))
    headers |= {"openai-beta": betas.strip(", "), "content-length": "", "content-encoding": ""}
    headers = {name: text for name, text in headers.items() if text}
    fields = [(name.encode("latin-1"), text.encode("latin-1")) for name, text in headers.items()]
    return {**handshake, "type": "http", "method": "POST", "headers": fields}


def refusing_send(handshake: Scope, send: Send) -> Send:
    """Return a `send` with which an HTTP response refuses the handshake."""

    async def refuse(message: Message) -> None:
        if "websocket.http.response" in (handshake.get("extensions") or ()):
            await send({**message, "type": f"websocket.{message['type']}"})
        elif message["type"] == "http.response.start":  # this server can only say 403
            await send({"type": "websocket.close"})

    return refuse


class Connection:
    """One socket, whose handshake has passed the gateway's checks.

    new_charge: makes a `Charge` to the caller, for what the connection holds between requests.
    """

    def __init__(self, receive: Receive, send: Send, new_charge: Callable[[], Charge]) -> None:
        self._receive = receive
        self._send = send
        self._new_charge = new_charge
        self._is_closed = anyio.Event()
        self._is_flooded = False
        self._last: tuple[str, Sequence[str]] | None = None  # a response's id, and its history
        self._last_charge = new_charge()

        # Of the current turn.
        self._message: _Waiting | None = None
        self._stream_id = ""  # the field that its events repeat, as JSON
        self._status = 0
        self._headers: dict[str, str] = {}
        self._unsent = bytearray()
        self._error: dict[str, Any] | None = None

    async def serve(self, run_turn: _RunTurn, caller_timeout: float) -> None:
        """Run the turns, and meanwhile keep reading, so as to see the socket close."""
        arrivals, waiting = anyio.create_memory_object_stream[_Waiting](_MOST_WAITING)
        try:
            async with anyio.create_task_group() as tasks:
                # An OSError is how a server says that the socket has closed.
                with suppress(anyio.EndOfStream, OSError):
                    await self._send({"type": "websocket.accept"})
                    tasks.start_soon(self._read_messages, arrivals)
                    if code := await self._run_turns(waiting, run_turn, caller_timeout):
                        with anyio.fail_after(caller_timeout):
                            await self._send({"type": "websocket.close", "code": code})
                tasks.cancel_scope.cancel()
        finally:  # give back all the memory that is still charged
            self._last_charge.release()
            with arrivals, waiting, suppress(anyio.WouldBlock, anyio.EndOfStream):
                while True:
                    self._take_message()
                    self._message = waiting.receive_nowait()

    async def _run_turns(
        self, waiting: MemoryObjectReceiveStream[_Waiting], run_turn: _RunTurn, timeout: float
    ) -> int | None:
        """Return the code with which to close the socket, or None if the caller is gone."""
        too_old_at = anyio.current_time() + _LIFETIME
        while True:
            with anyio.CancelScope(deadline=too_old_at) as clock:
                self._message = await waiting.receive()
            if self._is_closed.is_set():
                break
            if clock.cancelled_caught:
                with anyio.fail_after(timeout):  # which raises an OSError too
                    await self._send_error(400, _TOO_OLD)
                return _NORMAL
            exchange = await run_turn(self._receive_for_turn, self._send_for_turn)
            if exchange.call.outcome in ("left", "unread"):
                break
            with anyio.fail_after(timeout):
                await self._end_turn(exchange)
            if self._headers.get("connection") == "close":  # the gateway is shutting down
                return _SERVICE_RESTART
        return _POLICY_VIOLATION if self._is_flooded else None

    # For a `Turn`.

    def begin_turn(self, body: dict[str, Any]) -> bool:
        """Make a message the body of a streaming request. Say whether it is only a warm-up."""
        if (stream_id := body.pop("stream_id", None)) and isinstance(stream_id, str):
            if len(stream_id) > 256:
                raise Error("invalid_request", "`stream_id` is too long", param="stream_id")
            self._stream_id = f',"stream_id":{json.dumps(stream_id)}'
        if body.pop("type", None) != "response.create":
            raise Error("invalid_request", "`type` must be response.create", param="type")
        body["stream"] = True
        if is_warm_up := body.pop("generate", None) is False:
            body.setdefault("input", [])
        return is_warm_up

    def take(self, id: object) -> History | None:
        """Return the history of the last response and forget it, in case its continuation fails."""
        if not self._last or self._last[0] != id:
            return None
        history = History(self._last[1])
        self.remember("", [])
        return history

    def remember(self, id: str, turns: Sequence[str]) -> None:
        self._last = None
        self._last_charge.release()
        with suppress(Error):  # with no memory free, a continuation is told to start afresh
            self._last_charge.add(sum(map(sys.getsizeof, turns)))
            self._last = (id, turns) if turns else None

    # From messages to requests.

    async def _read_messages(self, arrivals: MemoryObjectSendStream[_Waiting]) -> None:
        with arrivals:
            while (message := await self._receive())["type"] == "websocket.receive":
                if arrivals.statistics().current_buffer_used == _MOST_WAITING:
                    self._is_flooded = True
                    break
                arrivals.send_nowait(self._charged(message.pop("text", None)))
                del message  # or an idle connection would hold its last message
            self._is_closed.set()

    def _charged(self, text: str | None) -> _Waiting:
        if text is None:
            return Error("invalid_request", "a message must be text, and not binary")
        data, charge = text.encode(), self._new_charge()
        try:
            charge.add(len(data))
        except Error as error:
            return error.with_traceback(None)
        return data, charge

    def _take_message(self) -> bytes | Error | None:
        message, self._message = self._message, None
        if not isinstance(message, tuple):
            return message
        message[1].release()  # the request is charged for it from here on
        return message[0]

    async def _receive_for_turn(self) -> Message:
        if isinstance(message := self._take_message(), Error):
            raise message
        if message is not None:
            return {"type": "http.request", "body": message}
        await self._is_closed.wait()
        return {"type": "http.disconnect"}

    # From responses to messages.

    async def _send_for_turn(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._status, self._headers = message["status"], headers_of(message)
            return
        searched = len(self._unsent)
        self._unsent += message["body"]
        if self._status != 200 or not (end := self._unsent.rfind(b"\n", searched) + 1):
            return
        lines = self._unsent[:end].decode().split("\n")
        del self._unsent[:end]
        for line in lines:
            if line == "event: error":
                self._error = {}
            elif not line.startswith("data: {"):
                continue
            elif self._error is None:
                await self._send_event(line.removeprefix("data: "))
            elif not self._error:
                # A client ends the turn at an error, so it would take the `response.failed` that
                # follows for a part of the next turn.
                self._error = json.loads(line.removeprefix("data: "))["error"]

    async def _end_turn(self, exchange: Exchange) -> None:
        self._take_message()  # if the request was refused before its body was read
        if self._status != 200:
            await self._send_error(self._status, json.loads(self._unsent)["error"], self._headers)
        elif self._error and exchange.error:
            status, headers, _ = Writer.error_response(exchange.error)
            await self._send_error(status, self._error, self._headers | headers)
        self._stream_id, self._unsent, self._error = "", bytearray(), None

    async def _send_error(
        self, status: int, error: dict[str, Any], headers: dict[str, str] | None = None
    ) -> None:
        code = error.get("code") or ("invalid_request" if status < 500 else "server_error")
        error = {"param": None, **error, "code": str(code)}  # here a code is required
        advice = {k: v for k, v in (headers or {}).items() if k.startswith(("retry-", "x-s"))}
        event = {"type": "error", "status": status, "error": error, "headers": advice}
        await self._send_event(json.dumps(event, separators=(",", ":")))

    async def _send_event(self, event: str) -> None:
        await self._send({"type": "websocket.send", "text": f"{event[:-1]}{self._stream_id}}}"})
