"""What is particular to the blocking client. The contract suite has the rest."""

import asyncio
import gc
import signal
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
from svir_core import Completed, Error, Request, TextDelta

from ..sockets import LAST_CHUNK, STREAM_HEAD, Peer, eventually, framed, replying
from ..wire import chat, text

REQUEST = Request("m").user("Hi")
TRANSPORTS = [AiohttpTransport, HttpxTransport, H11TrioTransport]


def loop_threads():
    return [thread for thread in threading.enumerate() if thread.name == "svir"]


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_the_blocking_client_works_inside_a_running_loop_and_from_many_threads(mock, transport):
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


def inspecting(fn):
    async def layer(request, call_next):
        return (await call_next(request)).inspect(fn)

    return layer


def test_a_close_from_another_thread_never_looks_like_the_end(serve):
    def handler(peer):
        while True:
            peer.request()
            peer.send(STREAM_HEAD, framed(chat(*[text("a")] * 300)), LAST_CHUNK)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)  # which makes the race likelier
    try:
        with SyncClient(serve(handler).url) as client:
            for n in range(100):
                stream = client.stream(REQUEST)
                events = [next(stream)]
                stop_button = threading.Timer(n / 200_000, stream.close)
                stop_button.start()
                try:
                    events += stream
                    assert len(events) == 301 and isinstance(events[-1], Completed)
                except Error as error:
                    assert error.kind == "truncated_stream"
                stop_button.join()
    finally:
        sys.setswitchinterval(interval)


def test_what_arrived_comes_before_a_hooks_exception(serve):
    def check(item):
        if item == TextDelta("c"):
            raise LookupError

    server = serve(replying(STREAM_HEAD, framed(chat(*map(text, "abcd"))), LAST_CHUNK))
    with SyncClient(server.url, layers=[inspecting(check)]) as client:
        stream = client.stream(REQUEST)
        assert [next(stream), next(stream)] == [TextDelta("a"), TextDelta("b")]
        with pytest.raises(LookupError):
            next(stream)
        with pytest.raises(Error, match="truncated_stream"):
            next(stream)


def test_a_signal_as_the_end_arrives_does_not_leave_a_clean_end(mock):
    def interrupt(item):
        if isinstance(item, Completed):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            was_interrupted.wait(30)

    was_interrupted = threading.Event()
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with SyncClient(mock(Reply("a b")).url, layers=[inspecting(interrupt)]) as client:
            stream = client.stream(REQUEST)
            with pytest.raises(KeyboardInterrupt):
                list(stream)
            was_interrupted.set()
            with pytest.raises(Error, match="truncated_stream"):
                list(stream)
    finally:
        signal.signal(signal.SIGUSR1, previous)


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
from {0.__module__} import {0.__name__} as Transport

client = SyncClient(sys.argv[1], transport=Transport(), layers=[Concurrency(2)], idle_timeout=20)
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
    "fork while another thread's call holds a lock": """
import time
held, is_held = threading.Lock(), threading.Event()  # as an import's is in the first call

def key():
    with held:
        is_held.set()
        time.sleep(0.1)
    return "k"

client = SyncClient(sys.argv[1], transport=Transport(), api_key=key)
threading.Thread(target=client.complete, args=[Request("m")]).start()
is_held.wait()
if os.fork() == 0:
    signal.alarm(30)
    print(client.complete(Request("m")).text, flush=True)
    os._exit(0)
assert os.wait()[1] == 0
""",
    "a thread that outlives the main one": """
def work():
    threading.main_thread().join()
    with SyncClient(sys.argv[1].replace("127.0.0.1", "localhost"), transport=Transport()) as late:
        print(late.complete(Request("m")).text)

threading.Thread(target=work).start()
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


@pytest.mark.parametrize(
    "transport",
    [TRANSPORTS[0], *(pytest.param(other, marks=pytest.mark.slow) for other in TRANSPORTS[1:])],
)
@pytest.mark.parametrize("name", SCRIPTS)
def test_a_program_with_a_blocking_client_exits_cleanly(mock, transport, name):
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
