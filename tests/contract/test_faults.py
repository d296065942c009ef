"""Every fault gives the same error on every stack."""

import dataclasses
import gzip
import socket
import threading
import time
import traceback
from functools import partial

import anyio
import pytest

from svir_adapters.layers import Timeout
from svir_core import Error, Image, Limits, Request

from ..sockets import ANSWER, LAST_CHUNK, STREAM_HEAD, Peer, eventually, framed, replying, response
from ..wire import DONE, chunk, sse, text

pytestmark = pytest.mark.anyio

REQUEST = Request("m").user("Hi")
KEY = "sk-" + "secret"
HELLO = framed(sse(text("Hello")))
EVENTS = "text/event-stream"


async def failure(setup, url, request=REQUEST, **options):
    async with setup.client(url, api_key=KEY, **options) as client:
        with pytest.raises(Error) as caught:
            await client.complete(request)
    error = caught.value
    assert error.__cause__ is error.__context__ is None
    assert KEY not in "".join(traceback.format_exception(error)) + repr(error)
    return error


FAULTS = {
    "closed before the headers": (replying(), "transport", True, None),
    "reset before the headers": (replying(then=Peer.reset), "transport", True, None),
    "closed inside the headers": (replying(STREAM_HEAD[:30]), "transport", True, None),
    "not HTTP": (replying(f"SSH-2.0 {KEY}\r\n\r\n".encode()), "transport", True, None),
    "endless headers": (replying(STREAM_HEAD[:20], b"x" * 500_000), "transport", True, None),
    "cut between chunks": (replying(STREAM_HEAD, HELLO), "truncated_stream", True, None),
    "cut in a chunk": (replying(STREAM_HEAD, HELLO, HELLO[:20]), "truncated_stream", True, None),
    "ended early": (replying(STREAM_HEAD, HELLO, LAST_CHUNK), "truncated_stream", True, None),
    "cut after the finish": (
        replying(STREAM_HEAD, HELLO, framed(sse(chunk("stop")))),
        "truncated_stream",
        True,
        None,
    ),
    "shorter than its length": (
        replying(response(200, sse(text("Hello")), content_type=EVENTS, content_length=999)),
        "truncated_stream",
        True,
        None,
    ),
    "redirect": (replying(response(307, location="/other")), "unsupported", False, 307),
    "HTML": (replying(response(200, b"<p>", content_type="text/html")), "unsupported", False, 200),
    "no content": (replying(b"HTTP/1.1 204 No Content\r\n\r\n"), "unsupported", False, 204),
    "encoded": (
        replying(
            response(200, gzip.compress(ANSWER), content_type=EVENTS, content_encoding="gzip")
        ),
        "unsupported",
        False,
        200,
    ),
    "401 that stalls": (
        replying(response(401, b"{", content_length=99), then=Peer.wait_for_close),
        "authentication",
        False,
        401,
    ),
    "503 that is cut": (replying(response(503, b"{", content_length=99)), "unavailable", True, 503),
    "408": (replying(response(408, connection="close")), "timeout", True, 408),
}


@pytest.mark.parametrize("name", FAULTS)
async def test_each_network_fault_gives_its_error_kind(setup, serve, name):
    handler, kind, retryable, status = FAULTS[name]
    server = serve(handler)
    error = await failure(setup, server.url)
    assert (error.kind, error.retryable, error.status) == (kind, retryable, status)
    assert not error.unsent
    assert len(server.heads) == 1
    if kind == "truncated_stream":
        assert error.partial.text == "Hello"


async def test_a_refused_connection_is_retryable_and_unsent(setup):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        error = await failure(setup, f"http://127.0.0.1:{bound.getsockname()[1]}")
    assert (error.kind, error.retryable, error.unsent) == ("transport", True, True)


