"""The shapes that clients depend on, beyond what svir's own decoders ask for."""

import json
import math
from dataclasses import replace

import pytest
from anthropic.types import Message, RawMessageStreamEvent
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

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
    error_for,
)

from ..recordings import PACKAGES, PROTOCOLS
from ..wire import drive
from .hosting import body_of, read_request

CALL = ToolCall("the_call", "f", '{"a": 1}')
PARTS = [Reasoning("Hm.", "think"), Text("Hi"), Reasoning("So.", "think"), Text("!"), CALL]
ANSWER = Completion("tool_calls", PARTS, usage=Usage(20, 9, cached=5, cache_write=3))
EVENTS = [
    ReasoningDelta("Hm.", "think"),
    TextDelta("Hi"),
    ToolCallDelta(0, "the_call", "f", '{"a"'),
    ReasoningDelta("So.", "think"),
    TextDelta("!"),
    ToolCallDelta(0, None, None, ": 1}"),
    Completed(ANSWER),
]
TYPES = {
    "chat": (ChatCompletionChunk, ChatCompletion),
    "messages": (RawMessageStreamEvent, Message),
    "responses": (ResponseStreamEvent, Response),
}


def writer(protocol):
    return PACKAGES[protocol].Writer(Request("m", include_usage=True))


def written(protocol, *items):
    return b"".join(map(writer(protocol).push, items))


def data_of(stream):
    lines = stream.decode().splitlines()
    return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]


def decoded(protocol, stream, mode="strict"):
    return drive(PROTOCOLS[protocol].Decoder(mode), [stream])


@pytest.mark.parametrize("protocol", TYPES)
def test_the_official_types_accept_every_event_and_the_whole_response(protocol):
    event_type, whole_type = TYPES[protocol]
    adapter = TypeAdapter(event_type)
    for event in data_of(written(protocol, *EVENTS)):
        adapter.validate_python(event)
    whole_type.model_validate_json(writer(protocol).whole(ANSWER))


def test_messages_has_one_block_at_a_time_and_the_counts_at_the_end():
    start, *blocks, end, _ = data_of(written("messages", *EVENTS))
    steps = [(event["index"], event["type"].removeprefix("content_block_")) for event in blocks]
    order = ["start", "delta", "stop"]
    assert steps == sorted(steps, key=lambda step: (step[0], order.index(step[1])))
    assert [step for step in steps if step[1] != "delta"] == [
        (index, edge) for index in range(5) for edge in ("start", "stop")
    ]
    assert (
        end["usage"].items()
        >= {
            "input_tokens": 12,
            "cache_read_input_tokens": 5,
            "cache_creation_input_tokens": 3,
            "output_tokens": 9,
        }.items()
    )
    assert start["message"]["usage"]["output_tokens"] == 0


def test_responses_numbers_its_events_and_keeps_its_ids():
    responses = writer("responses")
    events = data_of(b"".join(responses.keep_alive() + responses.push(item) for item in EVENTS))
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    output = events[-1]["response"]["output"]
    assert [item["id"].partition("_")[0] for item in output] == ["rs", "msg", "rs", "msg", "fc"]
    assert len({item["id"] for item in output}) == 5
    assert [e["item"] for e in events if e["type"].endswith("output_item.done")] == output
    for event in events:
        if "output_index" in event:
            id = event.get("item_id") or event["item"]["id"]
            assert id == output[event["output_index"]]["id"]


def test_chat_streams_the_usage_only_if_asked():
    unasked = PACKAGES["chat"].Writer(Request("m")).push(Completed(ANSWER))
    assert b"usage" not in unasked and b"usage" in written("chat", Completed(ANSWER))


def test_no_piece_of_a_short_call_is_written_before_the_end(front):
    assert b"the_call" not in written(front, *EVENTS[:-1], Error("truncated_stream", "cut"))


def test_a_call_that_the_limit_cut_is_shown_as_its_vendor_would_and_never_runs(front):
    cut = Completion("length", [Text("Hi")], cut_calls=[CutCall("the_call", "f", '{"a"')])
    stream = written(front, *EVENTS[1:3], Completed(cut))
    read = decoded(front, stream).completion
    assert (read.finish, read.calls) == ("length", ())
    assert read.cut_calls == (() if front in ("gemini", "ollama") else cut.cut_calls)
    assert stream.count(b"event: content_block_stop") == (front == "messages")  # the text's
    assert b"arguments.done" not in stream


def test_an_item_that_asks_the_client_to_act_is_held_until_a_successful_end():
    item = Opaque("responses", {"type": "custom_tool_call", "call_id": "the_call", "input": "rm"})
    assert b"the_call" not in written("responses", PartCompleted(item), Error("server", "no"))
    assert b"the_call" not in written("responses", Completed(Completion("length", [item])))
    assert b"the_call" in written(
        "responses", PartCompleted(item), Completed(Completion("stop", [item]))
    )


