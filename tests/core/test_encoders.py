"""What each protocol's body holds."""

import json
from base64 import b64encode

import pytest

from svir_core import (
    Encoder,
    Image,
    Message,
    Opaque,
    Request,
    Text,
    TextFile,
    ToolCall,
    ToolResult,
)

from ..recordings import PROTOCOLS
from .samples import FULL, HI, OBJECT, PDF_URL, PNG_URL, TOOL, encode, kind_of

SHARED = {"model": "m", "stream": True, "temperature": 0, "top_p": 0.5}


def test_a_body_has_only_the_options_that_are_set():
    messages = [{"role": "user", "content": "Hi"}]
    assert encode(Request("m").user("Hi")) == {"model": "m", "messages": messages, "stream": True}
    assert encode(HI, "messages").keys() == {"model", "messages", "max_tokens", "stream"}
    assert encode(HI, "responses").keys() == {
        "model",
        "input",
        "include",
        "max_output_tokens",
        "store",
        "stream",
    }


def test_a_full_request_is_encoded_for_chat():
    call = {"id": "c1", "type": "function", "function": {"name": "f", "arguments": '{"x": 1}'}}
    function = {"name": "f", "description": "Does it.", "parameters": OBJECT, "strict": True}
    schema = {"name": "s", "schema": OBJECT, "strict": True}
    content = [
        {"type": "text", "text": "Hi"},
        {"type": "image_url", "image_url": {"url": PNG_URL}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": PDF_URL}},
        {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}},
    ]
    assert encode(FULL.replace(stop=["x"], seed=-1, logprobs=2), include_usage=True) == SHARED | {
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": content},
            {"role": "assistant", "content": "One two", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c1", "content": "Error: no"},
        ],
        "tools": [{"type": "function", "function": function}],
        "tool_choice": {"type": "function", "function": {"name": "f"}},
        "parallel_tool_calls": False,
        "response_format": {"type": "json_schema", "json_schema": schema},
        "max_tokens": 9,
        "stop": ["x"],
        "seed": -1,
        "reasoning_effort": "low",
        "logprobs": True,
        "top_logprobs": 2,
        "stream_options": {"include_usage": True},
    }


def test_a_full_request_is_encoded_for_messages():
    def source(media_type, data):
        return {"type": "base64", "media_type": media_type, "data": b64encode(data).decode()}

    content = [
        {"type": "text", "text": "Hi"},
        {"type": "image", "source": source("image/png", b"png")},
        {"type": "document", "source": source("application/pdf", b"pdf"), "title": "a.pdf"},
        {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}},
    ]
    said = [{"type": "text", "text": "One"}, {"type": "text", "text": " two"}]
    call = {"type": "tool_use", "id": "c1", "name": "f", "input": {"x": 1}}
    result = {"type": "tool_result", "tool_use_id": "c1", "content": "no", "is_error": True}
    assert encode(FULL.replace(stop=["x"]), "messages") == SHARED | {
        "system": "Be brief.",
        "messages": [
            {"role": "user", "content": content},
            {"role": "assistant", "content": [*said, call]},
            {"role": "user", "content": [result]},
        ],
        "tools": [{"name": "f", "description": "Does it.", "input_schema": OBJECT, "strict": True}],
        "tool_choice": {"type": "tool", "name": "f", "disable_parallel_tool_use": True},
        "thinking": {"type": "adaptive", "display": "summarized"},
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": OBJECT}},
        "max_tokens": 9,
        "stop_sequences": ["x"],
    }
    inline = encode(HI.user(Image.from_url(PNG_URL)), "messages")
    assert inline["messages"][1]["content"] == [content[1]]


