"""What a back end gets of a request, and what is refused."""

import json
import re
from base64 import urlsafe_b64encode

import pytest

from svir_adapters import Client
from svir_adapters.layers import Cache, Fallback
from svir_adapters.testing import MockServer, Reply
from svir_core import Error, Image, Reasoning, Request, Tool, ToolCall, ToolResult

from ..recordings import PROTOCOLS
from .bodies import BODIES, MESSAGES, PATCH, PATH, PDF, PNG, RESPONSES
from .hosting import HTTP, body_of, read_request, url_for

HI = Request("m", max_tokens=9).user("Hi")


def post(served, protocol, body, **options):
    return HTTP.post(url_for(served.url, protocol, HI), json=body, **options)


def sent(served, protocol):
    """Return the last request of the back end, as svir reads it."""
    return read_request(protocol, served.backend.requests[-1].json())


def dropped(response):
    return set(response.headers.get("x-svir-dropped", "").split(", "))


@pytest.mark.parametrize("protocol", BODIES)
def test_on_one_protocol_the_body_goes_through(gateway, protocol):
    served = gateway(protocol)
    response = post(served, protocol, BODIES[protocol])
    assert served.backend.requests[0].json() == BODIES[protocol]
    assert "x-svir-dropped" not in response.headers


def without_documents(value):
    if isinstance(value, dict):
        return {key: without_documents(inner) for key, inner in value.items()}
    if not isinstance(value, list):
        return value
    items = map(without_documents, value)
    return [item for item in items if "JVBERg" not in json.dumps(item)]


def without_demands(body, back=None):
    """Take out what the scripted answer would break, and the PDF for a backend that takes none."""
    body = without_documents(body) if back == "ollama" else body
    demands = "tool_choice", "toolConfig", "logprobs", "top_logprobs", "response_format", "format"
    body = {key: value for key, value in body.items() if key not in demands}
    if "include" in body:
        body["include"] = [name for name in body["include"] if "logprobs" not in name]
    if config := body.get("generationConfig"):
        body["generationConfig"] = {k: v for k, v in config.items() if "ogprobs" not in k}
    return body


def forced(request):
    """Return the forced tool's name or "required", whether it is an option or in the prompt."""
    prompt = request.messages[-1].text
    if asked := re.search(r"with a call of (?:the tool `(.*)`|one of your tools)", prompt):
        return asked[1] or "required"
    return getattr(request.tool_choice, "name", request.tool_choice)


HINTS = {
    "chat": {"web_search", "name"},
    "messages": {"context_management", "cache_control"}
    | {"web_search_20250305", "x-anthropic-billing-header"},
    "responses": {"include", "web_search"},
    "gemini": {"safetySettings", "googleSearch"},
    "ollama": {"keep_alive", "options.num_ctx"},
}


@pytest.mark.parametrize("protocol", BODIES)
def test_between_protocols_hints_are_dropped_and_content_is_kept(gateway, protocol, back):
    if protocol == back:
        return
    served = gateway(back)
    response = post(served, protocol, without_demands(BODIES[protocol], back))
    assert response.status_code == 200
    assert HINTS[protocol] <= dropped(response)
    body, request = served.backend.requests[0].body, sent(served, back)
    for word in b"web_search", b"billing", b"c2VjcmV0":
        assert word not in body
    assert b"Be brief." in body and b"Be kind." in body
    roles = [message.role for message in request.messages]
    roles = roles[1:] if roles[0] == "system" else roles  # which keeps a caller's cache mark
    assert [role for role in roles if role != "tool"][:3] == ["user", "assistant", "user"]
    assert roles[2] == "tool" and "system" not in roles
    assert "Late." in request.messages[-1].text
    assert request.pending_calls == ()
    assert body.count(PNG.encode()) == 1
    assert protocol != "messages" or b"Notes." in body


def test_results_go_before_the_text_that_shared_their_message(gateway):
    calls = [{"type": "tool_use", "id": id, "name": "f", "input": {}} for id in "ab"]
    first, second = ({"type": "tool_result", "tool_use_id": id, "content": id} for id in "ab")
    history = [
        {"role": "user", "content": "Hi"},
        *({"role": "assistant", "content": [call]} for call in calls),
        {"role": "user", "content": [first, {"type": "text", "text": "And?"}, second]},
    ]
    served = gateway("chat")
    post(served, "messages", {"model": "m", "max_tokens": 9, "messages": history})
    messages = served.backend.requests[0].json()["messages"]
    assert [m["role"] for m in messages] == ["user", "assistant", "tool", "tool", "user"]