async def test_a_malformed_chunk_header_fails_and_keeps_the_text_so_far(setup, serve):
    def handler(peer):
        peer.request()
        peer.send(STREAM_HEAD, HELLO)
        time.sleep(0.2)
        peer.send(b"zz\r\nnonsense\r\n")
        peer.wait_for_close()

    error = await failure(setup, serve(handler).url, idle_timeout=1.5)
    allowed = ["timeout"] if setup.name in ("aiohttp", "sync") else []
    assert error.kind in ["truncated_stream", *allowed]
    assert error.partial.text == "Hello"


@pytest.mark.parametrize("then", ["close", "ignore"])
@pytest.mark.parametrize("secure", [False, True])
async def test_a_413_during_the_upload_is_an_error_and_not_unsent(setup, serve, tls, then, secure):
    def handler(peer):
        peer.head()
        peer.send(response(413, b"Request Entity Too Large"))
        peer.ignore() if then == "ignore" else time.sleep(0.3)

    server = serve(handler, tls.server if secure else None)
    request = Request("m").user(Image.from_bytes(bytes(20_000_000), media_type="image/png"))
    on_httpx = setup.name.startswith("httpx")
    idle = 1 if on_httpx else 60
    error = await failure(setup, server.url, request, idle_timeout=idle, ssl_context=tls.client)
    assert error.kind in ["invalid_request", *(["transport", "timeout"] if on_httpx else [])]
    assert not error.unsent


def endless(first, again, pause):
    def handler(peer):
        peer.request()
        peer.send(STREAM_HEAD, first)
        while True:
            peer.send(framed(again))
            time.sleep(pause)

    return handler


ENDLESS = {
    "keep-alives": (
        endless(framed(sse(chunk(role="assistant"))), b": hi\n\n", 0.01),
        "first_token",
    ),
    "keep-alives after a token": (endless(HELLO, b": hi\n\n", 0.01), "stall"),
    "a flood of comments": (endless(b"", b": hi\n\n" * 500, 0), "total"),
    "a flood of text": (endless(b"", sse(text("x")) * 50, 0), "total"),
    "silence": (replying(STREAM_HEAD, HELLO, then=Peer.wait_for_close), "idle"),
    "no headers": (replying(then=Peer.wait_for_close), "idle"),
}


@pytest.mark.parametrize("name", ENDLESS)
async def test_a_deadline_fires_wherever_the_server_stalls(setup, serve, name):
    handler, timeout = ENDLESS[name]
    server, started = serve(handler), time.monotonic()
    error = await failure(setup, server.url, layers=[getattr(Timeout, timeout)(0.3)])
    assert (error.kind, error.retryable, error.unsent) == ("timeout", True, False)
    assert 0.29 < time.monotonic() - started < 10
    await eventually(lambda: not server.open_connections)


async def test_an_endless_line_hits_the_response_limit(setup, serve):
    server = serve(endless(framed(b"data: "), b"x" * 50_000, 0))
    error = await failure(setup, server.url, limits=Limits(event_bytes=1_000_000))
    assert error.kind == "response_limit"
    await eventually(lambda: not server.open_connections)


@pytest.mark.parametrize("then", [None, Peer.reset])
@pytest.mark.parametrize("secure", [False, True])
async def test_whole_answer_reaches_a_slow_reader_after_an_abrupt_close(
    setup, serve, tls, then, secure
):
    def handler(peer):
        peer.request()
        peer.send(STREAM_HEAD, HELLO)
        time.sleep(0.1)
        peer.send(*[HELLO] * 50, framed(sse(chunk("stop"), DONE)))
        time.sleep(0.1)
        if then:
            then(peer)

    server = serve(handler, tls.server if secure else None)
    client = setup.client(server.url, ssl_context=tls.client)
    async with client, client.stream(REQUEST) as stream:
        await anext(stream)
        await eventually(lambda: not server.open_connections)
        await anyio.sleep(0.05)
        *_, last = [event async for event in stream]
    assert last.completion.text == "Hello" * 51


