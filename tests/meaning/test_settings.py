"""Thinking, caching, search, files and histories are each one setting on every protocol."""

import base64
import json

import pytest
from google.genai import types as google

from svir_adapters.layers import Cache
from svir_core import (
    Completion,
    Document,
    Endpoint,
    Image,
    Message,
    Opaque,
    Partial,
    Reasoning,
    Request,
    Text,
    ToolCall,
    ToolResult,
    gemini,
)

from ..core.samples import encode, kind_of
from ..core.vendor_types import TYPES, fits
from ..recordings import PROTOCOLS
from .servers import AFTER_A_CALL, CALL, HI, PNG, WEATHER, Backend, roles_of

VENDORS = ["chat", "messages", "responses", "gemini"]
PDF, WAV = b"%PDF-1.7 a page", b"RIFF\0\0\0\0WAVEfmt "
SECOND_CALL = ToolCall("call_2", "weather", '{"city":"Bergen"}')
TWO_CALLS = HI.replace(tools=[WEATHER]).assistant(Completion("tool_calls", [CALL, SECOND_CALL]))


def valid_body(request, protocol):
    """Encode a request, and hold its body to the types of the vendor's own SDK."""
    body = encode(request, protocol)
    if protocol == "gemini":  # whose types refuse unknown keys
        config = {**body.get("generationConfig", {}), "tools": body.get("tools")}
        google.GenerateContentConfig.model_validate_json(json.dumps(config))
        for content in body["contents"]:
            google.Content.model_validate_json(json.dumps(content))
    else:
        assert fits(body, TYPES[protocol]), body
    return body


ADAPTIVE = {"thinking": {"type": "adaptive", "display": "summarized"}}


def gemini_thinking(**config):
    return {"generationConfig": {"maxOutputTokens": 8000, "thinkingConfig": config}}


@pytest.mark.parametrize(
    ("protocol", "effort", "added"),
    [
        ("chat", "high", {"reasoning_effort": "high"}),
        ("chat", "none", {"reasoning_effort": "none"}),
        ("chat", "auto", {}),
        ("messages", "high", {**ADAPTIVE, "output_config": {"effort": "high"}}),
        ("messages", "minimal", {**ADAPTIVE, "output_config": {"effort": "low"}}),
        ("messages", "none", {"thinking": {"type": "disabled"}}),
        ("messages", "auto", ADAPTIVE),
        ("responses", "high", {"reasoning": {"effort": "high", "summary": "auto"}}),
        ("responses", "none", {"reasoning": {"effort": "none"}}),
        ("responses", "auto", {"reasoning": {"summary": "auto"}}),
        ("gemini", "high", gemini_thinking(includeThoughts=True, thinkingLevel="HIGH")),
        ("gemini", "none", gemini_thinking(thinkingBudget=0)),
        ("gemini", "auto", gemini_thinking(includeThoughts=True)),
    ],
)
def test_an_effort_turns_thinking_on_and_asks_for_its_text(protocol, effort, added):
    assert valid_body(HI.replace(reasoning_effort=effort), protocol) == encode(HI, protocol) | added


@pytest.mark.parametrize(
    ("protocol", "extra"),
    [
        ("chat", {"reasoning_effort": "low"}),
        ("messages", {"thinking": {"type": "disabled"}, "output_config": {"effort": "low"}}),
        ("responses", {"reasoning": {"effort": "low", "summary": "detailed"}}),
        ("gemini", {"generationConfig": {"thinkingConfig": {"thinkingBudget": 100}}}),
    ],
)
def test_what_extra_says_of_thinking_wins(protocol, extra):
    request = HI.replace(extra=extra)
    assert encode(request.replace(reasoning_effort="high"), protocol) == encode(request, protocol)


def marks_in(body):
    contents = [body["system"], *(message["content"] for message in body["messages"])]
    return [n for n, content in enumerate(contents) if "cache_control" in json.dumps(content)]


def test_prompt_cache_marks_where_the_last_request_ended_and_where_this_one_does():
    first = HI.replace(system="Rules.", tools=[WEATHER], prompt_cache=True)
    second = AFTER_A_CALL.replace(system="Rules.", prompt_cache=True)
    requests = first, second, second.assistant("Rain.").user("Thanks.")
    assert [marks_in(valid_body(r, "messages")) for r in requests] == [[0, 1], [0, 1, 3], [0, 3, 5]]
    own = Text("Mine.", opaque=Opaque("messages", {"cache_control": {"type": "ephemeral"}}))
    assert marks_in(valid_body(first.user(own).user("More."), "messages")) == [2]
    for protocol in PROTOCOLS.keys() - {"messages"}:
        assert encode(second, protocol) == encode(second.replace(prompt_cache=None), protocol)


