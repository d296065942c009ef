"""Writing Gemini's requests. Google's own types must take every body."""

import json
from typing import Literal

import pydantic
import pytest
from google.genai import types

from svir_adapters.typed import schema_of
from svir_core import (
    Document,
    Error,
    Image,
    Message,
    Opaque,
    Reasoning,
    Request,
    Text,
    TextFile,
    Tool,
    ToolCall,
    ToolResult,
)
from svir_core.gemini import Encoder

from ..core.turns import answer_of, events_of, next_turn
from ..recordings import ANSWERS
from ..wire import candidate, gemini, read

HI = Request("gemini-3-flash").user("Hi")
TOOL = Tool("f", "Does it.", {"type": "object"})
PNG = Image.from_bytes(b"png", media_type="image/png")
PNG_PART = {"inlineData": {"mimeType": "image/png", "data": "cG5n"}}
STAND_IN = "skip_thought_signature_validator"


class Body(pydantic.BaseModel, extra="forbid"):
    contents: list[types.Content]
    systemInstruction: types.Content | None = None
    tools: list[types.Tool] = []
    toolConfig: types.ToolConfig | None = None
    generationConfig: types.GenerationConfig | None = None
    continuationToken: str | None = None


def encode(request, **options):
    body = bytes(Encoder(**options).encode(request))
    Body.model_validate_json(body)
    return json.loads(body)


def config(**changes):
    return encode(HI.replace(**changes)).get("generationConfig")


def test_every_request_option_is_encoded_for_gemini():
    request = Request(
        "gemini-3-flash",
        [Message("system", ["Also."]), Message("user", ["Hi"]), Message("system", ["Late."])],
        system="Be brief.",
        tools=[TOOL],
        tool_choice=TOOL,
        response_format="json",
        max_tokens=9,
        temperature=0,
        top_p=0.5,
        stop=["x"],
        seed=0,
        logprobs=2,
        reasoning_effort="low",
        extra_for={"gemini": {"generationConfig": {"topK": 3}, "tools": [{"googleSearch": {}}]}},
    )
    function = {
        "name": "f",
        "description": "Does it.",
        "parametersJsonSchema": {"type": "object", "properties": {}},
    }
    assert encode(request) == {
        "systemInstruction": {"parts": [{"text": "Be brief."}, {"text": "Also."}]},
        "contents": [{"role": "user", "parts": [{"text": text}]} for text in ("Hi", "Late.")],
        "tools": [{"functionDeclarations": [function]}, {"googleSearch": {}}],
        "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["f"]}},
        "generationConfig": {
            "maxOutputTokens": 9,
            "temperature": 0,
            "topP": 0.5,
            "stopSequences": ["x"],
            "seed": 0,
            "responseLogprobs": True,
            "logprobs": 2,
            "responseMimeType": "application/json",
            "thinkingConfig": {"includeThoughts": True, "thinkingLevel": "LOW"},
            "topK": 3,
        },
    }
    assert encode(HI).keys() == {"contents"}


def test_reasoning_effort_becomes_a_thinking_level_or_budget():
    def thinking(effort, **changes):
        return config(reasoning_effort=effort, **changes)["thinkingConfig"]

    assert thinking("none") == {"thinkingBudget": 0}
    assert thinking("max")["thinkingLevel"] == "XHIGH"
    older = thinking("max", model="gemini-2.5-flash")
    assert older == {"includeThoughts": True, "thinkingBudget": 24576}
    for own, more in (
        ({"thinkingBudget": 7}, {}),
        ({"includeThoughts": False}, {"thinkingLevel": "LOW"}),
    ):
        assert thinking("low", extra={"generationConfig": {"thinkingConfig": own}}) == own | more
    assert encode(HI.replace(reasoning_effort="low"), lean=True) == encode(HI)


def test_a_strict_tool_is_validated_and_no_mode_goes_without_functions():
    strict = HI.replace(tools=[Tool("f", "", {}, strict=True)])
    assert encode(strict)["toolConfig"] == {"functionCallingConfig": {"mode": "VALIDATED"}}
    hosted = HI.replace(tool_choice="auto", extra={"tools": [{"googleSearch": {}}]})
    assert "toolConfig" not in encode(hosted)


def test_a_schema_from_a_type_has_only_what_gemini_takes():
    class Port(pydantic.BaseModel):
        kind: Literal["port"]

    class Trip(pydantic.BaseModel):
        code: str = pydantic.Field(pattern="^[A-Z]+$")
        days: int = pydantic.Field(ge=1)
        to: Port = pydantic.Field(description="Where to.")

    schema = config(response_format=schema_of(Trip))["responseJsonSchema"]
    code, days, to = schema["properties"].values()
    assert "pattern" not in code and "^[A-Z]+$" in code["description"]
    assert days["minimum"] == 1
    assert '"const"' not in json.dumps(schema) and '"enum": ["port"]' in json.dumps(schema)
    assert "$ref" not in to and to["description"] == "Where to."


