"""A rewritten stream never lets the old text through by another way."""

import dataclasses
import json

import anyio
import pytest

from svir_adapters import Client, EventStream
from svir_adapters.layers import Retry, Rewrite, Timeout
from svir_adapters.testing import Reply
from svir_core import (
    Completed,
    Completion,
    CutCall,
    Error,
    Image,
    Opaque,
    PartCompleted,
    Reasoning,
    ReasoningDelta,
    Request,
    Text,
    TextDelta,
    TokenLogprob,
    ToolCall,
    ToolCallDelta,
    Usage,
    anthropic_messages,
)

from ..sockets import eventually
from .streams import failure, returning, rewritten, scripted, unchanged, yielding

pytestmark = pytest.mark.anyio

REQUEST = Request("m", max_tokens=99).user("Hi")
SIGNED = Reasoning("Hm.", "thinking", opaque=Opaque("messages", {"signature": "s"}))
CITED = Text("See ", opaque=Opaque("messages", {"citations": ["a book"]}))
SECRET = Text("a secret", opaque=Opaque("messages", {"citations": ["secret"]}))
ANSWER = Completion(
    "stop",
    [SIGNED, CITED, SECRET],
    logprobs=[TokenLogprob("secret", -1.0, None, [])],
    extra={"echo": "secret"},
)


def hide(value):
    return dataclasses.replace(value, text=value.text.replace("secret", "***"))


def redacting(deltas=True, completion=True):
    async def redact(events):
        async for event in events:
            if deltas and isinstance(event, TextDelta | ReasoningDelta):
                event = hide(event)
            elif completion and isinstance(event, Completed):
                parts = [hide(part) for part in event.completion.parts]
                event = Completed(dataclasses.replace(event.completion, parts=parts))
            yield event

    return redact


async def answer_of(source, fn):
    return await (await rewritten(source, fn)).completion()


async def test_data_that_may_repeat_the_original_text_is_removed():
    answer = await answer_of(ANSWER, redacting())
    assert answer.parts == (SIGNED, CITED, Text("a ***"))
    assert "secret" not in json.dumps(answer.to_dict())


async def test_an_unchanged_part_may_not_quote_a_rewritten_part():
    details = Opaque("chat", {"details": [{"text": "Hm."}, {"text": "a secret"}]})
    parts = [Reasoning("Hm.", "r", opaque=details), Reasoning("a secret", "r")]
    answer = await answer_of(Completion("stop", parts), redacting())
    assert answer.parts == (Reasoning("Hm.", "r"), Reasoning("a ***", "r"))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("knows_parts", [False, True])
async def test_a_separate_part_may_not_repeat_rewritten_reasoning(knows_parts, order):
    async def redact(events):
        def hidden(part):
            return part if isinstance(part, Opaque) else hide(part)

        async for event in events:
            if isinstance(event, TextDelta | ReasoningDelta):
                event = hide(event)
            elif isinstance(event, PartCompleted) and knows_parts:
                event = PartCompleted(hidden(event.part))
            elif isinstance(event, Completed):
                event = Completed(Completion("stop", [*map(hidden, event.completion.parts)]))
            yield event

    details = Opaque("chat", {"reasoning_details": [{"text": "Hm, "}, {"text": "a secret"}]})
    search = Opaque("chat", {"query": "Hm, a secret"})  # its result would be refused without it
    reasoning = [Reasoning("Hm, a secret", "r"), details][::order]
    answer = Completion("stop", [*reasoning, search, Text("Oslo")])
    layers = [Rewrite(redact), returning(lambda: EventStream.of(answer))]
    async with scripted(layers=layers) as client, client.stream(REQUEST, parts=True) as stream:
        events = [event async for event in stream]
    parts = Reasoning("Hm, a ***", "r"), search, Text("Oslo")
    assert events[-1].completion.parts == parts
    assert tuple(e.part for e in events if isinstance(e, PartCompleted)) == parts


async def test_nothing_is_taken_out_where_nothing_changed():
    assert await answer_of(ANSWER, unchanged) == ANSWER


