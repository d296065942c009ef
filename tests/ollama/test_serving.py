"""Ollama's own protocol in the server's role."""

import json

import pytest

from svir_core import Completed, Completion, Error, Opaque, Reasoning, Request, ToolCall, gemini
from svir_core.ollama import PROTOCOL, Decoder, Encoder, Writer, read_request
from svir_core.server import fit_request

from ..recordings import OWN
from ..wire import drive

HI = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}


def sent(request, protocol=PROTOCOL, **options):
    fitted = fit_request(request, protocol)
    return json.loads(bytes(protocol.Encoder(**options).encode(fitted.request))), fitted.adjustments


def test_a_caller_cannot_turn_cutting_back_on_and_is_told():
    body, adjustments = sent(read_request(HI | {"truncate": True, "shift": True}))
    assert (body["truncate"], body["shift"], adjustments) == (False, False, ("truncate", "shift"))


@pytest.mark.parametrize("key", ["Truncate", "\u017fhift", "MODEL", "Options"])
def test_a_key_in_another_case_is_refused_since_ollama_would_obey_it(key):
    with pytest.raises(Error, match="lower case"):
        read_request(HI | {key: True})


def test_an_operators_ceiling_and_extra_join_a_callers_own_options():
    request = read_request(HI | {"options": {"num_predict": -1, "min_p": 0.1}, "keep_alive": 0})
    assert sent(request)[0]["options"] == {"num_predict": -1, "min_p": 0.1}
    extra = {"options": {"num_ctx": 99, "min_p": 0.5}, "keep_alive": "1h"}
    body, _ = sent(request.replace(max_tokens=7), extra=extra)
    assert body["options"] == {"num_predict": 7, "min_p": 0.1, "num_ctx": 99}
    assert body["keep_alive"] == 0


def test_a_callers_options_go_to_their_counterparts_or_are_named():
    options = {"top_k": 3, "num_predict": 9, "mirostat": 1}
    request = read_request(HI | {"options": options, "format": "json", "think": False})
    body, adjustments = sent(request, gemini.PROTOCOL)
    assert adjustments == ("options.mirostat",)
    assert body["generationConfig"] == {
        "topK": 3,
        "maxOutputTokens": 9,
        "responseMimeType": "application/json",
        "thinkingConfig": {"thinkingBudget": 0},
    }


def test_results_without_ids_are_paired_by_name_and_then_in_order():
    calls = [{"function": {"name": name, "arguments": {}}} for name in "aab"]
    results = [{"role": "tool", "tool_name": name} for name in ("b", None, "a", "a")]
    messages = [{"role": "assistant", "tool_calls": calls}, *results]
    answer, *read = read_request(HI | {"messages": messages}).messages
    first, second, third = (call.id for call in answer.calls)
    *paired, orphan = (message.parts[0].call_id for message in read)
    assert paired == [third, first, second] and orphan not in paired


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"format": "yaml"}, "format"),
        ({"options": {"temperature": "hot"}}, "options.temperature"),
        ({"messages": [{"role": "user", "images": ["/etc/a.png"]}]}, "messages[0].images"),
        (
            {
                "messages": [
                    {"role": "assistant", "tool_calls": [{"function": {"name": "f" * 300}}]}
                ]
            },
            "messages[0].tool_calls[0].function.name",
        ),
    ],
)
def test_a_bad_field_is_named(fields, param):
    with pytest.raises(Error) as caught:
        read_request(HI | fields)
    assert (caught.value.kind, caught.value.param) == ("invalid_request", param)


def test_signed_reasoning_comes_back_from_a_client_that_keeps_the_ids_of_tool_calls():
    signed = Reasoning(
        "Hm.", "thinking", opaque=Opaque("messages", {"type": "thinking", "signature": "s"})
    )
    answer = Completion("tool_calls", [signed, ToolCall("c", "f", "{}")])
    message = json.loads(Writer(Request("m")).whole(answer))["message"]
    result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"]}
    request = read_request(HI | {"messages": [message, result]})
    assert request.messages[0].parts == answer.parts and not request.pending_calls
    assert b"svir0" not in bytes(Encoder().encode(request))


STREAMS = [case for case in OWN if case.protocol == "ollama" and case.is_stream]


@pytest.mark.parametrize("case", STREAMS, ids=repr)
def test_a_relayed_recording_keeps_its_lines_and_its_tool_calls(case):
    def split(stream):
        events = [*map(json.loads, stream.splitlines())]
        calls = [call for event in events for call in event["message"].get("tool_calls", ())]
        return [event for event in events if "tool_calls" not in event["message"]], calls

    outcome = drive(Decoder(parts=True, relay_to="ollama"), [case.body])
    writer = Writer(Request("m"))
    relayed = b"".join(map(writer.push, [*outcome.deltas, Completed(outcome.completion)]))
    assert split(relayed) == split(case.body)


def test_a_callers_schema_and_arguments_are_plain_data_but_another_server_is_a_reference():
    schema = {"properties": {"file_id": {"type": "string"}}}
    call = {"function": {"name": "f", "arguments": {"file_id": "a"}}}
    tools = [{"function": {"name": "f", "parameters": schema}}]
    messages = [{"role": "assistant", "tool_calls": [call]}]
    body = HI | {"format": schema, "tools": tools, "messages": messages}
    assert not read_request(body).origin.references
    assert read_request(body | {"api_base": "elsewhere"}).origin.references == ("api_base",)


def test_a_role_that_only_a_template_knows_is_passed_to_ollama_and_refused_elsewhere():
    messages = [{"role": "control", "content": "thinking"}, *HI["messages"]]
    request = read_request(HI | {"messages": messages})
    assert sent(request)[0]["messages"] == messages
    assert json.loads(bytes(Encoder().encode(request.replace(origin=None))))["messages"] == messages
    with pytest.raises(Error, match=r"^unsupported.*messages\[0\]"):
        sent(request, gemini.PROTOCOL)
