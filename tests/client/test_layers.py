"""Layers, over loopback sockets."""

import logging
import socket

import anyio
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from svir_adapters import Client, SyncClient
from svir_adapters.layers import Concurrency, Fallback, OpenTelemetry, Retry, Timeout, Trace
from svir_adapters.testing import Reply
from svir_core import Completed, Error, Request, Usage

from ..recordings import PROTOCOLS
from ..sockets import eventually

pytestmark = pytest.mark.anyio

REQUEST = Request("m").user("the prompt")
FINE = Reply("the answer", usage=Usage(9, 4))
BUSY = Reply("the message", status=503)
SILENT = Reply(delay=60)
STALLS = Reply("the answer", stall_after=2)
CUT = Reply("the answer", cut_after=2)


async def result(url, *layers):
    async with Client(url, layers=layers) as client:
        try:
            return (await client.complete(REQUEST)).text
        except Error as error:
            return error.kind


async def test_the_first_layer_is_the_outermost(mock):
    def tagging(tag):
        async def layer(request, call_next):
            stream = await call_next(request.user(tag))
            return stream.on_close(lambda: closed.append(tag))

        return layer

    server, closed = mock(), []
    await result(server.url, tagging("outer"), tagging("inner"))
    assert [m["content"] for m in server.requests[0].json()["messages"][1:]] == ["outer", "inner"]
    assert closed == ["inner", "outer"]


@pytest.mark.parametrize(("reply", "last"), [(FINE, Completed), (CUT, Error)])
async def test_hooks_see_the_last_item_and_close_once(mock, reply, last):
    seen = []

    async def layer(request, call_next):
        return (
            (await call_next(request)).inspect(seen.append).on_close(lambda: seen.append("closed"))
        )

    await result(mock(reply).url, layer)
    assert isinstance(seen[-2], last)
    assert seen.index("closed") == len(seen) - 1


@pytest.mark.parametrize("fails", [False, True])
async def test_a_stream_that_a_layer_does_not_return_is_closed(mock, fails):
    async def layer(request, call_next):
        await call_next(request)
        if fails:
            raise Error("config", "changed my mind")
        return await call_next(request)

    server = mock(STALLS, FINE)
    async with Client(server.url, layers=[layer]) as client:
        try:
            assert (await client.complete(REQUEST)).text == "the answer"
        except Error as error:
            assert fails and error.kind == "config"
        await eventually(lambda: not server.in_flight)


async def test_a_hook_that_raises_closes_the_stream(mock):
    async def layer(request, call_next):
        return (await call_next(request)).inspect(lambda item: 1 / 0).on_close(closed.set)

    server, closed = mock(STALLS), anyio.Event()
    async with Client(server.url, layers=[layer]) as client:
        stream = await client.stream(REQUEST)
        with pytest.raises(ZeroDivisionError):
            await anext(stream)
        await eventually(lambda: closed.is_set() and not server.in_flight)


async def test_a_layer_that_returns_no_stream_is_an_error(mock):
    async def layer(request, call_next):
        await call_next(request)

    with pytest.raises(TypeError, match=r"layer.*; return await call_next"):
        await result(mock().url, layer)


@pytest.mark.parametrize(
    ("retry", "replies", "outcome", "tries"),
    [
        (Retry.transient, [BUSY, Reply(status=429), FINE], "the answer", 3),
        (Retry.transient, [BUSY], "unavailable", 3),
        (Retry.transient, [Reply(status=401), FINE], "authentication", 1),
        (Retry.transient, [CUT, FINE], "the answer", 2),
        (Retry.transient, [Reply(status=429, headers={"retry-after": "121"})], "rate_limited", 1),
        (Retry.connect, [BUSY, FINE], "unavailable", 1),
    ],
)
async def test_retry_repeats_only_the_failures_that_it_covers(mock, retry, replies, outcome, tries):
    server = mock(*replies)
    assert (await result(server.url, retry(2, backoff=0)), len(server.requests)) == (outcome, tries)


