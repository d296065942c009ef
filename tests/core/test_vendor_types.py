"""The bodies fit the official SDKs' request types, and the schemas their vendors' strict modes."""

import json
import typing
from collections.abc import Iterable, Mapping
from datetime import date
from decimal import Decimal
from functools import cache
from types import UnionType
from typing import Required, get_args, get_origin

import pytest
from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import BaseModel, Field
from typing_extensions import get_type_hints, is_typeddict

from svir_adapters.typed import schema_of
from svir_core import Message, Opaque, Schema, Text, Tool

from ..recordings import ANSWERS
from .agent_samples import WITH_FILES, marked
from .samples import FULL, HI, OBJECT, encode
from .turns import answer_of, next_turn

TYPES = {
    "chat": CompletionCreateParamsStreaming,
    "messages": MessageCreateParamsStreaming,
    "responses": ResponseCreateParamsStreaming,
}


@cache
def hints_of(kind):
    return get_type_hints(kind, include_extras=True)


def fits(value, kind):
    """Stricter than pydantic, which skips iterables and lets unknown keys pass."""
    origin, options = get_origin(kind), get_args(kind)
    if origin in (typing.Union, UnionType):
        return any(fits(value, option) for option in options)
    if origin in (Required, typing.Annotated):
        return fits(value, options[0])
    if origin is typing.Literal:
        return value in options
    if is_typeddict(kind):
        hints = hints_of(kind)
        needed = {key for key, hint in hints.items() if get_origin(hint) is Required}
        has_keys = isinstance(value, dict) and needed <= value.keys() <= hints.keys()
        return has_keys and all(fits(item, hints[key]) for key, item in value.items())
    if origin and issubclass(origin, Mapping):
        return isinstance(value, dict)
    if origin and (issubclass(origin, Iterable) or "Sequence" in origin.__name__):
        return isinstance(value, list) and all(fits(item, options[0]) for item in value)
    return isinstance(value, (int, float) if kind is float else kind)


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
