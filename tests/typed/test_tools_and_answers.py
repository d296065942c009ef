import asyncio
import datetime
import re
import threading
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal
from uuid import UUID

import pytest
from pydantic import BaseModel, Field, field_validator
from pydantic_core import PydanticCustomError

from svir_adapters.typed import Tools, parse, schema_of
from svir_core import Completion, Error, Opaque, Request, Text, ToolCall, ToolResult

from ..stacks import interrupt


class Place(BaseModel):
    name: str
    default: int = 0


class Tree(BaseModel):
    place: Place = Field(description="Where.")
    children: list["Tree"] = []


@dataclass
class Cat:
    kind: Literal["cat"]


@dataclass
class Dog:
    kind: Literal["dog"]


def weather(place: Place, day: datetime.date | None = None, *, json: bool = False) -> dict:
    """Get the weather.

    In Celsius.
    """
    return {"place": place.name, "day": day}


async def echo(text: Annotated[str, Field(description="What to say.")]) -> str:
    return text


def test_tools_are_made_from_functions():
    first, second = Request("m", tools=Tools(weather, echo)).tools
    assert (first.name, first.description) == ("weather", "Get the weather.\n\nIn Celsius.")
    assert list(first.parameters["properties"]) == ["place", "day", "json"]
    assert first.parameters["required"] == ["place"]
    assert second.parameters["properties"]["text"]["description"] == "What to say."


@pytest.mark.parametrize("functions", [[lambda: 1], [print], [echo, echo], [5]])
def test_a_function_that_cannot_be_a_tool_is_refused(functions):
    with pytest.raises((TypeError, ValueError)):
        Tools(*functions)


@pytest.mark.anyio
async def test_results_and_mistakes_come_in_order():
    calls = [
        ToolCall("1", "weather", '{"place": {"name": "Oslo"}, "day": "2026-01-02"}'),
        ToolCall("2", "echo", '{"text": "é"}'),
        ToolCall("3", "nope", "{}"),
        ToolCall("4", "echo", '["a"]'),
        ToolCall("5", "weather", '{"place": {}, "colour": 1}'),
    ]
    first, second, *mistakes = await Tools(weather, echo).run(calls)
    assert first == ToolResult("1", '{"place":"Oslo","day":"2026-01-02"}')
    assert second == ToolResult("2", "é")
    hints = ["weather, echo", "JSON object", "place.name: Field required; colour"]
    for mistake, id, hint in zip(mistakes, "345", hints, strict=True):
        assert (mistake.call_id, mistake.is_error) == (id, True) and hint in mistake.content


def test_calls_run_side_by_side_also_inside_a_running_loop():
    class Meeting:
        barrier = threading.Barrier(3)

        def meet(self) -> int:
            return self.barrier.wait(10)

    async def notebook():
        return Tools(Meeting().meet).run_sync([ToolCall(id, "meet", "{}") for id in "abc"])

    assert sorted(result.content for result in asyncio.run(notebook())) == ["0", "1", "2"]


def test_a_functions_own_exception_is_raised():
    def broken() -> None:
        Place.model_validate({})

    with pytest.raises(ValueError, match="Place"):
        Tools(broken).run_sync([ToolCall("1", "broken", "{}")])


def test_a_tool_may_report_an_error_to_the_model():
    def pay() -> ToolResult:
        return ToolResult("any", "No credit.", is_error=True)

    results = Tools(pay).run_sync([ToolCall("1", "pay", "{}")])
    assert results == [ToolResult("1", "No credit.", is_error=True)]


def test_ctrl_c_does_not_wait_for_a_tool():
    started, released = threading.Event(), threading.Event()
    waits = []

    def wait() -> None:
        started.set()
        waits.append(released.wait(30))

    interrupt(lambda: Tools(wait).run_sync([ToolCall("1", "wait", "{}")]), started.is_set)
    assert not waits
    released.set()


def objects_in(schema):
    if isinstance(schema, list):
        return [found for item in schema for found in objects_in(item)]
    if not isinstance(schema, dict):
        return []
    assert not {"oneOf", "discriminator"} & schema.keys()
    assert "$ref" not in schema or len(schema) == 1
    inner = objects_in(list(schema.values()))
    return [schema, *inner] if schema.get("type") == "object" else inner


@pytest.mark.parametrize(
    "type", [Place, Tree, list[Place], int, Annotated[Cat | Dog, Field(discriminator="kind")]]
)
def test_schemas_are_strict(type):
    schema = schema_of(type)
    assert schema.strict and schema.schema["type"] == "object"
    for found in objects_in(schema.schema):
        assert found["required"] == list(found["properties"])
        assert found["additionalProperties"] is False
        assert not any("default" in field for field in found["properties"].values())


