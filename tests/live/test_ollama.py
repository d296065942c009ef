"""Ollama's own protocol and its embeddings, on real Ollama: `nox -s live`."""

import os

import pytest

from svir_adapters import SyncClient
from svir_core import Error, Request, Schema, Tool, ToolResult

from ..server.hosting import svir_serve
from ..server.sdks import SDKS

pytestmark = pytest.mark.live

CONTEXT = 1024  # as live-servers sets it
TEXTS = ["The sky is blue.", "Oslo is in Norway."]


@pytest.fixture
def url():
    return os.environ["SVIR_OLLAMA_URL"]


@pytest.fixture
def base():
    return Request(os.environ["SVIR_MODEL"], max_tokens=8, temperature=0)


def filling(times_the_context):
    return "The sky is blue. " * int(CONTEXT * times_the_context / 5)  # it has five tokens


@pytest.mark.parametrize("protocol", ["ollama", "chat"])
def test_a_prompt_of_four_times_the_context_is_an_overflow(url, base, protocol):
    with SyncClient(url, protocol=protocol) as client:
        with pytest.raises(Error, match=r"^context_overflow.*num_ctx"):
            client.complete(base.user(filling(4)))
        assert client.complete(base.user(filling(0.3))).usage.input > 0.3 * CONTEXT


def test_a_prompt_that_is_a_little_too_long_needs_a_larger_num_ctx(url, base):
    request = base.user(filling(1.2))
    with SyncClient.ollama(url) as client, pytest.raises(Error, match=r"^context_overflow"):
        client.complete(request)
    with SyncClient.ollama(url, num_ctx=2 * CONTEXT) as client:
        assert client.complete(request).usage.input > 1.2 * CONTEXT
        sizes = {model.id: model.context_tokens for model in client.list_models()}
    assert sizes[f"{base.model}:latest"] == 2 * CONTEXT


def test_a_tool_loop_with_log_probabilities_runs_in_strict_mode(url, base):
    """Ollama cannot force a tool call, but with this model's template a schema can."""
    city = {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]}
    fields = {"name": {"const": "weather"}, "arguments": city}
    call = {"type": "object", "properties": fields, "required": [*fields]}
    calls = Schema("calls", {"type": "array", "items": call, "minItems": 1, "maxItems": 1})
    request = base.replace(tools=[Tool("weather", "", city)]).user("What is the weather in Oslo?")
    with SyncClient.ollama(url, mode="strict") as client:
        answer = client.complete(request.replace(response_format=calls, max_tokens=90))
        assert [call.json() for call in answer.calls] == [{"city": "Oslo"}]
        request = request.assistant(answer).tool_results([ToolResult(answer.calls[0].id, "Rain.")])
        reply = client.complete(request.replace(tool_choice="none", logprobs=1))
    assert reply.text and reply.logprobs


def test_a_model_thinks_if_it_can_and_answers_if_it_cannot(url, base):
    request = base.replace(reasoning_effort="low").user("What is the capital of France?")
    with SyncClient.ollama(url) as client:
        assert client.complete(request.replace(model=f"{base.model}-think")).reasoning
        assert client.complete(request).adjustments == ("reasoning_effort",)


@pytest.mark.parametrize("protocol", ["ollama", "chat"])
def test_texts_are_embedded_and_one_that_is_too_long_is_an_overflow(url, base, protocol):
    with SyncClient(url, protocol=protocol) as client:
        result = client.embed(base.model, [*TEXTS, TEXTS[0]], dimensions=32)
        with pytest.raises(Error, match=r"^context_overflow"):
            client.embed(base.model, [filling(4)])
    first, second, third = result.vectors
    assert len(first) == 32 and first == pytest.approx(third, abs=0.01) != second
    assert result.usage.input > 10


def test_the_openai_sdk_embeds_through_the_gateway(url, base):
    with SyncClient.ollama(url) as client:
        direct = client.embed(base.model, TEXTS).vectors
    with (
        svir_serve("--url", url, "--protocol", "ollama") as process,
        SDKS["chat"].connect(process.url, "k") as sdk,
    ):
        served = sdk.embeddings.create(model=base.model, input=TEXTS).data
    assert [entry.embedding for entry in served] == [pytest.approx(v, abs=0.01) for v in direct]
