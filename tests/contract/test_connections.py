"""What is sent, and when connections are opened, kept and closed."""

import json
import os
import socket
import threading
import time
from base64 import b64encode

import anyio
import pytest

from svir_core import Completed, Error, Image, Request, TextDelta, TextFile

from ..sockets import (
    ANSWER,
    LAST_CHUNK,
    STREAM_HEAD,
    Peer,
    eventually,
    framed,
    replying,
    response,
    sockets_to,
)
from ..wire import sse, text

pytestmark = pytest.mark.anyio

REQUEST = Request("m").user("Hi")
LARGE = Request("m").user(Image.from_bytes(bytes(20_000_000), media_type="image/png"))


@pytest.mark.parametrize("secure", [False, True])
async def test_fifty_calls_use_one_connection(setup, serve, tls, secure):
    server = serve(Peer.serve_answers, tls.server if secure else None)
    async with setup.client(server.url, ssl_context=tls.client) as client:
        for _ in range(50):
            assert (await client.complete(REQUEST)).text == "Hello there."
    assert len(server.peers) == 1
    await eventually(lambda: not server.open_connections)


async def test_the_request_is_the_same_on_every_stack(setup, serve, tmp_path):
    def handler(peer):
        while True:
            peer.request()
            cookie = b"\r\nSet-Cookie: a=b\r\nX-Long: " + b"x" * 20_000 + b"\r\n\r\n"
            head = STREAM_HEAD.replace(b"\r\n\r\n", cookie)
            peer.send(b"HTTP/1.1 103 Early Hints\r\n\r\n", head, framed(ANSWER), LAST_CHUNK)

    (tmp_path / "a.png").write_bytes(image := os.urandom(500_001))
    (tmp_path / "b.txt").write_text(notes := 'é😀"\\\x00' * 50_000, encoding="utf-8")
    files = Image.from_path(tmp_path / "a.png"), TextFile.from_path(tmp_path / "b.txt")
    server = serve(handler)
    url = f"http://localhost:{server.port}/a%2Fb?api-version=1%202"
    async with setup.client(url, api_key="k") as client:
        await client.complete(REQUEST)
        async with client.stream(Request("m").user(*files)) as stream:
            assert (stream.status, dict(stream.headers)["set-cookie"]) == (200, "a=b")

    line, headers = server.heads[1]
    assert line == "POST /a%2Fb/v1/chat/completions?api-version=1%202 HTTP/1.1"
    assert headers == {
        "host": f"localhost:{server.port}",
        "accept": "text/event-stream",
        "accept-encoding": "identity",
        "authorization": "Bearer k",
        "content-length": str(len(server.bodies[1])),
        "content-type": "application/json",
        "user-agent": "svir",
    }
    picture, file = json.loads(server.bodies[1])["messages"][0]["content"]
    assert picture["image_url"]["url"].endswith("," + b64encode(image).decode())
    assert notes in file["text"]


async def test_relaying_and_listing_models_share_one_connection(setup, serve):
    def handler(peer):
        peer.request()
        peer.send(response(200, b'{"data": [{"id": "m"}]}'))
        peer.serve_answers()

    server = serve(handler)
    async with setup.client(server.url) as client:
        assert [model.id for model in await client.list_models()] == ["m"]
        async with client.send(REQUEST) as stream:
            assert b"".join([data async for data in stream]) == ANSWER
    assert server.heads[0][0] == "GET /v1/models HTTP/1.1"
    assert len(server.peers) == 1


async def test_an_answer_is_not_held_up_by_a_body_that_never_ends(setup, serve):
    server = serve(replying(STREAM_HEAD, framed(ANSWER), then=Peer.wait_for_close))
    async with setup.client(server.url) as client:
        with anyio.fail_after(10):
            assert (await client.complete(REQUEST)).text == "Hello there."
        await eventually(lambda: not server.open_connections)


async def test_two_hundred_streams_at_once(setup, serve):
    everyone = threading.Barrier(200)

    def handler(peer):
        peer.request()
        everyone.wait(60)
        peer.answer()

    texts = []

    async def call():
        texts.append((await client.complete(REQUEST)).text)

    async with setup.client(serve(handler).url) as client, anyio.create_task_group() as tasks:
        for _ in range(200):
            tasks.start_soon(call)
    assert texts == ["Hello there."] * 200


