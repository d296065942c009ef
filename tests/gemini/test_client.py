"""The Gemini API and Vertex through a client: addresses, keys, models and adjustments."""

import json

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from svir_adapters import SyncClient
from svir_adapters.layers import OpenTelemetry
from svir_adapters.testing import Reply, ScriptedTransport
from svir_core import Endpoint, Error, Model, Request, ToolResult, anthropic_messages, gemini

from .. import wire
from ..sockets import replying, response

API = "https://g.example/v1beta"
PROJECT = "https://g.example/v1/projects/p/locations/l/publishers"
STREAM = "/models/m:streamGenerateContent?alt=sse"
HI = Request("m", max_tokens=9).user("Hi")


@pytest.mark.parametrize(
    ("given", "url", "header"),
    [
        ("https://g.example", API + STREAM, "x-goog-api-key"),
        (f"{API}/models/", API + STREAM, "x-goog-api-key"),
        (f"{API}/models/x:generateContent?alt=json", API + STREAM, "x-goog-api-key"),
        (
            "https://g.example/a?b=c",
            f"https://g.example/a/v1beta{STREAM.replace('?', '?b=c&')}",
            "x-goog-api-key",
        ),
        (f"{PROJECT}/google/", f"{PROJECT}/google{STREAM}", "authorization"),
        (f"{PROJECT}/google{STREAM}", f"{PROJECT}/google{STREAM}", "authorization"),
        (
            "https://g.example/publishers/google",
            f"{API}1/publishers/google{STREAM}",
            "x-goog-api-key",
        ),
    ],
)
def test_each_base_url_gives_its_request_url_and_key_header(given, url, header):
    endpoint = Endpoint(given, protocol=gemini.PROTOCOL, api_key="k")
    assert endpoint.url_for(HI) == endpoint.url_for(Request("models/m")) == url
    keys = {name: value for name, value in endpoint.headers(b"").items() if value.endswith("k")}
    assert keys == {header: "Bearer k" if header == "authorization" else "k"}


@pytest.mark.parametrize("protocol", [gemini.PROTOCOL, anthropic_messages.VERTEX])
def test_a_model_name_cannot_escape_its_url_segment(protocol):
    endpoint = Endpoint(API, protocol=protocol)
    url = endpoint.url_for(Request("../x:delete?a#b {c}%\r\n\ud800@1"))
    assert url.startswith(
        f"{API}/models/..%2Fx%3Adelete%3Fa%23b%20%7Bc%7D%25%0D%0A%EF%BF%BD@1:stream"
    )


def test_a_key_does_not_cross_the_network_unencrypted():
    with pytest.raises(Error, match="unencrypted"):
        Endpoint("http://g.example", protocol=gemini.PROTOCOL, api_key="k")


def test_googles_url_is_the_default_only_where_none_is_given():
    with SyncClient.gemini(transport=ScriptedTransport()) as client:
        assert (
            client.endpoint.url_for(HI)
            == f"https://generativelanguage.googleapis.com/v1beta{STREAM}"
        )
    with pytest.raises(TypeError):
        SyncClient.gemini(None)


def test_claude_on_vertex_with_a_token_for_each_try():
    transport, tokens = ScriptedTransport(Reply("Hello.", reasoning="Hm.")), iter(["t1", "t2"])
    options = {"protocol": anthropic_messages.VERTEX, "api_key": tokens.__next__}
    with SyncClient(
        f"{PROJECT}/anthropic", transport=transport, mode="strict", **options
    ) as client:
        request = HI.replace(model="claude@1", extra_for={"messages": {"top_k": 3}})
        answer = client.complete(request)
        client.complete(request := request.assistant(answer).user("More"))
    sent = transport.requests[1]
    assert sent.path.endswith("/publishers/anthropic/models/claude@1:streamRawPredict")
    assert sent.headers["authorization"] == "Bearer t2" and "x-api-key" not in sent.headers
    direct = json.loads(bytes(anthropic_messages.Encoder().encode(request)))
    del direct["model"]
    assert sent.json() == direct | {"anthropic_version": "vertex-2023-10-16"}
    assert direct["messages"][1]["content"][0]["signature"] == "mock"


