"""A transport that plays replies and opens no socket."""

from collections.abc import Sequence
from urllib.parse import urlsplit

import anyio

from svir_core import Error
from svir_core._values.checks import header_dict

from .._transport import HttpRequest, HttpResponse
from ._reply import Received
from ._script import Play, Script, Step


class ScriptedTransport:
    """A transport that plays the replies in order, and then repeats the last one.

        transport = ScriptedTransport(Reply("Hello."))
        with SyncClient.openai("http://models.test", transport=transport) as client:
            assert client.complete(Request("my-model").user("Hi")).text == "Hello."

    It opens no socket, and it sleeps on the event loop's clock, so it works under a virtual one.
    A reply may also be a function from a `Received` to a `Reply`. `requests` has every request
    that was received. `models` are the names that `list_models()` returns.
    """

    def __init__(self, *replies: Step, models: Sequence[str] = ("mock",)) -> None:
        self._script = Script(replies, models)
        self.requests = self._script.requests

    async def send(self, request: HttpRequest) -> HttpResponse:
        """Read the request, and begin the reply that is due."""
        body = request.body
        body = body if isinstance(body, bytes) else b"".join([block async for block in body])
        path = urlsplit(request.url)._replace(scheme="", netloc="").geturl()
        play = self._script.play(Received(request.method, path, header_dict(request.headers), body))
        await anyio.sleep(play.reply.delay)
        return _Response(play)

    async def aclose(self) -> None:
        """There is nothing to close."""


class _Response:
    def __init__(self, play: Play) -> None:
        self.status = play.reply.status
        self.headers = play.headers
        self._reply = play.reply
        self._events = iter(play.events)

    async def read(self) -> bytes:
        if event := next(self._events, b""):
            await anyio.sleep(self._reply.pace)
        elif self._reply.cut_after is not None:
            raise Error("transport", "the connection broke during the response, as scripted")
        elif self._reply.stall_after is not None:
            await anyio.sleep_forever()
        return event

    async def aclose(self) -> None:
        """There is nothing to close."""
