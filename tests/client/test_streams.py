"""What callers and layers can do with a stream: read it in other ways, make one, read ahead."""

import math

import anyio
import pytest

from svir_adapters import Client, EventStream, SyncClient
from svir_adapters.layers import Concurrency, Fallback, Retry, Rewrite, Timeout, Trace
from svir_adapters.testing import Reply
from svir_core import (
    Completed,
    Completion,
    CutCall,
    Error,
    Limits,
    PartCompleted,
    Partial,
    Reasoning,
    ReasoningDelta,
    Request,
    Text,
    TextDelta,
    ToolCall,
    ToolCallDelta,
    Usage,
    anthropic_messages,
)

from ..recordings import PROTOCOLS
from ..sockets import eventually
from .streams import failure, returning, scripted, transforming, yielding

pytestmark = pytest.mark.anyio

REQUEST = Request("m", max_tokens=99).user("Hi")
CALL = ToolCall("c1", "f", '{"x": 1}')
ANSWER = Completion("stop", [Reasoning("Hm.", "thinking"), Text("One two")], usage=Usage(3, 2))


async def test_a_stream_offers_its_partial_its_text_and_its_completion():
    reply = Reply("One two three", reasoning="Hm.", calls=[CALL], usage=Usage(9, 4))
    client = scripted(reply, protocol=anthropic_messages.PROTOCOL)
    async with client, client.stream(REQUEST) as stream:
        assert stream.partial == Partial()
        assert await anext(stream.text()) == "One"
        assert stream.partial == Partial(text="One", reasoning="Hm.")
        assert stream.partial.usage.input == 9
        assert [text async for text in stream.text()] == [" two", " three"]
        assert (await stream.completion()).calls == (CALL,)
        assert stream.partial.cut_calls == (CutCall("c1", "f", '{"x": 1}'),)


def test_a_blocking_stream_offers_its_partial_its_text_and_its_completion():
    client = scripted(Reply("One two three"), Reply("One two", cut_after=2), make=SyncClient)
    with client:
        with client.stream(REQUEST) as stream:
            assert next(stream.text()) == "One"
            assert stream.partial == Partial(text="One")
            assert stream.completion().text == stream.partial.text == "One two three"
        assert stream.completion().text == "One two three"
        with client.stream(REQUEST) as stream:
            for _ in range(2):
                with pytest.raises(Error, match="truncated_stream"):
                    stream.completion()
        with client.send(REQUEST) as stream, pytest.raises(TypeError, match="bytes"):
            stream.text()


async def test_completion_of_a_stream_that_failed_or_was_closed():
    async with scripted(Reply("One two", cut_after=2), Reply("One")) as client:
        cut, closed = await client.stream(REQUEST), await client.stream(REQUEST)
        await closed.aclose()
        for stream in cut, cut, closed:
            assert (await failure(stream.completion())).kind == "truncated_stream"


async def test_a_stream_can_be_made_from_a_completion():
    answer = Completion("length", [*ANSWER.parts, CALL], cut_calls=[CutCall("c2", "g", "{")])
    stream = EventStream.of(answer, headers={"X-From": "here"})
    events = [event async for event in stream]
    assert events == [
        ReasoningDelta("Hm.", "thinking"),
        TextDelta("One two"),
        ToolCallDelta(0, "c1", "f", '{"x": 1}'),
        ToolCallDelta(1, "c2", "g", "{"),
        Completed(answer),
    ]
    assert (stream.status, stream.headers) == (200, (("x-from", "here"),))
    assert events[-1].completion.headers == {"x-from": "here"}


async def test_an_iterable_that_ends_early_is_a_truncated_stream():
    error = await failure(EventStream.of(yielding(TextDelta("One"))).completion())
    assert (error.kind, error.partial.text) == ("truncated_stream", "One")


@pytest.mark.parametrize("source", ["text", [TextDelta("a")], None])
def test_a_stream_refuses_an_invalid_source(source):
    with pytest.raises(TypeError, match="source"):
        EventStream.of(source)


@pytest.mark.parametrize("item", ["text", None])
async def test_a_stream_refuses_an_item_that_is_not_an_event(item):
    with pytest.raises(TypeError, match="event"):
        await EventStream.of(yielding(item)).completion()


@pytest.mark.parametrize("timeout", [Timeout.idle, Timeout.stall, Timeout.total])
@pytest.mark.parametrize("transformed", [False, True])
async def test_deadlines_hooks_and_closing_work_on_a_custom_stream(timeout, transformed):
    async def hangs(events=None):
        try:
            yield TextDelta("One")
            await anyio.sleep_forever()
        finally:
            seen.append("finally")

    async def watch(request, call_next):
        stream = await call_next(request)
        return stream.inspect(seen.append).on_close(lambda: seen.append("closed"))

    seen = []
    made = returning(lambda: EventStream.of(ANSWER if transformed else hangs()))
    inner = [Rewrite(hangs), made] if transformed else [made]
    async with scripted(layers=[timeout(0.2), watch, *inner]) as client:
        error = await failure(client.complete(REQUEST))
    assert (error.kind, error.partial.text) == ("timeout", "One")
    assert seen == [TextDelta("One"), "finally", error, "closed"]


async def test_another_task_may_close_a_custom_stream():
    async def hangs():
        yield TextDelta("One")
        await anyio.sleep_forever()

    async def read():
        errors.append(await failure(stream.completion()))

    stream, errors = EventStream.of(hangs()), []
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(read)
        await eventually(lambda: stream.partial.text)
        await stream.aclose()
    assert (errors[0].kind, errors[0].retryable) == ("truncated_stream", False)


