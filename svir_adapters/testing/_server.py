"""A real HTTP server on loopback that plays replies."""

import socket
import threading
import traceback
from collections.abc import Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Self

from svir_core._values.checks import header_dict

from ._reply import Received
from ._script import Play, Script, Step


class MockServer:
    """An HTTP server that plays the replies in order, and then repeats the last one.

        with MockServer(Reply("Hello.")) as server, SyncClient.openai(server.url) as client:
            assert client.complete(Request("my-model").user("Hi")).text == "Hello."
        assert server.requests[0].json()["model"] == "my-model"

    Use it in `with` or `async with`. It runs in threads of its own, so it serves blocking and async
    code alike. A reply may also be a function from a `Received` to a `Reply`. `requests` has every
    request that was received. `models` are the names that `list_models()` returns. A request for
    embeddings gets vectors made from its texts' words, unless an error or a `body` is due.

    If a reply function raises, as a failed `assert` does, its client loses the connection. The
    traceback goes to standard error at once, and the exception is raised when the block ends.
    """

    def __init__(self, *replies: Step, models: Sequence[str] = ("mock",)) -> None:
        self._script = Script(replies, models)
        self.requests = self._script.requests
        self._server: _Server | None = None

    @property
    def url(self) -> str:
        """The base URL to give a client."""
        if self._server is None:
            raise RuntimeError("a MockServer runs only inside its `with` block")
        return f"http://127.0.0.1:{self._server.server_address[1]}/v1"

    @property
    def in_flight(self) -> int:
        """How many replies are being sent. One ends when it is complete or its client leaves."""
        return len(self._server.playing) if self._server else 0

    def __enter__(self) -> Self:
        self._server = server = _Server(self._script)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        if server := self._server:
            server.shutdown()
            for connection in list(server.connections):
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
            server.server_close()
            # An exception that is leaving the block is most likely an effect of the failure, and
            # stays in the traceback as its context. Ctrl-C and cancellation must go on, though.
            leaving = exc_info[1]
            if server.failures and isinstance(leaving, Exception | None):
                raise server.failures[0]

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *exc_info: object) -> None:
        self.__exit__(*exc_info)


class _Server(ThreadingTCPServer):
    request_queue_size = 1024
    daemon_threads = True

    def __init__(self, script: Script) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.connections: set[socket.socket] = set()
        self.playing: set[object] = set()
        self.failures: list[BaseException] = []  # what the test's reply functions raised

    def process_request(self, request: Any, client_address: Any) -> None:
        self.connections.add(request)
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        self.connections.discard(request)
        super().shutdown_request(request)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        with suppress(OSError):  # the client left
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing, to keep the test's output clean."""

    def do_POST(self) -> None:
        self.close_connection = True  # unless the reply comes to its clean end
        length = int(self.headers.get("content-length", 0))
        if len(body := self.rfile.read(length)) < length:
            return
        request = Received(self.command, self.path, header_dict(self.headers.items()), body)
        self.server.playing.add(self)
        try:
            play = self.server.script.play(request)
        except BaseException as failure:  # pytest.fail() raises no Exception
            self.server.failures.append(failure)
            traceback.print_exception(failure)  # the block may outlast the test, in a fixture
        else:
            self._send(play)
        finally:
            self.server.playing.remove(self)

    do_GET = do_POST

    def _send(self, play: Play) -> None:
        reply = play.reply
        self._wait(reply.delay)
        self.send_response_only(reply.status)
        for name, value in [*play.headers, ("transfer-encoding", "chunked")]:
            self.send_header(name, value)
        self.end_headers()
        for event in play.events:
            self._wait(reply.pace)
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
        if reply.stall_after is not None:
            self._wait(None)
        elif reply.cut_after is None:
            self.wfile.write(b"0\r\n\r\n")
            self.close_connection = False

    def _wait(self, seconds: float | None) -> None:
        """Sleep, but raise as soon as the connection ends."""
        if seconds != 0:
            self.connection.settimeout(seconds)
            with suppress(TimeoutError):
                self.connection.recv(1)
                raise ConnectionAbortedError
            self.connection.settimeout(None)
