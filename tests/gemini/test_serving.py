"""What is particular to Gemini in the server's role."""

import json

import pytest

from svir_core import (
    Completed,
    Completion,
    Error,
    Image,
    Opaque,
    Reasoning,
    Request,
    Text,
    TextDelta,
    ToolCall,
    gemini,
    openai_chat,
)
from svir_core.server import refuse_references, role_named

from ..core.turns import answer_of, next_turn
from ..recordings import ANSWERS
from ..wire import read

PNG = {"inlineData": {"mimeType": "image/png", "data": "//79"}}
OLDER_SCHEMA = {
    "type": "OBJECT",
    "properties": {
        "a_b": {"type": "ARRAY", "items": {"type": "STRING"}, "min_items": "1", "nullable": True}
    },
    "propertyOrdering": ["a_b"],
}


def read_request(body):
    return gemini.read_request(body, model="gemini-3")


def written(request):
    return json.loads(bytes(gemini.Encoder().encode(request)))


def saying(*parts, role="user"):
    return {"role": role, "parts": list(parts)}


def call(name, **more):
    return {"functionCall": {"name": name, "args": {}, **more}}


def result(name, response, **more):
    return {"functionResponse": {"name": name, "response": response, **more}}


def test_nothing_is_lost_on_the_same_protocol():
    body = {
        "systemInstruction": {"parts": [{"text": "a"}, {"text": "b"}]},
        "contents": [
            saying(
                {"text": "Hi"},
                {**PNG, "mediaResolution": {"level": "MEDIA_RESOLUTION_LOW"}},
                {"inlineData": {"mimeType": "audio/wav", "data": "AAAA"}},
                {"fileData": {"mimeType": "image/gif", "fileUri": "https://a.example/b"}},
                {"fileData": {"fileUri": "https://a.example/film"}, "videoMetadata": {"fps": 2}},
            ),
            saying(
                {"text": "Hm", "thought": True},
                {"executableCode": {"code": "1"}, "thoughtSignature": "czE="},
                PNG,
                {**call("f", id="x"), "thoughtSignature": "czI="},
                call("g"),
                role="model",
            ),
            saying(result("f", {"rows": [1]}, id="x", parts=[PNG]), result("g", {"error": "no"})),
        ],
        "tools": [
            {"functionDeclarations": [{"name": "f", "parameters": OLDER_SCHEMA, "behavior": "B"}]},
            {"googleSearch": {}},
        ],
        "toolConfig": {
            "functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["f", "g"]}
        },
        "generationConfig": {
            "responseMimeType": "application/json",
            "responseSchema": OLDER_SCHEMA,
            "thinkingConfig": {"thinkingBudget": 2000},
            "topK": 3,
        },
        "safetySettings": [{"category": "C", "threshold": "OFF"}],
    }
    request = read_request(body)
    assert written(request) == body
    assert (request.reasoning_effort, request.tool_choice) == ("medium", "required")
    array = {"type": "array", "items": {"type": "string"}, "minItems": 1}
    schema = {"type": "object", "properties": {"a_b": {"anyOf": [array, {"type": "null"}]}}}
    assert request.tools[0].parameters == request.response_format.schema == schema


def test_googles_alternative_field_spellings_are_read():
    body = {
        "system_instruction": {"parts": {"text": "Be brief."}},
        "contents": {"parts": [{"inline_data": {"mime_type": "image/png", "data": "__79"}}]},
        "generation_config": {
            "thinking_config": {"thinking_level": "HIGH", "include_thoughts": True}
        },
    }
    image = Image.from_bytes(b"\xff\xfe\xfd", media_type="image/png")
    expected = Request("gemini-3", system="Be brief.", reasoning_effort="high").user(image)
    assert read_request(body) == expected


