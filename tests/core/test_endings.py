"""Endings that hide a cut, things that are said twice, and odd usage, on each protocol."""

import pytest

from svir_core import CutCall

from ..wire import (
    DONE,
    USAGE,
    block,
    chat,
    choice,
    chunk,
    item,
    item_delta,
    messages,
    piece,
    read,
    responses,
    sse,
    text,
)
from .samples import HI, encode

TEXT = {"type": "text", "text": "a"}
TOOL = {"type": "tool_use", "id": "t1", "name": "f", "input": {}}
SAID = item("done", 0, type="message", content=[{"type": "output_text", "text": "a"}])
OPENED = item("added", 0, type="message")


def on_chat(**beside):
    return "chat", sse(text("a"), {"choices": [choice("stop") | beside]}, DONE)


def on_messages(**beside):
    return "messages", messages(block(0, TEXT), {"type": "message_delta", "delta": beside})


def on_responses(**beside):
    return "responses", responses(OPENED, SAID, **beside)


@pytest.mark.parametrize("mode", ["lenient", "strict"])
@pytest.mark.parametrize(
    ("stream", "result"),
    [
        (on_chat(native_finish_reason="MAX_TOKENS"), "length"),
        (on_chat(native_finish_reason="RECITATION"), "content_filter"),
        (on_chat(native_finish_reason="MALFORMED_FUNCTION_CALL"), "server"),
        (on_chat(finish_details={"type": "max_tokens"}), "length"),
        (on_chat(stop_reason="max_tokens"), "length"),
        (on_chat(native_finish_reason="incomplete"), "length"),
        (on_messages(finish_reason="length"), "length"),
        (on_messages(stop_details={"type": "refusal"}), "refusal"),
        (on_responses(incomplete_details={"reason": "max_output_tokens"}), "length"),
        (on_responses(incomplete_details={"reason": "content_filter"}), "content_filter"),
        (on_responses(error={"message": "Lost."}), "server"),
        # Near misses.
        (on_chat(native_finish_reason="end_turn"), "stop"),
        (on_chat(native_finish_reason="something_new"), "stop"),
        (on_chat(stop_reason="error"), "stop"),  # the caller's stop string
        (on_chat(stop_reason="</tool_error>"), "stop"),
        (on_chat(stop_reason=128009), "stop"),
        (on_chat(error={}), "stop"),
        (on_messages(stop_sequence="max_tokens"), "stop"),
        (
            on_responses(incomplete_details={"reason": None}, error={"code": "", "message": ""}),
            "stop",
        ),
    ],
)
def test_any_field_of_the_ending_can_tell_of_a_cut(stream, result, mode):
    outcome = read(stream[1], mode, stream[0])
    assert (outcome.result, outcome.text) == (result, "a")


@pytest.mark.parametrize(
    ("response", "result"),
    [
        ({"status": "completed"}, "stop"),
        ({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}, "length"),
        ({"status": "failed"}, "server"),
        ({"status": "in_progress"}, "truncated_stream"),
        ({}, "truncated_stream"),
    ],
)
def test_a_final_event_is_recognized_under_another_name(response, result):
    body = responses(OPENED, SAID, end="finished", **response)
    outcome = read(body, protocol="responses")
    assert outcome.result == result
    assert outcome.error or outcome.completion.repairs == ("missing_done",)
    assert read(body, "strict", "responses").result == "truncated_stream"


def test_a_stop_reason_that_is_not_last_does_not_end_the_answer():
    placeholder = {"type": "message_start", "message": {"stop_reason": "end_turn", "content": []}}
    finish = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}
    for body in sse(placeholder), sse(placeholder, block(0, TEXT)), sse(finish, block(0, TEXT)):
        assert read(body, protocol="messages").result == "truncated_stream"


def test_the_legacy_function_call_finish_reason_is_read():
    assert read(chat(piece(0, "c", "f", "{}"), finish="function_call")).result == "tool_calls"
    assert read(chat(text("a"), finish="function_call")).result == "unsupported"


def incomplete(index, start):
    stop = {"type": "content_block_stop", "index": index, "incomplete": True}
    return block(index, start, stop=False) + sse(stop)


@pytest.mark.parametrize("mode", ["lenient", "strict"])
def test_an_answer_goes_on_without_its_incomplete_blocks(mode):
    hop = block(0, {"type": "fallback", "to": {"model": "second"}})
    thinking = {"type": "thinking", "thinking": "r", "signature": "s"}
    for start in TOOL, thinking, TOOL | {"type": "server_tool_use"}:
        body = messages(incomplete(0, start), hop, block(1, TOOL | {"id": "t2"}), stop="tool_use")
        answer = read(body, mode, "messages").completion
        assert ([call.id for call in answer.calls], answer.model) == (["t2"], "second")
        sent = encode(HI.assistant(answer), "messages")["messages"][1]["content"]
        assert [block["type"] for block in sent] == ["fallback", "tool_use"]