def test_options_that_a_backend_lacks_are_dropped(gateway):
    served = gateway("messages", max_tokens=77)
    body = {k: v for k, v in without_demands(BODIES["chat"]).items() if k != "max_tokens"}
    lacked = {"seed", "detail", "reasoning_effort"}
    assert lacked <= dropped(post(served, "chat", body))
    assert sent(served, "messages").max_tokens == 77
    assert {"seed", "stop"} <= dropped(post(gateway("responses"), "chat", body))


def test_only_plain_names_get_into_the_header(gateway):
    fields = {"a\r\nx-evil: 1": 1, "é": 1, "z" * 999: 1, "new": 1}
    response = post(gateway("messages"), "chat", body_of("chat", HI) | fields)
    assert response.headers["x-svir-dropped"] == "new, other"
    many = {f"field{n}": 1 for n in range(5000)}
    response = post(gateway("messages"), "chat", body_of("chat", HI) | many)
    assert len(response.headers["x-svir-dropped"]) < 3000


@pytest.mark.parametrize("stream", [True, False])
def test_freeform_tools_and_namespaces_are_translated(gateway, back, stream):
    if back == "responses":
        return  # it has both itself
    calls = [
        ToolCall("a", "apply_patch", json.dumps({"input": '*** "é"\n'})),
        ToolCall("b", "goals__get_goal", "{}"),
        ToolCall("c", "goals__note", '{"text": "misnamed"}'),
        ToolCall("d", "late", "{}"),
    ]
    served = gateway(back, Reply(calls=calls))
    response = post(served, "responses", without_demands(RESPONSES, back) | {"stream": stream})
    last = json.loads(response.text.removesuffix("data: [DONE]\n\n").rpartition("data: ")[2])
    items = [item for item in last.get("response", last)["output"] if "call_id" in item]
    assert [(i["type"], i.get("namespace"), i["name"], i.get("input")) for i in items] == [
        ("custom_tool_call", None, "apply_patch", '*** "é"\n'),
        ("function_call", "goals", "get_goal", None),
        ("custom_tool_call", "goals", "note", "misnamed"),
        ("function_call", None, "late", None),
    ]
    request = sent(served, back)
    tools = {tool.name: tool for tool in request.tools}
    assert tools.keys() == {"read", *(call.name for call in calls)}
    assert PATCH["format"]["definition"] in tools["apply_patch"].description
    post(
        served,
        "responses",
        without_demands(RESPONSES, back) | {"tool_choice": RESPONSES["tool_choice"]},
    )
    assert forced(sent(served, back)) == "apply_patch"
    assert [(call.name, call.json()) for m in request.messages for call in m.calls] == [
        ("apply_patch", {"input": '*** "a"\n'}),
        ("goals__get_goal", {}),
    ]


CLOSED = {
    "type": "object",
    "properties": {"a": {}},
    "required": ["a"],
    "additionalProperties": False,
}


@pytest.mark.parametrize("strict", [None, False, True])
def test_a_responses_function_is_strict_on_chat_only_if_its_caller_said_so(gateway, strict):
    tool = {"type": "function", "name": "f", "parameters": CLOSED, "strict": strict}
    namespace = {"type": "namespace", "name": "n", "tools": [tool]}
    items = [{"type": "additional_tools", "tools": [namespace]}, {"role": "user", "content": "Hi"}]
    served = gateway("chat")
    post(served, "responses", {"model": "m", "input": items, "tools": [tool]})
    assert [tool.strict for tool in sent(served, "chat").tools] == [bool(strict)] * 2


ALLOWING_B_AND_C = {
    "chat": {
        "tool_choice": {
            "type": "allowed_tools",
            "allowed_tools": {
                "mode": "required",
                "tools": [{"type": "function", "function": {"name": name}} for name in "bc"],
            },
        }
    },
    "responses": {
        "tool_choice": {
            "type": "allowed_tools",
            "mode": "required",
            "tools": [{"type": "function", "name": name} for name in "bc"],
        }
    },
    "gemini": {
        "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["b", "c"]}}
    },
}


@pytest.mark.parametrize(("protocol", "limit"), ALLOWING_B_AND_C.items())
def test_a_limit_on_the_tools_holds_on_every_backend(gateway, protocol, limit, back):
    served = gateway(back)
    request = HI.replace(tools=[Tool(name, "", PATH) for name in "abc"])
    post(served, protocol, body_of(protocol, request) | limit)
    if back == protocol:
        assert limit.items() <= served.backend.requests[0].json().items()
    else:
        request = sent(served, back)
        assert [tool.name for tool in request.tools] == ["b", "c"]
        assert forced(request) == "required"


