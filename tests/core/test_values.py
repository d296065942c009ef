"""Values are checked when they are built, and cannot change afterwards."""

import copy
import pickle

import pytest

from svir_core import (
    Completion,
    Document,
    Error,
    Image,
    Limits,
    Message,
    Reasoning,
    Request,
    Text,
    TextDelta,
    TextFile,
    Timing,
    Tool,
    ToolResult,
    Usage,
)

LOOP = {}
LOOP["self"] = LOOP
TOOL = Tool("f", "", {})


@pytest.mark.parametrize(
    ("error", "build"),
    [
        (TypeError, lambda: Request(5)),
        (ValueError, lambda: Request("")),
        (TypeError, lambda: Request("m", "Hi")),
        (TypeError, lambda: Request("m", [{"role": "user"}])),
        (TypeError, lambda: Request("m", stop="x")),
        (TypeError, lambda: Request("m", max_tokens=True)),
        (TypeError, lambda: Request("m", max_tokens=1.0)),
        (ValueError, lambda: Request("m", max_tokens=0)),
        (ValueError, lambda: Request("m", temperature=float("nan"))),
        (ValueError, lambda: Request("m", temperature=float("inf"))),
        (ValueError, lambda: Request("m", top_p=2)),
        (ValueError, lambda: Request("m", tool_choice="any")),
        (TypeError, lambda: Request("m", response_format={"type": "json_object"})),
        (ValueError, lambda: Request("m", reasoning_effort="much")),
        (ValueError, lambda: Request("m", tools=[TOOL, TOOL])),
        (TypeError, lambda: Request("m", extra={"a": object()})),
        (TypeError, lambda: Request("m", extra={1: 2})),
        (ValueError, lambda: Request("m", extra={"a": float("inf")})),
        (ValueError, lambda: Request("m", extra=LOOP)),
        (TypeError, lambda: Request("m", headers={"a": 1})),
        (TypeError, lambda: Request("m").assistant(None)),
        (ValueError, lambda: Request("m").user()),
        (TypeError, lambda: Request("m").user(["a"])),
        (TypeError, lambda: Request("m").tool_results(ToolResult("a", "b"))),
        (TypeError, lambda: Request("m").replace(colour=1)),
        (ValueError, lambda: Message("robot", ["a"])),
        (TypeError, lambda: Message("user", "abc")),
        (TypeError, lambda: Message("user", [Reasoning("a", "think")])),
        (TypeError, lambda: ToolResult("a", {"b": 1})),
        (TypeError, lambda: TextDelta(None)),
        (ValueError, lambda: Limits(wire_bytes=-1)),
        (ValueError, lambda: Image()),
        (ValueError, lambda: Image.from_path("a.txt")),
        (ValueError, lambda: Image.from_url("/etc/a.png")),
        (ValueError, lambda: Image.from_bytes(b"", media_type='a"b')),
        (TypeError, lambda: Image.from_bytes("text", media_type="image/png")),
        (ValueError, lambda: Document.from_url("file:///a.pdf")),
        (ValueError, lambda: TextFile.from_bytes(b"\xff", name="a")),
        (ValueError, lambda: TextFile.from_path("a", escaped_len=-1)),
    ],
)
def test_invalid_values_fail_at_construction(error, build):
    with pytest.raises(error):
        build()


def test_values_are_immutable_and_own_their_json():
    extra = {"a": [{"b": 1}]}
    request = Request("m", extra=extra)
    extra["a"][0]["b"] = 2
    assert request == Request("m", extra={"a": ({"b": 1},)})
    assert request == pickle.loads(pickle.dumps(request)) == copy.deepcopy(request)
    with pytest.raises(AttributeError):
        request.model = "n"
    with pytest.raises(TypeError):
        request.extra["a"].append(1)
    with pytest.raises(TypeError):
        request.extra["a"][0]["b"] = 3
    assert request.user("Hi").messages == (Message("user", [Text("Hi")]),)
    assert request.messages == ()


def test_headers_and_context_are_not_shown_or_stored():
    request = Request("m", headers=[("X-Key", "hidden")], context={"who": "hidden"})
    assert request.headers == {"x-key": "hidden"}
    assert "hidden" not in repr(request) + str(request.to_dict())


def test_a_path_gives_its_type_without_being_read():
    assert Image.from_path("no/such/My Photo.JPG").media_type == "image/jpeg"
    assert Document.from_path("no/such/a.PDF").name == "a.PDF"


def test_a_completions_text_can_be_parsed_as_json():
    assert Completion("stop", [Text(" null ")]).json() is None
    for answer in Completion("length", [Text("{}")]), Completion("stop", [Text("{")]):
        with pytest.raises(Error, match="invalid_output"):
            answer.json()


def test_token_speed_is_given_only_where_it_can_be_measured():
    def speed(usage, window, *parts):
        return Completion(
            "stop", parts, usage=usage, timing=Timing(1, 1 + window)
        ).tokens_per_second

    assert speed(Usage(1, 10**400), 2) is None
    thinking = Usage(1, 11, reasoning=5)
    assert speed(Usage(1, 11), 2) == speed(thinking, 2, Reasoning("r", "reasoning")) == 5
    assert speed(None, 2) is speed(Usage(1, 11), 0.001) is speed(thinking, 2) is None
