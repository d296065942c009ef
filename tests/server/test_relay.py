"""On one protocol, a caller's SDK builds the same answer as it would without the gateway."""

import json
import random
from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given

from svir_adapters import EventStream
from svir_adapters.layers import Cache, Rewrite
from svir_adapters.testing import Reply
from svir_core import (
    Completed,
    Completion,
    Error,
    ReasoningDelta,
    Repair,
    Request,
    Text,
    TextDelta,
    ToolCall,
)

from ..fuzzing import conftest as _  # noqa: F401  (the seeded profile)
from ..fuzzing.damage import damage_value, randoms
from ..fuzzing.effort import examples
from ..recordings import ANSWERS, OWN, PACKAGES, PROTOCOLS
from ..wire import OLLAMA_END, drive
from .relaying import built_by_sdk, events_in, lost, relay, sse, stream_of

# The SDKs warn of values that their types do not know.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# Repairs that change what an SDK sees. The others are about framing, or about what svir reads.
VISIBLE_REPAIRS = {
    *(Repair.OVERLAPPING_BLOCKS, Repair.CUT_ARGUMENTS, Repair.REPEATED_NAME),
    *(Repair.MISSING_FINISH, Repair.CHANGED_ID),
}
# Where the SDK's own object is the worse one, and the gateway gives what the backend meant.
DIFFERENCES = {
    "chat-baseten-call-id-repeated": {".choices.message.tool_calls.id"},  # the SDK joins the ids
    "responses-codex-empty-final-output": {".output"},  # the last event lists no items
    "gemini-partial-args-array": {".candidates.content.parts"},  # the SDK leaves the fragments
    "gemini-partial-args-parallel": {".candidates.content.parts"},
}
RECORDED = [case for case in ANSWERS if case.is_stream and case not in OWN]


@pytest.mark.parametrize("case", RECORDED, ids=repr)
def test_the_sdk_builds_the_same_object_from_a_recording(case):
    [response] = relay(case.protocol, case.protocol, case.body)
    repairs = drive(PROTOCOLS[case.protocol].Decoder(), [case.body]).completion.repairs
    try:
        direct = built_by_sdk(case.protocol, case.body)
    except (AssertionError, IndexError, RuntimeError, TypeError, ValueError):
        pytest.skip("the SDK cannot read this recording by itself")
    differences = set(lost(direct, built_by_sdk(case.protocol, response.content)))
    if VISIBLE_REPAIRS.isdisjoint(repairs):
        assert differences == DIFFERENCES.get(case.name, set())


def chat_events(text):
    head = {"id": "c1", "object": "chat.completion.chunk", "created": 7, "model": "m-2026"}
    call = {
        "index": 0,
        "id": "t1",
        "type": "function",
        "function": {"name": "f", "arguments": "{}"},
    }
    deltas = [{"role": "assistant", "content": ""}, {"content": text}, {"tool_calls": [call]}, {}]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices[-1]["finish_reason"] = "tool_calls"
    usage = {"prompt_tokens": 3, "completion_tokens": 2, "prompt_tokens_details": {}}
    events = [head | {"choices": [choice]} for choice in choices]
    events.append(head | {"choices": [], "usage": usage})
    places = [events[0], choices[0], *deltas, call, call["function"], usage]
    return events, [*places, usage["prompt_tokens_details"]]


def messages_events(text):
    usage = {"input_tokens": 3, "output_tokens": 1, "cache_creation": {}}
    message = {"id": "m1", "type": "message", "model": "m-2026", "content": [], "usage": usage}
    blocks = [
        {"type": "thinking", "thinking": "Hm.", "signature": "S"},
        {"type": "text", "text": text},
        {"type": "tool_use", "id": "t1", "name": "f", "input": {}},
        {"type": "hologram", "shape": {}},
    ]
    events = [{"type": "message_start", "message": message}]
    for index, block in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events.append({"type": "content_block_stop", "index": index})
    ending = {"stop_reason": "tool_use"}
    events.append({"type": "message_delta", "delta": ending, "usage": {"output_tokens": 2}})
    places = [message, usage, usage["cache_creation"], *blocks, ending, events[-1]]
    return [*events, {"type": "message_stop"}], places


def responses_events(text):
    part = {"type": "output_text", "text": text, "annotations": []}
    items = [
        {"type": "reasoning", "id": "rs1", "summary": [], "encrypted_content": "S"},
        {"type": "message", "id": "m1", "role": "assistant", "content": [part]},
        {"type": "function_call", "id": "fc1", "call_id": "t1", "name": "f", "arguments": "{}"},
        {"type": "hologram", "id": "h1"},
    ]
    head = {"id": "r1", "object": "response", "model": "m-2026", "created_at": 7}
    usage = {"input_tokens": 3, "output_tokens": 2, "input_tokens_details": {}}
    final = head | {"status": "completed", "output": items, "usage": usage}
    events = [{"type": "response.created", "response": head | {"output": []}}]
    for index, item in enumerate(items):
        for step in ("added", "done"):
            kind = f"response.output_item.{step}"
            events.append({"type": kind, "output_index": index, "item": item})
    events.append({"type": "response.completed", "response": final})
    return events, [final, usage, usage["input_tokens_details"], *items, part]