def test_the_list_of_models_has_pages(serve):
    first = {"name": "models/a", "displayName": "A", "inputTokenLimit": 99}
    embeds = {"name": "models/e", "supportedGenerationMethods": ["embedContent"]}
    pages = [
        {"models": [first, embeds], "nextPageToken": "x+/="},
        {"nextPageToken": "y"},
        {"publisherModels": [{"name": "publishers/google/models/b"}]},
    ]
    heads = []

    def handler(peer):
        peer.head()
        heads.append(peer.server.heads[-1][0])
        peer.send(response(200, json.dumps(pages[len(heads) - 1]).encode(), connection="close"))

    with SyncClient.gemini(serve(handler).url) as client:
        assert client.list_models() == [Model("a", context_tokens=99, name="A"), Model("b")]
    assert "pageToken=x%2B%2F%3D" in heads[1]
    on_vertex = Endpoint(f"{PROJECT}/google", protocol=gemini.PROTOCOL).models_url()
    assert on_vertex == f"{API}1/publishers/google/models?pageSize=100"


@pytest.mark.parametrize("page", [[], {"data": []}, {"models": [1]}, {"models": [{"name": ""}]}])
def test_an_invalid_list_of_models_is_an_error(serve, page):
    server = serve(replying(response(200, json.dumps(page).encode())))
    with SyncClient.gemini(server.url) as client, pytest.raises(Error, match=r"^protocol"):
        client.list_models()


def refusing(*refusals):
    """A server that refuses, in the words beside it, each body for which a test is true."""

    def reply(request):
        for test, words in refusals:
            if test(request.body):
                return Reply(words, status=400)
        return Reply("Fine.")

    return ScriptedTransport(reply)


def test_a_refused_level_becomes_the_nearest_and_a_refused_budget_is_left_out():
    transport = refusing(
        (
            lambda body: b"MINIMAL" in body,
            "Thinking level MINIMAL is not supported for this model.",
        ),
        (
            lambda body: b'Budget":0' in body,
            "Budget 0 is invalid. This model only works in thinking mode.",
        ),
    )
    with SyncClient.gemini(API, transport=transport) as client:
        for effort in "minimal", "minimal", "low", "none":
            client.complete(HI.replace(reasoning_effort=effort))
    configs = [r.json()["generationConfig"].get("thinkingConfig", {}) for r in transport.requests]
    sent = [config.get("thinkingLevel", config.get("thinkingBudget")) for config in configs]
    assert sent == ["MINIMAL", "LOW", "LOW", "LOW", 0, None]


def test_an_older_models_calls_are_signed_and_lose_their_ids_where_a_server_asks():
    calls = [{"functionCall": {"name": "f", "args": {}, "id": id}} for id in "ab"]
    answer = wire.read(wire.gemini(wire.candidate(*calls)), protocol="gemini").completion
    transport = refusing(
        (lambda body: b"Signature" not in body, "Function call is missing a thought_signature."),
        (
            lambda body: b'"id"' in body,
            "Unknown name \"id\" at 'contents[1].parts[0].function_call'",
        ),
    )
    with SyncClient.gemini(API, transport=transport) as client:
        client.complete(HI.assistant(answer).tool_results([ToolResult(id, "") for id in "ab"]))
    parts = transport.requests[2].json()["contents"][1]["parts"]
    assert ["thoughtSignature" in part for part in parts] == [True, False]


@pytest.mark.parametrize(
    "words",
    [
        "LogProbs is not supported in streaming mode.",
        "Unable to submit request because it has a maxOutputTokens value of 9.",
    ],
)
def test_what_the_caller_gave_is_never_adjusted(words):
    body = wire.gemini(wire.candidate({"text": "a", "thoughtSignature": "c2ln"}))
    request = HI.assistant(wire.read(body, protocol="gemini").completion).replace(logprobs=1)
    transport = ScriptedTransport(Reply(words, status=400))
    with SyncClient.gemini(API, transport=transport) as client, pytest.raises(Error) as caught:
        client.complete(request)
    assert (caught.value.server_message, len(transport.requests)) == (words, 1)


@pytest.mark.parametrize(
    ("url", "provider"), [(API, "gcp.gemini"), (f"{PROJECT}/google", "gcp.vertex_ai")]
)
def test_a_gemini_span_names_its_operation_and_provider(url, provider):
    spans, tracing = InMemorySpanExporter(), TracerProvider()
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    layers = [OpenTelemetry(tracing)]
    with SyncClient.gemini(url, transport=ScriptedTransport(), layers=layers) as client:
        client.complete(HI)
    (span,) = spans.get_finished_spans()
    assert (span.name, span.attributes["gen_ai.provider.name"]) == ("generate_content m", provider)
