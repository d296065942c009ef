"""The official SDKs, through the gateway, on back ends of every protocol."""

import json
from dataclasses import replace

import pytest

from svir_adapters import SyncClient
from svir_adapters.testing import Reply, ScriptedTransport
from svir_core import (
    Completed,
    Completion,
    Error,
    Opaque,
    Reasoning,
    Request,
    Text,
    TextDelta,
    ToolCall,
)

from ..recordings import ANSWERS, PACKAGES, PROTOCOLS
from ..sockets import STREAM_HEAD, framed, replying
from ..wire import chat, chunk, drive, piece
from .hosting import body_of
from .sdks import ERRORS, conversation

both_ways = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
CALLS = [ToolCall("c1", "weather", '{"city": "São Paulo"}'), ToolCall("c2", "weather", "{}")]
PAIRS = [("weather", {"city": "São Paulo"}), ("weather", {})]


@both_ways
def test_each_sdk_gets_text_and_tool_calls_from_every_backend(gateway, front, back, stream):
    served = gateway(back, Reply("Hi\u2028there 😀.\n", reasoning="Let me see.", calls=CALLS))
    with conversation(front, served.url) as talk:
        assert talk.ask(stream) == ("Hi\u2028there 😀.\n", PAIRS)


def finished_recordings(front, back):
    think = "keep" if front == back else "leading"
    for case in ANSWERS:
        if case.protocol == back and case.is_for_a_decoder:
            answer = drive(PROTOCOLS[back].Decoder(think=think), [case.body]).completion
            if not answer or (answer.extra.get("audio") and front != back):
                continue
            if answer.images and front == "ollama":  # its SDK can read none in an answer
                continue
            if answer.finish in ("stop", "tool_calls"):
                try:
                    yield case, answer.text, [(call.name, call.json()) for call in answer.calls]
                except Error:  # the model's arguments are no object
                    continue


def label(case):
    return {"content-type": case.headers.get("content-type", "")}


@pytest.mark.parametrize("step", [pytest.param(1, marks=pytest.mark.slow), 40])
@pytest.mark.timeout(900)
def test_each_sdk_reads_every_recording_through_the_gateway(gateway, front, back, step):
    recordings = list(finished_recordings(front, back))[::step]
    if not recordings:
        pytest.skip("the recordings of this protocol are not here")
    replies = [
        Reply(body=case.body, headers=label(case)) for case, *_ in recordings for _ in range(2)
    ]
    served, wrong = gateway(back, *replies), []
    with conversation(front, served.url) as talk:
        opening = talk.history
        for case, *expected in recordings:
            for stream in True, False:
                talk.history = [*opening]
                try:
                    if [*talk.ask(stream)] != expected:
                        wrong.append((case, stream))
                except ERRORS as error:
                    wrong.append((case, stream, error))
    assert wrong == []


def events_of(protocol, reply):
    """Return the bytes that a `MockServer` sends for a reply."""
    transport = ScriptedTransport(reply)
    client = SyncClient("http://models.test", protocol=PROTOCOLS[protocol], transport=transport)
    with client, client.send(Request("m", max_tokens=9).user("Hi")) as stream:
        return b"".join(stream)


def broken_off(protocol, error):
    writer = PACKAGES[protocol].Writer(Request("m"))
    opening = writer.push(TextDelta("One")) + writer.push(TextDelta(" two"))
    return opening + (writer.push(error) if error else b"")


@both_ways
@pytest.mark.parametrize("fault", ["cut", "clean end", "reset", "error event", "in a call"])
def test_a_failure_is_never_a_finish(gateway, serve, front, back, fault, stream):
    if fault == "reset":
        handler = replying(STREAM_HEAD, framed(broken_off(back, None)), then=lambda p: p.reset())
        served = gateway(back, url=serve(handler).url)
    elif fault == "in a call":
        body = events_of(back, Reply(calls=CALLS[:1]))
        served = gateway(back, Reply(body=body[: body.index(b"Paulo")]))
    elif fault == "cut":
        served = gateway(back, Reply("One two three four five", cut_after=4))
    else:
        error = Error("unavailable", "busy") if fault == "error event" else None
        served = gateway(back, Reply(body=broken_off(back, error)))
    with conversation(front, served.url) as talk, pytest.raises(ERRORS):
        talk.ask(stream)


