"""The rules for an answer between any two protocols: tool calls, failures and validity."""

import json

import pytest

from svir_adapters.testing import Reply
from svir_core import (
    Completed,
    Completion,
    Error,
    Opaque,
    Reasoning,
    ReasoningDelta,
    Request,
    Text,
    TextDelta,
    ToolCall,
    ToolCallDelta,
    error_for,
)

from ..recordings import PACKAGES, PROTOCOLS
from ..wire import drive
from .hosting import body_of, read_request
from .relaying import built_by_sdk, events_in, relay, sse

LONG = ToolCall("the_call", "write", json.dumps({"text": "a {line}\n" * 100}))
STREAMS_CALLS = ["chat", "messages", "responses"]


def deltas_of(call, size=40):
    pieces = [call.arguments[n : n + size] for n in range(0, len(call.arguments), size)]
    return [ToolCallDelta(0, call.id, call.name, "")] + [
        ToolCallDelta(0, None, None, piece) for piece in pieces
    ]


def written(protocol, *items):
    return b"".join(map(PACKAGES[protocol].Writer(Request("m")).push, items))


def decoded(protocol, stream):
    return drive(PROTOCOLS[protocol].Decoder("strict"), [stream])


def sent_back(front, back, stream):
    """Return the answer as the backend gets it in the caller's next request."""
    history = Request("m", max_tokens=9).user("Go").assistant(decoded(front, stream).completion)
    return json.dumps(body_of(back, read_request(front, body_of(front, history))))


@pytest.mark.parametrize("protocol", STREAMS_CALLS)
def test_a_long_call_is_sent_as_it_comes_but_for_its_last_character(protocol):
    failed = written(protocol, TextDelta("Hi"), *deltas_of(LONG), Error("timeout", "late"))
    [cut] = decoded(protocol, failed).error.partial.cut_calls
    assert (cut.name, cut.arguments) == ("write", LONG.arguments[:-1])
    assert b"arguments.done" not in failed and failed.count(b"event: content_block_stop") <= 1

    answer = Completion("tool_calls", [Text("Hi"), LONG, Text("Bye"), ToolCall("c2", "f", "{}")])
    stream = written(
        protocol, TextDelta("Hi"), *deltas_of(LONG), TextDelta("Bye"), Completed(answer)
    )
    parts = decoded(protocol, stream).completion.parts
    assert [getattr(p, "text", None) or p.arguments for p in parts] == [
        *("Hi", LONG.arguments, "Bye", "{}")
    ]
    assert "a {line}" in json.dumps(built_by_sdk(protocol, stream))


@pytest.mark.parametrize("protocol", STREAMS_CALLS)
def test_a_long_call_that_proves_wrong_ends_in_an_error(protocol):
    other = Completion("tool_calls", [ToolCall(LONG.id, LONG.name, '{"text": "b"}')])
    assert decoded(protocol, written(protocol, *deltas_of(LONG), Completed(other))).error


@pytest.mark.parametrize("dialect", ["twice", "cumulative"])
def test_a_long_call_in_a_dialect_is_still_repaired(front, dialect):
    text = LONG.arguments
    pieces = (
        [text[:300], text[300:], text] if dialect == "twice" else [text[:300], text[:600], text]
    )
    calls = [{"id": "a", "function": {"name": "write"}}]
    calls += [{"function": {"arguments": piece}} for piece in pieces]
    choices = [{"delta": {"tool_calls": [{"index": 0, **call}]}} for call in calls]
    choices.append({"delta": {}, "finish_reason": "tool_calls"})
    [response] = relay(front, "chat", sse(*({"choices": [choice]} for choice in choices)))
    assert [c.json() for c in decoded(front, response.content).completion.calls] == [LONG.json()]