@pytest.mark.parametrize(
    ("protocol", "tool"),
    [
        ("messages", {"type": "web_search_20250305", "name": "web_search"}),
        ("responses", {"type": "web_search"}),
        ("gemini", {"googleSearch": {}}),
    ],
)
def test_web_search_declares_the_servers_own_tool_once(protocol, tool):
    request = HI.replace(web_search=True, tools=[WEATHER])
    for each in request, request.replace(extra={"tools": [tool]}):
        assert valid_body(each, protocol)["tools"][1:] == [tool]
    assert kind_of(request, "chat") == "unsupported"
    assert encode(HI.replace(web_search=False)) == encode(HI)


# Each file, its type, and the protocols that have a place for it.
FILES = [
    (PDF, "scan.txt", "application/pdf", VENDORS),
    (PNG, "shot.pdf", "image/png", VENDORS),
    (b"a,b\n1,2\n", "table.csv", "text/csv", VENDORS),
    ("Grüße".encode(), "README", "text/plain", VENDORS),
    (b"PK\3\4\0", "old.doc", "application/msword", ["chat", "responses", "gemini"]),
    (WAV, "memo", "audio/wav", ["chat", "responses", "gemini"]),
    (b"fLaC\0", "song.bin", "audio/flac", ["gemini"]),
    (b"\0\0\0\x18ftypmp42", "clip.mp4", "video/mp4", ["gemini"]),
]


@pytest.mark.anyio
@pytest.mark.parametrize("protocol", VENDORS)
@pytest.mark.parametrize(
    ("data", "name", "media_type", "carriers"), FILES, ids=lambda v: v if type(v) is str else ""
)
async def test_a_document_goes_by_its_first_bytes_or_is_unsupported(
    tmp_path, protocol, data, name, media_type, carriers
):
    document, backend = Document.from_bytes(data, name=name), Backend(protocol, adapt="all")
    (path := tmp_path / name).write_bytes(data)
    assert document.media_type == media_type
    if protocol not in carriers:
        for each in document, Document.from_path(path):
            assert ((await backend.fail(HI.user(each))).kind, backend.sent) == ("unsupported", [])
        return
    # OpenAI's API has audio on Responses, but its SDK's type of a message does not list it.
    is_typed = (protocol, media_type) != ("responses", "audio/wav")
    body = (valid_body if is_typed else encode)(HI.user(document), protocol)
    is_text = protocol == "messages" and media_type.startswith("text/")
    assert json.dumps(data.decode() if is_text else base64.b64encode(data).decode())[
        1:-1
    ] in json.dumps(body)
    await backend.ask(HI.user(Document.from_path(path)))
    assert {key: backend.sent[0][key] for key in body} == body


def test_a_document_by_its_url_is_unsupported_only_on_chat():
    request = HI.user(Document.from_url(url := "https://files.test/paper.pdf?v=2"))
    assert all(url in json.dumps(valid_body(request, protocol)) for protocol in VENDORS[1:])
    assert kind_of(request, "chat") == "unsupported"


@pytest.mark.parametrize("protocol", VENDORS)
def test_an_images_first_bytes_decide_over_its_label(protocol):
    url = f"data:image/jpeg;base64,{base64.b64encode(PNG).decode()}"
    for image in Image.from_bytes(PNG, media_type="image/jpeg"), Image.from_url(url):
        body = json.dumps(valid_body(HI.user(image), protocol))
        assert "image/png" in body and "jpeg" not in body


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_results_follow_their_calls_at_once_and_in_their_order(protocol):
    first, second = ToolResult("call_1", "Rain."), ToolResult("call_2", "Sun.")
    expected = TWO_CALLS.tool_results([first, second]).user("Hurry.")
    assert TWO_CALLS.user("Hurry.").tool_results([second]).tool_results([first]) == expected
    by_hand = [*TWO_CALLS.user("Hurry.").messages, Message("tool", [second, first])]
    assert encode(expected.replace(messages=by_hand), protocol) == encode(expected, protocol)


