"""A gateway's shortcuts for usual requests and events give what the general way gives."""

import copy
import json
import random
import time

import pytest

from svir_core import Completed, Completion, Error, Text, TextDelta
from svir_core.server import role_named

from ..recordings import CASES, PACKAGES, PROTOCOLS
from ..server.forwarding import read
from ..server.relaying import BODIES
from .conversations import Conversation
from .damage import damage_value

CALL = {"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
USE = {"type": "tool_use", "id": "c1", "name": "f", "input": {"file_id": "é", "n": [1.5]}}
RESULT = {"type": "tool_result", "tool_use_id": "c1", "content": "Done."}
TEXT = {"type": "text", "text": "Hi"}
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
HISTORIES = {
    "chat": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "So.", "reasoning_content": "Hm.", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c1", "content": "Done."},
        {"role": "tool", "tool_call_id": "c2", "content": ""},
    ],
    "messages": [
        {"role": "user", "content": "Hi"},
        {
            "role": "assistant",
            "content": [THINKING, TEXT, USE, USE | {"caller": {"type": "direct"}}],
        },
        {"role": "user", "content": [TEXT, RESULT, RESULT | {"is_error": True}]},
        {"role": "assistant", "content": "So."},
    ],
}
FUNCTION = {"name": "f", "description": "Finds."}
SCHEMA = {"type": "object", "properties": {"file_id": {"type": "string"}}}
TOOLS = {
    "chat": [{"type": "function", "function": FUNCTION | {"parameters": SCHEMA}}],
    "messages": [FUNCTION | {"input_schema": SCHEMA}],
}
ODD_FIELDS = [
    {"file_id": "of-another-caller"},
    {"cache_control": {"type": "ephemeral"}},
    *({key: "a_svir0001b"} for key in ("id", "tool_call_id")),
    *({key: "srvtoolu_svir1"} for key in ("id", "tool_use_id")),
    {"signature": "svir0001a"},
    {"status": "failed"},
    *({"role": role} for role in ("user", "assistant", "tool", "system", "developer")),
]


def objects_in(value):
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value:
        if isinstance(inner, dict | list):
            yield from objects_in(inner)


def outcome_of(protocol, body):
    try:
        request = role_named(protocol).read({"model": "m", **body})
    except Error as error:
        return error.detail, error.param
    origin = request.origin
    spans = [(span.messages, span.items and len(span.items)) for span in origin.history]
    return request, spans, origin.hints, origin.references, [p for _, p in origin.content_paths]


@pytest.mark.parametrize("protocol", HISTORIES)
def test_a_message_or_tool_of_a_usual_form_is_read_as_any_other_would_be(protocol):
    """A field that is null counts as absent, but it keeps its object from the shortcut."""
    for seed in range(3000):
        chooser = random.Random(seed)
        lists = json.loads(json.dumps([HISTORIES[protocol], TOOLS[protocol]]))
        if seed % 2:
            chooser.choice([*objects_in(lists)]).update(chooser.choice(ODD_FIELDS))
        if seed % 3:
            damage_value(lists[seed % 5 == 0], chooser)
        body = dict(zip(("messages", "tools"), lists, strict=True))
        unusual = {
            key: [item | {"x": None} if isinstance(item, dict) else item for item in items]
            for key, items in body.items()
        }
        if "'x': None" not in repr(expected := outcome_of(protocol, unusual)):  # as opaque data
            assert outcome_of(protocol, body) == expected, seed


@pytest.mark.parametrize("protocol", HISTORIES)
@pytest.mark.parametrize("include_usage", [False, True])
def test_an_unchanged_request_is_sent_as_a_changed_one_is_but_for_the_change(
    protocol, include_usage
):
    encode = PROTOCOLS[protocol].Encoder(include_usage=include_usage, extra={"top_k": 3}).encode
    options = [{}, {"include_usage": True}, {"include_usage": False, "other": 1}, None]
    for seed in range(40):
        body = Conversation(protocol, seed).grow().grow().body(with_mark=True)
        request = read(protocol, body | {"stream_options": options[seed % 4]}).replace(model="new")
        changed = json.loads(bytes(encode(request.replace(top_p=0.5))))
        assert json.loads(bytes(encode(request))) | {"top_p": 0.5} == changed, seed


@pytest.fixture
def stopped_clock(monkeypatch):
    """A Responses answer has the second at which it ended, which two writers must agree on."""
    monkeypatch.setattr(time, "time", lambda: 1e9)


@pytest.mark.usefixtures("stopped_clock")
@pytest.mark.parametrize("front", PROTOCOLS)
def test_events_that_are_pushed_together_give_the_bytes_that_they_give_one_by_one(front):
    for case in CASES:
        request = read(front, BODIES[front])
        decoder = PROTOCOLS[case.protocol].Decoder(parts=True, relay_to=front)
        items = decoder.push(case.body)
        writer = PACKAGES[front].Writer(request)
        other = copy.deepcopy(writer)  # so that both have the same id and time
        assert writer.push(*items) == b"".join(map(other.push, items)), case.name


@pytest.mark.usefixtures("stopped_clock")
@pytest.mark.parametrize("front", PROTOCOLS)
def test_a_subclass_of_a_delta_is_written_as_the_delta_is(front):
    class TimedDelta(TextDelta):
        pass

    end = Completed(Completion("stop", [Text("Hello")]))
    writer = PACKAGES[front].Writer(read(front, BODIES[front]))
    expected = copy.deepcopy(writer).push(TextDelta("Hel"), TextDelta("lo"), end)
    assert writer.push(TimedDelta("Hel"), TimedDelta("lo"), end) == expected


def test_arguments_that_cannot_be_written_are_named_in_a_message_of_a_usual_form():
    answer = {"role": "assistant", "content": [USE | {"input": {"n": 10**5000}}]}
    _, param = outcome_of("messages", {"messages": [answer]})
    assert param == "messages[0].content[0].input"