@pytest.mark.parametrize("finish", ["length", "content_filter", "refusal", "paused"])
def test_an_answer_that_is_not_whole_never_passes_for_one(front, finish):
    end = Completed(Completion(finish, [Text("No")]))
    for items in [end], [TextDelta("No"), end]:
        outcome = decoded(front, written(front, *items))
        assert outcome.text == "No"
        assert outcome.result in ("length", "content_filter", "refusal", "paused")


@pytest.mark.parametrize(
    "kind", ["rate_limited", "quota_exceeded", "context_overflow", "unavailable", "authentication"]
)
def test_an_errors_kind_survives(front, kind):
    error = Error(kind, "no", retry_after=1.5)
    outcome = decoded(front, written(front, TextDelta("Hi"), error))
    assert (outcome.text, outcome.error.retryable) == ("Hi", error.retryable)
    assert outcome.result == kind or (outcome.result, kind) == ("server", "unavailable")
    read = error_for(*PACKAGES[front].Writer.error_response(error))
    assert (read.kind, read.retry_after) == (kind, 1.5)


@pytest.mark.parametrize(("status", "written_status"), [(None, 504), (200, 504), (408, 408)])
def test_a_timeout_never_blames_the_request(front, status, written_status):
    error = Error("timeout", "no", status=status)
    assert PACKAGES[front].Writer.error_response(error)[0] == written_status


def test_responses_writes_a_failure_as_an_error_event_and_a_failed_response():
    *_, error, failed = data_of(written("responses", Error("context_overflow", "no")))
    assert error["error"]["message"] == "prompt is too long: no"
    assert failed["response"]["error"]["code"] == "context_length_exceeded"


def test_what_messages_cannot_say_is_an_error():
    answer = Completion("tool_calls", [CALL, ToolCall("c", "f", "[1]")])
    assert b"the_call" not in written("messages", Completed(answer))
    assert decoded("messages", written("messages", Completed(answer))).result == "server"
    with pytest.raises(Error, match="invalid_output"):
        writer("messages").whole(answer)


@pytest.mark.parametrize("protocol", ["chat", "responses"])
def test_images_and_logprobs_survive_a_writer(protocol):
    top = TokenLogprob("Ho", -2.5, None, [])
    tokens = [TokenLogprob("Hi", -0.5, b"Hi", [top])]
    image = Image.from_bytes(b"png", media_type="image/png")
    answer = Completion("stop", [Text("Hi"), image], logprobs=tokens)
    read = decoded(protocol, writer(protocol).whole(answer), "lenient").completion
    assert [*read.logprobs] == tokens and [made.data for made in read.images] == [b"png"]
    streamed = written(protocol, TextDelta("Hi"), Completed(answer))
    assert decoded(protocol, streamed, "lenient").completion.images == read.images
    never = Completion("stop", [Text("Hi")], logprobs=[TokenLogprob("Hi", -math.inf, None, [])])
    assert b"Infinity" not in writer(protocol).whole(never)


def test_an_image_reaches_every_caller(front):
    item = {"type": "image_generation_call", "id": "ig", "result": "cGljdHVyZXM="}
    for made in Image.from_bytes(b"pictures", media_type="image/png"), Opaque("responses", item):
        answer = Completion("stop", [made, Text("Here.")])
        assert b"cGljdHVyZXM=" in writer(front).whole(answer)
        seen = decoded(front, written(front, Completed(answer)), "lenient").completion
        again = body_of(front, Request("m", max_tokens=9).user("Draw.").assistant(seen))
        assert read_request(front, again).messages[1].text == "Here."


def test_a_signature_that_comes_late_is_not_lost(front):
    """Without `PartCompleted`, the block is closed before its signature is known."""
    signed = Opaque("messages", {"type": "thinking", "signature": "c2ln"})
    direct = Opaque("messages", {"caller": {"type": "direct"}}) if front == "messages" else None
    call = replace(CALL, opaque=direct)
    answer = Completion(
        "tool_calls", [Reasoning("Hm.", "thinking", opaque=signed), Text("Hi"), call]
    )
    seen = decoded(front, written(front, *EVENTS[:2], Completed(answer))).completion
    history = Request("m", max_tokens=9).user("Go")
    back = read_request(front, body_of(front, history.assistant(seen)))
    assert body_of("messages", back) == body_of("messages", history.assistant(answer))


def test_a_writer_writes_one_answer(front):
    used = writer(front)
    used.start()
    with pytest.raises(Error, match="config"):
        used.whole(ANSWER)
