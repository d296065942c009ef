"""A caller's reference to what a backend stores never reaches a backend, wherever it stands."""

import json
import random
import re

import pytest

from svir_core import Error, Opaque, Request

from ..server.forwarding import FOUR, HISTORY, PAIRS, read, send, sent
from ..server.sdk_types import HI, SMALLEST, samples_of
from .conversations import Conversation

MARKED = "of-another-caller"
# The members of the official types that name something stored, as a pattern for their trails.
PLACES = re.compile(
    r"(?<!citations)(?<!results)\.(file_ids?|container_id|skill_id|vector_store_ids|tunnel_id)$"
    r"|^(previous_response_id|conversation|container|cached_content)(\.id)?$|^thread<continue>"
    r"|\.(file_search_store_names|datastore|rag_corpus|output_uri_prefix)$|<file>$|\.container$"
)
DOCUMENT = {"type": "document", "source": {"type": "file", "file_id": MARKED}}
REFERENCES = [
    {"file_id": MARKED},
    {"file": {"file_id": MARKED}},
    {"vector_store_ids": [MARKED]},
    {"container": MARKED},
    {"container": {"id": MARKED}},
    {"cached_content": MARKED},
    {"audio": {"id": MARKED}},
    {"file_data": {"file_uri": f"files/{MARKED}"}},
    {"file_data": {"file_uri": f"gs://{MARKED}/a.pdf"}},
    {"file_data": {"file_uri": f"https://storage.googleapis.com./{MARKED}"}},
    {"file_url": f"https://generativelanguage.googleapis.com/v1beta/files/{MARKED}"},
    {"video_url": {"url": f"file:///{MARKED}"}},
    {"video_url": {"url": f"/srv/{MARKED}.mp4"}},
    {"video_url": {"url": " " * 300 + f"s3://{MARKED}"}},
    {"output_config": {"output_uri_prefix": f"gs://{MARKED}/"}},
    {"thread": {"type": "continue", "previous_message_id": MARKED}},
]
SPELLINGS = str, str.upper, lambda key: re.sub("_(.)", lambda found: found[1].upper(), key)
PLAIN_DATA = re.compile("(?i)schema|parameters|input$|args|response$|metadata")


def respelled(value, spell):
    if isinstance(value, dict):
        return {spell(key): respelled(inner, spell) for key, inner in value.items()}
    return value


def places_in(value):
    """Yield each object of a body that is not plain data."""
    if isinstance(value, list):
        for item in value:
            yield from places_in(item)
    elif isinstance(value, dict):
        yield value
        for key, inner in [*value.items()]:
            if isinstance(inner, list) or not PLAIN_DATA.search(key) or key == "json_schema":
                yield from places_in(inner)


def refusal_of(protocol, body):
    with pytest.raises(Error) as refused:
        read(protocol, body)
    assert refused.value.kind == "invalid_request" and MARKED not in str(refused.value)
    return refused.value


@pytest.mark.parametrize("protocol", FOUR)
def test_a_reference_is_refused_in_any_object_and_any_spelling(protocol):
    """The refusal comes as the request is read, and so holds for a backend of any protocol."""
    chooser = random.Random(protocol)
    for seed in range(4):
        text = json.dumps(Conversation(protocol, seed).grow().grow().body())
        for position in range(len([*places_in(json.loads(text))])):
            for reference in chooser.sample(REFERENCES, 4):
                body = json.loads(text)
                [*places_in(body)][position].update(respelled(reference, chooser.choice(SPELLINGS)))
                refusal_of(protocol, body)


@pytest.mark.parametrize("protocol", FOUR)
def test_each_reference_of_the_official_types_is_refused(protocol):
    samples = [
        sample
        for sample in samples_of(protocol)
        if PLACES.search(re.sub(r"<\w+>(?=\.)", "", sample.trail)) or "<continue>" in sample.trail
        if json.dumps(sample.body).count("null") <= json.dumps(sample.without).count("null")
        if not re.search(
            r"annotations|citations|container(<auto>)?$|^messages.*<file>$", sample.trail
        )
    ]
    assert samples
    for sample in samples:
        assert "refers to" in refusal_of(protocol, sample.body).detail, sample.trail


@pytest.mark.parametrize(
    ("protocol", "item"),
    [
        ("chat", HI | {"type": "file", "file": {"file_id": MARKED}}),
        ("messages", HI | DOCUMENT),
        (
            "messages",
            {
                "role": "assistant",
                "content": [{"type": "web_fetch_tool_result", "content": {"content": DOCUMENT}}],
            },
        ),
        ("responses", {"id": MARKED}),
        ("responses", {"type": "item_reference", "id": MARKED}),
        ("responses", {"type": "image_generation_call", "id": MARKED}),
        (
            "gemini",
            {"role": "model", "parts": [{"thought": True, "fileData": {"fileUri": MARKED}}]},
        ),
    ],
)
def test_a_reference_is_refused_in_an_unusual_item_of_the_history(protocol, item):
    refusal_of(protocol, SMALLEST[protocol] | {HISTORY[protocol]: [item]})