@pytest.mark.parametrize("protocol", STREAMS_CALLS)
def test_signatures_that_come_after_a_long_call_began_are_not_lost(protocol):
    signature = Opaque("chat", {"extra_content": {"google": {"thought_signature": "ON_CALL"}}})
    details = Opaque("chat", {"reasoning_details": [{"type": "reasoning.text", "data": "AFTER"}]})
    call = ToolCall(LONG.id, LONG.name, LONG.arguments, opaque=signature)
    stream = written(
        protocol,
        *deltas_of(call),
        Completed(Completion("tool_calls", [call, details, ToolCall("c2", "f", "{}")])),
    )
    back = sent_back(protocol, "chat", stream)
    assert "ON_CALL" in back and "AFTER" in back


@pytest.mark.parametrize("protocol", STREAMS_CALLS)
def test_a_long_call_waits_if_sending_it_would_put_it_before_a_known_signature(protocol):
    signed = {"id": "a", "extra_content": {"google": {"thought_signature": "ON_CALL"}}}
    calls = [signed | {"function": {"name": "write"}}]
    calls += [{"function": {"arguments": delta.arguments}} for delta in deltas_of(LONG)[1:]]
    choices = [{"delta": {"tool_calls": [{"index": 0, **call}]}} for call in calls]
    choices.append({"delta": {}, "finish_reason": "tool_calls"})
    [response] = relay(protocol, "chat", sse(*({"choices": [choice]} for choice in choices)))
    assert "ON_CALL" in sent_back(protocol, "chat", response.content)


def test_thinking_between_two_calls_stays_there(front):
    def thinking(text):
        opaque = Opaque("messages", {"type": "thinking", "signature": f"sig_{text}"})
        return Reasoning(text, "thinking", opaque=opaque)

    parts = [thinking("a"), ToolCall("t1", "f", "{}"), thinking("b"), ToolCall("t2", "f", "{}")]
    back = sent_back(front, "messages", written(front, Completed(Completion("tool_calls", parts))))
    kinds = [block["type"] for block in json.loads(back)["messages"][1]["content"]]
    assert kinds == ["thinking", "tool_use"] * 2 and back.index("sig_a") < back.index("sig_b")


def test_a_responses_keep_alive_has_all_that_was_sent():
    writer = PACKAGES["responses"].Writer(Request("m"))
    for event in ReasoningDelta("Hm.", "summary"), TextDelta("I will "), TextDelta("write."):
        writer.push(event)
    reasoning, message = events_in(writer.keep_alive())[0]["response"]["output"]
    assert (reasoning["status"], message["content"][0]["text"]) == ("completed", "I will write.")


def test_a_keep_alive_before_the_first_token_does_not_cost_the_backends_id(front):
    if front == "ollama":
        pytest.skip("its answers have no id")
    answer = Completion("stop", [Text("Hi")], id="the_id")
    stream = written(front, Completed(answer))
    decoder = PROTOCOLS[front].Decoder(parts=True, relay_to=front)
    first, blank_line, rest = stream.partition(b"\n\n")
    writer = PACKAGES[front].Writer(Request("m"))
    out = b"".join(map(writer.push, decoder.push(first + blank_line)))
    out += writer.keep_alive(decoder.opening)
    out += b"".join(map(writer.push, [*decoder.push(rest), *decoder.finish()]))
    built = built_by_sdk(front, out)
    assert built.get("id", built.get("response_id")) == "the_id"


def test_a_cut_answer_is_incomplete_for_max_output_tokens(back):
    [response] = relay("responses", back, Reply("Once", finish="length"), streams=[False])
    assert response.json()["incomplete_details"] == {"reason": "max_output_tokens"}
    assert response.json()["output"][-1]["status"] == "incomplete"


def test_a_response_repeats_the_options_of_its_request():
    options = {"instructions": "Be brief.", "temperature": 0.5, "metadata": {"a": "b"}}
    tools = [{"type": "function", "name": "f"}]
    [response] = relay("responses", "chat", Reply("Hi"), tools=tools, **options)
    echoed = events_in(response.content)[-1]["response"]
    assert echoed.items() >= options.items() and echoed["tools"][0]["strict"] is None
    assert response.text.endswith("data: [DONE]\n\n")


