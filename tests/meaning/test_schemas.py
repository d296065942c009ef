"""Schemas are rewritten into the forms that vendors accept."""

import json

import pytest

from svir_adapters.testing import Reply
from svir_core import Completed, Schema, Tool, ToolCall, ToolCallDelta

from .refusals import KEYWORDS, ROOT_UNIONS
from .servers import AFTER_A_CALL, HI, Backend, dropped, short

pytestmark = pytest.mark.anyio

TEXT = {"type": "string"}
NOT_CLOSED = (
    "Invalid schema for function 'job': In context=(), 'additionalProperties' is required to be "
    "supplied and to be false."
)


def object_of(*required, **properties):
    return {"type": "object", "properties": properties, "required": [*required]}


UNION = {
    "oneOf": [
        object_of("mode", "id", mode={"const": "view"}, id=TEXT),
        {"anyOf": [{"$ref": "#/$defs/create"}]},
    ],
    "$defs": {"create": object_of("mode", mode={"const": "create"}, when=TEXT)},
}


def function_of(body):
    return body["tools"][0]["function"]


def needs_closed(reply):
    def judge(body):
        function = function_of(body)
        is_closed = function["parameters"].get("additionalProperties") is False
        return NOT_CLOSED if function.get("strict") and not is_closed else reply

    return judge


@pytest.mark.parametrize(("server", "message"), ROOT_UNIONS, ids=short)
async def test_a_union_at_the_root_is_merged_once_it_is_refused(server, message):
    def judge(body):
        return "oneOf" in function_of(body)["parameters"] and message

    request = HI.replace(tools=[Tool("job", "", UNION)])
    await Backend("chat", judge, adapt=False).fail(request)
    backend = Backend("chat", judge)
    for attempts in 2, 1:
        assert (await backend.ask(request)).adjustments == ("tools",)
        assert len(backend.sent) == attempts
    merged = function_of(backend.sent[-1])["parameters"]
    assert (merged["type"], merged["required"]) == ("object", ["mode"])
    modes = {"anyOf": [{"const": "view"}, {"const": "create"}]}
    assert merged["properties"] == {"mode": modes, "id": TEXT, "when": TEXT}


@pytest.mark.parametrize("schema", [{}, {"type": "object"}, {"type": None, "properties": None}])
async def test_a_bare_schema_is_completed_at_once_but_a_callers_only_after_a_refusal(schema):
    message = "Invalid schema for function 'job': In context=(), object schema missing properties."
    backend = Backend(
        "chat", lambda body: function_of(body)["parameters"].get("properties") is None and message
    )
    await backend.ask(HI.replace(tools=[Tool("job", "", schema)]))
    assert [function_of(body)["parameters"] for body in backend.sent] == [
        {"type": "object", "properties": {}}
    ]
    tool = {"type": "function", "function": {"name": "job", "parameters": schema}}
    assert dropped(await backend.serve(tools=[tool])) == {"tools"}
    assert backend.sent[0]["tools"] == [tool]


FETCH = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "type": "object",
    "properties": {
        "url": {"type": "string", "format": "uri", "pattern": "https?:"},
        "format": {"type": "integer", "exclusiveMinimum": 0},
    },
}


def keywords_of(body):
    schema = function_of(body)["parameters"]
    return {*schema, *schema["properties"]["url"], *schema["properties"]["format"]}


@pytest.mark.parametrize(("server", "status", "keyword", "message"), KEYWORDS, ids=short)
async def test_a_refused_keyword_moves_into_the_description(server, status, keyword, message):
    backend = Backend("chat", lambda body: keyword in keywords_of(body) and message, status=status)
    answer = await backend.ask(HI.replace(tools=[Tool("job", "", FETCH)]))
    assert answer.adjustments == ("tools",)
    refused, accepted = backend.sent
    assert keywords_of(refused) - keywords_of(accepted) == {keyword}
    assert (f"({keyword}: " in json.dumps(accepted)) == (keyword != "$schema")