async def test_a_custom_stream_may_read_and_open_others_and_closes_them(mock):
    async def layer(request, call_next):
        first = await call_next(request)

        async def both():
            yield await anext(first)
            yield await anext(await call_next(request))

        return EventStream.of(both())

    server = mock(Reply("One two", stall_after=2))
    async with Client(server.url, layers=[layer]) as client:
        async with client.stream(REQUEST) as stream:
            assert [await anext(stream), await anext(stream)] == [TextDelta("One")] * 2
            assert server.in_flight == 2
        await eventually(lambda: not server.in_flight)


async def test_a_stream_that_a_custom_stream_cannot_need_is_closed_at_once(mock):
    async def layer(request, call_next):
        await call_next(request)
        return EventStream.of(ANSWER)

    server = mock(Reply(stall_after=1))
    async with Client(server.url, layers=[layer]) as client, client.stream(REQUEST):
        await eventually(lambda: not server.in_flight)


@pytest.mark.parametrize(("until", "ahead"), [("first_token", 1), ("end", 4)])
async def test_prefetch_shows_each_hook_each_event_once(until, ahead):
    before, after = [], []
    async with scripted(Reply("One two")) as client, client.stream(REQUEST) as stream:
        stream.inspect(before.append).on_close(lambda: before.append("closed"))
        assert await stream.prefetch(until) is await stream.prefetch("first_token") is stream
        stream.inspect(after.append).on_close(lambda: after.append("closed"))
        assert (len(before), after, stream.partial) == (ahead, [], Partial())
        events = [event async for event in stream]
    assert before == after == [*events, "closed"]
    assert len(events) == 3


async def test_prefetch_raises_a_failure_before_its_point():
    seen = []
    async with scripted(Reply("One two", cut_after=2)) as client:
        stream = await client.stream(REQUEST)
        stream.inspect(seen.append).on_close(lambda: seen.append("closed"))
        await stream.prefetch("first_token")
        error = await failure(stream.prefetch("end"))
        assert seen == [TextDelta("One"), error, "closed"]
        assert (await failure(anext(stream))).kind == "truncated_stream"
        with pytest.raises(ValueError, match="until"):
            await stream.prefetch("response")


async def test_prefetching_to_the_end_frees_the_connection_and_inner_slots(mock):
    server = mock(Reply("One two"))
    layers = [Retry.transient(1, until="end"), Concurrency(1)]
    async with Client(server.url, layers=layers) as client:
        with anyio.fail_after(10):
            streams = [await client.stream(REQUEST) for _ in range(3)]
        assert [(await stream.completion()).text for stream in streams] == ["One two"] * 3


async def test_what_is_read_ahead_stays_within_the_limits():
    async def endless():
        while True:
            yield TextDelta("word ")

    layers = [Retry.transient(1, until="end"), returning(lambda: EventStream.of(endless()))]
    async with scripted(layers=layers, limits=Limits(wire_bytes=10_000)) as client:
        assert (await failure(client.complete(REQUEST))).kind == "response_limit"


async def test_an_iterable_that_never_waits_can_be_cancelled():
    async def endless():
        while True:
            yield TextDelta("word ")

    with anyio.move_on_after(0.02) as scope:
        await EventStream.of(endless()).idle_timeout(math.inf).completion()
    assert scope.cancelled_caught


async def storing(request, call_next):
    return EventStream.of(await (await call_next(request)).completion())


async def dropping_parts(request, call_next):
    stream = await call_next(request)
    return EventStream.of(e async for e in stream if not isinstance(e, PartCompleted))


LAYERS = [Trace(), Retry.transient(1, until="end"), transforming, storing, dropping_parts]


@pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=repr)
@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("parts", [False, True])
async def test_part_events_reach_only_callers_who_ask_for_them(protocol, layer, parts):
    reply = Reply("One two", reasoning="Hm.", calls=[CALL])
    async with (
        scripted(reply, protocol=protocol, layers=[layer]) as other,
        scripted(Reply(status=503), layers=[layer, Fallback(other)]) as client,
        client.stream(REQUEST, parts=parts) as stream,
    ):
        events = [event async for event in stream]
    whole = [part for part in events[-1].completion.parts if not isinstance(part, ToolCall)]
    assert len(whole) == 2
    assert [e.part for e in events if isinstance(e, PartCompleted)] == (whole if parts else [])


@pytest.mark.parametrize("parts", [False, True])
def test_part_events_and_custom_streams_work_on_the_blocking_client(parts):
    client = scripted(Reply("One two"), make=SyncClient, layers=[transforming, storing])
    with client, client.stream(REQUEST, parts=parts) as stream:
        kinds = [type(event) for event in stream]
    assert kinds == [TextDelta, *[PartCompleted] * parts, Completed]


@pytest.mark.parametrize("parts", [False, True])
@pytest.mark.parametrize("layers", [[], [Trace()]], ids=["plain", "inspected"])
async def test_taking_pending_events_delivers_each_once_and_in_order(parts, layers):
    client = scripted(layers=[*layers, returning(lambda: EventStream.of(ANSWER))])
    async with client.stream(REQUEST, parts=parts) as stream:
        expected = [event async for event in stream]
    async with client.stream(REQUEST, parts=parts) as stream:
        assert not stream.take_pending()
        batches = [[event, *stream.take_pending()] async for event in stream]
        assert stream.partial.text == ANSWER.text
    assert [event for batch in batches for event in batch] == expected
    assert batches[-1] == expected[-1:]
    assert len(batches) == (len(expected) if layers else 2)
