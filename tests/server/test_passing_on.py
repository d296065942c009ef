"""Bodies that are unusual, or that a layer changes in an unusual place, on their own protocol."""

import json
from dataclasses import replace

import pytest

from svir_core import Error

from .forwarding import FOUR, HISTORY, read, send, sent, without_transport
from .sdk_types import FUNCTIONS, HI, SMALLEST


def saying(protocol, part):
    key = "parts" if protocol == "gemini" else "content"
    return {HISTORY[protocol]: [{"role": "user", key: [part]}]}


# Each has the field for which another protocol refuses it.
UNREAD = [
    ("chat", {"functions": [{"name": "f"}], "function_call": "auto"}, "functions"),
    ("chat", {"messages": [{"role": "function", "name": "f", "content": "1"}]}, "messages[0]"),
    (
        "chat",
        {"messages": [{"role": "assistant", "function_call": {"name": "f", "arguments": "{}"}}]},
        "messages[0].function_call",
    ),
    (
        "chat",
        saying("chat", {"type": "image_url", "image_url": {"url": "/9j/4AAQ"}}),
        "messages[0].content[0]",
    ),
    (
        "messages",
        saying(
            "messages",
            {"type": "image", "source": {"type": "base64", "media_type": "png", "data": "AA_"}},
        ),
        "messages[0].content[0]",
    ),
    (
        "responses",
        saying("responses", {"type": "input_file", "file_data": "not base64"}),
        "input[0].content[0]",
    ),
    (
        "gemini",
        saying("gemini", {"inlineData": {"mimeType": "text/plain", "data": "!"}}),
        "contents[0].parts[0]",
    ),
]


@pytest.mark.parametrize(("protocol", "fields", "param"), UNREAD)
def test_what_svir_cannot_read_is_left_to_a_backend_of_the_same_protocol(protocol, fields, param):
    body = SMALLEST[protocol] | fields
    got = sent(protocol, protocol, body)
    assert without_transport(protocol, got) == without_transport(protocol, body)
    for other in set(FOUR) - {protocol}:
        with pytest.raises(Error) as refused:
            sent(protocol, other, body)
        assert (refused.value.kind, refused.value.param) == ("unsupported", param)


@pytest.mark.parametrize(
    "limits",
    [{"max_tokens": -1}, {"max_tokens": 0}, {"max_tokens": 900, "max_completion_tokens": 5}],
)
def test_an_odd_limit_is_passed_on_and_still_held_to_the_operators_ceiling(limits):
    request = read("chat", SMALLEST["chat"] | limits)
    assert send(request, "chat")[0].items() >= limits.items()
    got, _ = send(request.replace(max_tokens=min(request.max_tokens or 100, 100)), "chat")
    assert {key: value for key, value in got.items() if "max" in key} == {"max_tokens": 100}


@pytest.mark.parametrize(
    ("protocol", "fields", "change"),
    [
        ("chat", {"tool_choice": "none"}, {"tool_choice": None}),
        ("chat", {"parallel_tool_calls": False}, {"parallel_tool_calls": None}),
        ("chat", {"logprobs": True, "top_logprobs": 0}, {"logprobs": None}),
        (
            "messages",
            {"thinking": {"type": "disabled"}, "output_config": {"effort": "high"}},
            {"reasoning_effort": None},
        ),
        (
            "gemini",
            {"generation_config": {"response_logprobs": True, "logprobs": 0}},
            {"logprobs": None},
        ),
        (
            "gemini",
            {"generationConfig": {"responseMimeType": "text/x.enum", "response_schema": {}}},
            {"extra_for": {}},
        ),
    ],
)
def test_an_option_that_a_layer_removes_leaves_nothing_behind(protocol, fields, change):
    request = read(protocol, SMALLEST[protocol] | fields).replace(**change)
    assert send(request, protocol)[0] == sent(protocol, protocol, SMALLEST[protocol])


def test_a_layers_change_holds_inside_geminis_wrapper_around_a_request():
    inner = SMALLEST["gemini"] | {"system_instruction": {"parts": [{"text": "Secret."}]}}
    request = read("gemini", {"generate_content_request": inner, "unread": "Secret."})
    assert send(request, "gemini")[0] == inner
    assert send(request.replace(system=None), "gemini")[0] == SMALLEST["gemini"]


def test_another_model_does_not_respell_a_thinking_budget():
    body = SMALLEST["gemini"] | {"generationConfig": {"thinkingConfig": {"thinkingBudget": 5000}}}
    assert send(read("gemini", body).replace(model="gemini-2.5-pro"), "gemini")[0] == body


def test_a_header_that_a_layer_removes_is_not_sent():
    request = read("messages", SMALLEST["messages"], {"anthropic-beta": "b", "cookie": "c"})
    assert request.headers == {"anthropic-beta": "b"}
    assert "anthropic-beta" in send(request, "chat")[1]
    assert "anthropic-beta" not in send(request.replace(headers={}), "chat")[1]


def test_a_tool_of_the_input_that_a_layer_changes_moves_up_and_leaves_hosted_ones_in_place():
    tools = [FUNCTIONS["responses"] | {"description": "Old."}, {"type": "web_search"}]
    item = {"type": "additional_tools", "role": "developer", "tools": tools}
    request = read("responses", {"model": "m", "input": [item, HI]})
    changed = request.replace(tools=[replace(request.tools[0], description="New.")])
    got, _ = send(changed, "responses")
    assert got["input"] == [item | {"tools": tools[1:]}, HI]
    assert [(tool["name"], tool["description"]) for tool in got["tools"]] == [("f", "New.")]


def results_of_one_call(n):
    call = {"functionCall": {"name": "n" * 256, "id": "1", "args": {}}}
    result = {"functionResponse": {"name": "f", "id": "1", "response": {}}}
    return "gemini", {"contents": [{"role": "model", "parts": [call]}, {"parts": [result] * n}]}


def members_of_a_namespace(n):
    members = [{"type": "function", "name": f"f{i}"} for i in range(n)]
    tool = {"type": "namespace", "name": "n", "description": "d" * 100 * n, "tools": members}
    choice = {"type": "allowed_tools", "tools": [{"type": "namespace", "name": "n"}] * n}
    return "responses", SMALLEST["responses"] | {"tools": [tool], "tool_choice": choice}


def pieces_of_thinking(n):
    part = {"type": "thinking", "thinking": [{"type": "text", "text": "x" * 100}]}
    answer = {"role": "assistant", "content": [*[part] * n, {"type": "text", "text": "Yes."}]}
    return "chat", {"model": "m", "messages": [HI, answer, HI]}


@pytest.mark.parametrize("back", HISTORY)
@pytest.mark.parametrize("shape", [results_of_one_call, members_of_a_namespace, pieces_of_thinking])
def test_a_body_does_not_make_a_request_of_many_times_its_size(shape, back):
    front, body = shape(300)
    request = read(front, body)
    for made in request.to_dict(), send(request, back)[0]:
        assert len(json.dumps(made)) < 8 * len(json.dumps(body))