@pytest.mark.parametrize(
    ("strict", "message"),
    [
        (True, "tools.0.function.parameters: 'pattern' is not permitted"),
        (False, "Invalid schema for response_format 'answer': 'pattern' is not permitted."),
        (False, "Invalid 'tools[0].function.name': string does not match pattern."),
    ],
)
async def test_a_keyword_stays_if_it_is_enforced_or_was_not_what_was_refused(strict, message):
    backend = Backend("chat", lambda body: message)
    await backend.fail(HI.replace(tools=[Tool("job", "", FETCH, strict=strict)]))
    assert all('"pattern"' in json.dumps(body) for body in backend.sent)


@pytest.mark.parametrize(
    "message",
    [
        'Unknown name "type" at \'tools[0].function_declarations[0].parameters.properties[0]'
        ".value': Proto field is not repeating, cannot start list.",
        "json: cannot unmarshal array into Go struct field"
        " .tools.function.parameters.properties.type of type string",
    ],
    ids=short,
)
async def test_a_list_of_types_becomes_a_union_once_it_is_refused(message):
    backend = Backend("chat", lambda body: "anyOf" not in json.dumps(body) and message)
    schema = object_of(due={"type": ["string", "null"]})
    await backend.ask(HI.replace(tools=[Tool("job", "", schema)]))
    due = function_of(backend.sent[-1])["parameters"]["properties"]["due"]
    assert due == {"anyOf": [TEXT, {"type": "null"}]}


async def test_references_are_inlined_once_they_are_refused_unless_they_are_recursive():
    message = "Unknown name \"$ref\" at 'tools[0].function_declarations[0].parameters'"
    backend = Backend("chat", lambda body: "$ref" in json.dumps(body) and message)
    schema = object_of(to={"$ref": "#/$defs/Place", "description": "Where."})

    def request(place):
        return HI.replace(tools=[Tool("job", "", schema | {"$defs": {"Place": place}})])

    await backend.ask(request(TEXT))
    inlined = object_of(to=TEXT | {"description": "Where."})
    assert function_of(backend.sent[-1])["parameters"] == inlined
    await backend.fail(request(object_of(within={"$ref": "#/$defs/Place"})))
    assert len(backend.sent) == 1


@pytest.mark.parametrize(
    "holding",
    [
        *(
            lambda inner, key=key: {key: inner}
            for key in ("not", "if", "propertyNames", "contains")
        ),
        lambda inner: {"patternProperties": {"^a": inner}},
        lambda inner: {"items": [inner]},
    ],
)
async def test_inlining_leaves_no_reference_to_a_definition_that_it_has_removed(holding):
    message = "Unknown name \"$defs\" at 'tools[0].function_declarations[0].parameters'"
    backend = Backend("chat", lambda body: "$defs" in json.dumps(body) and message)
    schema = object_of(to=holding({"$ref": "#/$defs/Place"})) | {"$defs": {"Place": TEXT}}
    await backend.ask(HI.replace(tools=[Tool("job", "", schema)]))
    assert function_of(backend.sent[-1])["parameters"] == object_of(to=holding(TEXT))


async def test_call_ids_are_rewritten_for_a_chat_template_that_raises():
    message = "Tool call IDs should be alphanumeric strings with length 9!"
    backend = Backend("chat", lambda body: "call_1" in json.dumps(body) and message, status=500)
    assert (await backend.ask(AFTER_A_CALL)).adjustments == ("call_ids",)


@pytest.mark.parametrize(
    "message",
    [
        "Invalid schema for function 'job': array schema missing items.",
        "tool parameters array type must have items",
    ],
)
async def test_an_array_gets_items_once_it_is_refused(message):
    backend = Backend("chat", lambda body: "items" not in json.dumps(body) and message)
    await backend.ask(HI.replace(tools=[Tool("job", "", object_of(ids={"type": "array"}))]))
    assert function_of(backend.sent[-1])["parameters"]["properties"]["ids"]["items"] == {}


