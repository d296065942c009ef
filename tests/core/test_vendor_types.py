"""The bodies fit the official SDKs' request types, and the schemas their vendors' strict modes."""

import json
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field

from svir_adapters.typed import schema_of
from svir_core import Message, Opaque, Schema, Text, Tool

from ..recordings import ANSWERS
from .agent_samples import WITH_FILES, marked
from .samples import FULL, HI, OBJECT, encode
from .turns import answer_of, next_turn
from .vendor_types import TYPES, fits

PLAIN = FULL.replace(temperature=None, top_p=None)  # which Anthropic's types have dropped
REQUESTS = [
    PLAIN,
    WITH_FILES,
    HI.replace(tool_choice="none", parallel_tool_calls=False),
    HI.replace(tools=[Tool("f", "", {})], response_format=Schema("s", OBJECT, description="A.")),
]


@pytest.mark.parametrize("protocol", TYPES)
def test_encoded_requests_fit_the_vendors_types(protocol):
    for request in REQUESTS + (marked(protocol) if protocol == "messages" else []):
        assert fits(encode(request, protocol), TYPES[protocol]), request
    assert not fits(encode(HI.user(Opaque(protocol, {"type": "odd"})), protocol), TYPES[protocol])
    assert not {"tool_choice", "parallel_tool_calls"} & encode(REQUESTS[2], protocol).keys()


@pytest.mark.parametrize("case", ANSWERS, ids=repr)
def test_an_answer_sent_on_another_protocol_fits_the_vendors_types(case):
    answer = answer_of(case)
    for protocol in TYPES.keys() - {case.protocol}:
        body = encode(next_turn(answer), protocol)
        for message in body.get("messages", []):
            message.pop("images", None)  # which only some chat servers take
        assert fits(body, TYPES[protocol])


def test_what_is_only_for_output_does_not_go_back():
    def sent(protocol, part):
        return json.dumps(encode(HI.replace(messages=[Message("assistant", [part])]), protocol))

    assert "created_by" not in sent("responses", Opaque("responses", {"created_by": "u", "a": 1}))
    cited = Opaque("messages", {"citations": [{"type": "char_location", "file_id": None}]})
    assert "file_id" not in sent("messages", Text("a", opaque=cited))


class Line(BaseModel):
    pattern: str = Field(pattern="^[a-z]+$", description="A word.")
    minimum: int = Field(ge=1, le=5)


class Order(BaseModel):
    lines: list[Line] = Field(min_length=2)
    price: Decimal | None
    day: date


def test_a_schema_from_a_type_tells_of_the_bounds_that_its_vendor_rejects():
    request = HI.replace(response_format=schema_of(Order))
    schema = encode(request, "messages")["output_config"]["format"]["schema"]
    line = schema["$defs"]["Line"]["properties"]
    assert line["pattern"]["description"] == "A word. (pattern: ^[a-z]+$)"
    assert line["minimum"].keys() == {"type", "title", "description"}
    assert "minimum: 1" in line["minimum"]["description"]
    assert schema["properties"]["lines"]["description"] == "(minItems: 2)"
    assert schema["properties"]["day"]["format"] == "date"

    for schema in (
        encode(request)["response_format"]["json_schema"]["schema"],
        encode(request, "responses")["text"]["format"]["schema"],
    ):
        assert schema["$defs"] == request.response_format.schema["$defs"]
        assert all("pattern" not in form for form in schema["properties"]["price"]["anyOf"])


@pytest.mark.parametrize("protocol", TYPES)
def test_a_schema_written_by_hand_is_sent_as_it_is(protocol):
    schema = {"type": "object", "properties": {"a": {"minimum": 1, "pattern": "(?!a)"}}}
    request = HI.replace(response_format=Schema("s", schema, strict=True))
    assert json.dumps(schema) in json.dumps(encode(request, protocol))
