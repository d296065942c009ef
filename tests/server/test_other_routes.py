"""The gateway's routes beside the usual answer: embeddings, models, counts and Google's forms."""

import json
from contextlib import ExitStack

import anthropic
import pytest

from svir_adapters import Client, SyncClient
from svir_adapters.gateway import Gateway, ModelRoute, Router
from svir_adapters.testing import MockServer, Reply

from .hosting import HTTP, svir_serve
from .sdks import ERRORS, SDKS

TEXTS = ["one text", "another text"]
HI = [{"role": "user", "content": "Hi"}]


@pytest.mark.parametrize("back", ["chat", "responses", "gemini", "ollama"])
def test_each_sdk_embeds_through_the_gateway(gateway, back):
    served = gateway(back)
    with SyncClient(served.backend.url) as client:
        expected = [pytest.approx(v) for v in client.embed("e", TEXTS, dimensions=8).vectors]
    with SDKS["chat"].connect(served.url, "k") as sdk:
        for options in {}, {"encoding_format": "float"}:  # by default it asks for base64
            result = sdk.embeddings.create(model="e", input=TEXTS, dimensions=8, **options)
            assert [entry.embedding for entry in result.data] == expected
            assert result.usage.prompt_tokens == 4
    with SDKS["ollama"].connect(served.url, "k") as sdk:
        assert sdk.embed("e", TEXTS, dimensions=8).embeddings == expected
    with SDKS["gemini"].connect(served.url, "k") as sdk:
        config = {"output_dimensionality": 8}
        result = sdk.models.embed_content(model="e", contents=TEXTS, config=config)
        assert [entry.values for entry in result.embeddings] == expected


def embed(url, key="k", **fields):
    body = {"model": "e", "input": "a"} | fields
    return HTTP.post(f"{url}/v1/embeddings", json=body, headers={"x-api-key": key})


def test_embeddings_have_the_key_check_and_the_limits_of_other_routes(gateway):
    served = gateway("chat", authenticate=lambda key: {} if key == "k" else None, max_body=10**5)
    assert embed(served.url, "wrong").status_code == 401
    assert embed(served.url, input="a" * 10**5).status_code == 413
    for texts in [[1, 2]], None, ["a"] * 2049:
        assert embed(served.url, input=texts).status_code == 400
    assert served.backend.requests == []
    assert embed(served.url, api_base="elsewhere").headers["x-svir-dropped"] == "api_base"
    assert served.backend.requests[0].json() == {"model": "e", "input": ["a"]}
    assert embed(gateway("messages").url).status_code == 400


@pytest.mark.parametrize(("status", "expected"), [(400, 400), (401, 502)])
def test_an_embedding_backends_error_does_not_show_its_key(gateway, status, expected):
    key = "sk-0123456789abcdef"
    served = gateway("chat", Reply(f"No: {key}", status=status), client_options={"api_key": key})
    response = embed(served.url)
    assert response.status_code == expected and key not in response.text


def test_embeddings_are_routed_and_fail_over_only_to_the_same_model(host):
    with ExitStack() as stack:
        replies = {"down": Reply(status=503), "other": Reply(), "spare": Reply()}
        servers = {name: stack.enter_context(MockServer(r)) for name, r in replies.items()}
        clients = {name: Client(server.url) for name, server in servers.items()}
        for client in clients.values():
            stack.callback(host.run, client.aclose)
        routes = {
            "e": ModelRoute(["down/a", "other/b", "spare/a"], retries=0),
            "mixed*": ModelRoute(["down/a", "other/b"], retries=0),
            "private": ModelRoute(["other"]),
        }
        app = Gateway(Router(clients, routes), authenticate=lambda _: {"models": ["e", "mixed*"]})
        url = host.mount(app)
        assert embed(url).headers["x-svir-backend"] == "spare"
        names = "mixed1", "private", "unknown"
        assert [embed(url, model=name).status_code for name in names] == [503, 403, 404]
        found = [HTTP.get(f"{url}/v1/models/{name}").status_code for name in names]
        assert found == [200, 403, 404]
    assert servers["spare"].requests[0].json()["model"] == "a" and not servers["other"].requests


def test_the_model_option_holds_for_embeddings_too():
    with MockServer() as server, svir_serve("--url", server.url, "--model", "only") as process:
        assert embed(process.url).status_code == 200
    assert server.requests[0].json()["model"] == "only"


@pytest.mark.parametrize("protocol", ["chat", "messages", "gemini"])
def test_each_sdk_gets_one_model_by_name(gateway, protocol):
    with SDKS[protocol].connect(gateway("chat").url, "k") as sdk:
        if protocol == "gemini":
            assert sdk.models.get(model="mock").name == "models/mock"
        else:
            assert sdk.models.retrieve("mock").id == "mock"
        with pytest.raises(ERRORS, match="no such model"):
            sdk.models.get(model="x") if protocol == "gemini" else sdk.models.retrieve("x")


def test_a_vendors_client_gets_a_list_of_models_in_that_vendors_form_alone(gateway):
    url = gateway("chat").url
    [entry] = HTTP.get(f"{url}/v1/models", headers={"anthropic-version": "1"}).json()["data"]
    assert anthropic.types.ModelInfo.model_validate(entry).model_extra == {}
    page = HTTP.get(f"{url}/v1beta/models").json()
    assert page.keys() == {"models"} and None not in page["models"][0].values()


def test_the_openai_sdk_counts_the_tokens_of_a_response(gateway):
    with SDKS["responses"].connect(gateway("chat").url, "k") as sdk:
        count = sdk.responses.input_tokens.count(model="m", input="word " * 100)
    assert count.object == "response.input_tokens" and count.input_tokens >= 100


def test_the_anthropic_sdk_for_vertex_is_served(gateway):
    served = gateway("messages")
    options = {"region": "global", "project_id": "p", "access_token": "t"}
    request = {"model": "m", "messages": HI}
    with anthropic.AnthropicVertex(base_url=f"{served.url}/v1", **options) as sdk:
        assert sdk.messages.create(**request, max_tokens=9).content[0].text == "Hello."
        with sdk.messages.stream(**request, max_tokens=9) as stream:
            assert stream.get_final_text() == "Hello."
        assert sdk.messages.count_tokens(**request).input_tokens > 0
    assert [each.json()["model"] for each in served.backend.requests] == ["m", "m"]


@pytest.mark.parametrize("query", ["", "?$alt=json;enum-encoding=int"])
@pytest.mark.parametrize("cut_after", [None, 3])
def test_without_alt_sse_a_gemini_stream_is_one_json_array(gateway, query, cut_after):
    served = gateway(
        "chat", Reply("One two three", cut_after=cut_after, pace=0.02), keep_alive=0.01
    )
    url = f"{served.url}/v1beta/models/m:streamGenerateContent{query}"
    response = HTTP.post(url, json={"contents": [{"parts": [{"text": "Hi"}]}]})
    assert response.headers["content-type"] == "application/json"
    first, *_, last = json.loads(response.text)
    assert first["candidates"][0]["content"]["parts"] == [{"text": "One"}]
    assert last["error"] if cut_after else last["candidates"][0]["finishReason"] == "STOP"
