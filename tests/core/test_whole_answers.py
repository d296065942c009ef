"""A body that is one JSON answer, in place of a stream."""

import json

import pytest

from svir_core import Limits
from svir_core._http.status import first_bytes_say

from ..wire import DONE, WHOLE_ANSWERS, chat, read, text

FORMS = {
    "plain": lambda value: json.dumps(value).encode(),
    "indented": lambda value: json.dumps(value, indent=2).encode() + b"\n",
    "blank lines": lambda value: json.dumps(value, indent=2).encode().replace(b"\n", b"\r\n\r\n"),
    "with [DONE]": lambda value: json.dumps(value).encode() + DONE,
    "then [DONE]": lambda value: json.dumps(value).encode() + b"\n\n" + DONE,
    "kept alive": lambda value: b"\xef\xbb\xbf\n\n   \n\n" + json.dumps(value).encode() + b"\n\n",
}


# Ollama's whole answer is also a valid stream of one line, so it has tests of its own.
WITH_EVENTS = [protocol for protocol in WHOLE_ANSWERS if protocol != "ollama"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("protocol", WITH_EVENTS)
def test_a_whole_answer_reads_as_its_stream_would(protocol, form):
    body = FORMS[form](WHOLE_ANSWERS[protocol])
    outcome = read(body, protocol=protocol)
    answer = outcome.completion
    assert (outcome.reasoning, outcome.text, answer.finish) == ("Hm.", "Hi.", "tool_calls")
    assert [(call.id, call.name, call.json()) for call in answer.calls] == [("c1", "f", {"x": 1})]
    assert (answer.id, answer.usage.output, answer.repairs) == ("a1", 4, ("whole_answer",))
    assert read(body, "strict", protocol).error


def as_event(value, name=""):
    return f"event: {name}\ndata: {json.dumps(value)}\n\n".encode()


@pytest.mark.parametrize("name", ["", "message", "response.completed"])
@pytest.mark.parametrize("protocol", ["messages", "responses"])
def test_a_whole_answer_can_be_an_event(protocol, name):
    body = as_event(WHOLE_ANSWERS[protocol], name)
    outcome = read(body, protocol=protocol)
    assert (outcome.reasoning, outcome.text, outcome.result) == ("Hm.", "Hi.", "tool_calls")
    assert "whole_answer" in outcome.completion.repairs
    assert read(body, "strict", protocol).error


@pytest.mark.parametrize(
    ("protocol", "change", "result"),
    [
        ("messages", {"stop_reason": None}, "truncated_stream"),
        ("messages", {"stop_reason": "max_tokens"}, "length"),
        ("messages", {"content": None}, "truncated_stream"),
        ("responses", {"output": None}, "truncated_stream"),
        ("responses", {"status": "in_progress"}, "truncated_stream"),
        ("responses", {"status": "failed"}, "server"),
        ("responses", {"object": "shell_call_output"}, "truncated_stream"),
    ],
)
def test_an_event_is_an_answer_only_if_it_says_how_that_ended(protocol, change, result):
    assert read(as_event(WHOLE_ANSWERS[protocol] | change), protocol=protocol).result == result


@pytest.mark.parametrize("protocol", WITH_EVENTS)
def test_a_body_that_is_not_a_whole_answer_is_refused(protocol):
    def result(body, **options):
        return read(body, protocol=protocol, **options).result

    body = FORMS["plain"](WHOLE_ANSWERS[protocol])
    assert {result(body[:end]) for end in range(0, len(body), 7)} == {"truncated_stream"}
    assert result(body + body) == result(body.replace(b":", b"=", 1)) == "protocol"
    assert result(b'{"status": "ok"}') == result(b"[1]") == "unsupported"
    assert result(b'{"error": {"code": "rate_limit_exceeded"}}') == "rate_limited"
    assert result(FORMS["blank lines"]({"error": {"code": "overloaded"}})) == "unavailable"
    spread = FORMS["blank lines"](WHOLE_ANSWERS[protocol])
    assert result(spread, limits=Limits(event_bytes=200)) == "response_limit"
    for other in WHOLE_ANSWERS.keys() - {protocol}:
        assert result(FORMS["plain"](WHOLE_ANSWERS[other])) == "unsupported"


@pytest.mark.parametrize(
    ("protocol", "old", "new", "result"),
    [
        ("chat", '"finish_reason": "tool_calls"', '"finish_reason": "length"', "length"),
        ("messages", '"stop_reason": "tool_use"', '"stop_reason": "max_tokens"', "length"),
        ("responses", '"completed"', '"in_progress"', "truncated_stream"),
        ("responses", '"completed"', '"failed"', "server"),
    ],
)
def test_a_non_streamed_answer_can_report_that_it_was_cut(protocol, old, new, result):
    body = json.dumps(WHOLE_ANSWERS[protocol]).replace(old, new).encode()
    assert read(body, protocol=protocol).result == result


def test_json_before_the_events_is_junk():
    answer = read(b'{"hello": 1}\n\n' + chat(text("a"))).completion
    assert (answer.text, answer.repairs) == ("a", ("unknown_field",))


@pytest.mark.parametrize(
    ("start", "verdict"),
    [
        *[(start, None) for start in (b"", b" \r\n", b"\xef\xbb", b"dat", b"\nevent")],
        *[(start, "stream") for start in (b"data:", b"\xef\xbb\xbfevent: a", b": hi", b"id: 1")],
        *[(start, "json") for start in (b"{", b"\n [")],
        *[(start, "other") for start in (b"<", b"OK", b"database")],
    ],
)
def test_the_first_bytes_tell_what_kind_of_body_follows(start, verdict):
    assert first_bytes_say(start) == verdict