@both_ways
def test_a_partial_tool_call_reported_as_complete_raises(gateway, front, stream):
    pieces = piece(0, "c1", "weather", "{}"), piece(1, "c2", "weather", '{"city": "Os')
    served = gateway("chat", Reply(body=chat(*pieces, finish="tool_calls")))
    with conversation(front, served.url) as talk, pytest.raises(ERRORS):
        talk.ask(stream)


SIGNATURE = "U2lnbmVkK/8/dGhpcw=="
SIGNED = {
    "chat": [
        Reasoning("Think  é.\n", "reasoning_content"),
        Text("Looking."),
        *CALLS,
    ],
    "messages": [
        Reasoning(
            "Think  é.\n",
            "thinking",
            opaque=Opaque("messages", {"type": "thinking", "signature": SIGNATURE}),
        ),
        Reasoning(
            "",
            "redacted_thinking",
            opaque=Opaque("messages", {"type": "redacted_thinking", "data": "UmVkYWN0ZWQ="}),
        ),
        Text("Looking."),
        *CALLS,
    ],
    "responses": [
        Reasoning(
            "Think  é.\n",
            "summary",
            opaque=Opaque(
                "responses",
                {
                    "type": "reasoning",
                    "id": "rs_1",
                    "summary": [
                        {"type": "summary_text", "text": "Think "},
                        {"type": "summary_text", "text": " é.\n"},
                    ],
                    "encrypted_content": SIGNATURE,
                },
            ),
        ),
        Text("Looking."),
        *CALLS,
    ],
    "gemini": [
        Reasoning("Think  é.\n", "summary", opaque=Opaque("gemini", {"thought": True})),
        Text("Looking.", opaque=Opaque("gemini", {"thoughtSignature": "VGV4dA=="})),
        ToolCall("c1", "weather", "{}", opaque=Opaque("gemini", {"thoughtSignature": SIGNATURE})),
        CALLS[1],
    ],
    "ollama": [Reasoning("Think  é.\n", "reasoning"), Text("Looking."), *CALLS],
}
NO_CALL_IDS = "the ollama package drops the ids of tool calls, in which a signature would travel"
NOT_CARRIED = {"id", "status", "tool_call_id", "tool_use_id", "call_id"}
# Anthropic's schema requires these of an answer, and its SDK sends them back.
REQUIRED = [("caller", {"type": "direct"}), ("citations", None)]


def answer_in(body):
    """Return what follows the prompt, up to the results, without what only identifies a call."""

    def plain(value):
        if isinstance(value, dict):
            kept = {"id"} if value.get("type") == "reasoning" else set()
            if value.get("type") == "message":
                content = value["content"]
                return content if isinstance(content, str) else content[0]["text"]
            fields = [field for field in value.items() if field not in REQUIRED]
            return {k: plain(v) for k, v in fields if k not in NOT_CARRIED - kept}
        if value == SIGNATURE.replace("/", "_"):  # Google's SDK has the other base64 alphabet
            return SIGNATURE
        if isinstance(value, str) and value.startswith("{"):
            return json.loads(value)
        return [*map(plain, value)] if isinstance(value, list) else value

    history = body.get("messages") or body.get("input") or body["contents"]
    return [plain(entry) for entry in history[1:] if "Sunny" not in json.dumps(entry)]


