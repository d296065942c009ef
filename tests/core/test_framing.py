"""Server-sent events, limits, and the push interface."""

import json
import re

import pytest

from svir_core import Completed, Decoder, Error, Limits, TextDelta

from ..wire import DONE, chat, chunk, drive, read, sse, text

A = json.dumps(text("a")).encode()
END = sse(chunk("stop"), DONE)
MODES = ["lenient", "strict"]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "body",
    [
        chat(text("a")).replace(b"\n", b"\r\n"),
        chat(text("a")).replace(b"\n", b"\r"),
        chat(text("a")).replace(b"\n\n", b"\n\r\n"),
        b"\xef\xbb\xbf" + chat(text("a")),
        b"\xef\xbb\xbf\n\n: hi\n" + chat(text("a")),
        b"\n\r\n: hi\nid: 1\nretry: 5\nevent: message\ndata:" + A + b"\n: more\n\n" + END,
        b"id: 7\n\ndata: " + A.replace(b", ", b",\r\ndata: ") + b"\n\n" + END,
    ],
)
def test_valid_sse_is_read_without_repairs(body, mode):
    answer = read(body, mode).completion
    assert (answer.text, answer.repairs) == ("a", ())


def test_only_cr_and_lf_end_an_sse_line():
    odd = "a\u2028b\u2029c\x85d"
    body = b"data: %s\n\n" % json.dumps(text(odd), ensure_ascii=False).encode()
    assert read(body + END, "strict").text == odd


@pytest.mark.parametrize(
    ("body", "strict", "lenient", "repair"),
    [
        (b"what: 1\ndata: " + A + b"\n\n", "unsupported", "a", "unknown_field"),
        (b"event: tick\ndata: " + A + b"\n\n", "unsupported", "a", "unknown_field"),
        (b"event: tick\n\n", "unsupported", "", "unknown_field"),
        (b"\n\xef\xbb\xbfdata: " + A + b"\n\n", "unsupported", "", "unknown_field"),
        (b"data:\n\n", "protocol", "", "junk_data"),
        (b"data: null\n\n", "protocol", "", "junk_data"),
        (b"data: ping\n\n", "protocol", "", "junk_data"),
        (b"data: [1, 2]\n\n", "protocol", "", "junk_data"),
        (b"data: ping\ndata: " + A + b"\n\n", "protocol", "a", "junk_data"),
        (b"data: " + A + A + b"\ndata: " + A + b"\n\n", "protocol", "aaa", "several_values"),
        (b"data: " + A.replace(b'"a"', b'"\xff"') + b"\n\n", "protocol", "\ufffd", "invalid_utf8"),
        (b'data: {"x": NaN, ' + A[1:] + b"\n\n", "protocol", "a", "not_a_number"),
    ],
)
def test_lenient_mode_repairs_the_framing_that_strict_mode_refuses(body, strict, lenient, repair):
    refused = read(body + END, "strict")
    assert (refused.result, refused.deltas) == (strict, [])
    answer = read(body + END).completion
    assert (answer.text, answer.repairs) == (lenient, (repair,))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("data", [A[:-1], b"{nonsense}", A + b"x", b'{"a": "\t"}'])
def test_an_object_that_does_not_parse_is_never_skipped(data, mode):
    outcome = read(sse(text("first")) + b"data: " + data + b"\n\n" + END, mode)
    assert (outcome.result, outcome.text, outcome.error.partial.text) == (
        "protocol",
        *["first"] * 2,
    )


@pytest.mark.parametrize("tail", [b"data: [DONE]", b"data: [DONE]\n", b"data: [DONE]\r\n"])
def test_an_unterminated_event_is_read_if_it_is_whole(tail):
    body = sse(text("a"), chunk("stop")) + tail
    assert read(body).completion.repairs == ("unterminated_event",)
    assert read(body, "strict").result == "truncated_stream"


@pytest.mark.parametrize("tail", [b"da", b"data: ", b"data: [DO", b'data: {"usage": {', b"id: 1\n"])
def test_an_unterminated_event_that_is_not_whole_fails_the_answer(tail):
    assert read(sse(text("a"), chunk("stop")) + tail).result == "truncated_stream"


def test_an_unterminated_comment_is_no_event():
    assert read(sse(text("a"), chunk("stop")) + b": bye").result == "stop"


def test_what_a_failing_finish_read_is_in_partial_only():
    outcome = read(sse(text("a")) + b"data: " + A)
    assert (outcome.text, outcome.error.partial.text) == ("a", "aa")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("body", [b"", chat(text("a")).decode().encode("utf-16"), b"<html>"])