@pytest.mark.parametrize(("protocol", "limit"), ALLOWING_B_AND_C.items())
def test_a_tool_limit_holds_on_a_fallback_but_not_on_a_layers_own_request(
    gateway, host, protocol, limit, back
):
    async def guard(request, call_next):
        await (await call_next.via(spare)(HI.replace(tools=tools))).completion()
        return await call_next(request)

    tools = [Tool(name, "", PATH) for name in "abc"]
    with MockServer() as server:
        spare = Client(server.url, protocol=PROTOCOLS[back])
        options = {"layers": [Fallback(spare), guard]}
        served = gateway("messages", Reply(status=503), client_options=options)
        response = post(served, protocol, body_of(protocol, HI.replace(tools=tools)) | limit)
        host.run(spare.aclose)
    assert response.status_code == 200
    own, fallen_back = (read_request(back, each.json()) for each in server.requests)
    assert (len(own.tools), own.tool_choice) == (3, None)
    if back == protocol:  # it gets the caller's own way of saying it
        assert limit.items() <= server.requests[1].json().items()
    else:
        assert (len(fallen_back.tools), forced(fallen_back)) == (2, "required")


AN_ENUM = {"responseMimeType": "text/x.enum", "responseSchema": {"type": "STRING", "enum": ["a"]}}


@pytest.mark.parametrize(
    ("protocol", "key", "value"),
    [
        ("chat", "response_format", {"type": "json_object", "schema": {"type": "object"}}),
        ("gemini", "generationConfig", AN_ENUM),
    ],
)
def test_a_response_format_is_never_dropped(gateway, protocol, key, value, back):
    served = gateway(back)
    response = post(served, protocol, body_of(protocol, HI) | {key: value})
    if back == protocol:
        assert served.backend.requests[0].json()[key] == value
    else:
        assert (response.status_code, served.backend.requests) == (400, [])
        assert f"`{key}" in response.json()["error"]["message"]


def test_a_field_that_no_value_holds_is_carried_on_one_protocol_and_named_on_others(gateway):
    image = {"type": "image_url", "image_url": {"url": "https://a.test/a.png", "new": 1}}
    body = body_of("chat", HI) | user("messages", image)
    assert dropped(post(served := gateway("chat"), "chat", body)) == {""}
    assert served.backend.requests[0].json()["messages"] == body["messages"]
    assert dropped(post(gateway("responses"), "chat", body)) == {"image_url.new"}


def test_a_request_is_fitted_to_the_fallbacks_protocol(gateway, host):
    name = "a." + "x" * 80
    request = Request("m", tools=[Tool(name, "", PATH)], seed=1).user("Hi")

    def call_the_tool(received):
        return Reply(calls=[ToolCall("c", received.json()["tools"][0]["name"], "{}")])

    with MockServer(call_the_tool) as spare:
        client = Client.anthropic(spare.url)
        options = {"layers": [Cache({}), Fallback(client)]}
        served = gateway("chat", Reply(status=503), client_options=options, max_tokens=77)
        miss, hit = (post(served, "chat", body_of("chat", request)) for _ in range(2))
        host.run(client.aclose)
    assert name in miss.text and name in hit.text and len(spare.requests) == 1
    assert dropped(miss) == {"seed"}
    assert "max_tokens" not in served.backend.requests[0].json()
    assert spare.requests[0].json()["max_tokens"] == 77


def test_long_names_are_shortened_alike_on_every_turn(gateway, front, back):
    if front == back:
        return
    names = ["a." + "x" * 80, "b." + "x" * 80]
    tools = [Tool(name, "", PATH) for name in names]

    def call_the_second(received):
        return Reply(calls=[ToolCall("c", read_request(back, received.json()).tools[1].name, "{}")])

    served, request = gateway(back, call_the_second), HI.replace(tools=tools)
    request = request if front == "ollama" else request.replace(tool_choice=tools[1])
    for _ in range(2):
        stream = post(served, front, body_of(front, request)).content
        *_, last = PROTOCOLS[front].Decoder().decode([stream])
        assert [call.name for call in last.completion.calls] == names[1:]
        result = ToolResult(last.completion.calls[0].id, "Done.")
        request = request.assistant(last.completion).tool_results([result])
    first, second = (read_request(back, each.json()) for each in served.backend.requests)
    short = [tool.name for tool in first.tools]
    assert short == [tool.name for tool in second.tools] and max(map(len, short)) <= 64
    assert second.messages[1].calls[0].name == short[1]
    assert forced(second) == (None if front == "ollama" else short[1])


