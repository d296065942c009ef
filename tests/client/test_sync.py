"""What is particular to the blocking client. The contract suite has the rest."""

import asyncio
import gc
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from svir_adapters import SyncClient
from svir_adapters.aiohttp import AiohttpTransport
from svir_adapters.h11_trio import H11TrioTransport
from svir_adapters.httpx import HttpxTransport
from svir_adapters.layers import Fallback
from svir_adapters.testing import Reply
from svir_core import Error, Request, TextDelta

from ..sockets import Peer, eventually

REQUEST = Request("m").user("Hi")
TRANSPORTS = [AiohttpTransport, HttpxTransport, H11TrioTransport]


def loop_threads():
    return [thread for thread in threading.enumerate() if thread.name == "svir"]


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_inside_a_running_loop_and_from_many_threads(mock, transport):
    server = mock(lambda request: Reply(request.json()["model"]))
    with SyncClient(server.url, transport=transport()) as client, ThreadPoolExecutor(8) as pool:

        async def notebook():
            return client.complete(REQUEST).text

        assert asyncio.run(notebook()) == anyio.run(notebook, backend="trio") == "m"
        names = [f"model{n}" for n in range(100)]
        assert list(pool.map(lambda name: client.complete(Request(name)).text, names)) == names
        with client.stream(REQUEST) as stream:
            assert pool.submit(next, stream).result() == TextDelta("m")
            assert next(stream).completion.text == "m"
    assert not loop_threads()


def test_what_arrived_comes_before_the_error(mock):
    with (
        SyncClient(mock(Reply("a b", cut_after=3)).url) as client,
        client.stream(REQUEST) as stream,
    ):
        assert [next(stream), next(stream)] == [TextDelta("a"), TextDelta(" b")]
        with pytest.raises(Error, match="truncated_stream"):
            next(stream)


def test_a_stream_of_a_closed_client_does_not_look_finished(mock):
    with SyncClient(mock(Reply(stall_after=1)).url) as client:
        stream = client.stream(REQUEST)
    with pytest.raises(Error):
        next(stream)
    stream.close()


def test_fallback_to_another_blocking_client(mock):
    with (
        SyncClient(mock(Reply("spare")).url) as other,
        SyncClient(mock(Reply(status=503)).url, layers=[Fallback(other)]) as client,
    ):
        assert client.complete(REQUEST).text == other.complete(REQUEST).text == "spare"


@pytest.mark.parametrize("call", [lambda client: client.complete(REQUEST), SyncClient.close])
def test_a_layer_that_calls_a_blocking_client_is_told_so(mock, call):
    async def layer(request, call_next):
        call(client)

    with (
        SyncClient(mock().url, layers=[layer]) as client,
        pytest.raises(RuntimeError, match="async"),
    ):
        client.complete(REQUEST)
    assert not loop_threads()


def test_a_stream_that_is_closed_with_events_unread_does_not_look_finished(serve):
    with SyncClient(serve(Peer.serve_answers).url) as client:
        with client.stream(REQUEST) as stream:
            next(stream)
        with pytest.raises(Error, match="truncated_stream"):
            next(stream)


def test_a_stream_that_is_collected_is_closed(mock):
    server = mock(Reply("a b", stall_after=2))
    with SyncClient(server.url) as client:
        assert next(client.stream(REQUEST)) == TextDelta("a")
        gc.collect()
        anyio.run(eventually, lambda: not server.in_flight)


def test_a_client_that_is_collected_is_closed(mock):
    SyncClient(mock().url).complete(REQUEST)
    gc.collect()
    anyio.run(eventually, lambda: not loop_threads())


PRELUDE = """
import os, signal, sys, threading
from svir_adapters import SyncClient
from svir_adapters.layers import Concurrency
from svir_core import Request
from {0.__module__} import {0.__name__}

client = SyncClient(sys.argv[1], transport={0.__name__}(), layers=[Concurrency(2)], idle_timeout=20)
"""
SCRIPTS = {
    "never closed": """
stream = client.stream(Request("stalls"))
threading.Thread(target=list, args=[stream], daemon=True).start()
print(client.complete(Request("m")).text)
""",
    "fork": """
client.complete(Request("m"))
streams = [client.stream(Request("slow")) for _ in range(2)]
if os.fork() == 0:
    assert client.complete(Request("m")).text == "Fine."
    streams[0].close()
    client.close()
    sys.exit()
assert os.wait()[1] == 0
assert all(list(stream)[-1].completion.text == "a b c" for stream in streams)
print(client.complete(Request("m")).text)
client.close()
""",
    "Ctrl-C": """
signal.signal(signal.SIGINT, signal.default_int_handler)
for _ in range(3):
    try:
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        with client.stream(Request("stalls")) as stream:
            list(stream)
    except KeyboardInterrupt:
        pass
print(client.complete(Request("m")).text)
""",
}


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("name", SCRIPTS)
def test_in_a_process_of_its_own(mock, transport, name):
    replies = {
        "m": Reply("Fine."),
        "stalls": Reply(stall_after=1),
        "slow": Reply("a b c", pace=0.2),
    }
    server = mock(lambda request: replies[request.json()["model"]])
    script = PRELUDE.format(transport) + SCRIPTS[name]
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script, server.url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.stderr, done.stdout, done.returncode) == ("", "Fine.\n", 0)