async def test_descriptors_do_not_grow(setup, serve):
    server = serve(replying(STREAM_HEAD, framed(sse(text("a")) * 3), then=Peer.wait_for_close))
    async with setup.client(server.url) as client:
        for _ in range(30):
            async with client.stream(REQUEST) as stream:
                assert await anext(stream) == TextDelta("a")
            assert sockets_to(server.port) == 0
        async with client.stream(REQUEST):
            assert sockets_to(server.port) == 1  # which shows that the count can tell
        await eventually(lambda: not server.open_connections)


FAREWELLS = {
    "closes while idle": lambda peer: None,
    "closes as the request comes": Peer.request,
    "resets as the request comes": lambda peer: (peer.request(), peer.reset()),
    "says 408 while idle": lambda peer: (
        time.sleep(0.02),
        peer.send(response(408, connection="close")),
        peer.wait_for_close(),
    ),
}


@pytest.mark.parametrize("farewell", FAREWELLS)
@pytest.mark.parametrize("blocked", [0, 0.05])
async def test_a_request_succeeds_after_its_pooled_connection_goes_stale(
    setup, serve, farewell, blocked
):
    server = serve(replying(STREAM_HEAD, framed(ANSWER), LAST_CHUNK, then=FAREWELLS[farewell]))
    async with setup.client(server.url) as client:
        for _ in range(4):
            assert (await client.complete(REQUEST)).text == "Hello there."
            time.sleep(blocked)  # the event loop sees nothing meanwhile


async def test_a_connection_that_listed_the_models_may_be_stale(setup, serve):
    def handler(peer):
        peer.request()
        if peer.number:
            peer.answer()
        else:
            peer.send(response(200, b'{"data": []}', **{f"x_{n}": n for n in range(200)}))
            peer.request()

    async with setup.client(serve(handler).url) as client:
        await client.list_models()
        assert (await client.complete(REQUEST)).text == "Hello there."


async def test_a_request_that_may_have_arrived_is_not_unsent(setup, serve):
    def handler(peer):
        peer.request()
        peer.answer()
        peer.request()
        peer.server.stop_listening()

    async with setup.client(serve(handler).url) as client:
        await client.complete(REQUEST)
        with pytest.raises(Error, match="could not connect") as caught:
            await client.complete(REQUEST)
    assert not caught.value.unsent


async def test_a_new_connection_that_dies_is_not_tried_again(setup, serve):
    def handler(peer):
        peer.request()
        if peer.number == 0:
            peer.answer()
            peer.request()

    server = serve(handler)
    async with setup.client(server.url) as client:
        await client.complete(REQUEST)
        with pytest.raises(Error) as caught:
            await client.complete(REQUEST)
    assert (caught.value.kind, caught.value.unsent) == ("transport", False)
    assert len(server.heads) == 3


async def test_a_reply_that_began_is_not_asked_for_again(setup, serve):
    def handler(peer):
        peer.request()
        peer.answer()
        peer.request()
        peer.send(STREAM_HEAD[:30])

    server = serve(handler)
    async with setup.client(server.url) as client:
        await client.complete(REQUEST)
        if setup.name.startswith("httpx"):  # which cannot tell half a head from none
            assert (await client.complete(REQUEST)).text == "Hello there."
        else:
            with pytest.raises(Error, match="transport"):
                await client.complete(REQUEST)
            assert len(server.heads) == 2


async def test_an_upload_that_advances_is_not_idle(setup, serve):
    def handler(peer):
        peer.request(pause=0.006)
        peer.answer()

    async with setup.client(serve(handler).url, idle_timeout=2) as client:
        started = time.monotonic()
        assert (await client.complete(LARGE)).text == "Hello there."
    assert time.monotonic() - started > 2


PHASES = {
    "handshake": (Peer.ignore, REQUEST, lambda server: server.peers),
    "upload": (lambda peer: (peer.head(), peer.ignore()), LARGE, lambda server: server.heads),
    "headers": (replying(then=Peer.ignore), REQUEST, lambda server: server.bodies),
    "body": (
        replying(STREAM_HEAD, framed(sse(text("a"))), then=Peer.ignore),
        REQUEST,
        lambda server: server.bodies,
    ),
}


@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize("phase", PHASES)
async def test_cancellation_closes_the_socket(setup, serve, tls, phase, secure):
    handler, request, is_reached = PHASES[phase]
    server = serve(handler, tls.server if secure and phase != "handshake" else None)
    url = server.url.replace("http:", "https:") if secure else server.url
    async with setup.client(url, ssl_context=tls.client) as client:
        await setup.cancel(client, request, lambda: is_reached(server))
        await eventually(lambda: not sockets_to(server.port))