def test_a_body_without_events_is_an_error(body, mode):
    assert "server-sent events in UTF-8" in str(read(body, mode).error)


@pytest.mark.parametrize("mode", MODES)
def test_limits_are_exact(mode):
    body, event = chat(text("a"), text("b" * 100)), sse(text("b" * 100))
    assert read(body, mode, limits=Limits(len(body), len(event))).result == "stop"
    for limits, delivered in (Limits(len(body) - 1), 101), (Limits(event_bytes=len(event) - 1), 1):
        outcome = read(body, mode, limits=limits)
        assert (outcome.result, len(outcome.text)) == ("response_limit", delivered)


def test_comments_between_events_are_not_one_event():
    assert read(b": hi\n" * 1000 + chat(text("a")), limits=Limits(event_bytes=200)).text == "a"


def test_what_follows_the_answer_counts_against_no_limit():
    body = chat(text("a"))
    assert read(body + b"x" * 999, limits=Limits(wire_bytes=len(body))).result == "stop"


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "value", [b"[" * 129 + b"]" * 129, b"[" * 100_000, b"9" * 5000, b"1e999"], ids=lambda v: len(v)
)
def test_oversized_numbers_and_deep_nesting_are_refused(value, mode):
    assert read(b'data: {"x": %s, %s\n\n' % (value, A[1:]) + END, mode).result == "response_limit"


def test_the_deepest_nesting_that_is_kept_can_be_stored():
    body = b'data: {"x": %s, %s\n\n' % (b"[" * 128 + b"]" * 128, A[1:]) + END
    answer = read(body).completion
    assert type(answer).from_dict(answer.to_dict()) == answer


def test_decode_stops_reading_at_the_end_of_the_answer():
    pieces = iter([b"", bytearray(sse(text("a"))), memoryview(END), b"unread"])
    first, last = Decoder.lenient().decode(pieces)
    assert (first, type(last), list(pieces)) == (TextDelta("a"), Completed, [b"unread"])


@pytest.mark.parametrize("tail", [b"", b"data: {\n\n"])
def test_decode_raises_after_what_came_before(tail):
    events = Decoder.strict().decode([sse(text("a")) + tail])
    assert next(events) == TextDelta("a")
    with pytest.raises(Error) as caught:
        next(events)
    assert caught.value.__context__ is None


def test_the_decoder_offers_its_partial_and_records_delta_times(monkeypatch):
    clock = iter([10.0, 11.0, 13.0, 99.0])
    monkeypatch.setattr("svir_core._decoding.decoder.monotonic", lambda: next(clock))
    decoder = Decoder()
    decoder.push(sse(text("a")))
    assert (decoder.partial.text, decoder.is_done) == ("a", False)
    usage = {"choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": 5}}
    answer = drive(decoder, [sse(text("b")), sse(chunk("stop"), usage, DONE)]).completion
    assert (answer.timing.first_delta, answer.timing.last_delta) == (1, 3)
    assert answer.tokens_per_second == 2


@pytest.mark.parametrize(
    "call",
    [
        lambda: Decoder("loose"),
        lambda: Decoder(think=True),
        lambda: Decoder(limits=5),
        lambda: Decoder(max_tokens=0),
        lambda: Decoder().push("text"),
    ],
)
def test_misuse_of_the_decoder_raises_a_type_or_value_error(call):
    with pytest.raises((TypeError, ValueError)):
        call()


def test_a_last_event_after_a_bom_and_a_comment_is_read():
    only = sse(chunk("stop", content="a")).strip()
    assert read(b"\xef\xbb\xbf: hello\n" + only).completion.text == "a"


def test_one_event_cannot_hold_the_decoder_for_long():
    """Both would take seconds to read, in which no deadline could fire."""
    in_a_row = b"data: " + b"{}" * 3_000_000 + b"\n\n"
    nested = b'data: {"a": [' + b"[]," * 3_000_000 + b"0]}\n\n"
    for event in in_a_row, nested:
        assert read(chat(text("a"), event)).result == "response_limit"
    assert read(chat(text("[]," * 3_000_000))).result == "stop"


def test_the_fast_path_compiles_a_bounded_number_of_expressions(monkeypatch):
    compiled = set()
    monkeypatch.setattr(
        "svir_core._decoding.fast_path._compile",
        lambda expression: compiled.add(expression) or re.compile(expression),
    )
    pairs = [text("a") | {"z": "y" * (n // 2)} for n in range(2000)]
    assert drive(Decoder(), [chat(*pairs)]).text == "a" * 2000
    assert 1 < len(compiled) <= 16
