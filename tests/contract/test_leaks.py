"""Nothing of one call reaches the next, and nothing of it is kept."""

import gc
import json
import socket
import threading
import time
import weakref
from collections import deque

import anyio
import pytest

from svir_adapters.layers import Concurrency, Fallback, Retry, Rewrite, Timeout
from svir_core import Error, Limits, Request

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
from ..wire import chat, sse, text

pytestmark = pytest.mark.anyio

REQUEST = Request("m").user("Hi")
EVENTS = "text/event-stream"
HELLO = framed(sse(text("Hello")))


@pytest.mark.parametrize("when", ["with the answer", "while idle", "while the loop is busy"])
@pytest.mark.parametrize("secure", [False, True])
async def test_a_response_that_comes_unasked_is_not_the_next_answer(
    setup, serve, tls, when, secure
):
    def handler(peer):
        while True:
            peer.request()
            model = json.loads(server.bodies[-1])["model"]
            answer = response(200, chat(text(model)), content_type=EVENTS)
            if when == "with the answer":
                peer.send(answer, answer)
            else:
                peer.send(answer)
                is_idle.acquire(timeout=30)
                peer.send(answer)
            has_spoken.release()

    is_idle, has_spoken = threading.Semaphore(0), threading.Semaphore(0)
    server = serve(handler, tls.server if secure else None)
    async with setup.client(server.url, ssl_context=tls.client) as client:
        for model in "abc":
            assert (await client.complete(Request(model))).text == model
            is_idle.release()
            has_spoken.acquire(timeout=30)
            if when == "while idle":
                await anyio.sleep(0.01)
    assert len(server.bodies) == 3


async def test_a_response_that_came_unasked_is_no_list_of_models(setup, serve):
    def handler(peer):
        peer.request()
        peer.send(response(200, b'{"data": [{"id": "m%d"}]}' % peer.number))
        is_idle.wait(30)
        peer.send(response(200, b'{"data": [{"id": "unasked"}]}'))
        has_spoken.set()
        peer.wait_for_close()

    is_idle, has_spoken = threading.Event(), threading.Event()
    async with setup.client(serve(handler).url) as client:
        await client.list_models()
        is_idle.set()
        has_spoken.wait(30)
        await anyio.sleep(0.1)
        assert [model.id for model in await client.list_models()] == ["m1"]


@pytest.mark.parametrize("call", ["complete", "list_models"])
async def test_all_headers_together_are_limited(setup, serve, call):
    def handler(peer):
        peer.request()
        peer.send(b"HTTP/1.1 103 Early Hints\r\n\r\n", STREAM_HEAD[:-2])
        for n in range(100):
            peer.send(b"x-%d: %s\r\n" % (n, b"a" * 50_000))
        peer.send(b"\r\n", framed(ANSWER), LAST_CHUNK)

    server = serve(handler)
    async with setup.client(server.url) as client:
        with pytest.raises(Error, match="transport"):
            await (client.complete(REQUEST) if call == "complete" else client.list_models())
    assert len(server.heads) == 1


async def test_all_pages_of_models_together_are_limited(setup, serve):
    def handler(peer):
        while True:
            peer.request()
            last = f"{len(server.heads)}"
            page = {"data": [{"id": last * 3000}], "has_more": True, "last_id": last}
            peer.send(response(200, json.dumps(page).encode()))

    server = serve(handler)
    async with setup.client(server.url, limits=Limits(wire_bytes=10_000)) as client:
        with pytest.raises(Error, match="response_limit"):
            await client.list_models()
    assert len(server.heads) == 4


transforming = Rewrite(lambda events: (event async for event in events))


@pytest.mark.parametrize("how", ["unread", "half read", "transformed", "in a cycle", "bytes"])
async def test_a_stream_that_is_dropped_gives_back_its_socket_and_slot(setup, serve, how):
    async def drop():
        if setup.name == "sync":
            stream = (client.inner.send if how == "bytes" else client.inner.stream)(REQUEST)
            if how != "unread":
                next(stream)
        else:
            stream = await (client.send if how == "bytes" else client.stream)(REQUEST)
            if how != "unread":
                await anext(stream)
        if how == "in a cycle":
            stream.itself = stream

    def is_closed():
        if how == "in a cycle":
            gc.collect()
        return not sockets_to(server.port)

    server = serve(replying(STREAM_HEAD, HELLO, then=Peer.wait_for_close))
    layers = [Concurrency(1), *[transforming] * (how == "transformed")]
    async with setup.client(server.url, layers=layers) as client:
        for _ in range(2):
            await drop()
            await eventually(is_closed)