async def test_cancellation_while_connecting_closes_the_socket(setup):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener:
        address = listener.getsockname()
        with socket.create_connection(address):  # fills the queue, so the next one is not answered
            async with setup.client(f"http://127.0.0.1:{address[1]}") as client:
                await setup.cancel(client, REQUEST, lambda: sockets_to(address[1]) == 2)
                await eventually(lambda: sockets_to(address[1]) == 1)


@pytest.mark.parametrize("phase", ["headers", "body"])
async def test_closing_the_client_ends_its_calls(setup, serve, phase):
    handler, _, is_reached = PHASES[phase]
    server, errors = serve(handler), []

    async def call():
        with pytest.raises(Error) as caught:
            await client.complete(REQUEST)
        errors.append(caught.value)

    async with anyio.create_task_group() as tasks, setup.client(server.url) as client:
        tasks.start_soon(call)
        await eventually(lambda: is_reached(server))
        await anyio.sleep(0.05)
    assert not errors[0].retryable
    await eventually(lambda: not sockets_to(server.port))
    await client.aclose()
    with pytest.raises(Error, match="closed"):
        await client.complete(REQUEST)


async def test_events_are_not_held_back(setup, serve):
    was_seen = threading.Event()

    def handler(peer):
        peer.request()
        peer.send(STREAM_HEAD, framed(sse(text("First"))))
        assert was_seen.wait(30)
        peer.send(framed(ANSWER), LAST_CHUNK)

    async with setup.client(serve(handler).url) as client, client.stream(REQUEST) as stream:
        assert await anext(stream) == TextDelta("First")
        was_seen.set()
        assert isinstance([event async for event in stream][-1], Completed)


@pytest.fixture
def proxy_variables(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    return monkeypatch.setenv


CREDENTIALS = "Basic " + b64encode(b"me:p@ss").decode()


async def test_plain_http_goes_through_the_proxy_with_its_credentials(
    setup, serve, proxy_variables
):
    proxy = serve(Peer.serve_answers)
    proxy_variables("HTTP_PROXY", f"http://me:p%40ss@127.0.0.1:{proxy.port}")
    async with setup.client("http://models.test:81") as client:
        assert (await client.complete(REQUEST)).text == "Hello there."
    line, headers = proxy.heads[0]
    assert line == "POST http://models.test:81/v1/chat/completions HTTP/1.1"
    assert headers["proxy-authorization"] == CREDENTIALS


async def test_proxy_tunnels_https(setup, serve, tls, proxy_variables):
    def handler(peer):
        peer.head()
        peer.send(b"HTTP/1.1 200 Connection established\r\n\r\n")
        peer.start_tls(tls.server)
        peer.serve_answers()

    proxy = serve(handler)
    proxy_variables("https_proxy", f"me:p%40ss@127.0.0.1:{proxy.port}")
    async with setup.client("https://models.test", ssl_context=tls.client, api_key="k") as client:
        for _ in range(2):
            assert (await client.complete(REQUEST)).text == "Hello there."
    (connect, outer), (post, inner), _ = proxy.heads
    assert (connect, post) == (
        "CONNECT models.test:443 HTTP/1.1",
        "POST /v1/chat/completions HTTP/1.1",
    )
    assert (outer["proxy-authorization"], outer.get("authorization")) == (CREDENTIALS, None)
    assert (inner.get("proxy-authorization"), inner["authorization"]) == (None, "Bearer k")


@pytest.mark.parametrize("reply", [response(407), b""])
async def test_a_proxy_that_refuses_the_tunnel_gives_an_error(
    setup, serve, tls, proxy_variables, reply
):
    proxy_variables("ALL_PROXY", serve(replying(reply)).url)
    async with setup.client("https://models.test", ssl_context=tls.client) as client:
        with pytest.raises(Error) as caught:
            await client.complete(REQUEST)
    assert (caught.value.kind, caught.value.unsent, caught.value.status) == (
        "transport",
        True,
        None,
    )


async def test_loopback_is_never_proxied(setup, serve, proxy_variables):
    proxy, server = serve(Peer.serve_answers), serve(Peer.serve_answers)
    proxy_variables("HTTP_PROXY", proxy.url)
    async with setup.client(server.url) as client:
        await client.complete(REQUEST)
    assert (len(server.heads), len(proxy.heads)) == (1, 0)