def test_a_full_request_is_encoded_for_responses():
    content = [
        {"type": "input_text", "text": "Hi"},
        {"type": "input_image", "image_url": PNG_URL, "detail": "auto"},
        {"type": "input_file", "filename": "a.pdf", "file_data": PDF_URL},
        {"type": "input_image", "image_url": "https://example.com/a.png", "detail": "auto"},
    ]
    function = {"name": "f", "description": "Does it.", "parameters": OBJECT, "strict": True}
    assert encode(FULL.replace(logprobs=0, extra={"include": ["x"]}), "responses") == SHARED | {
        "instructions": "Be brief.",
        "input": [
            {"role": "user", "content": content},
            {"type": "message", "role": "assistant", "content": "One two"},
            {"type": "function_call", "call_id": "c1", "name": "f", "arguments": '{"x": 1}'},
            {"type": "function_call_output", "call_id": "c1", "output": "Error: no"},
        ],
        "tools": [{"type": "function", **function}],
        "tool_choice": {"type": "function", "name": "f"},
        "parallel_tool_calls": False,
        "text": {"format": {"type": "json_schema", "name": "s", "schema": OBJECT, "strict": True}},
        "max_output_tokens": 9,
        "reasoning": {"effort": "low", "summary": "auto"},
        "include": ["message.output_text.logprobs", "reasoning.encrypted_content", "x"],
        "store": False,
    }
    assert encode(HI.replace(extra={"store": True}), "responses")["store"] is True


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"tool_choice": "required"}, {"type": "any"}),
        ({"tool_choice": "none", "parallel_tool_calls": False}, {"type": "none"}),
        ({"parallel_tool_calls": False}, {"type": "auto", "disable_parallel_tool_use": True}),
    ],
)
def test_tool_choice_is_encoded_for_messages(changes, expected):
    assert encode(HI.replace(tools=[TOOL], **changes), "messages")["tool_choice"] == expected


def test_messages_gathers_system_prompts_and_results():
    results = [Message("tool", [ToolResult(id, "")]) for id in "ab"]
    history = [
        Message("system", ["Two"]),
        Message("assistant", []),
        *results,
        Message("system", ["3"]),
    ]
    body = encode(HI.replace(system="One", messages=history), "messages")
    assert body["system"] == "One\n\nTwo"
    assert [(m["role"], len(m["content"])) for m in body["messages"]] == [
        ("user", 2),
        ("system", 1),
    ]


@pytest.mark.parametrize(
    ("protocol", "request_"),
    [
        ("chat", HI.replace(tool_choice="required")),
        ("chat", HI.replace(tool_choice=TOOL)),
        ("chat", HI.replace(seed=10**5000)),
        ("messages", HI.replace(max_tokens=None)),
        ("messages", HI.replace(seed=0)),
        ("messages", HI.replace(logprobs=0)),
        ("messages", HI.replace(response_format="json")),
        ("messages", HI.user(Image.from_bytes(b"", media_type="image/bmp"))),
        ("messages", HI.user(Image.from_url(PNG_URL, detail="low"))),
        ("messages", HI.user(Image.from_url("data:image/png,raw"))),
        ("responses", HI.replace(stop=["x"])),
        ("responses", HI.replace(seed=0)),
    ],
)
def test_nothing_is_dropped_in_silence(protocol, request_):
    assert kind_of(request_, protocol) == "unsupported"


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_extra_adds_fields_to_the_body_and_refuses_conflicts(protocol):
    request = HI.replace(tools=[TOOL], extra={"top_k": 3, "tools": [{"type": "search"}]})
    body = encode(request, protocol)
    assert (body["top_k"], len(body["tools"]), body["tools"][1]) == (3, 2, {"type": "search"})
    for extra in {"stream": True}, {"n": 1}, {"contents" if protocol == "gemini" else "model": ""}:
        assert kind_of(HI.replace(extra=extra), protocol) == "config"


def test_extra_is_merged_key_by_key():
    request = HI.replace(reasoning_effort="low", extra={"reasoning": {"summary": "auto"}})
    assert encode(request, "responses")["reasoning"] == {"effort": "low", "summary": "auto"}
    request = request.replace(response_format="json", extra={"text": {"format": "text"}})
    assert kind_of(request, "responses") == "config"


def test_encoder_options_control_the_optional_fields():
    full = encode(FULL, include_usage=True)
    assert full.keys() - encode(FULL, include_usage=True, lean=True).keys() == {
        "reasoning_effort",
        "stream_options",
    }
    assert "stream_options" not in encode(HI.replace(include_usage=False), include_usage=True)
    assert encode(HI.replace(response_format="json"))["response_format"] == {"type": "json_object"}
    needed = len(Encoder().encode(HI)) + 9
    assert encode(HI, context_tokens=needed) == encode(HI)
    assert kind_of(HI, context_tokens=needed - 1) == "context_overflow"
    assert "Hi" not in repr(Encoder().encode(HI))