def test_only_formats_that_strict_servers_know_are_kept():
    formats = [schema_of(t).schema["properties"]["value"].get("format") for t in (UUID, Path)]
    assert formats == ["uuid", None]


def test_equal_types_of_another_order_are_told_apart():
    values = [parse(answer('"1"'), union) for union in (int | float, float | int)]
    assert [type(value) for value in values] == [int, float]


@pytest.mark.parametrize("type", [dict[str, int], Any, tuple[int, str]])
def test_schema_of_refuses_types_that_strict_servers_cannot_take(type):
    with pytest.raises(TypeError, match="strict"):
        schema_of(type)


def answer(text, finish="stop"):
    return Completion(finish, [Text(text)])


def test_parse_returns_a_value_of_the_given_type():
    assert parse(answer('{"name": "Oslo", "default": 1}'), Place) == Place(name="Oslo", default=1)
    assert parse(answer('{"value": [1]}'), list[int]) == parse(answer("[1]"), list[int]) == [1]


@pytest.mark.parametrize(
    "completion",
    [answer('{"name": ["hidden"]}'), answer("hidden"), answer('{"name": "a"}', "length")],
)
def test_parse_fails_without_quoting_the_answer(completion):
    with pytest.raises(Error, match="invalid_output") as caught:
        parse(completion, Place)
    assert caught.value.__context__ is None
    assert "hidden" not in "".join(traceback.format_exception(caught.value))


class Loose(BaseModel):
    notes: list[dict[str, int]] | None


class Order(BaseModel):
    loose: Loose


class Segment(BaseModel):
    ends: tuple[int, int]


@pytest.mark.parametrize(
    ("type", "field"), [(Loose, "Loose.notes"), (Order, "Loose.notes"), (Segment, "Segment.ends")]
)
def test_schema_of_names_the_field_that_it_refuses(type, field):
    with pytest.raises(TypeError, match=field):
        schema_of(type)


class Review(BaseModel, extra="forbid"):
    stars: int = Field(5, le=5)
    places: list[Place] = []
    counts: dict[str, int] = {}
    pet: Annotated[Cat | Dog, Field(discriminator="kind")] | None = None
    id: UUID | None = None
    title: str = ""
    body: str = ""

    @field_validator("title")
    @classmethod
    def check_title(cls, title):
        raise ValueError(f"{title} is no title")

    @field_validator("body")
    @classmethod
    def check_body(cls, body):
        raise PydanticCustomError("string_type", f"{body} is no body")


def problem(text, type=Review):
    with pytest.raises(Error, match="invalid_output") as caught:
        parse(answer(text), type)
    assert "hidden" not in "".join(traceback.format_exception(caught.value))
    assert not re.search("(set|send) .*response_format", str(caught.value))  # it may have been
    return caught.value.detail


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"stars": 6}', "stars: Input should be less than or equal to 5"),
        ('{"places": [{"name": "a"}, {"hidden": 1}]}', "places[1].name: Field required"),
        ('{"counts": {"hidden": "hidden"}}', "counts.*: Input should be a valid integer"),
        ('{"hidden": 1}', "*: Extra inputs are not permitted"),
        ('{"pet": {"kind": "hidden"}}', "pet: union_tag_invalid"),
        ('{"id": "hidden"}', "id: uuid_parsing"),
        ('{"title": "hidden"}', "title: value_error"),
        ('{"body": "hidden"}', "body: Input should be a valid string"),
        ('["hidden"]', "the whole: Input should be a valid dictionary"),
        ('```json\n{"title": "hidden"}\n```', "Markdown fence"),
        (" \n", "no text"),
        ("hidden", "not JSON"),
    ],
)
def test_parse_says_what_failed_and_why(text, said):
    assert said in problem(text)


def test_parse_reports_on_a_wrapped_value_and_keeps_it_short():
    said = problem('{"value": [%s]}' % ",".join(["{}"] * 50), list[Place])  # noqa: UP031
    assert "value[0].name: Field required" in said and "and 40 more" in said


def test_parse_reads_the_final_answer_without_the_commentary():
    def said(text, phase):
        return Text(text, opaque=Opaque("responses", {"phase": phase}))

    parts = [said("I will check.", "commentary"), said('{"name": "Oslo"}', "final_answer")]
    assert parse(Completion("stop", parts), Place) == Place(name="Oslo")


def test_problems_have_the_validators_own_messages_and_the_error_does_not():
    class Digits(BaseModel):
        first: int
        second: int

        @field_validator("first")
        @classmethod
        def one_digit(cls, value):
            raise ValueError(f"{value} is not\none digit")

    with pytest.raises(Error) as raised:
        parse(Completion("stop", [Text('{"first": 44}')]), Digits)
    lines = "first: Value error, 44 is not one digit", "second: Field required"
    assert raised.value.problems == lines
    assert "44" not in str(raised.value) + repr(raised.value)
