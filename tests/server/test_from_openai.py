"""`Request.from_openai` on what programs really pass to the `openai` package."""

import openai
import pydantic
import pytest

from svir_adapters.testing import MockServer, Reply
from svir_core import Image, Request, Schema, Text, ToolCall, ToolResult

from .bodies import MARK, PICTURE
from .hosting import body_of
from .sdks import Chat

HI = [{"role": "user", "content": "Hi"}]
CALL = ToolCall("c", "City", '{"name": "Oslo"}')


class City(pydantic.BaseModel):
    name: str


def read(messages=HI, **arguments):
    return Request.from_openai({"model": "m", "messages": messages, **arguments})


@pytest.mark.parametrize("form", [lambda m: m, lambda m: m.model_dump(warnings=False), dict])
def test_from_openai_reads_messages_that_the_sdk_returned(form):
    options = {"response_format": City, "tools": [openai.pydantic_function_tool(City)]}
    with (
        MockServer(Reply(CALL.arguments, calls=[CALL])) as server,
        Chat.connect(server.url.removesuffix("/v1"), "k") as sdk,
        sdk.chat.completions.stream(model="m", messages=HI, **options) as stream,
    ):
        message = stream.get_final_completion().choices[0].message
    assert message.parsed and message.tool_calls[0].function.parsed_arguments
    request = read([*HI, form(message)], tools=options["tools"], seed=openai.omit)
    assert request.messages[1].parts == (Text(CALL.arguments), CALL)


def test_from_openai_keeps_tool_result_images_and_cache_marks():
    text = {"type": "text", "text": "Here.", **MARK}
    picture = {"type": "image_url", "image_url": {"url": PICTURE}}
    marked = {"role": "user", "content": [text, picture | MARK]}
    request = read([marked, {"role": "tool", "tool_call_id": "c", "content": [text, picture]}])
    opaque = request.messages[0].parts[0].opaque
    result = ToolResult("c", "Here.", attachments=[Image.from_url(PICTURE)], opaque=opaque)
    assert request.messages[1].parts == (result,)
    assert body_of("chat", request)["messages"][0] == marked


def test_from_openai_keeps_a_schemas_description():
    schema = {"name": "s", "description": "A city.", "schema": {}}
    request = read(response_format={"type": "json_schema", "json_schema": schema})
    assert request.response_format == Schema("s", {}, description="A city.")


def test_from_openai_reads_extra_body_and_extra_headers():
    request = read(extra_body={"top_k": 5}, extra_headers={"X-Secret": "s"}, user="me")
    assert (request.extra, request.extra_for) == ({}, {"chat": {"top_k": 5, "user": "me"}})
    assert request.headers == {"x-secret": "s"}
    assert read(seed=1, extra_body={"seed": 2}).seed == 2
    assert "ecret" not in str(body_of("chat", request))


def test_what_only_chat_has_goes_back_to_chat_and_to_no_other_vendor():
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": "Hi", "name": "ann"},
    ]
    request = read(messages, frequency_penalty=1, max_tokens=9)
    assert body_of("chat", request)["messages"] == messages
    assert body_of("chat", request)["frequency_penalty"] == 1
    assert "frequency_penalty" not in body_of("messages", request)