@pytest.mark.parametrize("protocol", ["chat", "messages", "responses"])
def test_text_files_go_inside_the_text(protocol):
    body = encode(HI.user("Read:", TextFile.from_bytes("é\r\n".encode(), name='a">.txt')), protocol)
    content = body.get("messages", body.get("input"))[1]["content"]
    assert content == 'Read:\n\n<file name="a&quot;&gt;.txt">\né\r\n\n</file>'
    assert kind_of(HI.user(Image.from_path("a.png")), protocol) == "attachment"


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_opaque_parts_go_only_to_their_protocol(protocol):
    for origin in PROTOCOLS:
        part = Opaque(origin, {"type": "marker"})
        for role in ("user", "assistant", "tool"):
            request = HI.replace(messages=[Message(role, [part])])
            if origin != protocol and role != "assistant":  # the model must see such content
                assert kind_of(request, protocol) == "unsupported"
            else:
                assert ("marker" in json.dumps(encode(request, protocol))) == (origin == protocol)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_arguments_that_are_no_object_go_back_empty(protocol):
    history = [Message("assistant", [ToolCall("c", "f", "[oops")])]
    body = json.dumps(encode(HI.replace(messages=history), protocol))
    assert "oops" not in body and "{}" in body


@pytest.mark.parametrize(
    ("protocol", "id", "is_kept"),
    [
        ("chat", "x" * 41, False),
        ("chat", "x" * 40, True),
        ("messages", "functions.f:0", False),
        ("responses", "x" * 65, False),
    ],
)
def test_a_refused_id_is_rewritten_in_the_call_and_its_result(protocol, id, is_kept):
    call = ToolCall(id, "f", "{}", opaque=Opaque("gemini", {"a": 1}))
    history = [Message("assistant", [call]), Message("tool", [ToolResult(id, "")])]
    body = encode(HI.replace(messages=history), protocol)
    ids = values_of(body, {"id", "call_id", "tool_call_id", "tool_use_id"})
    assert len(ids) == 2 and ids[0] == ids[1] and (ids[0] == id) == is_kept


def test_ids_that_repeat_between_turns_become_unique_on_messages():
    turn = [
        Message("assistant", [ToolCall("c", "f", "{}")]),
        Message("tool", [ToolResult("c", "")]),
    ]
    ids = values_of(encode(HI.replace(messages=turn * 3), "messages"), {"id", "tool_use_id"})
    assert ids[::2] == ids[1::2] and len(set(ids)) == 3


def values_of(value, keys):
    if isinstance(value, list):
        return [found for item in value for found in values_of(item, keys)]
    if not isinstance(value, dict):
        return []
    return [value[key] for key in value if key in keys] + values_of(list(value.values()), keys)


def test_a_message_item_whose_text_changed_goes_back_changed():
    item = {"type": "message", "id": "m1", "content": [{"type": "output_text", "text": "old"}]}
    history = [Message("assistant", [Text("new", opaque=Opaque("responses", item))])]
    (sent,) = encode(HI.replace(messages=history), "responses")["input"]
    assert (sent["id"], sent["content"][0]["text"]) == ("m1", "new")


def test_messages_gets_no_blank_text():
    call = ToolCall("c1", "f", "{}")
    request = HI.replace(messages=[Message("assistant", ["\n\n", call])]).assistant(" ")
    (message,) = encode(request, "messages")["messages"]
    assert [block["type"] for block in message["content"]] == ["tool_use"]


@pytest.mark.parametrize("protocol", ["chat", "messages", "responses"])
def test_a_users_text_keeps_its_own_protocols_fields(protocol):
    def content(owner):
        text = Text("a", opaque=Opaque(owner, {"cache_control": {}}))
        body = encode(Request("m", max_tokens=9).user(text), protocol)
        return body.get("messages", body.get("input"))[0]["content"]

    assert content(protocol)[0].keys() == {"type", "text", "cache_control"}
    assert content("gemini") == "a"


def test_lean_applies_to_extra():
    assert "stream_options" not in encode(HI.replace(extra={"stream_options": {}}), lean=True)