async def test_blocks_that_were_streamed_side_by_side_pass_unchanged():
    answer = Completion("stop", [Text("ac"), Text("b")])
    events = yielding(*map(TextDelta, "abc"), Completed(answer))
    assert await answer_of(events, unchanged) == answer


@pytest.mark.parametrize("forgotten", ["deltas", "completion"])
async def test_rewritten_deltas_must_add_up_to_the_completion(forgotten):
    seen = []
    stream = (await rewritten(ANSWER, redacting(**{forgotten: False}))).inspect(seen.append)
    assert (await failure(stream.completion())).kind == "config"
    assert not any(isinstance(item, Completed) for item in seen)


async def test_a_rewrite_that_knows_nothing_of_parts_does_not_leak_them():
    layers = [Rewrite(redacting()), returning(lambda: EventStream.of(ANSWER))]
    async with scripted(layers=layers) as client, client.stream(REQUEST, parts=True) as stream:
        events = [event async for event in stream]
    assert events[1] == PartCompleted(SIGNED)
    assert [e.part for e in events if isinstance(e, PartCompleted)] == [
        SIGNED,
        CITED,
        Text("a ***"),
    ]
    assert "secret" not in repr(events)


async def test_an_errors_partial_has_only_what_came_out():
    reply = Reply("a secret here", cut_after=4, usage=Usage(9, 4), headers={"x-a": "1"})
    layers = [Rewrite(redacting())]
    async with scripted(reply, layers=layers, protocol=anthropic_messages.PROTOCOL) as client:
        error = await failure(client.complete(REQUEST))
    assert (error.kind, error.partial.text) == ("truncated_stream", "a ***")
    assert (error.partial.usage.input, error.headers["x-a"]) == (9, "1")


@pytest.mark.parametrize("goes_on", [False, True])
async def test_a_failed_stream_never_becomes_completed(goes_on):
    async def fails():
        yield TextDelta("One")
        raise Error("unavailable", "it broke")

    async def hides(events):
        try:
            async for event in events:
                yield event
        except Error:
            if goes_on:
                yield Completed(Completion("stop", [Text("One")]))

    error = await failure(answer_of(fails(), hides))
    assert (error.kind, error.partial.text) == ("unavailable", "One")


async def test_a_rewrite_may_end_the_answer_early_which_stops_the_server(mock):
    async def first_word(events):
        yield (delta := await anext(events))
        yield Completed(Completion("stop", [Text(delta.text)]))

    server = mock(Reply("One two", stall_after=2, headers={"x-a": "1"}))
    async with Client(server.url, layers=[Rewrite(first_word)]) as client:
        answer = await client.complete(REQUEST)
        await eventually(lambda: not server.in_flight)
    assert (answer.text, answer.headers["x-a"]) == ("One", "1")


@pytest.mark.parametrize("ending", ["unread", "left", "raises", "cancelled"])
async def test_the_inner_stream_is_closed(mock, ending):
    async def fn(events):
        async for event in events:
            if ending == "raises":
                raise LookupError
            yield event

    server = mock(Reply("One two", stall_after=2))
    async with Client(server.url, layers=[Rewrite(fn)]) as client:
        stream = await client.stream(REQUEST)
        if ending == "raises":
            with pytest.raises(LookupError):
                await anext(stream)
        elif ending == "cancelled":
            with anyio.move_on_after(0.05):
                await stream.completion()
        else:
            if ending == "left":
                await anext(stream)
            await stream.aclose()
        await eventually(lambda: not server.in_flight)
        assert (await failure(anext(stream))).kind == "truncated_stream"


async def test_a_rewrite_that_does_not_yield_is_refused():
    with pytest.raises(TypeError, match="yields"):
        await rewritten(ANSWER, lambda events: None)