async def test_retry_connect_repeats_only_retryable_connection_failures(mock, serve, tls):
    async def count(request, call_next):
        tries.append(request)
        return await call_next(request)

    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        refused = f"http://127.0.0.1:{bound.getsockname()[1]}"
        for url, expected in (refused, 3), (serve(None, tls.server).url, 1):
            tries = []
            assert await result(url, Retry.connect(2, backoff=0), count) == "transport"
            assert len(tries) == expected


@pytest.mark.parametrize("timeout", [Timeout.first_token, Timeout.total, Timeout.idle])
async def test_retry_works_inside_and_outside_a_timeout(mock, timeout):
    retry = Retry.transient(1, backoff=0)
    assert await result(mock(SILENT, FINE).url, retry, timeout(0.5)) == "the answer"
    server = mock(SILENT, FINE)
    assert await result(server.url, timeout(0.5), retry) == "timeout"
    assert len(server.requests) == 1


async def end_a_call(client, ending):
    """Make one call that ends in this way, given the replies of `ENDINGS`."""
    with anyio.move_on_after(0.2 if ending.startswith("cancelled") else 30):
        try:
            async with client.stream(REQUEST) as stream:
                async for _ in stream:
                    if ending == "left":
                        break
        except Error:
            assert ending in ("refused", "cut")


ENDINGS = {
    "complete": FINE,
    "refused": BUSY,
    "cut": CUT,
    "left": STALLS,
    "cancelled early": SILENT,
    "cancelled late": STALLS,
}


@pytest.mark.parametrize(
    ("ending", "level", "message", "fields"),
    [
        (
            "complete",
            "INFO",
            "answer complete",
            {"finish": "stop", "input_tokens": 9, "output_tokens": 4},
        ),
        ("refused", "WARNING", "request failed", {"kind": "unavailable"}),
        ("cut", "WARNING", "answer failed", {"kind": "truncated_stream"}),
        ("left", "DEBUG", "answer abandoned", {}),
        ("cancelled early", "DEBUG", "answer abandoned", {}),
    ],
)
async def test_trace_logs_the_start_and_end_of_a_request(
    mock, caplog, ending, level, message, fields
):
    caplog.set_level(logging.DEBUG, "svir")
    async with Client(mock(ENDINGS[ending]).url, layers=[Trace()], api_key="the key") as client:
        await end_a_call(client, ending)
    first, *middle, last = [record for record in caplog.records if record.name == "svir"]
    assert (first.message, first.model, first.messages) == ("request", "m", 1)
    assert [record.message for record in middle] in ([], ["response started"])
    assert (last.levelname, last.message) == (level, message)
    assert (fields | {"model": "m"}).items() <= vars(last).items() and last.elapsed_ms >= 0
    assert "the " not in str([vars(record) for record in (first, *middle, last)])


@pytest.mark.parametrize("ending", ENDINGS)
async def test_a_concurrency_slot_is_released_and_a_span_ended(mock, ending):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    layers = [Concurrency(1), OpenTelemetry(provider)]
    server = mock(ENDINGS[ending], FINE)
    async with Client(server.url, layers=layers) as client:
        await end_a_call(client, ending)
        with anyio.fail_after(10), provider.get_tracer("test").start_as_current_span("job") as job:
            await client.complete(REQUEST)
    ended, complete, _ = exporter.get_finished_spans()
    kind = {"refused": "unavailable", "cut": "truncated_stream"}.get(ending)
    assert (ended.attributes.get("error.type"), ended.status.is_ok) == (kind, not kind)
    assert "the " not in ended.to_json()
    assert (complete.name, complete.parent) == ("chat m", job.get_span_context())
    attributes = dict(complete.attributes)
    assert attributes.pop("gen_ai.response.time_to_first_chunk") > 0
    assert attributes == {
        "server.address": "127.0.0.1",
        "server.port": int(server.url.split(":")[2].split("/")[0]),
        "gen_ai.provider.name": "openai",
        "gen_ai.request.stream": True,
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "m",
        "gen_ai.response.id": "mock",
        "gen_ai.response.model": "m",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 9,
        "gen_ai.usage.output_tokens": 4,
    }


