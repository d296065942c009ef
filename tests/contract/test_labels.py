"""A lenient client goes by a successful response's first bytes, whatever its content type."""

import json

import pytest

from svir_adapters.layers import Retry, Timeout
from svir_core import Error, Limits, Request

from ..sockets import ANSWER, LAST_CHUNK, Peer, eventually, framed, replying, response

pytestmark = pytest.mark.anyio

REQUEST = Request("m").user("Hi")
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ntransfer-encoding: chunked\r\n\r\n"
CHOICE = {"index": 0, "message": {"content": "Hello there."}, "finish_reason": "stop"}
WHOLE = json.dumps({"object": "chat.completion", "choices": [CHOICE]}, indent=1).encode()
BUSY = b'{"error": {"type": "overloaded_error", "message": "Busy"}}'


def in_pieces(body, size):
    return b"".join(framed(body[n : n + size]) for n in range(0, len(body), size))


async def failure(setup, url, **options):
    async with setup.client(url, **options) as client:
        with pytest.raises(Error) as caught:
            async with client.stream(REQUEST):
                pytest.fail("the stream opened")
    return caught.value


@pytest.mark.parametrize("body", [ANSWER, WHOLE], ids=["stream", "whole"])
@pytest.mark.parametrize("before", [b"", b"\xef\xbb\xbf", b"\n\n\n"])
async def test_an_answer_with_the_wrong_content_type_is_read(setup, serve, body, before):
    def handler(peer):
        for size in 1, 9999:
            peer.request()
            peer.send(HEAD, in_pieces(before + body, size), LAST_CHUNK)

    server = serve(handler)
    async with setup.client(server.url) as client:
        for _ in range(2):
            assert (await client.complete(REQUEST)).text == "Hello there."
    assert len(server.peers) == 1


async def test_retry_covers_an_error_under_a_200(setup, serve):
    def handler(peer):
        for body in BUSY, WHOLE:
            peer.request()
            peer.send(response(200, body))

    async with setup.client(serve(handler).url, layers=[Retry.transient(1, backoff=0)]) as client:
        assert (await client.complete(REQUEST)).text == "Hello there."


@pytest.mark.parametrize(
    ("sent", "options", "kind", "status"),
    [
        (framed(b"<html>") + LAST_CHUNK, {}, "unsupported", 200),
        (framed(b" ") + LAST_CHUNK, {}, "unsupported", 200),
        (framed(b'{"status": "ok"}') + LAST_CHUNK, {}, "unsupported", 200),
        (framed(WHOLE) + LAST_CHUNK, {"mode": "strict"}, "unsupported", 200),
        (framed(BUSY), {"idle_timeout": 1}, "unavailable", 200),
        (framed(WHOLE[:30]), {"idle_timeout": 0.3}, "timeout", None),
        (framed(WHOLE[:30]), {"layers": [Timeout.first_token(0.3)]}, "timeout", None),
        (framed(WHOLE), {"limits": Limits(event_bytes=50)}, "response_limit", None),
        (framed(b" " * 99), {"limits": Limits(wire_bytes=50)}, "response_limit", None),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_a_body_that_is_not_an_answer_fails_before_the_stream_opens(
    setup, serve, sent, options, kind, status
):
    server = serve(replying(HEAD, sent, then=Peer.wait_for_close))
    error = await failure(setup, server.url, **options)
    assert (error.kind, error.status, error.unsent) == (kind, status, False)
    await eventually(lambda: not server.open_connections)


async def test_a_truncated_non_streamed_answer_is_an_error(setup, serve):
    error = await failure(setup, serve(replying(HEAD, framed(WHOLE[:30]))).url)
    assert (error.kind, error.retryable) == ("truncated_stream", True)
    assert error.headers["content-type"] == "application/json"


async def test_send_trusts_the_content_type(setup, serve):
    async with setup.client(serve(replying(HEAD, framed(ANSWER), LAST_CHUNK)).url) as client:
        with pytest.raises(Error, match="unsupported"):
            async with client.send(REQUEST):
                pass