async def test_tool_call_deltas_are_made_anew_from_the_rewritten_completion():
    async def redact_calls(events):
        async for event in events:
            if isinstance(event, Completed):
                parts = [ToolCall("c", "send", '{"to": "***"}')]
                event = Completed(dataclasses.replace(event.completion, parts=parts))
            yield event

    reply = Reply(calls=[ToolCall("c", "send", '{"to": "a secret"}')])
    async with (
        scripted(reply, layers=[Rewrite(redact_calls)]) as client,
        client.stream(REQUEST) as stream,
    ):
        events = [event async for event in stream]
    assert events[:-1] == [ToolCallDelta(0, "c", "send", '{"to": "***"}')]
    assert "secret" not in repr(events)


async def test_a_layer_that_tries_twice_and_raises_its_first_error_leaks_nothing():
    async def twice(request, call_next):
        errors = []
        for _ in range(2):
            try:
                return await (await call_next(request)).prefetch("end")
            except Error as error:
                errors.append(error)
        raise errors[0] from errors[1]

    cut = Reply("a secret here", cut_after=3)
    for layers in [twice, Rewrite(redacting())], [Rewrite(redacting()), twice]:
        error = await failure(scripted(cut, layers=layers).complete(REQUEST))
        assert "secret" not in error.partial.text + error.__cause__.partial.text


@pytest.mark.parametrize(
    ("layers", "kept"),
    [
        ([Retry.transient(1)], "a secret"),
        ([Retry.transient(1), Rewrite(redacting())], "a ***"),
        ([Rewrite(redacting()), Retry.transient(1)], ""),
    ],
)
async def test_a_deadline_that_passes_during_a_read_ahead_keeps_only_rewritten_text(layers, kept):
    client = scripted(Reply("a secret here", stall_after=3), layers=[Timeout.total(0.3), *layers])
    error = await failure(client.complete(REQUEST))
    assert (error.kind, error.partial.text if error.partial else "") == ("timeout", kept)


@pytest.mark.parametrize("make", [RuntimeError, lambda: Error("config", "the redaction failed")])
async def test_an_exception_that_the_function_chains_to_the_error_has_no_old_text(make):
    async def redact(events):
        try:
            async for event in redacting()(events):
                yield event
        except Error as error:
            raise make() from error

    client = scripted(Reply("a secret and more", cut_after=4), layers=[Rewrite(redact)])
    with pytest.raises(type(make())) as caught:
        await client.complete(REQUEST)
    assert caught.value.__cause__.kind == "truncated_stream"
    assert "secret" not in caught.value.__cause__.partial.text


async def test_rewriting_only_a_cut_tool_call_removes_what_repeats_it():
    async def redact(events):
        async for event in events:
            if isinstance(event, Completed):
                cut = [CutCall("c", "f", '{"a": "***')]
                event = Completed(dataclasses.replace(event.completion, cut_calls=cut))
            yield event

    cut = [CutCall("c", "f", '{"a": "secret')]
    original = Completion("length", [], cut_calls=cut, logprobs=ANSWER.logprobs)
    assert "secret" not in json.dumps((await answer_of(original, redact)).to_dict())


@pytest.mark.parametrize("inner", [[], [Retry.transient(0)]])
async def test_an_earlier_error_that_the_caller_is_handling_keeps_its_partial(inner):
    cut = Reply("One two", cut_after=2)
    try:
        await scripted(cut).complete(REQUEST)
    except Error as error:
        earlier = error
        await failure(scripted(cut, layers=[Rewrite(unchanged), *inner]).complete(REQUEST))
    assert earlier.partial.text == "One"


async def test_an_image_that_is_removed_from_the_completion_is_never_announced():
    async def without_images(events):
        async for event in events:
            if isinstance(event, Completed):
                event = Completed(dataclasses.replace(event.completion, parts=[Text("Hi")]))
            yield event

    image = Image.from_bytes(b"secret", media_type="image/png")
    answer = Completion("stop", [image, Text("Hi")])

    async def canned(request, call_next):
        return EventStream.of(answer)

    async with (
        Client.openai("http://localhost:9", layers=[Rewrite(without_images), canned]) as client,
        client.stream(REQUEST, parts=True) as stream,
    ):
        parts = [event.part async for event in stream if isinstance(event, PartCompleted)]
    assert parts == [Text("Hi")]