@both_ways
def test_signed_reasoning_survives_a_tool_loop(gateway, front, back, stream):
    if front == back in ("chat", "gemini"):
        pytest.skip("this client rewrites its own protocol's fields, as without a gateway")
    if (front, back) == ("chat", "ollama"):
        pytest.skip("this client drops the reasoning, which Ollama neither signs nor requires")
    if front == "ollama" and back != "chat":
        pytest.skip(NO_CALL_IDS)
    answer = Completion("tool_calls", SIGNED[back])
    first = PACKAGES[back].Writer(Request("m")).push(Completed(answer))
    served = gateway(back, Reply(body=first), Reply("Done."))
    with conversation(front, served.url) as talk:
        talk.ask(stream)
        talk.give_results("Sunny")
        assert talk.ask(stream) == ("Done.", [])
    if front == back == "gemini" and stream:  # the text is sent before its signature is known
        thought, text, *calls = answer.parts
        answer = Completion(
            "tool_calls", [thought, Text(text.text), replace(text, text=""), *calls]
        )
    direct = body_of(back, Request("m", max_tokens=1).user("Hi").assistant(answer))
    second = served.backend.requests[1]
    assert answer_in(second.json()) == answer_in(direct)
    assert second.body.count(b"Sunny") == 2
    assert b"svir0" not in second.body


@both_ways
def test_geminis_signature_comes_back_through_its_own_sdk(gateway, stream):
    call = ToolCall("c", "weather", "{}", opaque=Opaque("gemini", {"thoughtSignature": "c2lnbmVk"}))
    served = gateway("gemini", Reply(calls=[call]), Reply("Done."))
    with conversation("gemini", served.url) as talk:
        talk.ask(stream)
        talk.give_results("Sunny")
        talk.ask(stream)
    [part] = served.backend.requests[1].json()["contents"][1]["parts"]
    assert part["thoughtSignature"] == "c2lnbmVk"


def test_no_backend_gets_anothers_signature(gateway, front, back):
    for origin in PROTOCOLS.keys() - {back, "chat", "ollama"}:
        answer = Completion("tool_calls", SIGNED[origin])
        first = PACKAGES[origin].Writer(Request("m")).push(Completed(answer))
        with conversation(front, gateway(origin, Reply(body=first)).url) as talk:
            talk.ask(stream=True)
            talk.give_results("Sunny")
        served = gateway(back, Reply("Done."))
        with conversation(front, served.url) as again:
            again.history = talk.history
            assert again.ask(stream=True) == ("Done.", [])
        for word in SIGNATURE[:10], "UmVkYWN0ZWQ", "svir0":
            assert word.encode() not in served.backend.requests[0].body


def test_a_chat_servers_other_signatures_come_back(gateway, front):
    if front == "chat":
        pytest.skip("they are in their own fields")
    if front == "ollama":
        pytest.skip(NO_CALL_IDS)
    details = [{"type": "reasoning.encrypted", "data": "ZGF0YQ==", "format": "f"}]
    signed = {"google": {"thought_signature": SIGNATURE}}
    events = chunk(reasoning_details=details), piece(0, "c", "weather", "{}", extra_content=signed)
    served = gateway("chat", Reply(body=chat(*events, finish="tool_calls")), Reply("Done."))
    with conversation(front, served.url) as talk:
        talk.ask(stream=True)
        talk.give_results("Sunny")
        talk.ask(stream=True)
    message = served.backend.requests[1].json()["messages"][1]
    assert message["reasoning_details"] == details
    assert message["tool_calls"][0]["extra_content"] == signed


def test_each_sdk_lists_the_backends_models(gateway, front, back):
    with conversation(front, gateway(back).url) as talk:
        assert talk.models() == ["mock"]


def test_each_sdks_key_is_found(gateway, front):
    keys = []
    served = gateway("chat", authenticate=lambda key: keys.append(key) or {})
    with conversation(front, served.url, key="sesame") as talk:
        talk.ask(stream=False)
        talk.models()
    assert keys == ["sesame"] * 2
    assert "sesame" not in str(served.backend.requests[0].headers)