def user(key, *parts):
    return {key: [{"role": "user", "content": [*parts]}]}


FILE = {"type": "document", "source": {"type": "file", "file_id": "f"}}
PDF_AND_ID = {"file_data": PDF, "file_id": "f"}
IN_A_RESULT = {"type": "tool_result", "tool_use_id": "t", "content": [FILE]}


@pytest.mark.parametrize(
    ("protocol", "fields", "named"),
    [
        ("responses", {"previous_response_id": "r"}, "previous_response_id"),
        ("responses", {"conversation": {"id": "c"}}, "conversation"),
        ("responses", {"input": [{"type": "item_reference", "id": "i"}]}, "input[0]"),
        ("responses", {"input": [{"id": "i"}]}, "input[0]"),
        ("responses", user("input", {"type": "input_image", "file_id": "f"}), "file_id"),
        ("responses", user("input", {"type": "input_file", "file_id": "f"}), "file_id"),
        ("responses", {"tools": [{"type": "code_interpreter", "container": "c"}]}, "container"),
        ("responses", {"tools": [{"type": "file_search", "vector_store_ids": ["v"]}]}, "vector"),
        ("gemini", {"cachedContent": "cachedContents/c"}, "cachedContent"),
        ("messages", {"container": "c"}, "container"),
        ("messages", user("messages", FILE), "file_id"),
        ("messages", user("messages", IN_A_RESULT), "file_id"),
        ("chat", user("messages", {"type": "file", "file": {"file_id": "f"}}), "file_id"),
        ("chat", user("messages", {"type": "file", "file": PDF_AND_ID}), "file_id"),
        ("chat", {"previous_response_id": "r"}, "previous_response_id"),
        ("chat", {"extra_body": {"google": {"cached_content": "c"}}}, "extra_body"),
        ("chat", {"tools": [{"type": "file_search", "vector_store_ids": ["v"]}]}, "vector"),
        ("gemini", {"cached_content": "cachedContents/c"}, "cachedContent"),
        (
            "gemini",
            {"contents": {"parts": {"text": "", "file_data": {"file_uri": "f"}}}},
            "fileData",
        ),
        ("responses", {"input": [{"id": "i", "type": None}]}, "input[0]"),
        ("responses", {"input": [{"type": "image_generation_call", "id": "i"}]}, "input[0].id"),
        ("responses", {"store": True, "input": [{"type": "reasoning", "id": "rs_1"}]}, "store"),
        ("responses", {"tools": [{"type": "shell", "skills": [{"skill_id": "s"}]}]}, "skill_id"),
    ],
)
def test_references_to_server_side_state_are_refused(gateway, protocol, fields, named):
    served = gateway(protocol)
    response = post(served, protocol, body_of(protocol, HI) | fields)
    assert response.status_code == 400 and named in response.json()["error"]["message"]
    assert served.backend.requests == []


def test_a_callers_own_data_may_have_the_names_of_references(gateway, back):
    body = without_demands(BODIES["chat"], back) | {"metadata": {"file_id": "f", "container": "c"}}
    assert post(gateway(back), "chat", body).status_code == 200


@pytest.mark.parametrize(("site", "status"), [("a.test", 200), ("a.googleapis.com", 400)])
def test_no_image_url_leads_gemini_to_its_own_store(gateway, front, site, status):
    if front == "ollama":
        pytest.skip("its callers cannot send a URL")
    request = HI.user(Image.from_url(f"https://{site}/files/a.png"))
    assert post(gateway("gemini"), front, body_of(front, request)).status_code == status


@pytest.mark.parametrize(
    ("protocol", "fields"),
    [
        ("chat", user("messages", {"type": "input_audio", "input_audio": {"data": "AA=="}})),
        ("messages", user("messages", {"type": "search_result", "content": []})),
        ("chat", user("messages", {"type": "hologram"})),
        ("messages", user("messages", {"type": "hologram"})),
        ("responses", user("input", {"type": "hologram"})),
        ("responses", {"input": [{"type": "hologram", "size": 3}]}),
        ("responses", {"input": [{"type": "compaction", "encrypted_content": "x"}]}),
    ],
)
def test_content_is_carried_on_its_own_protocol_and_refused_on_others(
    gateway, protocol, fields, back
):
    served = gateway(back)
    response = post(served, protocol, body_of(protocol, HI) | fields)
    if back == protocol:
        assert fields.items() <= served.backend.requests[0].json().items()
    else:
        assert (response.status_code, served.backend.requests) == (400, [])
        assert f"`{next(iter(fields))}[0]" in response.json()["error"]["message"]


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


