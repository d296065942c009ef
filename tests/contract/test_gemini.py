"""Only the end of the body ends Gemini's answer, so every stack must tell an end from a break."""

import pytest

from svir_adapters.layers import Timeout
from svir_core import Error, Request, gemini

from .. import wire
from ..sockets import LAST_CHUNK, STREAM_HEAD, Peer, framed, replying, response

pytestmark = pytest.mark.anyio

REQUEST = Request("m").user("Hi")
BODY = wire.gemini(wire.candidate("Hello"))
BREAKS = {
    "closed": (replying(STREAM_HEAD, framed(BODY)), "truncated_stream"),
    "shorter than its length": (
        replying(response(200, BODY, content_type="text/event-stream", content_length=9999)),
        "truncated_stream",
    ),
    "stalled": (replying(STREAM_HEAD, framed(BODY), then=Peer.wait_for_close), "timeout"),
}


@pytest.mark.parametrize("name", BREAKS)
async def test_a_break_after_a_finish_reason_is_no_finish(setup, serve, name):
    handler, kind = BREAKS[name]
    layers = [Timeout.total(1)] if kind == "timeout" else []
    async with setup.client(serve(handler).url, protocol=gemini.PROTOCOL, layers=layers) as client:
        with pytest.raises(Error) as caught:
            await client.complete(REQUEST)
    assert caught.value.kind == kind
    assert kind == "timeout" or caught.value.partial.text == "Hello"


async def test_the_path_is_sent_as_it_is_escaped_and_the_connection_is_kept(setup, serve):
    heads = []

    def handler(peer):
        for _ in range(2):
            peer.request()
            heads.append((peer.number, peer.server.heads[-1][0]))
            peer.send(STREAM_HEAD, framed(BODY), LAST_CHUNK)

    async with setup.client(serve(handler).url, protocol=gemini.PROTOCOL) as client:
        for _ in range(2):
            assert (await client.complete(REQUEST.replace(model="../a:b?c"))).text == "Hello"
    assert heads[0] == heads[1]
    assert "/models/..%2Fa%3Ab%3Fc:streamGenerateContent?alt=sse " in heads[0][1]
