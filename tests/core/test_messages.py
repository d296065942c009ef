"""The rules for reading Messages."""

import pytest

from svir_core import CutCall, Opaque, Reasoning, Text, ToolCall

from ..wire import DONE, block, block_delta, messages, sse
from ..wire import read as read_any

MODES = ["lenient", "strict"]
TEXT = {"type": "text", "text": ""}
THINKING = {"type": "thinking", "thinking": ""}
TOOL = {"type": "tool_use", "id": "t1", "name": "f", "input": {}}
SERVER_TOOL = {"type": "server_tool_use", "id": "s1", "name": "search", "input": {}}


def read(body, mode="lenient", **options):
    return read_any(body, mode, "messages", **options)


def words(text):
    return {"type": "text_delta", "text": text}


def arguments(text):
    return {"type": "input_json_delta", "partial_json": text}


A = block(0, TEXT, words("a"))
STOP = sse({"type": "message_stop"})


@pytest.mark.parametrize("mode", MODES)
def test_every_kind_of_content_block_is_decoded(mode):
    thoughts = (
        {"type": "thinking_delta", "thinking": "r"},
        {"type": "signature_delta", "signature": "s"},
    )
    body = messages(
        block(0, THINKING, *thoughts),
        block(1, {"type": "redacted_thinking", "data": "d"}),
        block(2, SERVER_TOOL, arguments('{"q"'), arguments(": 1}")),
        b"event: ping\n\n",
        {"type": "something_new"},
        block(
            3, {**TEXT, "text": "a"}, {"type": "citations_delta", "citation": {"n": 1}}, words("b")
        ),
        block(
            4, {"type": "compaction"}, {"type": "compaction_delta", "content": "c"}, {"type": "new"}
        ),
        block(5, {**TOOL, "input": {"x": 1}, "caller": {"type": "direct"}}),
        {"type": "message_delta", "delta": {"container": {"id": "k"}}},
        stop="tool_use",
    )

    def own(**data):
        return Opaque("messages", data)

    answer = read(body, mode).completion
    assert answer.parts == (
        Reasoning("r", "thinking", opaque=own(type="thinking", signature="s")),
        Reasoning("", "redacted_thinking", opaque=own(type="redacted_thinking", data="d")),
        own(**SERVER_TOOL | {"input": {"q": 1}}),
        Text("ab", opaque=own(citations=[{"n": 1}])),
        own(type="compaction", content="c"),
        ToolCall("t1", "f", '{"x":1}', opaque=own(caller={"type": "direct"})),
        own(container="k"),
    )
    assert (answer.finish, answer.id, answer.model, answer.repairs) == ("tool_calls", "m1", "m", ())


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("body", "result"),
    [
        (messages(A, stop="stop_sequence"), "stop"),
        (messages(A, stop="model_context_window_exceeded"), "length"),
        (messages(A, stop="pause_turn"), "paused"),
        (messages(A, stop="refusal"), "refusal"),
        (messages(A, stop="server_timeout"), "timeout"),
        (messages(A, stop="schema_enforcement_failed"), "invalid_output"),
        (messages(A, stop="compaction"), "paused"),
        (messages(A, stop="tool_use"), "protocol"),
        (messages(A, {"type": "error", "error": {"type": "overloaded_error"}}), "unavailable"),
        (messages(A, DONE), "truncated_stream"),
        (messages(A, {"type": "message_stop"}), "truncated_stream"),
        (messages(A, {"type": "message_start"}), "protocol"),
        (messages(A, block(1, {})), "protocol"),
        (messages(A, block_delta(0)), "protocol"),
        (messages(A, block_delta(1, **arguments("{}"))), "protocol"),
        (messages(A, block(1, SERVER_TOOL, arguments("oops"))), "protocol"),
    ],
)
def test_each_ending_of_a_messages_stream_gives_its_finish_or_error(body, result, mode):
    outcome = read(body, mode)
    assert (outcome.result, outcome.text) == (result, "a")


