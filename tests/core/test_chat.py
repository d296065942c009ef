"""The rules for reading Chat Completions, other than tool calls."""

import math

import pytest

from svir_core import Opaque, Reasoning, Text, TokenLogprob

from ..wire import DONE, USAGE, chat, choice, chunk, piece, read, sse, text

MODES = ["lenient", "strict"]
A, B = text("a"), text("b")
COUNTS = {"choices": [], "usage": USAGE}


def message(content, finish=None):
    return {"choices": [{"message": {"content": content}, "finish_reason": finish}]}


def other(index, content):
    return {**choice(content=content), "index": index}


@pytest.mark.parametrize(
    ("body", "strict", "lenient", "repair"),
    [
        (chat(chunk(content="a", channel="final")), "unsupported", "a", "unknown_key"),
        (chat(message("a")), "protocol", "a", "message_as_delta"),
        (chat(A, message("a")), "protocol", "a", "message_as_delta"),
        (chat(message("a"), message("a")), "protocol", "a", "message_as_delta"),
        (chat({"choices": [other(0, "a"), other(1, "b")]}), "unsupported", "a", "other_choices"),
        (
            sse({"choices": [other(1, "a")]}, B, {"choices": [{"finish_reason": "stop"}]}, DONE),
            "unsupported",
            "a",
            "other_choices",
        ),
        (chat(A, {"id": "other", "choices": []}, B), "protocol", "ab", "no_choices"),
        (chat(A, {**B, "id": "c2"}), "protocol", "ab", "changed_id"),
        (chat(A, {**B, "model": "n"}), "protocol", "ab", "changed_id"),
        (chat({**A, "usage": USAGE}, {**B, "usage": USAGE}), "protocol", "ab", "repeated_usage"),
        (chat({**A, "usage": {"prompt_tokens": 1}}), "protocol", "a", "incomplete_usage"),
        (chat(text([{"type": "text", "text": "a"}])), "protocol", "a", "content_parts"),
        (sse(A, chunk("stop"), B, DONE), "unsupported", "ab", "after_finish"),
        (chat(A, finish="End_Turn"), "unsupported", "a", "finish_synonym"),
        (sse(A, chunk("stop")), "truncated_stream", "a", "missing_done"),
    ],
)
def test_lenient_mode_repairs_a_chat_stream_and_names_the_repair(body, strict, lenient, repair):
    assert read(body, "strict").result == strict
    answer = read(body).completion
    assert (answer.finish, answer.text, answer.repairs) == ("stop", lenient, (repair,))
    assert answer.id in ("c1", None)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("body", "result"),
    [
        (chat(chunk(content="a", audio=None, channel="")), "stop"),
        (sse(A, chunk("stop"), chunk("stop", content=""), DONE), "stop"),
        (chat(A, finish="error"), "server"),
        (chat(A, finish="ABORT"), "server"),
        (chat(A, finish="insufficient_system_resource"), "server"),
        (sse(A, chunk("stop"), chunk("error"), DONE), "server"),
        (sse(A, {"choices": [{"error": {"message": "no"}}]}), "server"),
        (chat(A, finish="function_call"), "unsupported"),
        (chat(A, finish="banana"), "unsupported"),
        (chat(A, {"choices": [{"text": "b"}]}), "unsupported"),
        (sse(A, DONE), "truncated_stream"),
        (sse({**A, "usage": USAGE}, DONE), "truncated_stream"),
        (chat(A, text(5)), "protocol"),
        (chat(A, {"choices": [5]}), "protocol"),
        (chat(A, {"choices": {"a": 1}}), "protocol"),
        (chat(A, chunk(content="b", tool_calls=[{"index": "0"}])), "protocol"),
        (chat(A, chunk(refusal="no")), "protocol"),
    ],
)
def test_strict_and_lenient_mode_agree_on_how_a_chat_stream_ends(body, result, mode):
    outcome = read(body, mode)
    assert (outcome.result, outcome.text) == (result, "a")


def test_a_chunk_with_a_failing_finish_keeps_its_text():
    assert read(sse(chunk("abort", content="a"))).text == "a"


def test_messages_that_differ_are_not_guessed_at():
    assert read(chat(message("a"), message("b"))).result == "protocol"


def test_a_piece_after_the_last_finish_needs_done():
    assert read(sse(A, chunk("stop"), B)).result == "truncated_stream"


@pytest.mark.parametrize("finishes", [("stop", "length"), ("length", "stop")])
def test_the_most_severe_finish_reason_wins(finishes):
    body = sse(A, *map(chunk, finishes), DONE)
    assert (read(body).result, read(body).completion.raw_finish) == ("length", "length")
    assert read(body, "strict").result == "unsupported"