def test_an_incomplete_last_block_is_a_cut():
    answer = read(messages(incomplete(0, TOOL), stop="tool_use"), protocol="messages").completion
    assert (answer.finish, answer.cut_calls) == ("length", (CutCall("t1", "f", ""),))
    marked_at_once = messages(block(0, TOOL | {"incomplete": True}), stop="tool_use")
    assert read(marked_at_once, protocol="messages").result == "length"
    call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
    body = responses(item("done", 0, **call), output=[call | {"status": "incomplete"}])
    assert read(body, protocol="responses").result == "length"


@pytest.mark.parametrize(
    ("blocks", "stop", "signatures"),
    [
        (["unsigned", "text"], "end_turn", [""]),
        (["unsigned", "text"], "max_tokens", [""]),
        (["text", "unsigned"], "max_tokens", []),
        (["signed", "text"], "max_tokens", ["s"]),
        (["text", "signed"], "max_tokens", []),
    ],
)
def test_whole_thinking_goes_back_and_cut_thinking_does_not(blocks, stop, signatures):
    unsigned = {"type": "thinking", "thinking": "r"}
    starts = {"text": TEXT, "unsigned": unsigned, "signed": unsigned | {"signature": "s"}}
    body = messages(*(block(n, starts[name]) for n, name in enumerate(blocks)), stop=stop)
    answer = read(body, protocol="messages").completion
    sent = encode(HI.assistant(answer), "messages")["messages"][1]["content"]
    assert [block["signature"] for block in sent if block["type"] == "thinking"] == signatures
    assert answer.reasoning == "r"


def thoughts(protocol, *pieces):
    """A stream of reasoning, in which a piece that starts with "=" is of the summary."""
    kinds = [("summary" if piece[0] == "=" else "text", piece.lstrip("=")) for piece in pieces]
    if protocol == "chat":
        details = [{"type": f"reasoning.{kind}", kind: words} for kind, words in kinds]
        return chat(*(chunk(reasoning_details=[entry]) for entry in details), text("a"))
    channels = {"text": "reasoning_text", "summary": "reasoning_summary_text"}
    deltas = [item_delta(channels[kind], 0, words) for kind, words in kinds]
    return responses(item("added", 0, type="reasoning"), *deltas)


@pytest.mark.parametrize("protocol", ["chat", "responses"])
@pytest.mark.parametrize(
    ("pieces", "reasoning"),
    [
        (["Go ", "=Go ", "on.", "=on."], "Go on."),
        (["=Go ", "Go ", "=on.", "on."], "Go on."),
        (["Go ", "on.", "=Go on."], "Go on."),
        (["=Go on.", "G", "o on."], "Go on."),
        (["Go on.", "=Go."], "Go on.Go."),
        (["Go", "Go", "Go"], "GoGoGo"),
    ],
)
def test_reasoning_and_an_equal_summary_count_once(protocol, pieces, reasoning):
    outcome = read(thoughts(protocol, *pieces), protocol=protocol)
    assert outcome.reasoning == outcome.completion.reasoning == reasoning


@pytest.mark.parametrize("protocol", ["chat", "responses"])
def test_a_summary_that_is_held_back_is_not_lost_in_a_cut(protocol):
    body = thoughts(protocol, "Go on.", "=Go.")
    end = body.index(b"\n\n", body.index(b"Go.")) + 2
    assert read(body[:end], protocol=protocol).error.partial.reasoning == "Go on.Go."


WRITERS = {
    "chat": lambda pieces: chat(*map(text, pieces)),
    "messages": lambda pieces: messages(
        block(0, {"type": "text"}, *({"type": "text_delta", "text": p} for p in pieces))
    ),
    "responses": lambda pieces: responses(
        OPENED, *(item_delta("output_text", 0, p) for p in pieces)
    ),
}
SENTENCE = "The fjord freezes only in the coldest winters."


@pytest.mark.parametrize("protocol", WRITERS)
@pytest.mark.parametrize(
    ("pieces", "is_honest"),
    [
        ([SENTENCE[:end] for end in range(3, 47, 4)], False),
        ([SENTENCE[:20], SENTENCE[:30], SENTENCE, SENTENCE], False),
        (["Hello", "Hello! How", "Hello! How can I help?"], False),
        (["<think>" + SENTENCE[:end] for end in range(3, 47, 4)], False),
        (["a" * n for n in range(1, 60)], True),
        (["ha " * n for n in range(1, 30)], True),
        ([SENTENCE * n for n in range(1, 5)], True),
        ([SENTENCE] * 9, True),
        (["1", "12", "123", "1234"], True),
        ([SENTENCE[:20], SENTENCE[:30], SENTENCE, " So skate."], True),
    ],
)
def test_cumulative_text_deltas_are_a_protocol_error(protocol, pieces, is_honest):
    outcome = read(WRITERS[protocol](pieces), protocol=protocol)
    assert outcome.result == ("stop" if is_honest else "protocol")
    assert is_honest or not outcome.error.retryable


