"""What one caller can cost the others: time, memory, JSON values, and turns of the event loop."""

import json
import threading
from contextlib import asynccontextmanager

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from trio.testing import MockClock

from svir_adapters import Client
from svir_adapters.gateway import Gateway
from svir_adapters.layers import Concurrency, Timeout
from svir_adapters.testing import Reply, ScriptedTransport
from svir_core.server import count_values

from .hosting import HTTP

MIB = 2**20
ASK = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
BODY = json.dumps(ASK).encode()
STREAM = json.dumps(ASK | {"stream": True}).encode()


def on_a_virtual_clock(main):
    options = {"clock": MockClock(autojump_threshold=0.02)}
    return anyio.run(main, backend="trio", backend_options=options)


@asynccontextmanager
async def app_with(*replies, layers=(), **options):
    transport = ScriptedTransport(*replies)
    async with Client("http://models.test", transport=transport, layers=layers) as client:
        yield Gateway(client, authenticate=lambda key: {}, **options)


async def post(app, *pieces, key="a", pause=0, is_whole=True, read_pause=0):
    """Send a body with a `pause` between its pieces. Return the status and the response's body."""
    waiting, sent = list(pieces), []

    async def receive():
        if not waiting:
            await anyio.sleep_forever()
        await anyio.sleep(pause if len(waiting) < len(pieces) else 0)
        piece = waiting.pop(0)
        return {"type": "http.request", "body": piece, "more_body": bool(waiting) or not is_whole}

    async def send(message):
        await anyio.sleep(read_pause if sent else 0)
        sent.append(message)

    scope = {"type": "http", "method": "POST", "path": "/v1/chat/completions"}
    await app(scope | {"headers": [(b"x-api-key", key.encode())]}, receive, send)
    return sent[0]["status"], b"".join(message["body"] for message in sent[1:])


@pytest.mark.parametrize(
    ("pieces", "pause", "status", "seconds"),
    [
        ([b" " * MIB, BODY], 999, 408, 30),
        ([b" "] * 99 + [BODY], 1, 408, 30),
        ([b" " * 200_000] * 4 + [BODY], 12, 200, 48),
    ],
    ids=["stops", "trickles", "is slow but steady"],
)
def test_a_body_must_keep_arriving(pieces, pause, status, seconds):
    async def main():
        async with app_with() as app:
            return (await post(app, *pieces, pause=pause))[0], round(anyio.current_time())

    assert on_a_virtual_clock(main) == (status, seconds)


@pytest.mark.parametrize(("layers", "seconds"), [([], 30), ([Timeout.total(5)], 5)])
def test_a_caller_who_stops_reading_gives_up_its_slot(layers, seconds):
    async def main():
        reply = Reply("one two three", pace=0.001)
        async with (
            app_with(reply, layers=[Concurrency(1), *layers]) as app,
            anyio.create_task_group() as tasks,
        ):
            tasks.start_soon(lambda: post(app, STREAM, read_pause=9999))
            await anyio.sleep(1)
            status, _ = await post(app, BODY, key="b")
            answered = round(anyio.current_time())
        return status, answered, round(anyio.current_time())

    assert on_a_virtual_clock(main) == (200, seconds, 30)


@pytest.mark.parametrize("body", [BODY, STREAM], ids=["whole", "stream"])
def test_a_caller_who_reads_a_large_answer_slowly_gets_all_of_it(body):
    async def main():
        async with app_with(Reply("x" * MIB)) as app:
            return await post(app, body, read_pause=20)

    assert b"x" * MIB in on_a_virtual_clock(main)[1]


def test_a_greedy_caller_leaves_memory_for_others_and_for_small_requests():
    async def main():
        large = b" " * (2 * MIB - 1000)
        async with app_with(max_body=2 * MIB, body_memory=12 * MIB) as app:
            async with anyio.create_task_group() as tasks:
                for _ in range(10):
                    tasks.start_soon(lambda: post(app, large, is_whole=False))
                await anyio.sleep(1)
                assert (await post(app, large + BODY))[0] == 503
                assert (await post(app, BODY))[0] == 200
                assert (await post(app, large + BODY, key="b"))[0] == 200
            assert (await post(app, large + BODY))[0] == 200

    on_a_virtual_clock(main)


def test_too_many_values_are_refused_before_parsing(gateway):
    url = f"{gateway('chat').url}/v1/chat/completions"
    response = HTTP.post(url, content=b"[" + b"0," * 250_000 + b"this is not JSON")
    assert response.status_code == 413 and "JSON values" in response.text


@pytest.mark.parametrize("shift", range(4))
def test_punctuation_in_strings_does_not_count_as_values(shift):
    data = b" " * shift + json.dumps(['\\",[{' * 400_000, 1, 2]).encode()
    assert count_values(data, 100) == 4


def values_in(value):
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(values_in, items))


TEXT = st.text('a"\\,[{', max_size=6)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.recursive(TEXT | st.none(), lambda each: st.lists(each) | st.dictionaries(TEXT, each)))
def test_the_count_of_values_is_never_too_low_or_wrongly_over_the_limit(value):
    data, true = json.dumps(value).encode(), values_in(value)
    assert count_values(data, true - 1) >= true
    assert true <= count_values(data, 2 * true) <= 2 * true


@pytest.mark.parametrize(
    ("numbers", "named"), [([10**100], "digits"), ([0.123456789] * 100_001, "floats")]
)
def test_numbers_that_are_slow_to_convert_are_refused(gateway, numbers, named):
    response = HTTP.post(f"{gateway('chat').url}/v1/chat/completions", json=ASK | {"x": numbers})
    assert response.status_code == 400 and named in response.text


@pytest.mark.parametrize(("turns", "is_on_the_loop"), [(1, True), (5000, False)])
def test_only_a_large_request_is_encoded_in_a_thread(host, gateway, turns, is_on_the_loop):
    def count_tokens(request):  # the encoder calls it
        threads.add(threading.current_thread())
        return 1

    threads = set()
    served = gateway("chat", client_options={"count_tokens": count_tokens, "context_tokens": 99})
    body = ASK | {"messages": ASK["messages"] * turns}
    assert HTTP.post(f"{served.url}/v1/chat/completions", json=body).status_code == 200
    assert [thread is host.thread for thread in threads] == [is_on_the_loop]
