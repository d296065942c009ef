"""`to_dict`, `from_dict` and `from_openai`."""

import dataclasses
import json
from pathlib import Path

import pytest

from svir_adapters import embed_files
from svir_core import (
    Completion,
    Document,
    Error,
    Image,
    Message,
    Opaque,
    Request,
    Schema,
    TextFile,
    Tool,
    ToolResult,
    Usage,
)

from .samples import FULL
from .stored_samples import (
    ANSWER,
    CACHED,
    NEW_ANSWER,
    NEW_REQUEST,
    PAPER,
    REQUEST,
    SHOT,
    TOOL,
    V3_ANSWER,
    V3_REQUEST,
    body_of,
)

SAMPLES = Path(__file__).parent / "stored"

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

# Each of these uses one thing that version 1 has not.
NEWER = [
    Request("m", extra_for={"messages": {"top_k": 3}}),
    Request("m", tools=[dataclasses.replace(TOOL, opaque=CACHED)]),
    Request("m", response_format=Schema("s", {}, description="")),
    Message("user", [dataclasses.replace(SHOT, opaque=CACHED)]),
    Message("user", [PAPER]),
    Message("tool", [ToolResult("c1", "", attachments=[SHOT])]),
    Message("tool", [ToolResult("c1", "", opaque=CACHED)]),
    Message("assistant", [SHOT]),
    Completion("stop", [SHOT]),
    Completion("stop", [], usage=Usage(1, 1, cache_write=0)),
    Completion("stop", [], repairs=["whole_answer"]),
]


@pytest.mark.parametrize(
    ("name", "value"), [("request", REQUEST), ("message", FILES), ("completion", ANSWER)]
)
def test_values_stored_as_version_1_can_be_loaded(name, value):
    """These files are what users have stored. They are never written again."""
    stored = json.loads((SAMPLES / f"v1-{name}.json").read_bytes())
    assert type(value).from_dict(stored, allow_paths=True) == value


@pytest.mark.parametrize(("name", "value"), [("request", NEW_REQUEST), ("completion", NEW_ANSWER)])
def test_values_stored_as_version_2_can_be_loaded(name, value):
    stored = json.loads((SAMPLES / f"v2-{name}.json").read_bytes())
    assert type(value).from_dict(stored) == value


@pytest.mark.parametrize(("name", "value"), [("request", V3_REQUEST), ("completion", V3_ANSWER)])
def test_values_stored_as_version_3_can_be_loaded(name, value):
    stored = json.loads((SAMPLES / f"v3-{name}.json").read_bytes())
    assert type(value).from_dict(stored).to_dict() == value.to_dict()  # `==` skips some fields


@pytest.mark.parametrize("value", NEWER)
def test_every_value_is_written_as_the_newest_version(value):
    assert value.to_dict()["version"] == 3
    assert type(value).from_dict(value.to_dict()) == value


@pytest.mark.parametrize("value", [NEW_REQUEST, NEW_ANSWER])
def test_every_field_is_stored(value):
    fields = {field.name for field in dataclasses.fields(value)} - {"headers", "context", "origin"}
    assert value.to_dict().keys() == fields | {"version", "type"}


def test_a_stored_opaque_part_opens_whatever_protocol_it_names():
    stored = Message("user", [Opaque("chat", {"a": 1})]).to_dict()
    stored["parts"][0]["protocol"] = "anthropic"
    assert Message.from_dict(stored).to_dict() == stored
    with pytest.raises(ValueError, match="must be one of 'chat'"):
        Opaque("anthropic", {"a": 1})


@pytest.mark.parametrize("kind", [Image, Document, TextFile])
def test_a_conversation_resumed_in_another_folder_names_the_same_file(kind, tmp_path, monkeypatch):
    for folder in "first", "second":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "file").write_text(folder)
    monkeypatch.chdir(tmp_path / "first")
    stored = Message("user", [kind.from_path("file", media_type="image/png")]).to_dict()
    monkeypatch.chdir(tmp_path / "second")
    assert embed_files(Message.from_dict(stored, allow_paths=True)).parts[0].data == b"first"


def test_loading_a_path_in_a_tool_result_requires_allow_paths():
    message = Message("tool", [ToolResult("c", "", attachments=[Image.from_path("a.png")])])
    with pytest.raises(ValueError, match="allow_paths"):
        Message.from_dict(message.to_dict())
    assert Message.from_dict(message.to_dict(), allow_paths=True) == message


def test_embedded_files_mean_the_same_anywhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.png").write_bytes(SHOT.data)
    Path("a.txt").write_bytes(b"\xff")

    def holding(image):
        return (
            Request("m").user("Hi", image).tool_results([ToolResult("c", "", attachments=[image])])
        )

    assert embed_files(holding(Image.from_path("a.png"))) == holding(SHOT)
    for unreadable in (
        Image.from_path("b.png"),
        TextFile.from_path("a.txt"),
        TextFile.from_path("."),
    ):
        with pytest.raises(Error, match="attachment"):
            embed_files(Message("user", [unreadable]))


@pytest.mark.parametrize(
    ("value", "path", "damage"),
    [
        (FILES, ["parts", 1, "media_type"], []),
        (ANSWER, ["timing", "last_delta"], 10**400),
        (ANSWER, ["logprobs", 0, "logprob"], -(10**400)),
        (REQUEST, ["temperature"], 10**400),
        (NEW_REQUEST, ["extra_for", "messages"], 3),
        (NEW_REQUEST, ["version"], 1),
    ],
)
def test_damage_that_would_show_only_later_is_refused(value, path, damage):
    stored = holder = value.to_dict()
    for step in path[:-1]:
        holder = holder[step]
    holder[path[-1]] = damage
    with pytest.raises(ValueError, match="cannot be read"):
        type(value).from_dict(stored, allow_paths=True)


def test_loading_a_path_requires_allow_paths():
    with pytest.raises(ValueError, match="allow_paths"):
        Message.from_dict(FILES.to_dict())


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (REQUEST.to_dict() | {"version": 4}, "upgrade svir"),
        (REQUEST.to_dict() | {"version": "1"}, "no format version"),
        ([], "it is a list"),
        (REQUEST.to_dict() | {"colour": 1}, "exactly the fields"),
        (REQUEST.to_dict() | {"max_tokens": "9"}, "max_tokens"),
        (REQUEST.to_dict() | {"messages": [{"type": []}]}, "unknown"),
        (ANSWER.to_dict(), "not a stored Request"),
    ],
)
def test_the_error_for_a_damaged_stored_value_says_what_is_wrong(stored, message):
    with pytest.raises(ValueError, match=message):
        Request.from_dict(stored)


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
                {"role": "system", "content": "Be brief."},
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
        {"tool_choice": {"type": "function", "function": {"name": "f"}}},
        {"temperature": "hot"},
        {"logprobs": 5},
        {"response_format": {"type": "json_object", "json_schema": {"name": "s"}}},
        user({"type": "image_url", "image_url": {"url": "file:///etc/passwd"}}),
        user({"type": "file", "file": {"filename": "a", "file_data": "/etc/passwd"}}),
    ],
)
def test_from_openai_refuses_what_it_cannot_keep(changes):
    with pytest.raises(ValueError):
        Request.from_openai({"model": "m", "messages": []} | changes)
