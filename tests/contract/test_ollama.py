"""Lines of JSON on every stack: they arrive as they come, and a break is never an end."""

import pytest

from svir_core import Error, Request

from .. import wire
from ..sockets import LAST_CHUNK, STREAM_HEAD, framed, replying

pytestmark = pytest.mark.anyio

REQUEST = Request("m").user("Hi")
HEAD = STREAM_HEAD.replace(b"text/event-stream", b"application/x-ndjson")
FIRST = wire.lines(wire.said("Hello"))


@pytest.mark.parametrize("ending", [b"", LAST_CHUNK], ids=["broken", "ended"])
async def test_a_stream_without_its_last_line_is_cut(setup, serve, ending):
    server = serve(replying(HEAD, framed(FIRST) + ending))
    async with setup.client(server.url, protocol="ollama") as client:
        with pytest.raises(Error) as caught:
            await client.complete(REQUEST)
    assert (caught.value.kind, caught.value.partial.text) == ("truncated_stream", "Hello")


async def test_lines_that_span_chunks_are_read_strictly_and_the_connection_is_kept(setup, serve):
    connections = []

    def handler(peer):
        for _ in range(2):
            peer.request()
            connections.append(peer.number)
            peer.send(HEAD, framed(FIRST[:9]), framed(FIRST[9:] + wire.ollama()), LAST_CHUNK)

    async with setup.client(serve(handler).url, protocol="ollama", mode="strict") as client:
        for _ in range(2):
            assert (await client.complete(REQUEST)).text == "Hello"
    assert connections[0] == connections[1]