@pytest.mark.parametrize(
    ("raw", "finish"), [("MAX_TOKENS", "length"), ("Safety", "content_filter"), ("eos", "stop")]
)
def test_synonyms_of_finish_reasons_are_normalized(raw, finish):
    answer = read(chat(A, finish=raw)).completion
    assert (answer.finish, answer.raw_finish) == (finish, raw)


def test_done_without_a_finish_needs_later_usage():
    assert read(sse(A, COUNTS, DONE)).result == "stop"
    assert read(sse(A, COUNTS, DONE), max_tokens=4).result == "length"
    assert read(sse(A, COUNTS, B, DONE)).result == "truncated_stream"
    assert read(sse(A, {**chunk(), "usage": USAGE}, DONE), "strict").result == "truncated_stream"


@pytest.mark.parametrize("mode", MODES)
def test_a_used_up_limit_overrules_only_tool_calls(mode):
    assert read(sse(A, chunk("stop"), COUNTS, DONE), mode, max_tokens=4).result == "stop"
    body = sse(piece(0, "x", "f", "{}"), chunk("tool_calls"), COUNTS, DONE)
    assert read(body, mode, max_tokens=4).result == "length"
    assert read(body, mode, max_tokens=5).result == "tool_calls"


def test_chat_usage_is_read_with_its_details():
    raw = {
        **USAGE,
        "total_tokens": 13,
        "prompt_tokens_details": {"cached_tokens": 2},
        "completion_tokens_details": {"reasoning_tokens": 3},
    }
    early = {**A, "usage": {"prompt_tokens": 1, "completion_tokens": 1}}
    usage = read(chat(early, {"choices": [{**choice(), "usage": raw}]})).completion.usage
    assert (usage.input, usage.output, usage.total, usage.cached, usage.reasoning) == (
        9,
        4,
        13,
        2,
        3,
    )
    assert usage.raw == raw
    assert read(chat({**A, "x_groq": {"usage": USAGE}}), "strict").completion.usage is None


def test_unknown_response_fields_are_kept_in_extra():
    first = {**chunk(annotations=[1], audio={"a": 1}), "citations": ["u"], "obfuscation": "x"}
    second = {"choices": [{**choice(annotations=[2]), "seed": 7}], "citations": []}
    answer = read(sse(first, second, chunk("stop"), {"timings": {"n": 1}}, DONE)).completion
    assert answer.extra == {
        "annotations": [1, 2],
        "audio": [{"a": 1}],
        "citations": ["u"],
        "seed": 7,
        "timings": {"n": 1},
    }


def logprobs(**entry):
    return chat({"choices": [{**choice(content="a"), "logprobs": {"content": [entry]}}]})


def test_chat_logprobs_are_read_and_can_be_stored():
    body = logprobs(token="a", logprob=-1, bytes=[97], top_logprobs=[{"token": "b"}])
    unlikely = TokenLogprob("b", -math.inf, None, ())
    answer = read(body).completion
    assert answer.logprobs == (TokenLogprob("a", -1.0, b"a", (unlikely,)),)
    assert type(answer).from_dict(answer.to_dict()) == answer
    assert read(logprobs(logprob="x")).result == read(logprobs(bytes=[256])).result == "protocol"
    assert read(logprobs(logprob=10**400)).result == "response_limit"


@pytest.mark.parametrize("mode", MODES)
def test_reasoning_counts_once_under_the_first_key(mode):
    details = [{"type": "reasoning.text", "index": 0, "text": "y"}]
    body = chat(
        chunk(reasoning="x", reasoning_content="x"),
        chunk(reasoning="x", reasoning_content="x"),
        chunk(reasoning="y", reasoning_details=details),
        chunk(reasoning="z", reasoning_details=details),
    )
    *reasoning, _ = read(body, mode).completion.parts
    assert reasoning == [
        Reasoning("xx", "reasoning_content"),
        Reasoning("yz", "reasoning"),
        Reasoning("y", "reasoning_details"),
    ]


def test_deltas_of_fields_for_the_next_turn_are_joined():
    def detail(index, **fields):
        return chunk(reasoning_details=[{"index": index, **fields}])

    body = chat(
        detail(0, type="reasoning.text", text="a\ud83d", signature=""),
        detail(1, type="reasoning.encrypted", data="one"),
        detail(1, type="reasoning.encrypted", data="two"),
        detail(0, type="reasoning.text", text="\ude00"),
        detail(0, type="reasoning.text", text="", signature="s"),
        chunk(extra_content={"google": {"thought_signature": "g"}}),
        chunk(extra_content={"google": {"thought": True}}),
    )
    assert read(body, "strict").completion.parts[-1] == Opaque(
        "chat",
        {
            "extra_content": {"google": {"thought_signature": "g", "thought": True}},
            "reasoning_details": [
                {"index": 0, "type": "reasoning.text", "text": "a😀", "signature": "s"},
                {"index": 1, "type": "reasoning.encrypted", "data": "one"},
                {"index": 1, "type": "reasoning.encrypted", "data": "two"},
            ],
        },
    )


