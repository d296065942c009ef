"""`to_dict`, `from_dict` and `from_openai`."""

import json
from pathlib import Path

import pytest

from svir_core import (
    Completion,
    CutCall,
    Document,
    Encoder,
    Image,
    Message,
    Opaque,
    Reasoning,
    Request,
    Schema,
    Text,
    TextFile,
    Timing,
    TokenLogprob,
    Tool,
    ToolCall,
    ToolResult,
    Usage,
)

from .test_encoders import FULL

SAMPLES = Path(__file__).parent / "stored"

SIGNED = Opaque("messages", {"type": "thinking", "signature": "c2ln"})
TOOL = Tool("weather", "The weather.", {"type": "object"}, strict=True)
ANSWER = Completion(
    "tool_calls",
    [
        Reasoning("Hm.", "thinking", opaque=SIGNED),
        Text("Zürich"),
        Opaque("messages", {"type": "server_tool_use"}),
        ToolCall("c1", "weather", '{"city": "Zürich"}'),
    ],
    cut_calls=[CutCall(None, "weather", "{")],
    usage=Usage(9, 4, total=13, reasoning=1, cached=2, raw={"type": "free"}),
    timing=Timing(0.5, 1.5),
    logprobs=[TokenLogprob("Z", -0.25, b"Z", [TokenLogprob("z", float("-inf"), None, [])])],
    id="a1",
    model="m",
    request_id="r1",
    raw_finish="tool_use",
    repairs=["call_id"],
    extra={"citations": ["u"]},
)
FILES = Message(
    "user",
    [
        Image.from_bytes(b"\x89PNG", media_type="image/png", detail="low"),
        Image.from_url("https://example.com/a.png"),
        Document.from_bytes(b"%PDF", name="a.pdf"),
        TextFile.from_bytes(b"notes", name="a.txt"),
        TextFile.from_path("b.txt", escaped_len=5),
    ],
)
REQUEST = Request(
    "m",
    [Message("user", ["Hi"]), Message("assistant", ANSWER.parts)],
    system="Be brief.",
    tools=[TOOL],
    tool_choice=TOOL,
    parallel_tool_calls=False,
    response_format=Schema("s", {"type": "object"}),
    max_tokens=9,
    temperature=0.5,
    top_p=1,
    stop=["x"],
    seed=7,
    reasoning_effort="low",
    logprobs=0,
    include_usage=True,
    extra={"top_k": 3},
).tool_results([ToolResult("c1", "no", is_error=True)])


@pytest.mark.parametrize(
    ("name", "value"), [("request", REQUEST), ("message", FILES), ("completion", ANSWER)]
)
def test_version_1_opens(name, value):
    """These files are what users have stored. They are never written again."""
    stored = json.loads((SAMPLES / f"v1-{name}.json").read_bytes())
    assert type(value).from_dict(stored, allow_paths=True) == value
    assert type(value).from_dict(value.to_dict(), allow_paths=True) == value


def test_paths_must_be_allowed():
    with pytest.raises(ValueError, match="allow_paths"):
        Message.from_dict(FILES.to_dict())


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (REQUEST.to_dict() | {"version": 3}, "upgrade svir"),
        (REQUEST.to_dict() | {"version": "1"}, "no format version"),
        ([], "it is a list"),
        (REQUEST.to_dict() | {"colour": 1}, "exactly the fields"),
        (REQUEST.to_dict() | {"max_tokens": "9"}, "max_tokens"),
        (REQUEST.to_dict() | {"messages": [{"type": []}]}, "unknown"),
        (ANSWER.to_dict(), "not a stored Request"),
    ],
)
def test_damage_is_named(stored, message):
    with pytest.raises(ValueError, match=message):
        Request.from_dict(stored)


def body_of(request):
    return json.loads(bytes(Encoder().encode(request)))


def test_from_openai_keeps_a_body():
    body = body_of(FULL.replace(stop=["x"], seed=1, logprobs=2, include_usage=True))
    body["messages"][2] |= {"reasoning_content": "r", "reasoning_details": [{"data": "d"}]}
    body["messages"][2]["tool_calls"][0]["extra_content"] = {"google": {}}
    body["tools"].append({"type": "web_search"})
    body["stream_options"]["other"] = 1
    body["user"] = "me"
    assert body_of(Request.from_openai(body)) == body


def test_from_openai_keeps_empty_reasoning():
    messages = [{"role": "assistant", "content": "a", "reasoning_content": ""}]
    assert (
        body_of(Request.from_openai({"model": "m", "messages": messages}))["messages"] == messages
    )


def test_from_openai_reads_other_spellings():
    request = Request.from_openai(
        {
            "model": "m",
            "messages": [
                {"role": "developer", "content": "Be brief."},
                {"role": "assistant", "content": None, "refusal": "No.", "audio": None},
                {"role": "tool", "tool_call_id": "c", "content": [{"type": "text", "text": "a"}]},
            ],
            "tools": [{"type": "function", "function": {"name": "f"}}],
            "tool_choice": "auto",
            "response_format": {"type": "json_object"},
            "max_completion_tokens": 5,
            "stop": "x",
            "stream": False,
            "n": 1,
            "seed": None,
        }
    )
    expected = Request(
        "m",
        system="Be brief.",
        tools=[Tool("f", "", {"type": "object", "properties": {}})],
        tool_choice="auto",
        response_format="json",
        max_tokens=5,
        stop=["x"],
    )
    assert request == expected.assistant("No.").tool_results([ToolResult("c", "a")])


def user(part):
    return {"messages": [{"role": "user", "content": [part]}]}


@pytest.mark.parametrize(
    "changes",
    [
        {"n": 2},
        {"model": None},
        {"messages": "Hi"},
        {"messages": ["Hi"]},
        {"messages": [{"role": "user", "content": "Hi", "name": "ann"}]},
        {"messages": [{"role": "function", "content": "Hi"}]},
        {"max_tokens": 1, "max_completion_tokens": 2},
        {"tool_choice": {"type": "function", "function": {"name": "f"}}},
        {"temperature": "hot"},
        {"logprobs": 5},
        {"response_format": {"type": "json_object", "json_schema": {"name": "s"}}},
        user({"type": "input_audio", "input_audio": {}}),
        user({"type": "image_url", "image_url": {"url": "file:///etc/passwd"}}),
        user({"type": "file", "file": {"filename": "a", "file_data": "/etc/passwd"}}),
        user({"type": "file", "file": {"file_id": "f"}}),
    ],
)
def test_from_openai_refuses_what_it_cannot_keep(changes):
    with pytest.raises(ValueError):
        Request.from_openai({"model": "m", "messages": []} | changes)