def gemini_events(text):
    parts = [{"text": text}, {"functionCall": {"name": "f", "args": {}}}, {"hologram": {"x": 1}}]
    candidates = [{"content": {"role": "model", "parts": [part]}} for part in parts]
    candidates[-1]["finishReason"] = "STOP"
    events = [{"responseId": "r1", "modelVersion": "m-2026", "candidates": [c]} for c in candidates]
    usage = events[-1]["usageMetadata"] = {"promptTokenCount": 3, "totalTokenCount": 5}
    contents = [candidate["content"] for candidate in candidates]
    return events, [*events, *candidates, *contents, *parts, parts[1]["functionCall"], usage]


def ollama_events(text):
    call = {"id": "t1", "function": {"index": 0, "name": "f", "arguments": {}}}
    messages = [{"content": text}, {"tool_calls": [call], "hologram": {"x": 1}}, {"content": ""}]
    events = [{"model": "m-2026", "message": message, "done": False} for message in messages]
    events[-1] |= OLLAMA_END
    return events, [*events, *messages, call, call["function"]]


EVENTS = {
    "chat": chat_events,
    "messages": messages_events,
    "responses": responses_events,
    "gemini": gemini_events,
    "ollama": ollama_events,
}


def with_unknown_fields(protocol, text, seed, make_value):
    """Return a stream with new fields in some of its objects, and the names of those fields."""
    chance = random.Random(seed)
    events, places = EVENTS[protocol](text)
    names = [f"x_{seed}_{n}_" for n in range(chance.randint(1, 6))]
    for name in names:
        place = chance.choice(places)
        value = make_value(name, place)
        shapes = [value, [value], {"deep": {"deeper": [value]}}]
        place[name] = chance.choice(shapes)
    return stream_of(protocol, events) + b"data: [DONE]\n\n" * (protocol == "chat"), names


async def passing_on(request, call_next):
    stream = await call_next(request)

    async def events():
        async with stream:
            async for event in stream:
                yield event

    return EventStream.of(events())


@pytest.mark.parametrize("seed", range(15))
def test_unknown_fields_and_blocks_reach_the_caller_also_from_a_cache(front, seed):
    stream, names = with_unknown_fields(
        front, "Hello.", seed, lambda name, place: f"value of {name}"
    )
    layers = [Cache({}), passing_on][: 1 + seed % 2]
    live, hit, whole = relay(front, front, stream, streams=(True, True, False), layers=layers)
    assert hit.headers["x-svir-cache"] == "hit"
    for response in live, hit, whole:
        assert [name for name in names if f"value of {name}" not in response.text] == []
        assert "m-2026" in response.text and ("hologram" in response.text or front == "chat")
    if front not in ("gemini", "ollama"):  # whose SDKs drop or refuse what they do not know
        direct = built_by_sdk(front, stream)
        for built in (*(built_by_sdk(front, r.content) for r in (live, hit)), whole.json()):
            assert [path for path in lost(direct, built) if not path.endswith(".index")] == []


async def redact(events):
    async for event in events:
        if isinstance(event, TextDelta):
            yield TextDelta(event.text.replace("hunter2", "***"))
        elif isinstance(event, Completed):
            parts = [
                replace(part, text=part.text.replace("hunter2", "***"))
                if isinstance(part, Text)
                else part
                for part in event.completion.parts
            ]
            yield Completed(replace(event.completion, parts=parts))
        else:
            yield event


@pytest.mark.parametrize("seed", range(15))
def test_no_field_repeats_the_text_that_a_rewrite_removed(front, seed):
    text = "It is hunter2."

    def copy_of_text(name, place):
        """Reasoning has ended, and may have been sent, before the model writes the text."""
        return name if place.get("type") in ("thinking", "reasoning") else text

    stream, _names = with_unknown_fields(front, text, seed, copy_of_text)
    layers = [Rewrite(redact), Cache({})][:: 1 if seed % 2 else -1]
    for response in relay(front, front, stream, streams=(True, True, False), layers=layers):
        assert "hunter2" not in response.text
        assert "It is ***." in response.text and "m-2026" in response.text


def test_a_changed_completion_is_stored_without_the_backends_fields(front):
    stream, _names = with_unknown_fields(front, "Hi", 0, lambda name, place: "Hi")
    answer = drive(PROTOCOLS[front].Decoder(relay_to=front), [stream]).completion
    assert answer.wire.body and Completion.from_dict(answer.to_dict()).wire == answer.wire
    assert replace(answer, adjustments=["seed"]).wire.body
    assert replace(answer, parts=[Text("Bye")]).to_dict()["wire"]["body"] == {}
    assert drive(PROTOCOLS[front].Decoder(), [stream]).completion.wire is None