@pytest.mark.parametrize("unused", [{"note": None}, {}])
async def test_a_strict_tools_optional_arguments_become_nullable_and_nulls_are_taken_out(unused):
    rows = {"type": "array", "items": object_of("id", id=TEXT, tag=TEXT)}
    schema = object_of("due", "rows", due={"type": ["string", "null"]}, note=TEXT, rows=rows)
    written = {"due": None, "rows": [{"id": "a", "tag": None}], **unused}
    backend = Backend(
        "chat", needs_closed(Reply(calls=[ToolCall("c", "job", json.dumps(written))]))
    )
    async with backend.client.stream(
        HI.replace(tools=[Tool("job", "", schema, strict=True)])
    ) as stream:
        events = [event async for event in stream]
    function = function_of(backend.sent[-1])
    assert function["strict"] and function["parameters"]["required"] == ["due", "note", "rows"]
    assert isinstance(events[-1], Completed)
    [call] = events[-1].completion.calls
    assert call.json() == {"due": None, "rows": [{"id": "a"}]}
    assert "".join(e.arguments for e in events if isinstance(e, ToolCallDelta)) == call.arguments


ROW = object_of("id", id=TEXT, tag=TEXT)


@pytest.mark.parametrize(
    ("rows", "definitions"),
    [
        ({"prefixItems": [ROW]}, {}),
        ({"items": {"$ref": "#/$defs/Page%3CRow%3E"}}, {"Page<Row>": ROW}),
        ({"items": {"$ref": "#/$defs/api~1row~0"}}, {"api/row~": ROW}),
        ({"items": {"$ref": "#/$defs/cell/anyOf/1"}}, {"cell": {"anyOf": [TEXT, ROW]}}),
    ],
    ids=["tuple", "percent-encoded", "escaped", "index"],
)
async def test_nulls_are_taken_out_wherever_the_schema_has_the_object(rows, definitions):
    schema = object_of("rows", rows={"type": "array", **rows}) | {"$defs": definitions}
    call = ToolCall("c", "job", json.dumps({"rows": [{"id": "a", "tag": None}]}))
    backend = Backend("chat", needs_closed(Reply(calls=[call])))
    answer = await backend.ask(HI.replace(tools=[Tool("job", "", schema, strict=True)]))
    assert answer.calls[0].json() == {"rows": [{"id": "a"}]}


async def test_a_reference_to_an_anchor_does_not_count_as_one_to_the_root():
    schema = object_of("next", next={"$ref": "#row"}, tag=TEXT)
    schema["$defs"] = {"row": object_of("tag", tag={"type": ["string", "null"]})}
    schema["$defs"]["row"]["$anchor"] = "row"
    call = ToolCall("c", "job", json.dumps({"next": {"tag": None}, "tag": None}))
    backend = Backend("chat", needs_closed(Reply(calls=[call])))
    answer = await backend.ask(HI.replace(tools=[Tool("job", "", schema, strict=True)]))
    assert answer.calls[0].json() == {"next": {"tag": None}}


async def test_only_all_gives_up_strictness_for_a_schema_that_cannot_be_closed():
    request = HI.replace(tools=[Tool("job", "", object_of(env={"type": "object"}), strict=True)])
    assert (await Backend("chat", needs_closed(None)).fail(request)).server_message == NOT_CLOSED
    backend = Backend("chat", needs_closed(None), adapt="all")
    assert "strict" in (await backend.ask(request)).adjustments
    assert function_of(backend.sent[-1]) == {
        "name": "job",
        "parameters": request.tools[0].parameters,
    }


async def test_a_strict_union_is_merged_before_it_is_closed():
    backend = Backend("chat")
    await backend.serve("messages", tools=[{"name": "job", "input_schema": UNION, "strict": True}])
    function = function_of(backend.sent[0])
    assert function["strict"] and function["parameters"]["properties"].keys() == {
        "mode",
        "id",
        "when",
    }


async def test_bounds_that_anthropic_refuses_move_into_the_description():
    message = "output_config.format.schema: For 'integer' type, property 'minimum' is not supported"
    backend = Backend("messages", lambda body: '"minimum"' in json.dumps(body) and message)
    schema = object_of(n={"type": "integer", "minimum": 1})
    await backend.ask(HI.replace(response_format=Schema("s", schema)))
    sent = backend.sent[-1]["output_config"]["format"]["schema"]
    assert sent["properties"]["n"] == {"type": "integer", "description": "(minimum: 1)"}
    assert sent["additionalProperties"] is False
