"""What agents send and read beyond text: attachments of results, options by protocol, and usage."""

import json
import pickle

import pytest

from svir_core import (
    Completion,
    Document,
    Endpoint,
    Error,
    Image,
    Message,
    Opaque,
    Partial,
    Schema,
    Text,
    ToolCall,
    ToolResult,
    Usage,
    error_for,
)

from ..recordings import PROTOCOLS
from ..wire import USAGE, block, chunk, item, messages, read, responses, sse, text
from .agent_samples import CALLS, MARK, WITH_FILES, answered, marked
from .samples import HI, OBJECT, PDF_URL, PNG, PNG_URL, encode, kind_of

THREE = ["chat", "messages", "responses"]
NOTES_TEXT = '<file name="a.txt">\nnotes\n</file>'


def test_on_chat_attachments_follow_all_results_of_the_turn():
    *_, first, second, attached, last = encode(WITH_FILES)["messages"]
    assert (first["content"], second["tool_call_id"], last["content"]) == ("See.", "b", "And?")
    assert attached == {
        "role": "user",
        "content": [
            {"type": "text", "text": "Attached to the result of the call a:"},
            {"type": "image_url", "image_url": {"url": PNG_URL}},
            {"type": "file", "file": {"filename": "a.pdf", "file_data": PDF_URL}},
            {"type": "text", "text": "Attached to the result of the call b:"},
            {"type": "text", "text": NOTES_TEXT},
        ],
    }
    at_the_end = WITH_FILES.replace(messages=WITH_FILES.messages[:-1])
    assert encode(at_the_end)["messages"][-1] == attached


def test_on_messages_and_responses_attachments_are_inside_their_result():
    first, second = encode(WITH_FILES, "messages")["messages"][2]["content"]
    assert [block["type"] for block in first["content"]] == ["text", "image", "document"]
    assert second["content"] == NOTES_TEXT
    first, second = encode(WITH_FILES, "responses")["input"][3:5]
    assert [part["type"] for part in first["output"]] == ["input_text", "input_image", "input_file"]
    assert second["output"] == NOTES_TEXT


def test_an_attachment_that_cannot_be_carried_is_named():
    bitmap = Image.from_bytes(b"x", media_type="image/bmp")
    with pytest.raises(Error, match=r"unsupported.*Image"):
        encode(answered(ToolResult("a", "", attachments=[bitmap])), "messages")


@pytest.mark.parametrize("sent_on", PROTOCOLS)
@pytest.mark.parametrize("meant_for", PROTOCOLS)
def test_opaque_fields_and_extra_for_go_to_their_protocol_alone(meant_for, sent_on):
    for request in *marked(meant_for), HI.replace(extra_for={meant_for: MARK}):
        if sent_on == "ollama" and "application/pdf" in str(request.to_dict()):
            continue  # it takes no PDF
        assert json.dumps(encode(request, sent_on)).count("ephemeral") == (meant_for == sent_on)


@pytest.mark.parametrize(
    ("protocol", "request_"),
    [
        ("chat", HI.replace(messages=[Message("assistant", [*CALLS.parts, part])]))
        for part in (Opaque("chat", {"tool_calls": []}), Opaque("chat", {"role": "system"}))
    ]
    + [
        (name, HI.replace(messages=[Message("assistant", [call])]))
        for name, key in (("chat", "function"), ("messages", "input"), ("responses", "name"))
        for call in [ToolCall("a", "f", "{}", opaque=Opaque(name, {key: 5}))]
    ]
    + [(name, HI.user(Text("a", opaque=Opaque(name, {"text": "b"})))) for name in THREE]
    + [(name, marked(name, {"type": "other"})[1]) for name in THREE],
)
def test_opaque_data_cannot_overwrite_what_svir_writes(protocol, request_):
    assert kind_of(request_, protocol) == "config"


def test_extra_for_wins_over_extra():
    request = HI.replace(
        extra={"top_k": 1, "metadata": {"a": 1}, "tools": [{"type": "x"}]},
        extra_for={"messages": {"top_k": 2, "metadata": {"b": 2}, "tools": [{"type": "y"}]}},
    )
    body = encode(request, "messages")
    assert (body["top_k"], body["metadata"], len(body["tools"])) == (2, {"a": 1, "b": 2}, 2)
    assert encode(request)["top_k"] == 1
    assert kind_of(HI.replace(extra_for={"chat": {"stream": False}})) == "config"
    with pytest.raises(ValueError, match="messages"):
        HI.replace(extra_for={"anthropic": {}})


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_schemas_description_reaches_the_model(protocol):
    request = HI.replace(response_format=Schema("s", OBJECT, description="A city."))
    assert json.dumps(encode(request, protocol)).count("A city.") == 1


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_photo_counts_as_at_most_16384_tokens(protocol):
    photo = Image.from_bytes(bytes(3_000_000), media_type="image/png")
    inline = Image.from_url("data:image/png;base64," + "A" * 400_000)
    for request in (
        HI.user(photo),
        HI.user(inline),
        answered(ToolResult("a", "", attachments=[photo])),
    ):
        assert encode(request, protocol, context_tokens=17_500)
        assert kind_of(request, protocol, context_tokens=16_384) == "context_overflow"
    paper = Document.from_bytes(bytes(30_000), name="a.pdf")
    expected = "unsupported" if protocol == "ollama" else "context_overflow"
    assert kind_of(HI.user(paper), protocol, context_tokens=17_500) == expected


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_count_tokens_replaces_the_count_of_bytes(protocol):
    def count(request):
        return len(request.messages)

    assert encode(HI, protocol, context_tokens=10, count_tokens=count)
    assert (
        kind_of(HI.user("More"), protocol, context_tokens=10, count_tokens=count)
        == "context_overflow"
    )
    assert kind_of(HI, protocol, context_tokens=10, count_tokens=str) == "config"


