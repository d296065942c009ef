"""Sample requests and their parts, and helpers that encode them."""

import json

import pytest

from svir_core import (
    Document,
    Error,
    Image,
    Message,
    Request,
    Schema,
    Tool,
    ToolCall,
    ToolResult,
)

from ..recordings import PROTOCOLS

HI = Request("m", max_tokens=9).user("Hi")
OBJECT = {"type": "object", "properties": {}}
TOOL = Tool("f", "Does it.", OBJECT, strict=True)
PNG = Image.from_bytes(b"png", media_type="image/png")
PDF = Document.from_bytes(b"pdf", name="a.pdf")
PNG_URL, PDF_URL = "data:image/png;base64,cG5n", "data:application/pdf;base64,cGRm"
FULL = Request(
    "m",
    [
        Message("user", ["Hi", PNG, PDF, Image.from_url("https://example.com/a.png")]),
        Message("assistant", ["One", " two", ToolCall("c1", "f", '{"x": 1}')]),
        Message("tool", [ToolResult("c1", "no", is_error=True)]),
    ],
    system="Be brief.",
    tools=[TOOL],
    tool_choice=TOOL,
    parallel_tool_calls=False,
    response_format=Schema("s", OBJECT, strict=True),
    max_tokens=9,
    temperature=0,
    top_p=0.5,
    reasoning_effort="low",
)


def encode(request, protocol="chat", **options):
    body = PROTOCOLS[protocol].Encoder(**options).encode(request)
    assert len(body) == len(bytes(body))
    return json.loads(bytes(body))


def kind_of(request, protocol="chat", **options):
    with pytest.raises(Error) as caught:
        encode(request, protocol, **options)
    return caught.value.kind