def test_cumulative_reasoning_and_text_chunks_are_a_protocol_error():
    chunks = [chunk(reasoning="Hm.", content=SENTENCE[:end]) for end in (10, 20, 30)]
    assert read(chat(*chunks)).result == "protocol"


def test_audio_is_kept_in_extra_and_is_unsupported_without_a_finish():
    sound = chunk(audio={"transcript": "Hi"})
    assert read(sse(sound, DONE)).result == read(sse(sound)).result == "unsupported"
    assert read(chat(sound)).completion.extra == {"audio": [{"transcript": "Hi"}]}


def usage_of(**raw):
    usage = read(chat(text("a") | {"usage": USAGE | raw})).completion.usage
    return usage and (usage.input, usage.output, usage.reasoning, usage.cached)


@pytest.mark.parametrize(
    ("raw", "counts"),
    [
        (
            {"total_tokens": 20, "completion_tokens_details": {"reasoning_tokens": 7}},
            (9, 11, 7, None),
        ),
        (
            {"total_tokens": 13, "completion_tokens_details": {"reasoning_tokens": 3}},
            (9, 4, 3, None),
        ),
        ({"total_tokens": 20}, (9, 11, 7, None)),
        ({"total_tokens": 20, "cache_read_input_tokens": 7}, (9, 4, None, 7)),
        ({"total_tokens": 0, "num_cached_tokens": 2}, (9, 4, None, 2)),
        ({"prompt_tokens_details": {"cached_tokens": 0}, "cached_tokens": 2}, (9, 4, None, 2)),
        ({"prompt_tokens": -1, "total_tokens": 13}, (9, 4, None, None)),
        ({"input_tokens_details": {"cached_tokens": 2}}, (9, 4, None, 2)),
        ({"completion_tokens": 4.0}, (9, 4, None, None)),
        ({"prompt_tokens": "9"}, (9, 4, None, None)),
        ({"completion_tokens": "many"}, (9, 0, None, None)),
        ({"prompt_tokens_details": {"cached_tokens": -1}}, (9, 4, None, None)),
        ({"prompt_tokens": -1, "completion_tokens": -1}, None),
    ],
)
def test_each_servers_usage_format_gives_the_right_counts(raw, counts):
    assert usage_of(**raw) == counts


def test_the_token_limit_goes_by_the_count_as_reported():
    usage = {"input_tokens": 9, "output_tokens": 4, "total_tokens": 20}
    body = responses(OPENED, SAID, usage=usage)
    results = [read(body, "strict", "responses", max_tokens=n).result for n in (4, 11)]
    assert results == ["length", "stop"]


def test_a_senseless_count_does_not_replace_a_good_one():
    body = messages(block(0, TEXT), {"type": "message_delta", "usage": {"input_tokens": -1}})
    assert read(body, protocol="messages").completion.usage.input == 9


@pytest.mark.parametrize(
    ("added", "done", "last", "sent"),
    [("A", "D", "L", "D"), ("A", None, "L", "L"), ("A", None, None, "A"), (None, "", "L", "L")],
)
def test_ciphertext_is_taken_from_whichever_event_has_it(added, done, last, sent):
    def thought(ciphertext):
        return {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": ciphertext}

    events = item("added", 0, **thought(added)), item("done", 0, **thought(done))
    body = responses(*events, output=[thought(last), SAID["item"]])
    answer = read(body, protocol="responses").completion
    assert encode(HI.assistant(answer), "responses")["input"][1] == thought(sent)


@pytest.mark.parametrize(
    ("was_stored", "extra", "goes_back"),
    [(False, {}, False), (True, {}, True), (False, {"store": True}, True)],
)
def test_a_bare_id_goes_back_only_where_the_server_can_have_kept_it(was_stored, extra, goes_back):
    bare = {"type": "reasoning", "id": "rs", "summary": []}
    opening = {"type": "response.in_progress", "response": {"store": was_stored}}
    answer = read(responses(opening, output=[bare, SAID["item"]]), protocol="responses").completion
    body = encode(HI.replace(extra=extra).assistant(answer), "responses")
    assert (bare in body["input"], len(body["input"])) == (goes_back, 2 + goes_back)
    assert ("include" in body) == (not extra)