@pytest.mark.parametrize("back", FOUR)
@pytest.mark.parametrize("content", [None, [], [{"type": "reasoning_text", "text": ""}]])
def test_reasoning_that_is_only_an_id_is_never_looked_up(back, content):
    reasoning = {"type": "reasoning", "id": MARKED, "summary": [], "content": content}
    body = {"model": "m", "input": [HI, reasoning, {"role": "assistant", "content": "Yes."}, HI]}
    assert MARKED not in json.dumps(sent("responses", back, body))
    assert refusal_of("responses", body | {"store": True}).param == "store"


@pytest.mark.parametrize(("front", "back"), [pair for pair in PAIRS if pair[0] in FOUR])
def test_a_tools_own_file_id_is_plain_data(front, back):
    data = {"file_id": MARKED, "container": MARKED, "video_url": "file:///a.mp4"}
    schema = {"type": "object", "properties": {"file_id": {"const": MARKED}}}
    call = {"name": "f", "arguments": json.dumps(data)}
    items = {
        "chat": [
            {"role": "assistant", "tool_calls": [{"id": "c", "function": call}]},
            {"role": "tool", "tool_call_id": "c", "content": json.dumps(data)},
        ],
        "responses": [
            {"type": "function_call", "call_id": "c", **call},
            {"type": "function_call_output", "call_id": "c", "output": json.dumps(data)},
        ],
        "messages": [
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "c", "name": "f", "input": data}],
            },
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "c", "content": json.dumps(data)}
                ],
            },
        ],
        "gemini": [
            {"role": "model", "parts": [{"function_call": {"name": "f", "args": data}}]},
            {"parts": [{"function_response": {"name": "f", "response": data}}]},
        ],
    }[front]
    function = {"name": "f", "parameters": schema}
    tool = {
        "chat": {"type": "function", "function": function},
        "responses": {"type": "function", **function},
        "messages": {"name": "f", "input_schema": schema},
        "gemini": {"function_declarations": [function]},
    }[front]
    body = SMALLEST[front] | {"tools": [tool]}
    body[HISTORY[front]] = body[HISTORY[front]] + items
    assert json.dumps(sent(front, back, body)).count(MARKED) == 5


@pytest.mark.parametrize("front", FOUR)
def test_a_reference_that_the_operators_layer_adds_is_sent(front):
    request = read(front, SMALLEST[front]).user(Opaque("messages", DOCUMENT))
    got, _ = send(request.replace(extra={"container": "the-operators"}), "messages")
    assert (got["container"], got["messages"][-1]["content"]) == ("the-operators", [DOCUMENT])


@pytest.mark.parametrize("protocol", FOUR)
@pytest.mark.parametrize(
    "name", ["api_base", "base_url", "apiKey", "API-KEY", "extra_headers", "aws_role_name"]
)
def test_a_field_that_names_another_server_or_credential_is_refused(protocol, name):
    for fields in {name: MARKED}, {"extra_body": {name: MARKED}}:
        refusal_of(protocol, SMALLEST[protocol] | fields)
    labels = "labels" if protocol == "gemini" else "metadata"
    assert sent(protocol, protocol, SMALLEST[protocol] | {labels: {name: "a"}})[labels]


@pytest.mark.parametrize(
    "fields",
    [
        {"models": ["dear"]},
        {"fallbacks": [{"model": "dear"}]},
        {"Model": "dear"},
        {"extra_body": {"model": "dear"}},
        {"tools": [{"type": "advisor_20260301", "name": "advisor", "model": "dear"}]},
    ],
)
@pytest.mark.parametrize("fixed", ["m", "cheap"])
def test_a_field_that_chooses_a_model_is_refused_only_where_the_operator_does(fields, fixed):
    request = read("messages", SMALLEST["messages"] | fields)
    assert "dear" in json.dumps(send(request, "messages")[0])
    with pytest.raises(Error, match="chooses a model"):
        send(request.replace(model=fixed), "messages")


@pytest.mark.parametrize("front", FOUR)
@pytest.mark.parametrize("name", ["tunedModels/mine", "projects/p/locations/l/endpoints/1"])
def test_only_the_operator_may_name_a_tuned_gemini_model(front, name):
    request = read(front, SMALLEST[front] | {"model": name}, model=name)
    with pytest.raises(Error, match="only the operator"):
        send(request, "gemini")
    assert send(request.replace(model=name), "gemini")[0]["contents"]
    assert send(Request(name).user("Hi"), "gemini")[0]["contents"]


@pytest.mark.parametrize(
    ("front", "back"), [pair for pair in PAIRS if pair[0] not in ("gemini", "ollama")]
)
def test_a_field_beside_a_role_never_becomes_a_block(front, back):
    message = HI | {"text": MARKED} | ({} if front == "responses" else {"type": "text"})
    request = read(front, SMALLEST[front] | {HISTORY[front]: [message]})
    rewritten = request.replace(
        messages=[type(m)(m.role, ["Hello", *m.parts[1:]]) for m in request.messages]
    )
    for each in request, rewritten:
        (item,) = send(each, back)[0][HISTORY[back]]
        assert MARKED not in json.dumps(item.get("content") or item["parts"])