def test_missing_usage_is_left_out_or_estimated_but_never_zero(front):
    stream = sse({"choices": [{"delta": {"content": "word " * 60}, "finish_reason": "stop"}]})
    usage = relay(front, "chat", stream, streams=[False])[0].json().get("usage")
    if front in ("messages", "responses"):
        assert usage["input_tokens"] > 0 and 50 < usage["output_tokens"] < 150
    else:
        assert usage is None


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("front", ["chat", "messages", "gemini"])
def test_commentary_is_set_apart_and_is_no_part_of_json(front, stream):
    def message(text, phase):
        content = [{"type": "output_text", "text": text}]
        item = {"type": "message", "id": phase, "phase": phase, "content": content}
        return Text(text, opaque=Opaque("responses", item))

    answer = Completion("stop", [message("Wait.", "commentary"), message("{}", "final_answer")])
    schema = {"type": "json_schema", "schema": {"type": "object"}}
    as_json = {
        "chat": {"response_format": {"type": "json_object"}},
        "messages": {"output_config": {"format": schema}},
        "gemini": {"generationConfig": {"responseMimeType": "application/json"}},
    }
    for fields, text in ({}, "Wait.\n\n{}"), (as_json[front], "{}"):
        body = written("responses", Completed(answer))
        [response] = relay(front, "responses", body, streams=[stream], **fields)
        assert drive(PROTOCOLS[front].Decoder(), [response.content]).completion.text == text


@pytest.mark.parametrize("stream", [True, False])
def test_a_gemini_caller_gets_another_protocols_thoughts_only_on_request(back, stream):
    reply = Reply("Oslo.", reasoning="Hmm.")
    asking = {"generation_config": {"thinking_config": {"include_thoughts": True}}}
    assert ("Hmm." in relay("gemini", back, reply, streams=[stream])[0].text) == (back == "gemini")
    assert "Hmm." in relay("gemini", back, reply, streams=[stream], **asking)[0].text


def failure(status, error, **headers):
    return Reply(status=status, body=json.dumps({"error": error}).encode(), headers=headers)


def test_an_error_keeps_its_fields_and_headers_on_one_protocol(front):
    error = {"type": "odd", "code": "no_more", "message": "No.", "details": [{"limit": 3}]}
    headers = {"x-should-retry": "false", "x-ratelimit-remaining": "0", "request-id": "req_1"}
    [response] = relay(front, front, failure(429, error, **headers, **{"set-cookie": "a=b"}))
    assert response.status_code == 429 and response.json()["error"].items() >= error.items()
    assert set(headers.values()) <= set(response.headers.values())
    assert "set-cookie" not in response.headers


@pytest.mark.parametrize(("status", "kind"), [(500, "api_error"), (529, "overloaded_error")])
def test_only_an_overload_is_called_one(status, kind):
    [response] = relay("messages", "chat", failure(status, {"message": "No."}))
    assert response.json()["error"]["type"] == kind


def test_gemini_gives_the_wait_as_retry_info_and_a_failed_stream_twice():
    [response] = relay("gemini", "chat", failure(429, {"message": "No."}, **{"retry-after": "40"}))
    assert response.json()["error"]["details"][-1]["retryDelay"] == "40s"
    *_, event, bare = written("gemini", TextDelta("Hi"), Error("timeout", "late")).split(b"\n\n")
    assert event == b"data: " + bare and json.loads(bare)["error"]["code"] == 504


@pytest.mark.parametrize(
    ("fields", "code", "shown"),
    [
        (
            {"code": "model_not_found", "type": "x", "param": "model"},
            "model_not_found",
            "code model_not_found, param model",
        ),
        ({"code": None, "type": "api_error"}, "api_error", "code api_error"),
        ({"code": 400, "status": "INVALID_ARGUMENT"}, "INVALID_ARGUMENT", "code INVALID_ARGUMENT"),
        ({"code": "a prompt\nwith lines"}, "a prompt\nwith lines", None),
    ],
)
def test_an_error_has_the_servers_code_and_shows_it_if_it_is_plain(fields, code, shown):
    error = error_for(400, {}, json.dumps({"error": {"message": "No.", **fields}}).encode())
    assert error.code == code
    assert f"[{shown}]" in str(error) if shown else "prompt" not in str(error)