def test_the_first_event_names_the_model_that_ran(front, back):
    [response] = relay(front, back, stream_of(back, EVENTS[back]("Hi")[0]))
    assert "m-2026" in json.dumps(events_in(response.content)[0])


def test_think_tags_stay_in_the_text_unless_a_rewrite_must_see_the_reasoning(front):
    async def without_reasoning(events):
        async for event in events:
            if isinstance(event, Completed):
                parts = [p for p in event.completion.parts if isinstance(p, Text | ToolCall)]
                yield Completed(replace(event.completion, parts=parts))
            elif not isinstance(event, ReasoningDelta):
                yield event

    reply = Reply("<think>Secret.</think>Yes.")
    assert "<think>Secret.</think>Yes." in relay(front, front, reply, streams=[False])[0].text
    [response] = relay(front, front, reply, layers=[Rewrite(without_reasoning)])
    assert "Secret" not in response.text and "Yes." in response.text


def test_audio_reaches_a_caller_of_its_protocol_and_is_an_error_for_others(front):
    pieces = [{"id": "a", "data": "AAAA"}, {"data": "AAAA"}, {"expires_at": 9}]
    chunks = [{"choices": [{"index": 0, "delta": {"audio": piece}}]} for piece in pieces]
    blob = {"inlineData": {"mimeType": "audio/L16", "data": "AAAAAAAA"}}
    streams = {
        "chat": sse(*chunks) + b"data: [DONE]\n\n",
        "gemini": sse({"candidates": [{"content": {"parts": [blob]}, "finishReason": "STOP"}]}),
    }
    for back, stream in streams.items():
        [response] = relay(front, back, stream, streams=[False])
        assert response.status_code == (200 if front == back else 502)
        assert ("AAAAAAAA" if front == back else "audio") in response.text


def test_a_call_of_a_custom_tool_is_read_and_written_on_chat():
    pieces = [{"id": "t", "type": "custom", "custom": {"name": "sh", "input": 'echo "'}}]
    pieces.append({"custom": {"input": 'é"\n'}})
    deltas = [{"delta": {"tool_calls": [{"index": 0, **piece}]}} for piece in pieces]
    chunks = [{"choices": [c]} for c in (*deltas, {"delta": {}, "finish_reason": "tool_calls"})]
    stream = sse(*chunks) + b"data: [DONE]\n\n"
    answer = drive(PROTOCOLS["chat"].Decoder("strict"), [stream]).completion
    [call] = answer.calls
    assert (call.json(), call.opaque.data) == ({"input": 'echo "é"\n'}, {"type": "custom"})
    whole = json.loads(PACKAGES["chat"].Writer(Request("m")).whole(answer))
    assert whole["choices"][0]["message"]["tool_calls"] == [
        {"id": "t", "type": "custom", "custom": {"name": "sh", "input": 'echo "é"\n'}}
    ]
    [response] = relay("chat", "chat", stream)
    assert drive(PROTOCOLS["chat"].Decoder("strict"), [response.content]).completion.calls == (
        call,
    )


@examples(150)
@given(chance=randoms)
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_damaged_answer_is_relayed_or_fails_with_an_error(protocol, chance):
    events = damage_value(json.loads(json.dumps(EVENTS[protocol]("Hi")[0])), chance)
    frame = PROTOCOLS[protocol].framing.frame
    lines = [frame(json.dumps(e)) for e in (events if type(events) is list else [events])]
    outcome = drive(
        PROTOCOLS[protocol].Decoder(parts=True, relay_to=protocol), [*map(str.encode, lines)]
    )
    writer = PACKAGES[protocol].Writer(Request("m", include_usage=True))
    for item in *outcome.deltas, outcome.error or Completed(outcome.completion):
        writer.push(item)
        writer.keep_alive()
    assert writer.is_done
    if outcome.completion:
        with suppress(Error):
            assert json.loads(PACKAGES[protocol].Writer(Request("m")).whole(outcome.completion))


def test_chats_older_function_call_is_passed_on():
    def piece(finish=None, **function_call):
        delta = {"function_call": function_call} if function_call else {}
        return {"id": "c", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    body = sse(piece(name="f", arguments='{"x"'), piece(arguments=":1}"), piece("function_call"))
    streamed, whole = relay("chat", "chat", body, streams=(True, False), functions=[{"name": "f"}])
    for answer in built_by_sdk("chat", streamed.content), whole.json():
        (choice,) = answer["choices"]
        assert choice["message"]["function_call"] == {"name": "f", "arguments": '{"x":1}'}
        assert choice["finish_reason"] == "function_call"
