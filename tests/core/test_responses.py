"""The rules for reading Responses."""

import pytest

from svir_core import Opaque, Reasoning, Text

from ..wire import DONE, item, item_delta, responses, sse
from ..wire import read as read_any

MODES = ["lenient", "strict"]
X = '{"x": 1}'


def read(body, mode="lenient", **options):
    return read_any(body, mode, "responses", **options)


def said(text, **more):
    return {"type": "message", "content": [{"type": "output_text", "text": text, **more}]}


def call(id, arguments="", /, **more):
    return {"type": "function_call", "call_id": id, "name": "f", "arguments": arguments, **more}


def streamed(index, text, *deltas):
    pieces = (item_delta("output_text", index, delta) for delta in deltas)
    return sse(item("added", index, **said("")), *pieces, item("done", index, **said(text)))


A = streamed(0, "a", "a")
THOUGHT = {"type": "reasoning", "id": "rs", "summary": [{"text": "r"}], "encrypted_content": "e"}


def incomplete(reason):
    return responses(A, end="incomplete", incomplete_details={"reason": reason})


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("body", "result"),
    [
        (responses(A, {"type": "response.something.new"}), "stop"),
        (incomplete("max_output_tokens"), "length"),
        (incomplete("content_filter"), "content_filter"),
        (incomplete("steered"), "length"),
        (incomplete("max_messages"), "length"),
        (incomplete("reasoning_deadline_exceeded"), "length"),
        (incomplete("something_new"), "unsupported"),
        (incomplete(None), "unsupported"),
        (
            responses(A, status="incomplete", incomplete_details={"reason": "max_output_tokens"}),
            "length",
        ),
        (responses(A, end="cancelled"), "server"),
        (responses(A, end="failed"), "server"),
        (responses(A, end="failed", error={"code": "rate_limit_exceeded"}), "rate_limited"),
        (responses(A, {"type": "error", "code": "insufficient_quota"}), "quota_exceeded"),
        (responses(A, DONE), "truncated_stream"),
        (responses(A, end="in_progress"), "truncated_stream"),
        (responses(A, item("added", 1)), "protocol"),
        (responses(A, item_delta("output_text", 0, "late")), "protocol"),
        (responses(streamed(0, "lost a", "a")), "protocol"),
        (responses(streamed(0, " a\n", "a")), "stop"),
        (responses(item("added", 0, **said("a"))), "stop"),
        (responses(streamed(0, "", "a")), "stop"),
    ],
)
def test_each_ending_of_a_responses_stream_gives_its_finish_or_error(body, result, mode):
    outcome = read(body, mode)
    assert (outcome.result, outcome.text) == (result, "a")


def test_an_incomplete_answer_is_never_stop():
    assert read(incomplete("stop")).result == "protocol"
    assert read(responses(A), max_tokens=4).result == "length"
    cut = responses(
        item("added", 0, **call("c")), item("done", 0, **call("c", status="incomplete"))
    )
    assert (read(cut).result, read(cut, "strict").result) == ("length", "protocol")


@pytest.mark.parametrize(
    ("body", "repair"),
    [
        (responses(A).split(b"\n\n", 1)[1], "missing_opening"),
        (responses(item_delta("output_text", 0, "a", item_id="i")), "missing_opening"),
        (responses(item("done", 0, **said("a"))), "missing_opening"),
        (responses(streamed(None, "a", "a")), "block_index"),
        (responses(streamed(0, ""), A), "block_index"),
        (responses(A, usage={}), "incomplete_usage"),
    ],
)
def test_lenient_mode_repairs_a_responses_stream_and_names_the_repair(body, repair):
    answer = read(body).completion
    assert (answer.finish, answer.text, answer.repairs) == ("stop", "a", (repair,))
    assert read(body, "strict").result == "protocol"


@pytest.mark.parametrize("mode", MODES)
def test_what_came_in_no_delta_is_read_from_the_finished_item(mode):
    assert read(responses(streamed(0, "abc", "a")), mode).text == "abc"
    whole = {"type": "response.output_text.done", "output_index": 0, "text": "a"}
    assert read(responses(item("added", 0, **said("")), whole), mode).text == "a"

    search = {"type": "web_search_call", "id": "ws"}
    body = responses(A, output=[THOUGHT, said("a"), search, call("c", X)], service_tier="flex")
    answer = read(body, mode).completion
    assert answer.parts[:3] == (
        Reasoning("r", "summary", opaque=Opaque("responses", THOUGHT)),
        Text("a", opaque=Opaque("responses", said("a"))),
        Opaque("responses", search),
    )
    assert (answer.calls[0].arguments, answer.extra) == (X, {"service_tier": "flex"})