async def test_concurrency_holds_a_slot_until_the_stream_closes(mock):
    server = mock(STALLS, STALLS, FINE)
    async with Client(server.url, layers=[Concurrency(2)]) as client:
        first, _ = await client.stream(REQUEST), await client.stream(REQUEST)
        with anyio.move_on_after(0.2):
            await client.complete(REQUEST)
        assert len(server.requests) == 2
        await first.aclose()
        assert (await client.complete(REQUEST)).text == "the answer"


@pytest.mark.parametrize(
    ("reply", "falls_back"), [(BUSY, True), (CUT, True), (Reply(status=401), False)]
)
async def test_fallback_uses_the_other_client_only_for_the_failures_that_it_covers(
    mock, reply, falls_back
):
    spare = mock(Reply("spare"))
    async with (
        Client.anthropic(spare.url) as other,
        Client(mock(reply).url, layers=[Fallback(other, "n")]) as client,
    ):
        try:
            answer = await client.complete(REQUEST.replace(max_tokens=9, headers={"x-a": "1"}))
        except Error:
            answer = None
    assert bool(answer) == bool(spare.requests) == falls_back
    if falls_back:
        assert (answer.text, answer.model) == ("spare", "n")
        assert "x-a" not in spare.requests[0].headers


async def test_closing_a_client_closes_what_it_had_from_its_fallback(mock):
    spare = mock(STALLS)
    async with Client(spare.url) as other:
        async with Client(mock(BUSY).url, layers=[Fallback(other)]) as client:
            await client.stream(REQUEST)
            assert spare.in_flight
        await eventually(lambda: not spare.in_flight)


async def test_an_async_client_cannot_fall_back_to_a_blocking_one(mock):
    with SyncClient(mock().url) as other:
        async with Client(mock().url, layers=[Fallback(other)]) as client:
            with pytest.raises(Error, match="config"):
                await client.complete(REQUEST)


async def test_a_call_is_unsent_only_if_every_try_was():
    errors = [Error("timeout", "sent"), Error("transport", "refused", unsent=True)]

    async def fail(request, call_next):
        raise errors.pop(0)

    async with Client("http://models.test", layers=[Retry.transient(1, backoff=0), fail]) as client:
        with pytest.raises(Error, match="refused") as caught:
            await client.complete(REQUEST)
    assert not caught.value.unsent


@pytest.mark.parametrize(
    "make",
    [
        lambda: Retry.transient(-1),
        lambda: Retry.connect(1, backoff="1"),
        lambda: Timeout.total(0),
        lambda: Timeout.idle(float("nan")),
        lambda: Concurrency(0),
        lambda: Fallback("http://models.test"),
    ],
)
def test_invalid_layer_options_fail_at_construction(make):
    with pytest.raises((TypeError, ValueError)):
        make()


@pytest.mark.parametrize(
    ("name", "operation", "provider"),
    [("messages", "chat", "anthropic"), ("gemini", "generate_content", "gcp.gemini")],
)
async def test_a_span_follows_the_opentelemetry_conventions(mock, name, operation, provider):
    tracers, exporter = TracerProvider(), InMemorySpanExporter()
    tracers.add_span_processor(SimpleSpanProcessor(exporter))
    server = mock(Reply("a", usage=Usage(9, 4, reasoning=1, cached=2)))
    async with Client(
        server.url, protocol=PROTOCOLS[name], layers=[OpenTelemetry(tracers)]
    ) as client:
        await client.complete(REQUEST.replace(max_tokens=9, stop=["END"]))
    (span,) = exporter.get_finished_spans()
    assert span.name == f"{operation} m"
    assert {
        "gen_ai.provider.name": provider,
        "gen_ai.request.stop_sequences": ("END",),
        "gen_ai.usage.reasoning.output_tokens": 1,
        "gen_ai.usage.cache_read.input_tokens": 2,
    }.items() <= span.attributes.items()
