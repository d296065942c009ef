"""`--record`: writing what went between the caller, the gateway and the backends, without keys.

The caller's side is seen by a wrapper around the ASGI app, and the backends' side by a wrapper
around each client's transport. A call's bytes are kept until it ends, since a key that is to be
removed may be split between two reads. Then they are written to a folder of their own.
"""

import logging
import os
import re
import time
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import anyio
import anyio.to_thread

from svir_core._endpoint import is_key_header
from svir_core.server import find_key, find_route

from ... import Client, HttpRequest, HttpResponse
from ..._client.secrets import REDACTED, Secrets
from ...aiohttp import AiohttpTransport
from ...gateway._asgi import TURN_MIDDLEWARE, Message, Receive, Scope, Send, headers_of

T = TypeVar("T")

# The keys that `svir key` makes, and credentials in a body, such as those for an MCP server.
_KEY_IN_A_BODY = re.compile(
    r'svir-[\w-]{43}|(?P<field>"(?:authorization(?:_token)?|api[_-]?key)"\s*:\s*")(?:[^"\\]|\\.)*+',
    re.IGNORECASE,
)
# A shorter key is a placeholder such as "none" or "ollama", which is also an ordinary word.
_SHORTEST_KEY = 7


@dataclass
class _Side:
    """One HTTP request and its response. `protocol` goes into the name of the response's file."""

    protocol: str | None
    method: str
    url: str
    request_headers: Sequence[tuple[str, str]]
    request: bytearray = field(default_factory=bytearray)
    status: int | None = None
    response_headers: Sequence[tuple[str, str]] = ()
    response: bytearray = field(default_factory=bytearray)


# The sides of the call that is being served: the caller's, and one for each request to a backend.
_sides: ContextVar[list[_Side]] = ContextVar("sides")


class Recorder:
    """Writes each call that has a body into a new folder under `folder`.

    The clients need a `RecordingTransport`. Their keys, and the other `secrets`, are left out.
    """

    def __init__(self, folder: str, clients: Iterable[Client], secrets: Iterable[str]) -> None:
        self._folder = Path(folder)
        self._backend_secrets = [*secrets]
        for client in clients:
            self._backend_secrets += client.endpoint.secrets_in(client.endpoint.headers(None))

    async def serve(
        self, app: Callable[..., Awaitable[T]], scope: Scope, receive: Receive, send: Send
    ) -> T:
        """Run an ASGI app, or one turn of its WebSocket, and record that."""
        if scope["type"] != "http":
            return await app({**scope, TURN_MIDDLEWARE: self.serve}, receive, send)
        headers, route = headers_of(scope), find_route(scope["path"])
        caller = _Side(
            route and route.role.name, scope["method"], scope["path"], [*headers.items()]
        )

        async def recording_receive() -> Message:
            message = await receive()
            caller.request += message.get("body", b"")
            return message

        async def recording_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                caller.status = message["status"]
                caller.response_headers = [*headers_of(message).items()]
            caller.response += message.get("body", b"")
            await send(message)

        _sides.set(sides := [caller])
        try:
            return await app(scope, recording_receive, recording_send)
        finally:
            if caller.request:  # the gateway reads no body from a caller whom it does not admit
                if headers.get("content-encoding", "identity") != "identity":
                    caller.request.clear()  # a key in it could not be found
                key = find_key(headers, scope["query_string"], route and route.role)
                with anyio.CancelScope(shield=True):
                    await anyio.to_thread.run_sync(self._save, sides, key or "")

    def _save(self, sides: list[_Side], callers_key: str) -> None:
        call_id = dict(sides[0].response_headers).get("x-svir-call-id") or os.urandom(8).hex()
        folder = self._folder / f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{call_id}"
        redactor = _Redactor([*self._backend_secrets, callers_key])
        try:
            folder.mkdir(mode=0o700)
            for number, side in enumerate(sides):
                prefix = f"backend-{number}" if number else "caller"
                for name, text in _files_of(side, redactor).items():
                    opener = partial(os.open, mode=0o600)
                    with open(folder / f"{prefix}-{name}", "xb", opener=opener) as file:
                        file.write(text.encode(errors="surrogateescape"))
        except OSError as failure:
            log = logging.getLogger("svir.gateway")
            log.warning("the call %s was not recorded: %s", call_id, failure.strerror)


def _files_of(side: _Side, redactor: "_Redactor") -> dict[str, str]:
    head = [
        f"{side.method} {side.url.partition('?')[0]}",
        *redactor.header_lines(side.request_headers),
        "",
        str(side.status or "no response"),
        *redactor.header_lines(side.response_headers),
    ]
    files = {"headers.txt": redactor.text("\n".join(head) + "\n")}
    files["request.json"] = redactor.text(side.request.decode(errors="surrogateescape"))
    if side.status:
        is_json = side.response.lstrip().startswith((b"{", b"["))
        name = ".".join(filter(None, ["response", side.protocol, "json" if is_json else "sse"]))
        files[name] = redactor.response(side.status, side.response.decode(errors="surrogateescape"))
    return files


class _Redactor:
    """Removes whole keys from any text, and from errors also those that are escaped or cut.

    The second search would change ordinary content too, such as a word before an ellipsis.
    """

    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = sorted((k for k in keys if len(k) >= _SHORTEST_KEY), key=len, reverse=True)
        self._secrets = Secrets(keys)

    def text(self, text: str) -> str:
        for key in self._keys:
            text = text.replace(key, REDACTED)
        return _KEY_IN_A_BODY.sub(rf"\g<field>{REDACTED}", text)

    def response(self, status: int, text: str) -> str:
        return "".join(
            self._secrets.scrub(line) if status >= 300 or '"error"' in line else line
            for line in self.text(text).splitlines(keepends=True)
        )

    def header_lines(self, headers: Sequence[tuple[str, str]]) -> list[str]:
        return [
            f"{name}: {REDACTED if is_key_header(name) or 'cookie' in name.lower() else value}"
            for name, value in self._secrets.scrub_headers(headers)
        ]


class RecordingTransport:
    def __init__(self, protocol: str) -> None:
        self._protocol = protocol
        self._transport = AiohttpTransport()

    async def send(self, request: HttpRequest) -> HttpResponse:
        side = _Side(self._protocol, request.method, request.url, request.headers)
        _sides.get([]).append(side)
        if isinstance(request.body, bytes):
            side.request += request.body
        else:
            request = replace(request, body=_Upload(request.body, side.request))
        response = await self._transport.send(request)
        side.status, side.response_headers = response.status, response.headers
        return _Response(response, side.response)

    async def aclose(self) -> None:
        await self._transport.aclose()


class _Upload:
    """A large body, which is sent in pieces. A transport may start it again from the beginning."""

    def __init__(self, body: AsyncIterable[bytes], copy: bytearray) -> None:
        self._body, self._copy = body, copy

    async def __aiter__(self) -> AsyncIterator[bytes]:
        self._copy.clear()
        async for piece in self._body:
            self._copy += piece
            yield piece


class _Response:
    def __init__(self, response: HttpResponse, copy: bytearray) -> None:
        self._response, self._copy = response, copy
        self.status, self.headers = response.status, response.headers

    async def read(self) -> bytes:
        data = await self._response.read()
        self._copy += data
        return data

    async def aclose(self) -> None:
        await self._response.aclose()