@pytest.mark.anyio
@pytest.mark.parametrize("then", [[], [Message("user", ["Hurry."])]])
async def test_only_all_gives_a_call_without_a_result_a_stand_in(then):
    request = TWO_CALLS.tool_results([ToolResult("call_1", "Rain.")])
    for adapt, results, adjustments in (True, 1, ()), ("all", 2, ("tool_results",)):
        backend = Backend(adapt=adapt)
        answer = await backend.ask(request.replace(messages=[*request.messages, *then]))
        assert (roles_of(backend.sent[0]).count("tool"), answer.adjustments) == (
            results,
            adjustments,
        )


@pytest.mark.anyio
async def test_with_all_a_result_without_a_call_is_a_users_text_unless_the_server_has_the_call():
    request, backend = (
        HI.tool_results([ToolResult("call_9", "Rain.")]),
        Backend("responses", adapt="all"),
    )
    await backend.ask(request)
    last = backend.sent[0]["input"][-1]
    assert last["role"] == "user" and "call_9" in last["content"] and "Rain." in last["content"]
    await backend.ask(request.replace(extra={"previous_response_id": "resp_1"}))
    assert backend.sent[0]["input"][-1]["type"] == "function_call_output"


@pytest.mark.parametrize(
    ("protocol", "data"),
    [
        ("chat", None),
        ("messages", {"type": "thinking", "signature": "c2ln"}),
        ("responses", {"type": "reasoning", "id": "rs_1", "encrypted_content": "c2ln"}),
        ("gemini", {"thoughtSignature": "c2ln"}),
    ],
)
def test_reasoning_that_nothing_follows_does_not_go_back(protocol, data):
    reasoning = Reasoning("Hm.", "reasoning_content", opaque=data and Opaque(protocol, data))
    body = json.dumps(
        valid_body(HI.assistant(Completion("length", [reasoning])).user("Well?"), protocol)
    )
    assert "Hm." not in body and "c2ln" not in body


def test_a_partial_answer_is_added_as_its_text():
    assert HI.assistant(Partial(text="It ra", reasoning="Hm.")) == HI.assistant("It ra")


VERTEX = "https://vertex.test/v1/projects/p/locations/l/publishers/google"


@pytest.mark.parametrize(
    ("base", "model", "path"),
    [
        ("https://gemini.test", "tunedModels/mine", "/v1beta/tunedModels/mine"),
        ("https://gemini.test", "models/flash", "/v1beta/models/flash"),
        ("https://gemini.test", "tunedModels/../x", "/v1beta/models/tunedModels%2F..%2Fx"),
        (VERTEX, "projects/q/locations/m/endpoints/7", "/v1/projects/q/locations/m/endpoints/7"),
        (VERTEX, "meta/llama", "/v1/projects/p/locations/l/publishers/meta/models/llama"),
    ],
)
def test_a_tuned_or_full_gemini_name_is_a_path(base, model, path):
    url = Endpoint(base, protocol=gemini.PROTOCOL).url_for(Request(model))
    assert url.endswith(f".test{path}:streamGenerateContent?alt=sse")


@pytest.mark.anyio
async def test_a_caller_cannot_name_a_tuned_model():
    backend = Backend("gemini")
    assert ((await backend.serve(model="tunedModels/mine")).status_code, backend.sent) == (400, [])


@pytest.mark.anyio
async def test_each_new_field_is_stored_and_is_in_a_caches_key(tmp_path):
    requests = [
        HI,
        HI.replace(prompt_cache=True),
        HI.replace(web_search=True),
        HI.replace(reasoning_effort="auto"),
        HI.user(Document.from_url("https://files.test/a.pdf")),
        HI.user(Document.from_url("https://files.test/b.pdf", name="a.pdf")),
        HI.user(Document.from_bytes(b"a,b", name="a", media_type="text/csv")),
        HI.user(Document.from_bytes(b"a,b", name="a")),
    ]
    backend = Backend("responses", layers=[Cache(tmp_path / "cache.db")])
    async with backend.client:
        for request in requests:
            copy = Request.from_dict(json.loads(json.dumps(request.to_dict())))
            assert copy == request
            for each, attempts in (request, 1), (copy, 0):
                await backend.ask(each)
                assert len(backend.sent) == attempts


@pytest.mark.anyio
async def test_cache_marks_are_left_out_for_a_model_that_forbids_them():
    message = "You invoked an unsupported model or your request did not allow prompt caching."
    backend = Backend(
        "messages", lambda body: "cache_control" in json.dumps(body) and message, status=403
    )
    assert (await backend.ask(HI.replace(prompt_cache=True))).adjustments == ("prompt_cache",)