async def test_reading_resumes_after_a_slow_reader_has_let_the_buffers_fill(setup, serve):
    def handler(peer):
        peer.request()
        peer.send(STREAM_HEAD, *[framed(sse(text("x" * 2000)))] * 1000)
        peer.send(framed(sse(chunk("stop"), DONE)), LAST_CHUNK)

    async with setup.client(serve(handler).url) as client, client.stream(REQUEST) as stream:
        await anyio.sleep(0.1)
        *_, last = [event async for event in stream]
    assert len(last.completion.text) == 2_000_000


async def test_the_end_arrives_after_the_last_chunk_of_a_burst_has_filled_the_buffer(setup, serve):
    """aiohttp pauses when it holds one chunk more than a sixteenth of its buffer's size."""
    has_caught_up = threading.Event()

    def handler(peer):
        peer.request()
        peer.send(STREAM_HEAD, framed(b":\n") * (2**18 // 16), HELLO)
        has_caught_up.wait(20)
        peer.send(HELLO, framed(sse(chunk("stop"), DONE)), LAST_CHUNK)
        peer.wait_for_close()

    client = setup.client(serve(handler).url, idle_timeout=5)
    async with client, client.stream(REQUEST) as stream:
        await anyio.sleep(0.1)
        await anext(stream)
        has_caught_up.set()
        *_, last = [event async for event in stream]
    assert last.completion.text == "HelloHello"


async def test_an_untrusted_certificate_is_unsent_and_not_retryable(setup, serve, tls):
    server = serve(Peer.serve_answers, tls.server)
    error = await failure(setup, server.url)
    assert (error.kind, error.retryable, error.unsent) == ("transport", False, True)
    assert "certificate" in str(error)
    assert not server.heads


async def test_tls_to_a_plain_http_server_is_an_error(setup, serve, tls):
    server = serve(lambda peer: peer.send(response(400)))
    error = await failure(setup, server.url.replace("http", "https"), ssl_context=tls.client)
    assert (error.kind, error.retryable, error.unsent) == ("transport", True, True)


async def test_deadline_in_the_handshake_is_unsent(setup, serve, tls):
    url = serve(Peer.wait_for_close).url.replace("http", "https")
    error = await failure(setup, url, ssl_context=tls.client, layers=[Timeout.total(0.2)])
    assert (error.kind, error.unsent) == ("timeout", True)


async def test_a_file_that_changes_during_the_upload_is_an_error(setup, serve, tmp_path):
    path = tmp_path / "big.png"
    path.write_bytes(bytes(30_000_000))

    def handler(peer):
        peer.head()
        path.write_bytes(b"shorter")
        peer.wait_for_close()

    server = serve(handler)
    error = await failure(setup, server.url, Request("m").user(Image.from_path(path)))
    assert (error.kind, error.retryable) == ("attachment", False)
    assert "big.png" in str(error)
    await eventually(lambda: not server.open_connections)


async def test_a_connect_timeout_is_an_unsent_timeout(setup):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener:
        address = listener.getsockname()
        with socket.create_connection(address):  # fills the queue, so the next one is not answered
            quick = dataclasses.replace(
                setup, transport=partial(setup.transport, connect_timeout=0.1)
            )
            error = await failure(quick, f"http://127.0.0.1:{address[1]}")
    assert (error.kind, error.unsent) == ("timeout", True)
    assert "0.1 s" in str(error)
    with pytest.raises(ValueError, match="connect_timeout"):
        setup.transport(connect_timeout=0)


async def test_a_deadline_that_passes_as_a_chunk_ends(setup, serve):
    def handler(peer):
        peer.request()
        peer.send(STREAM_HEAD, HELLO[:-2])
        is_blocked.wait(30)
        peer.send(HELLO[-2:])
        peer.wait_for_close()

    async def block_the_loop():
        await anyio.sleep(0.05)
        is_blocked.set()
        time.sleep(0.3)

    is_blocked = threading.Event()
    client = setup.client(serve(handler).url, layers=[Timeout.stall(0.2)])
    async with client, client.stream(REQUEST) as stream, anyio.create_task_group() as tasks:
        await anext(stream)
        tasks.start_soon(block_the_loop)
        with pytest.raises(Error, match="timeout"), anyio.fail_after(10):
            await anext(stream)