LONG_NAME = [{"role": "model", "parts": [{"functionCall": {"name": "n" * 999}}]}]


def image(**source):
    return user("messages", {"type": "image", "source": source})


@pytest.mark.parametrize(
    ("protocol", "fields", "param"),
    [
        ("chat", {"model": ""}, "model"),
        ("chat", {"n": 2}, "n"),
        ("chat", {"stream": "yes"}, "stream"),
        ("chat", {"temperature": True}, "temperature"),
        ("chat", {"top_p": 1e999}, "top_p"),
        ("chat", {"messages": [{"role": "boss", "content": ""}]}, "messages[0].role"),
        ("chat", {"deep": nested(400)}, "deep"),
        ("chat", {"tools": [{"function": {"name": "f"}}] * 2}, "tools"),
        (
            "chat",
            user("messages", {"type": "image_url", "image_url": {"url": 5}}),
            "messages[0].content[0].image_url.url",
        ),
        ("messages", {"max_tokens": -2}, "max_tokens"),
        ("messages", {"system": 5}, "system"),
        ("messages", {"tool_choice": {"type": "tool", "name": "f"}}, "tool_choice"),
        ("messages", image(type="base64", data=5), "messages[0].content[0].source.data"),
        (
            "messages",
            {"tools": [{"name": "f", "input_schema": {"a": nested(400)}}]},
            "tools[0].input_schema",
        ),
        ("responses", {"input": None}, "input"),
        # These two would make a huge request of a small body.
        ("responses", {"tools": [{"type": "namespace", "name": "n" * 999}]}, "tools[0].name"),
        ("gemini", {"contents": LONG_NAME}, "contents[0].parts[0].functionCall.name"),
        ("responses", {"input": [{"type": "function_call", "name": "f"}]}, "input[0].call_id"),
    ],
)
def test_a_bad_body_names_its_field(protocol, fields, param):
    with pytest.raises(Error) as caught:
        read_request(protocol, body_of(protocol, HI) | fields)
    assert (caught.value.kind, caught.value.param) == ("invalid_request", param)


def with_signature(signature):
    blocks = [{"type": "thinking", "thinking": "Hm.", "signature": signature}]
    history = [{"role": "assistant", "content": [*blocks, {"type": "text", "text": "Hi"}]}]
    return read_request("messages", MESSAGES | {"messages": history, "system": None}).messages[0]


def forged(*entries):
    return "svir0001" + urlsafe_b64encode(json.dumps(entries).encode()).decode()


def test_a_forged_carrier_restores_only_the_listed_strings():
    item = {"type": "reasoning", "encrypted_content": "e", "id": 5, "stored": True, "x": "y"}
    message = with_signature(
        forged(
            {"kind": "reasoning", "source": "summary", "protocol": "responses", "data": item},
            {"kind": "opaque", "protocol": "messages", "data": {"container": "c"}},
            {"kind": "opaque", "protocol": "chat", "data": {"role": "system", "audio": {}}},
            {"kind": "opaque", "protocol": ["os"], "data": {}},
            {
                "kind": "reasoning",
                "source": "summary",
                "protocol": "responses",
                "data": {"type": "item_reference", "id": "i"},
            },
        )
    )
    first, second, _ = message.parts
    assert (first.text, first.opaque.data) == (
        "Hm.",
        {"type": "reasoning", "encrypted_content": "e"},
    )
    assert second == Reasoning("", "summary")


@pytest.mark.parametrize("signature", ["svir0001", "svir0001é", "svir0001W3si", forged(5, {})])
def test_a_damaged_carrier_restores_nothing(signature):
    assert [part.text for part in with_signature(signature).parts] == ["Hi"]


def test_a_carrier_of_this_version_stays_readable():
    signature = (
        "svir0001W3sia2luZCI6InJlYXNvbmluZyIsInNvdXJjZSI6InJlYXNvbmluZ19jb250ZW50In1d"  # pinned
    )
    assert with_signature(signature).parts[0] == Reasoning("Hm.", "reasoning_content")