@pytest.mark.parametrize(
    ("request_", "kind"),
    [
        (HI.replace(tools=[TOOL], parallel_tool_calls=False), "unsupported"),
        (HI.user(Image.from_url("https://a.example/b", detail="low")), "unsupported"),
        (HI.user(Image.from_url("data:image/png,raw")), "unsupported"),
        (HI.tool_results([ToolResult("unknown", "")]), "unsupported"),
        (HI.replace(extra={"generationConfig": {"candidateCount": 2}}), "config"),
        (HI.user(Text("a", opaque=Opaque("gemini", {"text": "b"}))), "config"),
    ],
)
def test_nothing_is_dropped_in_silence(request_, kind):
    with pytest.raises(Error, match=f"^{kind}"):
        encode(request_)


def test_attachments_become_inline_data_or_file_data():
    request = Request("m").user(
        PNG,
        Image.from_url("data:image/png;base64,cG5n"),
        Image.from_url("https://a.example/b.WEBP?c=d.png"),
        Document.from_bytes(b"pdf", name="a.pdf"),
        TextFile.from_bytes(b"words", name="a.txt"),
        "",
    )
    assert encode(request)["contents"][0]["parts"] == [
        PNG_PART,
        PNG_PART,
        {"fileData": {"mimeType": "image/webp", "fileUri": "https://a.example/b.WEBP?c=d.png"}},
        {"inlineData": {"mimeType": "application/pdf", "data": "cGRm"}},
        {"text": '<file name="a.txt">\nwords\n</file>'},
    ]


def test_results_go_in_one_content_in_the_order_of_their_calls():
    calls = [{"functionCall": {"name": "f", "args": {}, **id}} for id in ({}, {}, {"id": "g1"})]
    answer = read(gemini(candidate(*calls)), protocol="gemini").completion
    first, second, third = (call.id for call in answer.calls)
    request = (
        HI.assistant(answer)
        .tool_results(
            [ToolResult(third, '{"$ref": 3}'), ToolResult(second, "2", attachments=[PNG])]
        )
        .tool_results([ToolResult(first, "1", is_error=True)])
    )
    _, model, results, attached = encode(request)["contents"]
    assert model["parts"] == calls
    assert [part["functionResponse"] for part in results["parts"]] == [
        {"name": "f", "response": {"error": "1"}},
        {"name": "f", "response": {"output": "2"}},
        {"name": "f", "id": "g1", "response": {"output": '{"$ref": 3}'}},
    ]
    assert second in attached["parts"][0]["text"] and attached["parts"][1] == PNG_PART


def test_a_history_from_another_protocol_is_encoded_for_gemini():
    signed = Reasoning("Hm.", "thinking", opaque=Opaque("messages", {"signature": "s"}))
    history = [Message("assistant", [signed])]
    for name in "fg":  # one id, for another function on each turn
        history += [
            Message("assistant", ["So."]),
            Message("assistant", [ToolCall("c", name, "{}")]),
        ]
        history += [Message("tool", [ToolResult("c", "ok")])]
    contents = encode(HI.replace(messages=history))["contents"]
    for name, model, results in zip("fg", contents[::2], contents[1::2], strict=True):
        call = {"functionCall": {"name": name, "args": {}}, "thoughtSignature": STAND_IN}
        assert model["parts"] == [{"text": "So."}, call]
        assert results["parts"][0]["functionResponse"].keys() == {"name", "response"}
        assert results["parts"][0]["functionResponse"]["name"] == name


def test_an_empty_message_leaves_no_content():
    contents = encode(HI.assistant("a").user("").assistant("b").user("c").assistant(""))["contents"]
    assert [[part["text"] for part in c["parts"]] for c in contents] == [["Hi"], ["a", "b"], ["c"]]


def test_a_paused_answer_goes_on_from_its_token():
    request = HI
    for token in "dDE=", "dDI=":
        body = gemini(candidate("a"), finish="CONTINUATION", continuationToken=token)
        answer = read(body, protocol="gemini").completion
        request = request.assistant(answer)
        assert answer.finish == "paused"
        assert encode(request) == encode(HI) | {"continuationToken": token}
    later = encode(request.assistant("b").user("Thanks"))
    assert later.keys() == {"contents"}
    assert later["contents"][1]["parts"] == [{"text": "a"}, {"text": "a"}, {"text": "b"}]


@pytest.mark.parametrize("case", ANSWERS, ids=repr)
def test_googles_types_take_the_next_turn(case):
    answer = answer_of(case)
    body = encode(next_turn(answer))
    results = [p for c in body["contents"] for p in c["parts"] if "functionResponse" in p]
    assert len(results) == len(answer.calls)


@pytest.mark.parametrize(
    "case", [case for case in ANSWERS if case.protocol == "gemini" and case.is_stream], ids=repr
)
def test_what_is_signed_or_not_read_goes_back_as_it_came(case):
    def essence(parts):
        kept = [p for p in parts if p.keys() - {"text", "thought", "functionCall"}]
        return [p | {"functionCall": p.get("functionCall", {}).get("name")} for p in kept]

    events = events_of(case)
    came = [p for e in events for p in e["candidates"][0].get("content", {}).get("parts", [])]
    contents = encode(next_turn(answer_of(case)))["contents"]
    sent = [part for content in contents if content["role"] == "model" for part in content["parts"]]
    assert essence(sent) == essence(came)
