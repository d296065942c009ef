"""What is written is read back the same, for every pair of protocols."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from svir_core import (
    Completed,
    Completion,
    Document,
    Error,
    Image,
    Message,
    PartCompleted,
    Reasoning,
    ReasoningDelta,
    Request,
    Schema,
    Text,
    TextDelta,
    Tool,
    ToolCall,
    ToolCallDelta,
    ToolResult,
    Usage,
)
from svir_core._values.request import map_attachments

from ..fuzzing import conftest as _  # noqa: F401  (the seeded profile)
from ..fuzzing.damage import damage_value, randoms
from ..fuzzing.effort import examples
from ..fuzzing.invariants import check_request_reader
from ..recordings import ANSWERS, PACKAGES, PROTOCOLS
from ..wire import drive
from .bodies import BODIES
from .hosting import body_of, read_request

words = st.lists(st.sampled_from('ab é"\\\n\0\u2028😀'), max_size=4).map(lambda s: "w" + "".join(s))
names = st.sampled_from(["a", "read", "write_file", "list-all"])
arguments = st.dictionaries(names, words | st.integers(0, 9), max_size=2).map(json.dumps)
prose = st.builds(Text, words) | st.builds(Reasoning, words, st.just("reasoning_content"))


@st.composite
def answers(draw):
    calls = [
        ToolCall(f"c{n}", draw(names), draw(arguments)) for n in range(draw(st.integers(0, 3)))
    ]
    finish = "tool_calls" if calls else draw(st.sampled_from(["stop", "length"]))
    cached, reasoning = draw(st.integers(1, 5)), draw(st.integers(1, 5))
    usage = Usage(cached + 7, reasoning + 3, cached=cached, reasoning=reasoning)
    return Completion(finish, [*draw(st.lists(prose, max_size=4)), *calls], usage=usage)


def events_of(answer, random, with_parts):
    for index, part in enumerate(answer.parts):
        if isinstance(part, ToolCall):
            yield ToolCallDelta(index, part.id, part.name, part.arguments)
            continue
        cut = random.randrange(len(part.text))
        for piece in filter(None, [part.text[:cut], part.text[cut:]]):
            yield TextDelta(piece) if type(part) is Text else ReasoningDelta(piece, part.source)
        if with_parts:
            yield PartCompleted(part)
    yield Completed(answer)


def whole_gist(answer):
    usage = answer.usage or Usage(0, 0)
    counts = usage.input, usage.output, usage.cached or 0, usage.reasoning or 0
    calls = [(call.name, json.loads(call.arguments)) for call in answer.calls]
    reasoning = answer.reasoning.replace("\n", "")  # summaries are read with blank lines between
    return answer.finish, answer.text, reasoning, calls, counts


def gist_on_ollama(answer):
    """Its usage does not say how many tokens were cached, or were reasoning."""
    *content, counts = whole_gist(answer)
    return content, counts[:2]


def through(protocol, events, random=None):
    """Write the events, and return those that the strict decoder reads."""
    writer = PACKAGES[protocol].Writer(Request("m", include_usage=True))
    pieces = []
    for event in events:
        pieces += [writer.keep_alive()] if random and random.random() < 0.3 else []
        pieces.append(writer.push(event))
    assert writer.is_done and writer.push(TextDelta("late")) == writer.keep_alive() == b""
    outcome = drive(PROTOCOLS[protocol].Decoder("strict", think="keep", parts=True), pieces)
    assert outcome.error is None
    return [*outcome.deltas, Completed(outcome.completion)]


@examples(50)
@given(answer=answers(), random=randoms, with_parts=st.booleans())
@pytest.mark.parametrize("second", PROTOCOLS)
@pytest.mark.parametrize("first", PROTOCOLS)
def test_an_answer_survives_two_writers(first, second, answer, random, with_parts):
    once = through(first, events_of(answer, random, with_parts), random)
    twice = through(second, once, random)
    gist = gist_on_ollama if "ollama" in (first, second) else whole_gist
    assert gist(once[-1].completion) == gist(twice[-1].completion) == gist(answer)
    whole = PACKAGES[second].Writer(Request("m")).whole(once[-1].completion)
    read = drive(PROTOCOLS[second].Decoder(think="keep"), [whole]).completion
    assert gist(read) == gist(answer)


@pytest.mark.parametrize("with_parts", [True, False])
def test_every_recording_survives_a_writer(front, with_parts):
    checked = 0
    for case in ANSWERS:
        outcome = drive(PROTOCOLS[case.protocol].Decoder(parts=with_parts), [case.body])
        answer = outcome.completion
        if answer and answer.finish in ("stop", "tool_calls", "length"):
            if "audio" in answer.extra:  # only a relay on one protocol can say it
                continue
            try:
                [call.json() for call in answer.calls]
            except Error:
                continue
            read = through(front, [*outcome.deltas, Completed(answer)])[-1].completion
            assert whole_gist(read)[:4] == whole_gist(answer)[:4], case
            checked += 1
    assert checked > 50


attachments = st.sampled_from(
    [
        Image.from_bytes(b"png", media_type="image/png"),
        Image.from_url("https://pictures.test/a.png"),
        Document.from_bytes(b"%PDF", name="a.pdf"),
    ]
)
OBJECT = {"type": "object", "properties": {"a": {"type": "string"}}}


@st.composite
def requests(draw):
    messages = []
    for turn in range(draw(st.integers(1, 3))):
        messages.append(Message("user", [draw(words), *draw(st.lists(attachments, max_size=2))]))
        ids = [f"c{turn}{n}" for n in range(draw(st.integers(0, 2)))]
        calls = [ToolCall(id, draw(names), draw(arguments)) for id in ids]
        messages.append(Message("assistant", [draw(words), *calls]))
        files = st.lists(attachments, max_size=1)
        results = [
            ToolResult(id, draw(words), is_error=draw(st.booleans()), attachments=draw(files))
            for id in ids
        ]
        messages += [Message("tool", results)] if results else []
    tools = [
        Tool(name, draw(words), OBJECT, strict=draw(st.booleans()))
        for name in draw(st.lists(names, max_size=2, unique=True))
    ]
    return Request(
        "m",
        messages,
        system=draw(st.none() | words),
        tools=tools,
        tool_choice=draw(
            st.sampled_from([None, "auto", "none", *tools, *["required"][: len(tools)]])
        ),
        response_format=draw(st.sampled_from([None, Schema("s", OBJECT)])),
        max_tokens=draw(st.integers(1, 9999)),
        temperature=draw(st.sampled_from([None, 0, 0.5])),
        top_p=draw(st.sampled_from([None, 0.9])),
        reasoning_effort=draw(st.sampled_from([None, "low", "high"])),
    )


def as_ollama_takes_it(request):
    """Leave out the `tool_choice`, and make every attachment an inline image."""
    image = Image.from_bytes(b"png", media_type="image/png")
    messages = [map_attachments(message, lambda attachment: image) for message in request.messages]
    return request.replace(messages=messages, tool_choice=None)


@examples(50)
@given(request=requests())
@pytest.mark.parametrize("second", PROTOCOLS)
@pytest.mark.parametrize("first", PROTOCOLS)
def test_a_request_survives_being_written_read_and_written_again(first, second, request):
    if "ollama" in (first, second):
        request = as_ollama_takes_it(request)
    body = body_of(first, request)
    read = read_request(first, body)
    assert body_of(first, read) == body
    other = body_of(second, read)
    assert body_of(second, read_request(second, other)) == other


@pytest.mark.parametrize("protocol", BODIES)
def test_nothing_is_lost_on_one_protocol(protocol):
    assert body_of(protocol, read_request(protocol, BODIES[protocol])) == BODIES[protocol]


@examples(750)
@given(random=randoms)
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_damaged_body_is_read_or_refused(protocol, random):
    check_request_reader(protocol, damage_value(json.loads(json.dumps(BODIES[protocol])), random))