FAILURES = {
    "a status": replying(response(429, b"{}")),
    "a hang-up": replying(),
    "a cut": replying(STREAM_HEAD, HELLO),
    "an error event": replying(STREAM_HEAD, framed(sse({"error": "no"})), then=Peer.wait_for_close),
    "no headers": replying(then=Peer.wait_for_close),
    "silence": replying(STREAM_HEAD, HELLO, then=Peer.wait_for_close),
}


def bodies():
    referents = gc.get_referents(*gc.get_objects())
    return [item for item in referents if type(item) is bytes and b"x" * 99_999 in item]


@pytest.mark.parametrize("name", FAILURES)
@pytest.mark.parametrize("layered", [False, True])
async def test_a_failed_call_is_freed_without_the_garbage_collector(setup, serve, name, layered):
    async def fail():
        request = Request("m").user("x" * 100_000)
        try:
            if setup.name == "sync":
                client.inner.complete(request)
            else:
                await client.complete(request)
        except Error:
            return weakref.ref(request)

    server = serve(FAILURES[name])
    server.bodies = deque(maxlen=0)
    async with setup.client(server.url, idle_timeout=0.05) as other:
        spare = getattr(other, "inner", other)
        layers = [Fallback(spare), Retry.transient(1, backoff=0, until="end"), Timeout.total(9)]
        layers = [*layers, transforming] if layered else []
        async with setup.client(server.url, idle_timeout=0.05, layers=layers) as client:
            gc.collect()
            gc.disable()
            try:
                request = await fail()
                await eventually(lambda: request() is None and not bodies())
            finally:
                gc.enable()


@pytest.mark.parametrize("parting", [b"", response(408, connection="close")], ids=["quiet", "408"])
async def test_a_try_on_a_stale_connection_is_freed(setup, serve, parting):
    def handler(peer):
        peer.request()
        peer.send(response(200, ANSWER, content_type=EVENTS))
        is_idle.wait(30)
        peer.send(parting)
        peer.sock.shutdown(socket.SHUT_WR)
        has_closed.set()

    is_idle, has_closed = threading.Event(), threading.Event()
    server = serve(handler)
    server.bodies = deque(maxlen=0)
    async with setup.client(server.url) as client:
        await client.complete(REQUEST)
        gc.collect()
        is_idle.set()
        has_closed.wait(30)  # which blocks the loop, so that it cannot see the connection end
        gc.disable()
        try:
            await client.complete(Request("m").user("x" * 100_000))
            await eventually(lambda: not bodies())
        finally:
            gc.enable()
    assert len(server.peers) == 2


async def test_a_deadline_that_passes_as_the_connection_fails_is_a_plain_error(setup, serve):
    async def busy():
        while True:
            time.sleep(0.001)
            await anyio.lowlevel.checkpoint()

    async def after(request, call_next):
        return await Timeout.first_token(request.context["seconds"])(request, call_next)

    server = serve(lambda peer: (peer.sock.shutdown(socket.SHUT_WR), peer.ignore()))
    async with (
        setup.client(server.url, layers=[after]) as client,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(busy)
        for ms in range(1, 25):
            with pytest.raises(Error, match=r"^(timeout|transport)"):
                await client.complete(Request("m", context={"seconds": ms / 1000}))
        tasks.cancel_scope.cancel()


async def test_a_connection_that_is_not_kept_is_closed_without_the_peers_help(setup, serve, tls):
    whole = response(200, ANSWER, content_type=EVENTS, connection="close")
    server = serve(replying(whole, then=Peer.ignore), tls.server)
    async with setup.client(server.url, ssl_context=tls.client) as client:
        await client.complete(REQUEST)
        await eventually(lambda: not sockets_to(server.port))