@pytest.mark.parametrize(
    ("body", "strict", "repair"),
    [
        (messages(A).split(b"\n\n", 1)[1], "protocol", "missing_opening"),
        (messages(block_delta(0, **words("a"))), "protocol", "missing_opening"),
        (
            messages(block(0, THINKING, stop=False), block(1, TEXT, words("a"))),
            "protocol",
            "overlapping_blocks",
        ),
        (messages(block(0, TEXT), block_delta(0, **words("a"))), "protocol", "overlapping_blocks"),
        (messages(block(None, TEXT, words("a"))), "protocol", "block_index"),
        (messages(block(0, THINKING), A), "protocol", "block_index"),
        (messages(A, b"event: ping\ndata: {}\n\n"), "protocol", "missing_type"),
        (messages(A, stop="stop"), "unsupported", "finish_synonym"),
        (messages(A).removesuffix(STOP), "truncated_stream", "missing_done"),
        (messages(A).replace(STOP, DONE), "truncated_stream", "missing_done"),
        (messages(A).replace(b"message_stop", b"message_end"), "truncated_stream", "missing_done"),
        (messages(block(1, TEXT, words("a"))), "protocol", "block_index"),
        (messages(A, stop=None), "truncated_stream", "missing_finish"),
    ],
)
def test_lenient_mode_repairs_a_messages_stream_and_names_the_repair(body, strict, repair):
    answer = read(body).completion
    assert (answer.finish, answer.text, answer.repairs) == ("stop", "a", (repair,))
    assert read(body, "strict").result == strict


def test_the_more_severe_of_two_stop_reasons_wins():
    body = messages(A, {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}})
    assert read(body).result == "length"


def test_two_texts_that_come_mixed_are_not_guessed_at():
    body = messages(A, block(1, TEXT, words("b")), block_delta(0, **words("c")))
    assert read(body).result == "protocol"


def test_incomplete_tool_calls_are_not_delivered():
    refused = read(messages(A, block(1, TOOL, arguments("{}")), stop="refusal")).completion
    assert (refused.text, refused.calls, refused.cut_calls) == (
        "a",
        (),
        (CutCall("t1", "f", "{}"),),
    )
    assert read(messages(block(0, TOOL, arguments('{"x')), stop="tool_use")).result == "length"
    assert read(messages(block(0, TOOL), stop="tool_use"), max_tokens=4).result == "length"
    assert read(messages(A), max_tokens=4).result == "stop"


@pytest.mark.parametrize("stop", ["max_tokens", "end_turn"])
def test_an_incomplete_server_tool_block_is_not_sent_back(stop):
    answer = read(messages(A, block(1, SERVER_TOOL, arguments('{"q')), stop=stop)).completion
    assert (answer.finish, answer.parts) == ("length", (Text("a"),))


def test_usage_includes_the_cache():
    counts = {
        "input_tokens": None,
        "cache_read_input_tokens": 20,
        "cache_creation_input_tokens": 100,
    }
    usage = read(messages(A, {"type": "message_delta", "usage": counts})).completion.usage
    assert (usage.input, usage.cached, usage.output, usage.total) == (129, 20, 4, None)


def test_a_think_span_stands_before_its_text():
    answer = read(messages(block(0, TEXT, words("<think>r"), words("s</think>a")))).completion
    assert answer.parts == (Reasoning("rs", "think"), Text("a"))


def test_a_lone_surrogate_in_a_json_key_is_replaced():
    (part,) = read(messages(block(0, {**THINKING, "a\ud83d": 1}))).completion.parts
    assert part.opaque.data == {"type": "thinking", "a\ufffd": 1}


def test_the_output_count_alone_shows_a_cut():
    body = messages(block(0, TOOL), stop="tool_use").split(b"\n\n", 1)[1]
    assert (read(body).result, read(body, max_tokens=4).result) == ("tool_calls", "length")