def test_content_given_as_a_list_of_parts_is_read():
    parts = [{"type": "thinking", "thinking": "r"}, {"type": "reference"}, {"text": "a"}]
    assert read(chat(text(parts))).completion.parts == (Reasoning("r", "thinking"), Text("a"))
    assert read(chat(text([{"type": "new", "text": "a"}]))).result == "unsupported"


@pytest.mark.parametrize(
    ("think", "content", "reasoning", "rest"),
    [
        ("leading", " \n<think>r</think> a<think>b</think>", "r", " a<think>b</think>"),
        ("leading", "a <think>r</think>", "", "a <think>r</think>"),
        ("leading", " <thin", "", " <thin"),
        ("leading", " \n", "", " \n"),
        ("leading", "r</think>a", "", "r</think>a"),
        ("leading", "<think>a < b</thi", "a < b</thi", "<think>a < b</thi"),
        ("leading", " <think> is a tag.", " is a tag.", " <think> is a tag."),
        ("split", "<think>r</think>a<think>s", "rs", "a<think>s"),
        ("leading", "<think><think></think>", "<think>", ""),
        ("split", " a<think>r</think>b<<think>s</think></think><t", "rs", " ab<</think><t"),
        ("keep", "<think>r</think>a", "", "<think>r</think>a"),
    ],
)
def test_think_tags_are_found_wherever_the_deltas_split_them(think, content, reasoning, rest):
    cuts = [list(content), *([content[:n], content[n:]] for n in range(len(content)))]
    for pieces in cuts:
        outcome = read(chat(*map(text, pieces)), "strict", think=think)
        assert (outcome.reasoning, outcome.text) == (reasoning, rest)
        assert (outcome.completion.reasoning, outcome.completion.text) == (reasoning, rest)


def test_text_that_was_held_back_is_not_lost_in_a_failure():
    assert read(sse(text(" <th"), {"error": "boom"})).text == " <th"
    assert read(sse(text(" <th"))).error.partial.text == " <th"


@pytest.mark.parametrize("key", ["content", "reasoning", "refusal"])
def test_split_surrogate_pairs_are_joined_and_lone_ones_replaced(key):
    pieces = ["a\ud83d", "\ude00", "\ude00b\ud83d", "c", "\ud83d"]
    outcome = read(chat(*(chunk(**{key: piece}) for piece in pieces)), "strict")
    assert outcome.text + outcome.reasoning == "a😀\ufffdb\ufffdc\ufffd"


@pytest.mark.parametrize(
    ("raw", "finish"),
    [("stop", "refusal"), ("length", "refusal"), ("content_filter", "content_filter")],
)
def test_a_refusal_is_delivered_as_text_with_its_finish_reason(raw, finish):
    answer = read(chat(chunk(refusal="<think>No."), finish=raw), "strict").completion
    assert (answer.finish, answer.text) == (finish, "<think>No.")


def annotation(finish=None, filtered=False):
    results = {"lists": [{"filtered": filtered}]}
    fields = {"content_filter_offsets": {}, "content_filter_results": results}
    return {"id": "", "choices": [{"index": 0, "finish_reason": finish, **fields}]}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("events", "result"),
    [
        ([{"prompt_filter_results": []}, A, annotation(), B, chunk("stop")], "stop"),
        ([A, B, chunk("stop"), annotation(filtered=True)], "content_filter"),
        ([A, annotation(filtered=True), B, chunk("stop")], "content_filter"),
        ([A, B, chunk("stop"), annotation("content_filter")], "content_filter"),
        ([A, B, annotation("content_filter")], "content_filter"),
        ([A, B, annotation(filtered=True)], "truncated_stream"),
        ([A, B, annotation("stop")], "unsupported"),
    ],
)
def test_azures_content_filter_events_decide_the_finish(events, result, mode):
    outcome = read(sse(*events, DONE), mode)
    assert (outcome.result, outcome.text) == (result, "ab")


@pytest.mark.parametrize(
    ("first", "message"),
    [
        (chunk(reasoning="r"), {"content": "a"}),
        (A, {"tool_calls": [{"id": "a", "function": {"name": "f"}}]}),
    ],
)
def test_a_late_message_is_not_skipped_if_it_has_more(first, message):
    assert read(chat(first, {"choices": [{"message": message}]})).result == "protocol"


def test_a_refusal_among_content_parts_is_not_skipped():
    assert read(chat(chunk(content=[{"type": "refusal", "refusal": "No"}]))).result == "unsupported"