def test_calls_that_share_an_index_go_by_their_ids():
    body = responses(
        item("added", 0, **call("a")),
        item("added", 0, **call("b")),
        item_delta("function_call_arguments", 0, X, item_id="a"),
        item_delta("function_call_arguments", 0, "{", item_id="b"),
        item("done", 0, **call("b", "{}")),
        item("done", 0, **call("b", "{}")),
        item("done", 0, **call("c", X)),
    )
    found = [(c.id, c.arguments) for c in read(body).completion.calls]
    assert found == [("a", X), ("b", "{}"), ("c", X)]


def arguments_of(*events, **response):
    outcome = read(responses(*events, **response))
    return outcome.error.kind if outcome.error else [c.arguments for c in outcome.completion.calls]


@pytest.mark.parametrize(
    ("added", "delta", "done", "expected"),
    [
        ("", '{"y"', X, [X]),
        ("", "{}", X, [X]),
        ("", '{"x":1}', X, [X]),
        ("", X, "", [X]),
        ("", X, "{}", [X]),
        ("", '{"x', "{}", []),
        ("", '{"x": 2}', X, "protocol"),
        (X, "", "", [X]),
        ("{}", X, "", [X]),
        ("", "", {"x": 1}, ['{"x":1}']),
    ],
)
def test_tool_call_arguments_are_read_from_whichever_event_has_them(added, delta, done, expected):
    piece = item_delta("function_call_arguments", 0, delta)
    events = item("added", 0, **call("a", added)), piece, item("done", 0, **call("a", done))
    assert arguments_of(*events) == expected


@pytest.mark.parametrize("indices", [(None, 0, 0), (0, 0, 1), (0, 1, 1), (0, None, None)])
def test_a_call_whose_index_changes_is_one_call(indices):
    added, delta, done = indices
    piece = item_delta("function_call_arguments", delta, X, item_id="a")
    events = item("added", added, **call("a")), piece, item("done", done, **call("a", X))
    assert arguments_of(*events) == [X]


def test_calls_that_share_one_of_their_ids_are_two():
    both = [call("a", X, id="i"), call("b", "{}", id="i")]
    assert arguments_of(*(item("done", 0, **c) for c in both), output=both) == [X, "{}"]
    both = [call("a", X, id="i"), call("a", "{}", id="j")]
    assert arguments_of(item("done", 0, **both[0]), output=both) == [X, "{}"]


def test_deltas_that_lack_white_space_are_not_the_message():
    assert read(responses(streamed(0, "1 2", "1", "2"))).result == "protocol"


@pytest.mark.parametrize(("channel", "key"), [("output_text", "text"), ("refusal", "refusal")])
def test_a_parts_last_event_brings_its_tail(channel, key):
    whole = {"type": f"response.{channel}.done", "output_index": 0, key: "ab"}
    events = item("added", 0, **said("")), item_delta(channel, 0, "a"), whole, whole
    assert read(responses(*events)).text == "ab"


def test_reasoning_that_is_finished_under_both_keys_counts_once():
    assert read(responses(output=[THOUGHT | {"content": [{"text": "r"}]}])).reasoning == "r"


def test_reasoning_that_is_finished_under_another_key_counts_once():
    events = item("added", 0, type="reasoning"), item_delta("reasoning_text", 0, "r")
    (part,) = read(responses(*events, item("done", 0, **THOUGHT))).completion.parts
    assert (part.text, part.source) == ("r", "reasoning_text")


def test_logprobs_count_once():
    entries = [{"token": "a", "logprob": -1}]
    start, end = item("added", 0, **said("")), item("done", 0, **said("a", logprobs=entries))
    for delta in item_delta("output_text", 0, "a", logprobs=entries), {"type": "other"}:
        assert [t.token for t in read(responses(start, delta, end)).completion.logprobs] == ["a"]