def test_key_header_chooses_the_header_that_carries_the_api_key():
    def key_in(name, url="https://models.test", **options):
        headers = Endpoint(url, api_key="k", key_header=name, **options).headers(None)
        return {name: value for name, value in headers.items() if "k" in value}

    assert key_in("Api-Key") == {"api-key": "k"}
    assert key_in("authorization", protocol=PROTOCOLS["messages"]) == {"authorization": "Bearer k"}
    for name, url in (
        ("x-ticket", "http://models.test"),
        ("a b", "https://h"),
        ("host", "https://h"),
    ):
        with pytest.raises(Error, match="config"):
            key_in(name, url)


def test_a_completion_offers_its_images():
    url = {"type": "image_url", "image_url": {"url": PNG_URL}}
    for delta in {"images": [url]}, {"content": [url]}:
        answer = read(sse(text("a"), chunk(**delta), text("b"), chunk("stop"))).completion
        assert (answer.parts, answer.images) == ((Text("a"), PNG, Text("b")), (PNG,))
    after = HI.assistant(answer).user("Bluer")
    assert encode(after)["messages"][1]["images"] == [url]
    assert "cG5n" not in json.dumps([encode(after, "messages"), encode(after, "responses")])

    made = {"type": "image_generation_call", "id": "ig", "result": "cG5n", "output_format": "png"}
    answer = read(
        responses(output=[made, made | {"result": None}]), protocol="responses"
    ).completion
    assert (answer.parts[0], answer.images) == (Opaque("responses", made), (PNG,))
    assert encode(HI.assistant(answer), "responses")["input"][1] == made


def test_pending_calls_are_the_tool_calls_without_a_result():
    a, b = CALLS.calls
    assert HI.pending_calls == ()
    assert answered().pending_calls == (a, b)
    assert answered(ToolResult("a", "")).pending_calls == (b,)
    assert answered(ToolResult("b", ""), ToolResult("a", "")).pending_calls == ()
    assert answered(ToolResult("a", ""), then=[CALLS]).pending_calls == (a, b)
    assert Message("assistant", ["x", a, "y"]).text == "xy"


def test_usages_add_up():
    first, second = Usage(1, 2, total=3, cached=1, raw={"a": 1}), Usage(10, 20, cache_write=5)
    assert (
        first + second == sum([first, second]) == Usage(11, 22, total=33, cached=1, cache_write=5)
    )
    with pytest.raises(TypeError):
        first + None


CACHE_USE = {"cache_read_input_tokens": 20, "cache_creation_input_tokens": 100}
DETAILS = {"cached_tokens": 2, "cache_write_tokens": 3}
FAILED = {"error": {"code": "server_error"}}


@pytest.mark.parametrize(
    ("protocol", "body", "counts"),
    [
        ("chat", sse(text("a") | {"usage": USAGE | {"prompt_tokens_details": DETAILS}}), (9, 4, 3)),
        ("chat", sse(text("a"), FAILED | {"usage": USAGE}), (9, 4, None)),
        ("messages", messages().split(b"\n\n")[0] + b"\n\n", (9, 1, None)),
        (
            "messages",
            messages({"type": "message_delta", "usage": CACHE_USE}, FAILED),
            (129, 1, 100),
        ),
        ("responses", responses(end="failed", **FAILED), (9, 4, None)),
    ],
)
def test_a_failed_answer_has_the_usage_that_was_reported(protocol, body, counts):
    partial = read(body, protocol=protocol).error.partial
    assert (partial.usage.input, partial.usage.output, partial.usage.cache_write) == counts
    assert partial == Partial(text=partial.text)


def test_headers_are_not_compared_stored_or_shown():
    answer = Completion("stop", [], headers={"X-Left": "secret"})
    error = error_for(429, [("X-Left", "secret")], b"")
    assert answer.headers == error.headers == pickle.loads(pickle.dumps(error)).headers
    assert answer.headers == {"x-left": "secret"}
    assert answer == Completion("stop", [])
    assert "secret" not in f"{answer!r} {answer.to_dict()} {error!r} {error}"


def said(words, **more):
    return {"type": "message", "content": [{"type": "output_text", "text": words}], **more}


def test_json_reads_the_final_answer():
    def value(body, protocol):
        return read(body, protocol=protocol).completion.json()

    for last in said("[1]", phase="final_answer"), said("[1]"):
        events = item("done", 0, **said("7", phase="commentary")), item("done", 1, **last)
        assert value(responses(*events), "responses") == [1]
    search = block(1, {"type": "server_tool_use", "id": "s", "name": "search", "input": {}})
    for before, after in ("I will look.", "[1]"), ("[", "1]"):
        texts = [block(n, {"type": "text", "text": t}) for n, t in ((0, before), (2, after))]
        assert value(messages(texts[0], search, texts[1]), "messages") == [1]
    with pytest.raises(Error, match="invalid_output"):
        Completion("stop", [Text("Not "), Text("1")]).json()