def test_results_find_their_calls_by_id_or_by_name_and_place():
    calls = saying(
        call("f"), call("g", args={"snake_key": 1}), call("f"), call("f", id="x"), role="model"
    )
    answers = ("f", "x", {"id": "x"}), ("g", "g", {}), ("f", "first", {}), ("f", "second", {})
    results = saying(*(result(name, {"output": text}, **id) for name, text, id in answers))
    request = read_request({"contents": [calls, results]})
    asked, answered = request.messages
    by_id = {part.call_id: part.content for part in answered.parts}
    assert [by_id[each.id] for each in asked.calls] == ["first", "g", "second", "x"]
    assert asked.calls[1].json() == {"snake_key": 1}
    assert read_request({"contents": [calls, results, calls]}).messages[0] == asked


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({}, "contents"),
        ({"contents": [{"role": "robot"}]}, "contents[0].role"),
        ({"contents": [saying({"text": 1})]}, "contents[0].parts[0].text"),
        (
            {"contents": [saying({"inlineData": {"mimeType": "image/png", "data": 5}})]},
            "contents[0].parts[0].inlineData.data",
        ),
        (
            {"contents": [], "generationConfig": {"candidateCount": 2}},
            "generationConfig.candidateCount",
        ),
    ],
)
def test_a_bad_body_names_its_field(body, param):
    with pytest.raises(Error, match=r"^invalid_request") as caught:
        read_request(body)
    assert caught.value.param == param


@pytest.mark.parametrize(
    "fields",
    [
        {"cached_content": "cachedContents/1"},
        {"tools": [{"fileSearch": {"fileSearchStoreNames": ["s"]}}]},
        *(
            {"contents": [saying({"fileData": {"mimeType": "image/png", "fileUri": uri}})]}
            for uri in (
                "files/1",
                "gs://b/1",
                "https://generativelanguage.GoogleApis.com./v1/files/1",
            )
        ),
    ],
)
def test_what_google_stores_is_noted_for_the_gateway(fields):
    request = role_named("gemini").read({"contents": [], **fields}, "m")
    with pytest.raises(Error, match="what a backend stores"):
        refuse_references(request)


def test_a_carrier_survives_a_history_kept_event_by_event_and_without_thoughts():
    signed = Reasoning(
        "Hm.", "thinking", opaque=Opaque("messages", {"type": "thinking", "signature": "s"})
    )
    answer = Completion("tool_calls", [signed, Text("Let me look."), ToolCall("c", "f", "{}")])
    writer = gemini.Writer(Request("m"))
    body = b"".join(map(writer.push, [TextDelta("Let me"), TextDelta(" look."), Completed(answer)]))
    contents = [json.loads(e[6:])["candidates"][0]["content"] for e in body.split(b"\n\n")[:-1]]
    contents = [content for content in contents if not content["parts"][0].get("thought")]
    (message,) = read_request({"contents": contents}).messages
    assert signed in message.parts and Text("Let me look.") in message.parts
    assert b"svir0" not in bytes(openai_chat.Encoder().encode(Request("m", [message])))


@pytest.mark.parametrize("case", [case for case in ANSWERS if case.protocol == "gemini"], ids=repr)
def test_a_recording_is_written_and_read_again(case):
    answer = answer_of(case)
    request = written(next_turn(answer))
    assert written(read_request(request)) == request
    streamed = gemini.Writer(Request("m")).push(Completed(answer))
    for body, mode in (streamed, "strict"), (gemini.Writer(Request("m")).whole(answer), "lenient"):
        again = read(body, mode, "gemini").completion
        assert (again.finish, written(next_turn(again))) == (answer.finish, request)
        assert not answer.usage or again.usage.input == answer.usage.input
        assert not answer.usage or again.usage.output == answer.usage.output


@pytest.mark.parametrize(
    "kind",
    ["rate_limited", "quota_exceeded", "authentication", "context_overflow", "content_filter"],
)
def test_an_error_keeps_its_kind(kind):
    writer = gemini.Writer(Request("m"))
    body = writer.push(TextDelta("a")) + writer.keep_alive() + writer.push(Error(kind, "no"))
    outcome = read(body, "strict", "gemini")
    assert (outcome.text, outcome.result) == ("a", kind)
